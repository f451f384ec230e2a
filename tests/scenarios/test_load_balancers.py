"""A load balancer's health check port, and its address. The load balancer itself is the hub."""

import json

import pytest

from harness.manifests import pod, service
from harness.portdrift import apply_remedy, binary, cli_json, text_of
from harness.wait import until

full = pytest.mark.full


def balancer(health_check_port):
    spec = {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "allocateLoadBalancerNodePorts": False}
    return service("web", "web", 80, healthCheckNodePort=health_check_port, **spec)


def is_healthy(node, port):
    """What a load balancer concludes."""
    try:
        return node.lab.hub.network.request(node.address, port, "/healthz", timeout=3).status == 200
    except OSError:
        return False


def predicted(lab, shop, manifest):
    result = lab.hub.run(
        binary(), "check", "-n", shop.name, "-f", "-", "-o", "json", stdin=json.dumps(manifest), check=False
    )
    return {finding["kind"] for finding in json.loads(result.stdout)["findings"]}


def test_a_daemon_holds_a_health_check_port(lab, shop, n2, node_port, portdrift):
    """projectcalico/calico#8112"""
    shop.start(pod("web", "n2"))
    with n2.serve("exporter", node_port):
        until(lambda: predicted(lab, shop, balancer(node_port)) == {"PortSquatted"}, "the gate to see the daemon")
        shop.create(balancer(node_port))

        finding = portdrift.finds("PortSquatted", port=node_port)
        assert not is_healthy(n2, node_port)
        assert (finding["node"], finding["process"]) == ("n2", "exporter") and f"{shop.name}/web" in text_of(finding)
        [listed] = cli_json(lab.hub, "ports", str(node_port))["ports"]
        assert listed["freeOn"] == [] and f"healthCheckNodePort of {shop.name}/web" in json.dumps(listed)

        apply_remedy(n2, finding)
    # kube-proxy tries the port again when it next writes its rules.
    shop.create(service("another", "web", 80))
    until(lambda: is_healthy(n2, node_port), "kube-proxy to take the port")
    portdrift.clears(finding)


@full
def test_a_host_port_takes_a_health_check_port(shop, n2, node_port, portdrift):
    shop.start(pod("web", "n2"))
    shop.create(balancer(node_port))
    until(lambda: is_healthy(n2, node_port), "the health check to pass")
    portdrift.stays_quiet(port=node_port)

    shop.start(pod("game", "n2", node_port))
    assert n2.who_answers(node_port) == "game"
    finding = portdrift.finds("PortClaimedTwice", port=node_port)
    assert f"the hostPort of {shop.name}/game takes" in finding["summary"]

    apply_remedy(n2, finding)
    until(lambda: is_healthy(n2, node_port), "the health check to pass again")
    portdrift.clears(finding)


@full
def test_a_firewall_closes_a_health_check_port(shop, spare, node_port, portdrift):
    shop.start(pod("web", spare.name))
    shop.create(balancer(node_port))
    until(lambda: is_healthy(spare, node_port), "the health check to pass")
    rule = f"INPUT -p tcp --dport {node_port} -j DROP"
    spare.shell(f"iptables -w -I {rule}")
    try:
        assert not is_healthy(spare, node_port)
        finding = portdrift.finds("PortBlocked", port=node_port)
        assert f"the health check port of Service {shop.name}/web" in finding["summary"]

        apply_remedy(spare, finding)
        assert is_healthy(spare, node_port)
        portdrift.clears(finding)
    finally:
        spare.shell(f"iptables -w -D {rule} || true")


def test_a_second_service_has_a_load_balancers_address(lab, shop, n1, port, portdrift):
    address = f"192.0.2.{port % 250 + 1}"
    shop.create(pod("blog", "n1"))
    shop.start(pod("web", "n1"))
    shop.ready_pod("blog")
    shop.create(service("web", "web", port, type="LoadBalancer", allocateLoadBalancerNodePorts=False))
    lab.api.patch("services", "web/status", {"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}, shop.name)
    until(lambda: n1.network.who_answers(address, port) == "web", "the load balancer's address to work")
    second = service("blog", "blog", port, externalIPs=[address])
    assert predicted(lab, shop, second) == {"PortClaimedTwice"}

    shop.create(second)
    finding = portdrift.finds("PortClaimedTwice", port=port)
    assert len({n1.network.who_answers(address, port) for _ in range(10)}) == 1, "one of them gets nothing"
    assert [victim["service"]["name"] for victim in finding["affects"]] == ["web", "blog"]
    assert portdrift.alarms(port=port) == [finding] and finding["remedy"].endswith("edit service blog")

    lab.api.patch("services", "blog", {"spec": {"ports": [{"port": 80, "targetPort": 80}]}}, shop.name)
    until(lambda: [n1.network.who_answers(address, each) for each in (port, 80)] == ["web", "blog"], "both to work")
    portdrift.clears(finding)
