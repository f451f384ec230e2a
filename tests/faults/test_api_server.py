"""The API server, or the way to it, fails."""

import time

import pytest

from harness.manifests import CALICO_ADDRESS, pod
from harness.planted import HEALTHY_PORT
from harness.portdrift import CONTROLLER_ON_N1, Portdrift, apply_remedy
from harness.portmap import PortmapRules
from harness.wait import until


@pytest.fixture(scope="module")
def portdrift(lab):
    portdrift = Portdrift(lab).install(*CONTROLLER_ON_N1)
    portdrift.route_through_lossy_watch("deployment")
    portdrift.route_through_lossy_watch("daemonset")
    return portdrift


def test_the_controllers_own_watch_misses_a_pod(lab, portdrift, planted):
    """To the controller, the pod's sandbox is an orphan until it reads the node's pods again."""
    began = time.time()
    planted.shop.start(pod("missed", "n1", 9000, labels={"lab/lose-add": ""}))

    def knows_the_pod():
        planted.has_no_false_alarm()
        return portdrift.get(f"/why/{planted.shop.name}/missed").status == 200

    until(knows_the_pod, "the controller to learn of the pod", within=60)
    assert any("fieldSelector=spec.nodeName=n1" in request.path for request in lab.requests(began))
    planted.stays_alone(5)

    lab.api.patch("pods", "missed", {"metadata": {"labels": {"lab/lose-add": None}}}, planted.shop.name)
    planted.shop.delete_pod("missed")


def test_every_watch_expires(lab, portdrift, planted):
    def is_known(name):
        return portdrift.get(f"/why/{planted.shop.name}/{name}").status == 200

    # Nothing is in doubt about a pod that no scheduler takes, so only a new list can tell of it.
    planted.shop.create(pod("early", schedulerName="none"))
    until(lambda: is_known("early"), "the controller to see the pod")
    lab.lossy_fault("mute?pods,nodes")
    try:
        planted.shop.delete_pod("early")
        planted.shop.create(pod("late", schedulerName="none"))
        lab.api.patch("nodes", "n1", {"metadata": {"annotations": {CALICO_ADDRESS: "10.77.0.99/24"}}})
        planted.stays_alone(2)
        assert (is_known("early"), is_known("late")) == (True, False)
    finally:
        lab.lossy_fault("expire")

    until(lambda: is_known("late") and not is_known("early"), "the controller to list the pods again")
    stale = portdrift.finds("NodeAnnotationStale", node="n1")
    lab.api.patch("nodes", "n1", {"metadata": {"annotations": {CALICO_ADDRESS: None}}})
    portdrift.clears(stale)
    portdrift.keeps(planted.finding)


@pytest.mark.full
def test_a_pod_moves_under_its_name_while_the_watch_is_down(lab, portdrift, planted):
    n1, shop = lab.node("n1"), planted.shop
    uid = shop.start(pod("web-0", "n1", 9001, terminationGracePeriodSeconds=1))["metadata"]["uid"]
    rules = PortmapRules.of(n1, 9001)
    until(lambda: uid in str(lab.api.read("portreports", "n1")), "the report to list the pod")

    lab.lossy_fault("mute?pods")
    try:
        shop.delete_pod("web-0")
        rules.leak()
        shop.start(pod("web-0", "n2", 9001))
    finally:
        lab.lossy_fault("expire")
    assert "--dports 9001 " in n1.run("iptables-save", "-t", "nat").stdout

    leak = portdrift.finds("LeakedMapping", node="n1", port=9001)

    apply_remedy(n1, leak)
    portdrift.clears(leak)


@pytest.mark.full
def test_every_request_is_answered_with_429(lab, planted):
    began = time.time()

    lab.lossy_fault("throttle?15")
    planted.stays_alone(15)

    assert 0 < len(lab.requests(began)) < 300, "three clients try again, and not in a tight loop"
    planted.recovers()


@pytest.mark.full
def test_a_dead_webhook_fails_the_controllers_writes(lab, portdrift, planted):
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
        planted.shop.create(pod("second", "n2", HEALTHY_PORT))
        assert "free ports" in planted.shop.refusal("second")
        exhausted = portdrift.finds("PortsExhausted")
        planted.shop.delete_pod("second")
        portdrift.clears(exhausted)
    finally:
        lab.kubectl("delete", "validatingwebhookconfiguration", "dead")

    planted.recovers()


def test_the_api_server_is_killed(lab, planted):
    with lab.without_api_server():
        planted.stays_alone()

    planted.recovers()


@pytest.mark.full
def test_the_api_server_is_frozen(lab, n2, portdrift, planted):
    with lab.without_api_server("freeze"), n2.serve("unseen", 9100):
        planted.stays_alone(35)

        assert portdrift.document("/ports?port=9100")["ports"][0]["freeOn"] == []
        assert portdrift.drift()["coverage"]["audited"] == 0

    planted.recovers()


@pytest.mark.full
def test_every_token_is_rotated(lab, portdrift, planted):
    def restarts():
        pods = portdrift.pods("agent") + portdrift.pods("controller")
        return [each["status"]["containerStatuses"][0]["restartCount"] for each in pods]

    before = restarts()
    old_token = lab.kubectl("create", "token", "default").stdout.strip()

    # A new signing key voids every token. A kubelet that restarts fetches new ones for its pods.
    with lab.without_api_server():
        lab.hub.run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", lab.state / "sa.key")
    lossy = f"--kubeconfig={lab.state}/lossy-admin.conf"
    assert "logged in" in lab.kubectl(lossy, "--token", old_token, "get", "nodes", check=False).stderr
    lab.command("restart", "n1/kubelet")
    lab.command("restart", "n2/kubelet")

    planted.recovers(within=240)
    assert restarts() == before
