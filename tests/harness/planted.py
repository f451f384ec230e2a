"""A planted fault beside healthy pods. Whatever else breaks, /drift must show that fault and no other."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from harness.api import Object
from harness.manifests import host_network_pod, pod
from harness.namespace import Namespace
from harness.portdrift import SCAN_INTERVAL, Portdrift
from harness.wait import throughout, until

PLANTED_PORT, HEALTHY_PORT, HEALTHY_HOST_NETWORK_PORT = 8000, 8001, 8002


@dataclass
class PlantedFault:
    portdrift: Portdrift
    shop: Namespace
    finding: Object

    def has_no_false_alarm(self, *allowed_kinds: str) -> None:
        """/drift may be down. It must not show another finding."""
        try:
            alarms = self.portdrift.alarms()
        except (AssertionError, OSError):
            return
        false = [each for each in alarms if each["id"] != self.finding["id"] and each["kind"] not in allowed_kinds]
        if false:
            raise FalseAlarm(false)

    def stays_alone(self, seconds: float | None = None, *allowed_kinds: str) -> None:
        """The planted finding stays listed, and no other comes. By default for longer than one takes to show."""

        def check() -> None:
            self.has_no_false_alarm(*allowed_kinds)
            with suppress(OSError):
                self.portdrift.keeps(self.finding)

        throughout(seconds or self.portdrift.grace + 2 * SCAN_INTERVAL, check)

    def recovers(self, *allowed_kinds: str, within: float = 120, despite: str = "") -> None:
        """The planted finding is there alone, under its id, and a new fault is still found. `despite` may be a gap."""

        def is_as_before() -> bool:
            self.has_no_false_alarm(*allowed_kinds)
            drift = self.portdrift.drift()
            assert [each["id"] for each in self.portdrift.alarms()] == [self.finding["id"]], drift
            assert not any("notSeen" in each for each in drift["findings"]), drift
            assert drift["coverage"]["audited"] == drift["coverage"]["nodes"], drift
            return True

        until(is_as_before, "the planted finding alone, on a cluster that is audited in full", within)
        # A controller whose watches had stopped would pass so far.
        with self.portdrift.lab.node(self.finding["node"]).serve("latecomer", HEALTHY_PORT):
            fresh = self.portdrift.finds("ListenerShadowed", within, port=HEALTHY_PORT)
        self.portdrift.clears(fresh, despite=despite)
        until(is_as_before, "the planted finding alone", within)


class FalseAlarm(Exception):
    """Not an AssertionError, so that no wait takes it for "not yet"."""


@contextmanager
def planted_fault(portdrift: Portdrift, node: str) -> Iterator[PlantedFault]:
    host, shop = portdrift.lab.node(node), Namespace(portdrift.lab)
    shop.create(pod("balancer", node, PLANTED_PORT))
    shop.create(pod("web", node, HEALTHY_PORT))
    shop.create(host_network_pod("ingress", node, HEALTHY_HOST_NETWORK_PORT))
    with host.serve("nginx", PLANTED_PORT):
        for app in ("balancer", "web", "ingress"):
            shop.ready_pod(app)
        assert host.who_answers(PLANTED_PORT) == "balancer"
        yield PlantedFault(portdrift, shop, portdrift.finds("ListenerShadowed", port=PLANTED_PORT))
