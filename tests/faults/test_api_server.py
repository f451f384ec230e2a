"""The API server, or the way to it, fails."""

import pytest

from harness.manifests import pod
from harness.portdrift import CONTROLLER_ON_N1, Portdrift
from harness.wait import until
from harness.witness import HEALTHY_PORT


@pytest.fixture(scope="module")
def portdrift(lab):
    portdrift = Portdrift(lab).install(*CONTROLLER_ON_N1)
    portdrift.route_through_lossy_watch("deployment")
    portdrift.route_through_lossy_watch("daemonset")
    return portdrift


def requests_seen(lab):
    return (lab.state / "lossy-watch.log").read_text().splitlines()


def test_the_controllers_own_watch_misses_a_deletion(n2, witness):
    witness.shop.start(pod("gone", "n2", 9000, labels={"lab/lose-delete": ""}))
    witness.watches(5)

    # The controller's cache now has a running pod whose rule is gone.
    witness.shop.delete_pod("gone", force=True)
    until(lambda: "--dports 9000 " not in n2.run("iptables-save", "-t", "nat").stdout, "the rule to go")

    witness.watches(25)
    witness.recovers()


def test_every_watch_expires(lab, witness):
    before = len(requests_seen(lab))

    lab.lossy_fault("expire")

    until(lambda: any("/pods?" in line for line in requests_seen(lab)[before:]), "the controller to list again")
    witness.recovers()


def test_every_request_is_answered_with_429(lab, witness):
    before = len(requests_seen(lab))

    lab.lossy_fault("throttle?15")
    witness.watches(15)

    assert 0 < len(requests_seen(lab)) - before < 300, "three clients try again, and not in a tight loop"
    witness.recovers()


def test_a_dead_webhook_fails_the_controllers_writes(lab, portdrift, witness):
    resources = ["configmaps", "events", "leases"]
    webhook = {
        "name": "dead.example.com",
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "objectSelector": {"matchLabels": {"app.kubernetes.io/name": "portdrift"}},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": resources}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    lab.api.create(kind | {"metadata": {"name": "dead"}, "webhooks": [webhook]})
    try:
        until(lambda: portdrift.metrics()["portdrift_leader"] == 0, "the controller to fail to renew its lease")
        witness.shop.create(pod("second", "n2", HEALTHY_PORT))
        assert "free ports" in witness.shop.refusal("second")
        exhausted = portdrift.finds("PortsExhausted")
        witness.shop.delete_pod("second")
        portdrift.clears(exhausted)
    finally:
        lab.kubectl("delete", "validatingwebhookconfiguration", "dead")

    witness.recovers()


def test_the_api_server_is_killed(lab, witness):
    lab.command("stop", "apiserver")
    witness.watches()
    lab.command("start", "apiserver")

    witness.recovers()


@pytest.mark.full
def test_the_api_server_is_frozen(lab, witness):
    lab.command("freeze", "apiserver")
    try:
        witness.watches(35)
    finally:
        lab.command("thaw", "apiserver")

    witness.recovers()


@pytest.mark.full
def test_every_token_is_rotated(lab, portdrift, witness):
    def restarts():
        pods = portdrift.pods("agent") + portdrift.pods("controller")
        return [each["status"]["containerStatuses"][0]["restartCount"] for each in pods]

    before = restarts()
    old_token = lab.kubectl("create", "token", "default").stdout.strip()

    # A new signing key voids every token. A kubelet that restarts fetches new ones for its pods.
    lab.hub.run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", lab.state / "sa.key")
    lab.command("restart", "apiserver")
    until(lambda: lab.api.items("nodes"), "the API server")
    lossy = f"--kubeconfig={lab.state}/lossy-admin.conf"
    assert "logged in" in lab.kubectl(lossy, "--token", old_token, "get", "nodes", check=False).stderr
    lab.command("restart", "n1/kubelet")
    lab.command("restart", "n2/kubelet")

    witness.recovers(within=240)
    assert restarts() == before
