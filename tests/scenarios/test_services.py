"""NodePorts and external IPs, under both of kube-proxy's modes."""

import json

import pytest

from harness.manifests import pod, service
from harness.portdrift import Portdrift, text_of
from harness.service_traces import check_cluster_ips
from harness.trace import assert_delivered, broken_hop, trace
from harness.wait import until


@pytest.fixture(params=["iptables", pytest.param("nftables", marks=pytest.mark.full)])
def proxy_mode(request):
    return request.param


@pytest.fixture
def lab(lab, shared_lab, proxy_mode):
    if proxy_mode == "iptables":
        return lab
    # With legacy iptables for portmap, this node has rules in both back ends.
    return shared_lab("nftables", lambda lab: Portdrift(lab).install(), 1, PROXY_MODE="nftables", IPTABLES="legacy")


def test_a_node_port_takes_a_host_daemons_traffic(shop, n1, node_port, portdrift):
    """kubernetes/kubernetes#76892"""
    shop.start(pod("web", "n1"))
    with n1.serve("kube-apiserver", node_port):
        shop.create(service("web", "web", 80, node_port))
        until(lambda: n1.who_answers(node_port) == "web", "the NodePort to take over")

        finding = portdrift.finds("ListenerShadowed", port=node_port)
        assert finding["process"] == "kube-apiserver"
        assert f"{shop.name}/web" in text_of(finding)

        shop.api.delete("services", "web", shop.name)
        until(lambda: n1.who_answers(node_port) == "kube-apiserver", "the daemon to get its port back")
        portdrift.clears(finding)


def test_an_external_ip_is_the_nodes_own(shop, n1, portdrift):
    """k0sproject/k0s#4661"""
    shop.start(pod("git", "n1"))
    with n1.serve("sshd", 22):
        shop.create(service("git", "git", 22, externalIPs=[n1.address]))
        until(lambda: n1.who_answers(22) == "git", "the Service to take over")

        finding = portdrift.finds("ListenerShadowed", port=22)
        assert finding["process"] == "sshd"
        assert f"{shop.name}/git" in text_of(finding)

        shop.api.patch("services", "git", {"spec": {"externalIPs": ["10.77.0.200"]}}, shop.name)
        until(lambda: n1.who_answers(22) == "sshd", "sshd to get its port back")
        portdrift.clears(finding)
        portdrift.stays_quiet(port=22)


def test_a_host_port_is_also_a_node_port(shop, n1, node_port, portdrift):
    shop.start(pod("game", "n1", node_port))
    shop.start(pod("web", "n1"))
    shop.create(service("web", "web", 80, node_port))

    finding = portdrift.finds("PortClaimedTwice", port=node_port)
    assert finding["severity"] == "critical"
    assert f"{shop.name}/web" in text_of(finding) and f"{shop.name}/game" in text_of(finding)
    assert n1.who_answers(node_port) in ("web", "game")

    shop.api.delete("services", "web", shop.name)
    until(lambda: n1.who_answers(node_port) == "game", "the pod to have its port")
    portdrift.clears(finding)


@pytest.mark.parametrize("holder", ["ovnkube", "kube-proxy"])
def test_a_placeholder_socket_under_a_node_port_is_quiet(shop, n1, node_port, portdrift, holder):
    shop.start(pod("web", "n1"))
    with n1.serve(holder, node_port):
        shop.create(service("web", "web", 80, node_port))
        until(lambda: n1.who_answers(node_port) == "web", "the NodePort to work")

        portdrift.stays_quiet(port=node_port)


def test_a_k3s_load_balancer_and_its_own_pod_are_quiet(lab, shop, n1, port, portdrift):
    shop.start(pod("traefik", "n1"))
    shop.create(service("traefik", "traefik", port, type="LoadBalancer", allocateLoadBalancerNodePorts=False))
    owner = {"svccontroller.k3s.cattle.io/svcname": "traefik", "svccontroller.k3s.cattle.io/svcnamespace": shop.name}
    shop.start(pod("svclb-traefik", "n1", port, labels=owner))
    status = {"loadBalancer": {"ingress": [{"ip": n1.address, "ipMode": "VIP"}]}}
    lab.api.patch("services", "traefik/status", {"status": status}, shop.name)
    until(lambda: n1.who_answers(port), "the load balancer to answer")

    portdrift.stays_quiet(port=port)


def test_a_node_port_is_traced_to_its_endpoint(lab, shop, n1, node_port, portdrift):
    """kubernetes/kubernetes#66354. Where the lab has a second node, the endpoint is there."""
    there, subject = portdrift.nodes[-1], f"n1:{node_port}"
    shop.create(service("web", "web", 80, node_port))
    finding = portdrift.finds("NothingListening", port=node_port)
    assert (finding["severity"], n1.who_answers(node_port)) == ("info", None)
    assert broken_hop(trace(lab.hub, subject))["step"] == "service"

    shy = pod("web", there)
    shy["spec"]["containers"][0]["command"] = ["answer", "web", "tcp/127.0.0.1/80"]
    shop.start(shy)
    until(lambda: "127.0.0.1:80" in broken_hop(trace(lab.hub, subject))["detail"], "the trace to reach the socket")
    assert portdrift.finds("NothingListening", port=node_port, severity="warning")["node"] == there

    shop.delete_pod("web")
    shop.start(pod("web", there))
    until(lambda: n1.who_answers(node_port) == "web", "the NodePort to work")
    assert_delivered(trace(lab.hub, subject))
    portdrift.clears(finding)


@pytest.mark.full
def test_a_local_policy_with_no_local_pod_is_no_finding(lab, shop, n1, node_port, portdrift):
    address = "10.78.200.1"
    spec = service("web", "web", 80, node_port, externalTrafficPolicy="Local")
    del spec["spec"]["selector"]
    shop.create(spec)
    metadata = {"name": "web", "labels": {"kubernetes.io/service-name": "web"}}
    endpoints = {"endpoints": [{"addresses": [address], "nodeName": "elsewhere"}], "ports": [{"name": "", "port": 80}]}
    slice_ = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4", "metadata": metadata}
    lab.kubectl("-n", shop.name, "create", "-f", "-", stdin=json.dumps(slice_ | endpoints))

    until(lambda: "policy is Local" in trace(lab.hub, f"n1:{node_port}")["conclusion"], "kube-proxy's drop")
    assert n1.who_answers(node_port) is None
    portdrift.stays_quiet(port=node_port)


@pytest.mark.full
def test_a_wrong_selector_and_a_wrong_target_port_are_named(lab, shop, n1, node_port):
    def cause():
        assert n1.who_answers(node_port) is None
        return broken_hop(trace(lab.hub, f"n1:{node_port}"))

    def set_target(target):
        change = {"selector": {"app": "web"}, "ports": [{"port": 80, "nodePort": node_port, "targetPort": target}]}
        lab.api.patch("services", "web", {"spec": change}, shop.name)

    shop.start(pod("web", "n1"))
    shop.create(service("web", "wbe", 80, node_port))
    until(lambda: "app=wbe, which matches no pod" in cause()["detail"], "the selector to be named")

    set_target("http")
    until(lambda: 'targetPort "http"' in cause()["detail"], "the name to be named")

    set_target(8080)
    until(lambda: (hop := cause())["step"] == "socket" and "8080" in hop["detail"], "the number to be named")

    set_target(80)
    until(lambda: n1.who_answers(node_port) == "web", "the NodePort to work")
    assert_delivered(trace(lab.hub, f"n1:{node_port}"))


def test_cluster_ips_are_traced(shop, n1, proxy_mode):
    check_cluster_ips(shop, n1, "n2" if proxy_mode == "iptables" else "n1")
