"""kube-proxy in IPVS mode, which needs a kernel of its own."""

import pytest

from harness.manifests import pod, service
from harness.portdrift import cli_json, text_of
from harness.service_traces import check_cluster_ips
from harness.stale_proxy import check_frozen_proxy
from harness.trace import assert_delivered, broken_hop, trace
from harness.wait import until


@pytest.fixture(scope="module", autouse=True)
def ipvs(guest):
    guest.set_proxy_mode("ipvs")
    yield
    guest.set_proxy_mode("iptables")


def test_a_frozen_kube_proxy(shop, guest, portdrift):
    def signal(name):
        guest.run("systemctl", "kill", f"--signal={name}", "kube-proxy")

    check_frozen_proxy(portdrift, shop, guest, "ipvs", signal)


def test_a_node_port_is_listed_and_traced(lab, shop, guest):
    shop.create(service("web", "web", 80, 30190))
    until(lambda: ":30190 " in guest.shell("ipvsadm -Ln"), "the virtual server")
    assert broken_hop(trace(lab.hub, "vm:30190"))["step"] == "service"

    shop.start(pod("web", "n1"))
    until(lambda: guest.who_answers(30190) == "web", "the NodePort to work")
    assert_delivered(trace(lab.hub, "vm:30190"))
    [use] = cli_json(lab.hub, "ports", "30190", "--node", "vm")["ports"]
    assert "ipvs" in str([holder["kernel"] for holder in use["holders"]])


def test_cluster_ips_are_traced(shop, guest):
    check_cluster_ips(shop, guest, "n1")


def test_a_node_port_takes_a_daemons_traffic(shop, guest, portdrift):
    shop.start(pod("web", "n1"))
    with guest.serve("nginx", 30191):
        shop.create(service("web", "web", 80, 30191))
        until(lambda: guest.who_answers(30191) == "web", "the NodePort to take over")

        finding = portdrift.finds("ListenerShadowed", port=30191)
        assert (finding["node"], finding["process"]) == ("vm", "nginx")

        shop.api.delete("services", "web", shop.name)
        until(lambda: guest.who_answers(30191) == "nginx", "the daemon to get its port back")
        portdrift.clears(finding)


def test_a_host_port_takes_a_node_port_because_nat_comes_first(lab, shop, guest, portdrift):
    shop.start(pod("web", "n1"))
    shop.create(service("web", "web", 80, 30192))
    until(lambda: guest.who_answers(30192) == "web", "the NodePort to work")
    shop.start(pod("game", "vm", 30192))
    assert guest.who_answers(30192) == "game"

    finding = portdrift.finds("PortClaimedTwice", port=30192)
    assert f"Service {shop.name}/web gets none" in finding["summary"] and f"{shop.name}/game" in text_of(finding)
    assert f"{shop.name}/game" in trace(lab.hub, "vm:30192")["conclusion"]

    shop.delete_pod("game")
    portdrift.clears(finding)


def test_an_external_ip_keeps_traffic_from_a_host_port(shop, guest, port, portdrift):
    """kube-proxy accepts such packets in the NAT table, before portmap's chain can translate them.

    The pod names the address. One that does not has no clients at an address that is only parked on the node.
    """
    address = "10.77.0.119"
    with guest.undoing(f"ip addr del {address}/32 dev lab-second; ip link del lab-second"):
        guest.shell(f"ip link add lab-second up type dummy; ip addr add {address}/32 dev lab-second")
        shop.start(pod("web", "n1"))
        shop.start(pod("game", "vm", port, host_ip=address))
        shop.create(service("web", "web", port, externalIPs=[address]))
        until(lambda: guest.lab.hub.network.who_answers(address, port) == "web", "the Service to take over")

        finding = portdrift.finds("PortClaimedTwice", port=port)
        assert f"{shop.name}/game gets none" in finding["summary"]

        shop.api.delete("services", "web", shop.name)
        portdrift.clears(finding)
