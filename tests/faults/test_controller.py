"""The controller dies."""

import contextlib

import pytest

from harness.portdrift import CONTROLLER_ON_N1, NAMESPACE
from harness.wait import until

pytestmark = pytest.mark.full
PLANTED_SERIES = 'portdrift_findings{kind="ListenerShadowed",severity="critical"}'
PLANTED_EVENTS = 2


def leader(portdrift):
    return portdrift.lab.api.read("leases", "portdrift", NAMESPACE)["spec"].get("holderIdentity")


def times_announced(planted):
    events = planted.portdrift.lab.api.items("events", fields="reason=ListenerShadowed")
    return sum(event.get("count", 1) for event in events if str(planted.finding["port"]["number"]) in event["message"])


def test_a_restart_neither_resolves_nor_refires_the_alert(lab, portdrift, planted):
    until(lambda: times_announced(planted) == PLANTED_EVENTS, "an Event on the node and one on the pod")
    until(lambda: planted.finding["id"] in str(lab.api.items("configmaps", NAMESPACE)), "the finding to be saved")
    [old] = portdrift.pods("controller")
    scraped = set()

    def is_back():
        # Prometheus scrapes pods that are not ready too.
        for each in portdrift.pods("controller"):
            with contextlib.suppress(KeyError, OSError, StopIteration):
                lines = lab.hub.network.request(each["status"]["podIP"], 9090, "/metrics", timeout=1).text.splitlines()
                value = next(line.split()[-1] for line in lines if line.startswith(PLANTED_SERIES))
                scraped.add((each["metadata"]["name"], value))
        return any(name != old["metadata"]["name"] for name, _ in scraped)

    lab.api.delete("pods", old["metadata"]["name"], NAMESPACE)
    until(is_back, "the new controller to export its findings")

    assert {value for _, value in scraped} == {"1"}
    assert portdrift.finds("ListenerShadowed")["since"] == planted.finding["since"]
    planted.recovers()
    assert times_announced(planted) == PLANTED_EVENTS


def test_the_leader_is_killed(lab, portdrift, planted):
    portdrift.install(*CONTROLLER_ON_N1, "--set", "controller.replicas=2")
    name = until(lambda: leader(portdrift), "a leader")
    [old] = [each for each in portdrift.pods("controller") if name.startswith(each["metadata"]["name"])]

    # It is stopped when the kubelet kills it, so it cannot hand its lease over.
    portdrift.signal(old, "STOP")
    lab.api.delete("pods", old["metadata"]["name"], NAMESPACE, force=True)

    until(lambda: leader(portdrift) not in (name, None, ""), "another leader")
    planted.recovers()
    assert portdrift.finds("ListenerShadowed")["since"] == planted.finding["since"]
