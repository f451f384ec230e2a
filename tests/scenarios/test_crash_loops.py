"""hostNetwork pods that crash-loop on a port that they do not declare. Mellanox/nic-configuration-operator#28"""

import pytest

from harness.manifests import host_network_pod, workload
from harness.portdrift import apply_remedy, cli, text_of
from harness.wait import until

SECRET = "hunter2-do-not-publish"


def exporter(node, port, **container):
    """It ends when its port is taken, as most programs do."""
    manifest = host_network_pod("exporter", node, port, declared=False)
    manifest["spec"]["containers"][0]["command"].remove("-r")
    manifest["spec"]["containers"][0] |= container
    return manifest


def test_a_daemon_holds_the_port_that_the_termination_message_names(shop, n2, port, portdrift):
    with n2.serve("nginx", port):
        shop.create(exporter("n2", port, terminationMessagePolicy="FallbackToLogsOnError"))
        finding = portdrift.finds("PortSquatted", port=port)
        assert n2.who_answers(port) == "nginx"
        assert (finding["confidence"], finding["process"]) == ("suspected", "nginx")

        apply_remedy(n2, finding)
        portdrift.clears(finding)
        until(lambda: n2.who_answers(port) == "exporter", "the pod's next start")


def test_its_own_old_pod_holds_the_port(shop, n2, port, portdrift):
    # Without this, the rollout goes on if the kubelet sees the new pod run for a moment.
    old = shop.start(workload("Deployment", exporter("n2", port), minReadySeconds=3))["metadata"]["name"]
    until(lambda: shop.api.read("deployments", "exporter", shop.name)["status"].get("availableReplicas"), "the old pod")
    shop.roll("deployments", "exporter")

    finding = portdrift.finds("PortSquatted", port=port)
    assert n2.who_answers(port) == old
    assert old in finding["summary"]
    assert finding["confidence"] == "suspected"

    apply_remedy(n2, finding)
    portdrift.clears(finding)
    until(lambda: n2.who_answers(port) == finding["pod"]["name"], "the new pod's next start")


@pytest.mark.full
def test_a_pod_on_another_node_shows_the_port(shop, n1, n2, port, portdrift):
    template = exporter(None, port)
    terms = [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1", "n2"]}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    template["spec"]["affinity"] = {"nodeAffinity": required}
    with n2.serve("nginx", port):
        shop.create(workload("DaemonSet", template))
        finding = portdrift.finds("PortSquatted", port=port)
        assert (n1.who_answers(port).startswith("exporter"), n2.who_answers(port)) == (True, "nginx")
        assert (finding["node"], finding["confidence"]) == ("n2", "suspected")
        assert "on n1, where the workload runs well" in text_of(finding)
    portdrift.clears(finding)


@pytest.mark.full
def test_a_probe_shows_the_port(shop, n2, port, portdrift):
    with n2.serve("nginx", port):
        shop.create(exporter("n2", port, livenessProbe={"tcpSocket": {"port": port}}))
        finding = portdrift.finds("PortSquatted", port=port)
        assert n2.who_answers(port) == "nginx"
        assert f"is probed on {port}/TCP" in text_of(finding)
    portdrift.clears(finding)


@pytest.mark.full
def test_a_crash_over_something_else_is_quiet_and_its_message_stays_out_of_a_snapshot(lab, shop, n2, port, portdrift):
    script = f"echo 'dial tcp 127.0.0.1:{port}: wrong password {SECRET}'; exit 1"
    with n2.serve("database", port):
        shop.create(
            exporter("n2", port, command=["sh", "-c", script], terminationMessagePolicy="FallbackToLogsOnError")
        )
        until(lambda: SECRET in str(shop.pods("exporter")[0]["status"]), "the first crash")
        portdrift.stays_quiet(namespace=shop.name)
        snapshot = cli(lab.hub, "snapshot").stdout
    assert (shop.name in snapshot, SECRET in snapshot) == (True, False)
