"""SCTP sockets and hostPorts, in a kernel that has the protocol."""

import pytest

from harness.manifests import host_network_pod, pod, service
from harness.portdrift import apply_remedy
from harness.trace import assert_delivered, broken_hop, rule, trace
from harness.wait import until


@pytest.fixture(autouse=True)
def sctp(guest):
    guest.run("modprobe", "sctp")


def test_a_daemon_holds_a_host_network_pods_port(shop, guest, port, portdrift):
    with guest.serve("diameter", port, "SCTP"):
        shop.start(host_network_pod("amf", "vm", port, protocol="SCTP"))
        assert guest.who_answers(port, "SCTP") == "diameter"
        finding = portdrift.finds("PortSquatted", port=port)
        assert (finding["process"], finding["port"]["protocol"]) == ("diameter", "SCTP")

        apply_remedy(guest, finding)

        until(lambda: guest.who_answers(port, "SCTP") == "amf", "the pod to get its port")
        portdrift.clears(finding)
        portdrift.stays_quiet(port=port)


def test_a_host_port_takes_the_traffic_of_a_daemon_of_its_own_protocol_only(shop, guest, port, portdrift):
    shop.start(pod("amf", "vm", port, protocol="SCTP"))
    with guest.serve("nginx", port):
        assert (guest.who_answers(port, "SCTP"), guest.who_answers(port)) == ("amf", "nginx")
        portdrift.stays_quiet(port=port)

    with guest.serve("diameter", port, "SCTP"):
        assert guest.who_answers(port, "SCTP") == "amf"
        finding = portdrift.finds("ListenerShadowed", port=port)

        apply_remedy(guest, finding)

        until(lambda: guest.who_answers(port, "SCTP") == "diameter", "the daemon to get its port back")
        portdrift.clears(finding)


def test_a_host_port_is_traced(lab, shop, guest, port):
    shop.start(pod("amf", "vm", port, protocol="SCTP"))
    assert guest.who_answers(port, "SCTP") == "amf"
    assert_delivered(trace(lab.hub, f"vm:{port}/SCTP"))

    with rule(guest, "FORWARD -p sctp -j DROP"):
        assert broken_hop(trace(lab.hub, f"vm:{port}/SCTP"))["step"] == "firewall"


def test_a_service_is_traced(lab, shop, guest):
    manifest = service("amf", "amf", 3868)
    manifest["spec"]["ports"][0]["protocol"] = "SCTP"
    address = shop.create(manifest)["spec"]["clusterIP"]
    shop.start(pod("amf", "vm", protocol="SCTP"))
    until(lambda: guest.who_answers_inside(address, 3868, "SCTP") == "amf", "the Service to work")
    assert_delivered(trace(lab.hub, "svc/amf", "-n", shop.name, "--client", "node/vm"))

    with rule(guest, "INPUT -p sctp -j DROP"):
        assert guest.who_answers_inside(address, 3868, "SCTP") is None
        assert broken_hop(trace(lab.hub, "svc/amf", "-n", shop.name, "--client", "node/vm"))["step"] == "firewall"
