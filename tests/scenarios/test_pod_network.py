"""What is the pod network's fault and what is not. `tests/networks` changes the links, routes and rules."""

import pytest

from harness.lab import running_lab
from harness.manifests import CONTAINER_PORT, pod, service, workload
from harness.namespace import Namespace
from harness.trace import broken_hop, planted, rule, trace
from harness.wait import until
from simulated.controller import HubController

pytestmark = pytest.mark.full
BRIDGE_CALLS_NAT = "net.bridge.bridge-nf-call-iptables"


def test_a_closed_target_port_is_no_fault_of_the_pod_network(lab, shop, spare, port, portdrift):
    shop.start(pod("client", spare.name))
    shop.start(pod("web", spare.name))
    wrong = service("closed", "web", port)
    wrong["spec"]["ports"][0]["targetPort"] = CONTAINER_PORT + 1
    closed, working = (shop.create(each)["spec"]["clusterIP"] for each in (wrong, service("working", "web", port)))
    until(lambda: shop.who_answers("client", working, port) == "web", "the Service to work")

    assert shop.who_answers("client", closed, port) is None
    refused = trace(lab.hub, f"{closed}:{port}", "-n", shop.name, "--client", "pod/client")
    assert broken_hop(refused)["step"] == "socket"
    portdrift.stays_quiet(node=spare.name, kind="PodNetworkBroken")

    # The quiet counts only if a real fault on the same way is found.
    with planted(spare, f"sysctl -w {BRIDGE_CALLS_NAT}=0", f"sysctl -w {BRIDGE_CALLS_NAT}=1"):
        assert shop.who_answers("client", working, port) is None
        finding = portdrift.finds("PodNetworkBroken", within=120, node=spare.name)
    portdrift.clears(finding, within=90)


def test_a_port_that_a_rule_closes_hurts_every_pod_of_the_node(shop, spare, port, portdrift):
    for name in "one", "two", "three":
        shop.start(pod(name, spare.name))
    served = service("one", "one", port)
    served["spec"]["ports"][0]["targetPort"] = port
    shop.create(served)

    def victims():
        finding = portdrift.finds("PodNetworkBroken", within=120, node=spare.name)
        assert {each["pod"]["name"] for each in finding["affects"] if "pod" in each} == {"one", "two", "three"}
        return finding

    with rule(spare, f"FORWARD -p tcp --dport {port} -j DROP"):
        finding = until(victims, "all three pods to be named", 150)
    portdrift.clears(finding, within=90)


def register_with_the_range_of(lab, name, other):
    ranges = lab.api.read("nodes", other)["spec"]["podCIDRs"]
    own_range = lab.api.read("nodes", name)["spec"]["podCIDR"]
    lab.command("stop", f"{name}/kubelet")
    lab.api.delete("nodes", name)
    lab.node(name).run("sed", "-i", f"s|{own_range}|{ranges[0]}|", "/etc/cni/net.d/10-lab.conflist")
    lab.command("start", f"{name}/kubelet")
    until(lambda: lab.api.get("nodes", name), f"{name} to register again")
    lab.api.patch("nodes", name, {"spec": {"podCIDR": ranges[0], "podCIDRs": ranges}})


def test_two_nodes_have_one_pod_range():
    """kubernetes/kubernetes#127792"""
    with running_lab("one-range", 3, NETWORK="direct") as lab, Namespace(lab) as shop:
        register_with_the_range_of(lab, "n3", "n2")
        lab.command("deploy", "--set", "controller.replicas=0")
        controller = HubController(lab, direct=True).await_ready()
        shop.start(pod("client", "n1"))
        shop.start(pod("stranger", "n2"))
        web = shop.start(workload("Deployment", pod("web", "n3")))
        assert shop.who_answers("client", web["status"]["podIP"], CONTAINER_PORT) == "stranger"

        finding = controller.finds("RouteStale", within=180, node="n3", severity="critical")
        assert "n2, n3 have the pod range 10.78.2.0/24 in common" in finding["summary"]
        assert "kubectl drain n3 --ignore-daemonsets" in finding["remedy"]

        lab.kubectl("drain", "n3", "--ignore-daemonsets")
        lab.kubectl("delete", "node", "n3")
        lab.command("reboot", "n3")

        web = shop.ready_pod("web")
        assert shop.who_answers("client", web["status"]["podIP"], CONTAINER_PORT) == web["metadata"]["name"]
        controller.clears(finding)
        controller.await_full_coverage()
        controller.stays_quiet()
