"""A UDP sender that keeps its source port keeps its translation too. kubernetes/kubernetes#59033"""

import threading
from contextlib import contextmanager

from harness.manifests import pod
from harness.portdrift import apply_remedy


@contextmanager
def steady_sender(node, port):
    """Sends from the hub's `port` to the node's. Gives the list of who answered each datagram."""
    answers, done = [], threading.Event()

    def send():
        while not done.is_set():
            answers.append(node.who_answers(port, "UDP", source_port=port))
            done.wait(0.5)

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield answers
    finally:
        done.set()
        thread.join()


def test_a_sender_keeps_reaching_the_old_pods_address(lab, shop, n2, port, portdrift):
    old = shop.start(pod("old", "n2", port, protocol="UDP"))
    shop.delete_pod("old")
    shop.start(pod("statsd", "n2", port, protocol="UDP"))

    # portmap now clears a port's flows when a pod starts. This is the flow that it used to leave.
    sent = f"-s {lab.hub.address} -d {n2.address} --sport {port} --dport {port}"
    n2.shell(f"conntrack -I -p udp -t 120 {sent} --dst-nat {old['status']['podIP']}:80")
    with steady_sender(n2, port) as answers:
        assert n2.who_answers(port, "UDP") == "statsd", "a new sender is served"

        finding = portdrift.finds("StaleUdpFlow", port=port)
        assert set(answers) == {None}
        assert (finding["severity"], finding["pod"]["name"]) == ("warning", "statsd")

        apply_remedy(n2, finding)
        portdrift.clears(finding)
    assert n2.who_answers(port, "UDP", source_port=port) == "statsd"


def test_a_sender_that_follows_the_new_pod_is_quiet(shop, n2, port, portdrift):
    shop.start(pod("old", "n2", port, protocol="UDP"))
    with steady_sender(n2, port) as answers:
        shop.delete_pod("old")
        shop.start(pod("statsd", "n2", port, protocol="UDP"))

        portdrift.stays_quiet(port=port)
    assert (answers[0], answers[-1]) == ("old", "statsd")
