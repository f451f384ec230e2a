"""With the chart as it comes, a fault is at /drift within 60 s and leaves within 30 s of its repair."""

import pytest

from harness.lab import current_programs
from harness.manifests import host_network_pod, pod, workload
from harness.portdrift import CONTROLLER_ON_N1, DEFAULT_GRACE, NAMESPACE, Portdrift, apply_remedy, identities, text_of
from harness.portmap import PortmapRules
from harness.wait import throughout, until


@pytest.fixture
def lab(shared_lab):
    def prepare(lab):
        lab.restart_scheduler(lossy=True)
        # The TTL controller would repair a wrong annotation before anyone saw it.
        lab.command("restart", "controllers", "--controllers=*,-ttl")
        Portdrift(lab, DEFAULT_GRACE).install(*CONTROLLER_ON_N1)

    return shared_lab("defaults", prepare, **current_programs("nftables"))


@pytest.fixture
def portdrift(lab):
    return Portdrift(lab, DEFAULT_GRACE)


def test_scheduler_refuses_a_port_that_is_free(lab, shop, n1, port, portdrift):
    """kubernetes/kubernetes#66568"""
    template = pod("web", "n1", port, labels={"lab/lose-delete": ""})
    shop.start(workload("Deployment", template, strategy={"type": "Recreate"}))

    shop.roll("deployments", "web")
    assert "didn't have free ports" in shop.refusal("web")
    assert n1.who_answers(port) is None

    finding = portdrift.finds("SchedulerStalePorts", port=port)
    [pending] = shop.pods("web")
    assert pending["status"]["phase"] == "Pending"
    assert (finding["severity"], finding["confidence"]) == ("critical", "suspected")
    assert finding["pod"] == {"namespace": shop.name, "name": pending["metadata"]["name"]}
    assert "n1" in text_of(finding)

    lab.restart_scheduler(lossy=True)
    portdrift.clears(finding)
    assert shop.ready_pod("web")["metadata"]["name"] == n1.who_answers(port)


def test_a_deleted_pods_rule_takes_the_new_pods_traffic(shop, n1, port, portdrift):
    """projectcalico/calico#3412"""
    old = shop.start(pod("old", "n1", port))
    rules = PortmapRules.of(n1, port)
    shop.delete_pod("old")

    rules.leak()
    shop.start(pod("web", "n1", port))
    assert n1.who_answers(port) is None

    finding = portdrift.finds("LeakedMapping", port=port, severity="critical")
    assert (finding["node"], finding["confidence"]) == ("n1", "confirmed")
    assert finding["pod"] == {"namespace": shop.name, "name": "web"}
    assert old["status"]["podIP"] in text_of(finding)
    assert portdrift.alarms(port=port) == [finding], "one cause is one finding"

    apply_remedy(n1, finding)
    assert n1.who_answers(port) == "web"
    portdrift.clears(finding)


def test_a_running_pods_rule_is_removed(shop, n1, port, portdrift):
    shop.start(workload("Deployment", pod("web", "n1", port)))
    served_by = n1.who_answers(port)

    PortmapRules.of(n1, port).remove()
    assert n1.who_answers(port) is None

    finding = portdrift.finds("MissingMapping", port=port)
    assert (finding["node"], finding["severity"], finding["confidence"]) == ("n1", "critical", "confirmed")
    assert finding["pod"] == {"namespace": shop.name, "name": served_by}

    apply_remedy(n1, finding)
    portdrift.clears(finding)
    until(lambda: n1.who_answers(port), "the new pod to answer")


def test_a_host_process_holds_a_host_network_pods_port(shop, n1, port, portdrift):
    with n1.serve("haproxy", port):
        shop.start(host_network_pod("ingress", "n1", port))
        assert n1.who_answers(port) == "haproxy"

        finding = portdrift.finds("PortSquatted", port=port)
        assert (finding["severity"], finding["process"]) == ("critical", "haproxy")
        assert finding["pod"] == {"namespace": shop.name, "name": "ingress"}
        assert "haproxy" in finding["summary"]

    portdrift.clears(finding)
    until(lambda: n1.who_answers(port) == "ingress", "the pod to get its port")


def test_a_host_port_takes_a_host_daemons_traffic(shop, n1, portdrift):
    """k3s-io/k3s#383"""
    with n1.serve("nginx", 80):
        assert n1.who_answers(80) == "nginx"

        shop.start(pod("balancer", "n1", 80))
        assert n1.who_answers(80) == "balancer"

        finding = portdrift.finds("ListenerShadowed", port=80)
        assert (finding["node"], finding["severity"], finding["process"]) == ("n1", "critical", "nginx")
        assert f"{shop.name}/balancer" in text_of(finding)

        shop.delete_pod("balancer")
        assert n1.who_answers(80) == "nginx"
        portdrift.clears(finding)


def test_a_host_network_pod_listens_on_a_port_that_it_did_not_declare(shop, n1, port, portdrift):
    shop.start(host_network_pod("exporter", "n1", port, declared=False))
    assert n1.who_answers(port) == "exporter"

    finding = portdrift.finds("UndeclaredPort", port=port)
    assert finding["severity"] == "info"
    assert "exporter" in finding["summary"]

    shop.delete_pod("exporter")
    shop.start(host_network_pod("exporter", "n1", port))
    portdrift.clears(finding)
    throughout(10, lambda: assert_empty(portdrift.findings(port=port)))


def test_node_annotations_contradict_the_machine(lab, n1, portdrift):
    """projectcalico/calico#4611"""
    calico, ttl = "projectcalico.org/IPv4Address", "node.alpha.kubernetes.io/ttl"
    lab.api.patch("nodes", "n1", {"metadata": {"annotations": {calico: "10.77.0.99/24", ttl: "300"}}})
    assert lab.hub.network.who_answers("10.77.0.99", 10250) is None

    address = portdrift.finds("NodeAnnotationStale", node="n1", severity="warning")
    lifetime = portdrift.finds("NodeAnnotationStale", within=10, node="n1", severity="info")
    assert calico in text_of(address) and "10.77.0.99" in text_of(address)
    assert ttl in text_of(lifetime)

    lab.api.patch("nodes", "n1", {"metadata": {"annotations": {calico: f"{n1.address}/24", ttl: "0"}}})
    portdrift.clears(address)
    portdrift.clears(lifetime, within=5)


def test_a_node_loses_its_agent(lab, shop, n2, port, portdrift):
    def rename_image(old, new):
        """The image stays in the store. `ctr images export` of containerd 2 can exit before its archive is whole."""
        n2.run("ctr", "-n", "k8s.io", "images", "tag", f"localhost/portdrift:{old}", f"localhost/portdrift:{new}")
        n2.run("ctr", "-n", "k8s.io", "images", "remove", f"localhost/portdrift:{old}")

    def replace_agent():
        lab.api.delete("pods", portdrift.pods("agent", "n2")[0]["metadata"]["name"], NAMESPACE)

    with n2.serve("nginx", port):
        shop.start(pod("balancer", "n2", port))
        shadowed = portdrift.finds("ListenerShadowed", port=port)

        rename_image("lab", "hidden")
        replace_agent()

        silent = portdrift.finds("AgentSilent", node="n2")
        assert silent["severity"] == "warning"
        gap = portdrift.loses_sight_of(shadowed)
        assert (gap["node"], gap["source"]) == ("n2", "agent")
        assert identities(portdrift.alarms(node="n2")) == identities([silent, shadowed])
        assert portdrift.drift(node="n2")["notSeen"] == 1
        assert portdrift.metrics()['portdrift_findings_not_seen{kind="ListenerShadowed",severity="critical"}'] == 1
        assert portdrift.drift()["coverage"]["audited"] == 1

        rename_image("hidden", "lab")
        replace_agent()
        portdrift.clears(silent)
        assert identities([portdrift.finds("ListenerShadowed", port=port)]) == identities([shadowed])


def assert_empty(findings):
    assert findings == []
