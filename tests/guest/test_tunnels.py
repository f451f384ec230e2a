"""Tunnels whose peers are not read. The far end is a network namespace inside the guest."""

import pytest

from harness.trace import broken_hop, rule, trace
from harness.wait import until

NEAR, FAR, SERVER = "10.74.0.1", "10.74.0.2", "10.74.1.2"
OPTIONS = {"ipip": "ipip local {own} remote {peer}", "geneve": "geneve id 7 remote {peer}"}


@pytest.mark.parametrize("kind", OPTIONS)
def test_a_tunnel_is_followed_as_far_as_it_can_be_read(lab, guest, port, kind):
    def traced():
        return trace(lab.hub, f"{SERVER}:{port}", "--client", "node/vm")

    with guest.undoing("ip netns pids far | xargs -r kill; ip netns del far; ip link del overlay; ip link del under"):
        guest.shell(f"""
            ip netns add far
            ip link add under up type veth peer name under netns far
            ip address add {NEAR}/24 dev under
            ip -n far address add {FAR}/24 dev under; ip -n far link set under up
            ip link add overlay up type {OPTIONS[kind].format(own=NEAR, peer=FAR)}
            ip -n far link add overlay up type {OPTIONS[kind].format(own=FAR, peer=NEAR)}
            ip address add 10.74.1.1/24 dev overlay; ip -n far address add {SERVER}/24 dev overlay
        """)
        guest.spawn("ip", "netns", "exec", "far", lab.state / "answer", "far", f"tcp/0.0.0.0/{port}")
        until(lambda: guest.who_answers_inside(SERVER, port) == "far", "the tunnel to work")
        document = traced()
        assert document["verdict"] == "Unknown" and "overlay is a tunnel" in document["conclusion"]

        with rule(guest, "OUTPUT -o overlay -j DROP"):
            assert guest.who_answers_inside(SERVER, port) is None
            assert broken_hop(traced())["step"] == "firewall"
