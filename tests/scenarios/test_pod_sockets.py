"""Ports whose way is open, and that end at no socket."""

import contextlib

import pytest

from harness.manifests import host_network_pod, pod
from harness.portdrift import apply_remedy
from harness.trace import assert_delivered, broken_hop, trace
from harness.wait import until

full = pytest.mark.full


def running(manifest, *command):
    manifest["spec"]["containers"][0]["command"] = list(command)
    return manifest


@pytest.mark.parametrize(
    ("command", "severity", "words"),
    [
        (("answer", "web", "tcp/127.0.0.1/80"), "warning", "listens only on 127.0.0.1:80"),
        pytest.param(("answer", "web", "tcp/::/8080"), "info", "does not listen on 80/TCP, but on 8080", marks=full),
        pytest.param(("false",), "info", "its container keeps failing", marks=full),
    ],
)
def test_the_app_does_not_listen_where_its_traffic_arrives(lab, shop, n2, port, portdrift, command, severity, words):
    shop.create(running(pod("web", "n2", port), *command))

    finding = portdrift.finds("NothingListening", port=port, within=90)
    assert n2.who_answers(port) is None
    assert finding["severity"] == severity
    until(lambda: words in portdrift.keeps(finding)["summary"], words)
    until(lambda: words in broken_hop(trace(lab.hub, f"n2:{port}"))["detail"], "the trace to say so")

    shop.delete_pod("web")
    shop.start(pod("web", "n2", port))
    until(lambda: n2.who_answers(port) == "web", "the repaired app to answer")
    assert_delivered(trace(lab.hub, f"n2:{port}"))
    portdrift.clears(finding)


@full
def test_a_dual_stack_pod_listens_only_on_ipv4(lab, shop, n2, port, portdrift):
    shop.start(running(pod("web", "n2", port), "answer", "web", "tcp/0.0.0.0/80"))
    assert (n2.who_answers(port), lab.hub.network.who_answers(n2.address6, port)) == ("web", None)

    finding = portdrift.finds("NothingListening", port=port)
    assert "has no IPv6 listener" in finding["summary"] and "[::]:80" in finding["remedy"]
    assert "has no IPv6 listener" in broken_hop(trace(lab.hub, f"[{n2.address6}]:{port}"))["detail"]


@full
def test_the_accept_queue_is_full(lab, shop, n2, port, portdrift):
    web = shop.start(pod("web", "n2", port))
    portdrift.signal(web, "STOP")
    with contextlib.ExitStack() as sockets:
        for _ in range(20):
            client = sockets.enter_context(lab.hub.network.open_socket(n2.address))
            client.setblocking(False)
            client.connect_ex((n2.address, port))
        assert n2.who_answers(port) is None

        finding = portdrift.finds("NothingListening", port=port)
        assert finding["confidence"] == "suspected"
        assert "accept queue" in broken_hop(trace(lab.hub, f"n2:{port}"))["detail"]

    apply_remedy(n2, finding)
    shop.start(pod("web", "n2", port))
    until(lambda: n2.who_answers(port) == "web", "the new pod to answer")
    portdrift.clears(finding)


@full
def test_pods_that_rightly_show_no_reachable_socket(lab, shop, n2, port, portdrift):
    """These have only the rights and the listeners of k3s's load balancer and of Istio's proxy."""
    balancer = running(pod("balancer", "n2", port), "sleep", "1d")
    balancer["spec"]["containers"][0]["securityContext"] = {"capabilities": {"add": ["NET_ADMIN"]}}
    meshed = running(pod("meshed", "n2", port + 1000), "answer", "meshed", "tcp/127.0.0.1/80", "tcp/::/15006")
    etcd = host_network_pod("etcd", "n2", port + 2000, address="127.0.0.1")
    for manifest in (balancer, meshed, etcd):
        shop.start(manifest)

    document = trace(lab.hub, f"n2:{port}")
    [socket] = [hop for hop in document["hops"] if hop["step"] == "socket"]
    assert (document["verdict"], socket["state"]) == ("Unknown", "unknown")
    assert_delivered(trace(lab.hub, f"n2:{port + 1000}"))
    assert "127.0.0.1" in broken_hop(trace(lab.hub, f"n2:{port + 2000}"))["detail"]
    portdrift.stays_quiet(namespace=shop.name)
    assert portdrift.findings(namespace=shop.name, kind="NothingListening") == []
