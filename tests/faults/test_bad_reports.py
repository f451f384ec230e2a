"""One bad report costs its node's coverage and nothing more."""

import json

import pytest

from harness.manifests import host_network_pod, pod
from harness.portdrift import cli_json
from harness.wait import until

pytestmark = pytest.mark.full
BAD_STATUS = {
    "malformed": lambda real: {"listeners": [real | {"address": "not an address"}]},
    "oversized": lambda real: {"listeners": [real | {"address": f"10.1.{n // 250}.{n % 250}"} for n in range(6000)]},
    "newer": lambda _: {"format": 99},
}
LISTEN = """
import resource, signal, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
held = [socket.create_server((sys.argv[1], port)) for port in range(int(sys.argv[2]), int(sys.argv[2]) + 4000)]
print("listening", flush=True)
signal.pause()
"""


@pytest.mark.parametrize("flaw", BAD_STATUS)
def test_a_report_that_cannot_be_used(lab, portdrift, planted, flaw):
    [agent] = portdrift.pods("agent", "n1")
    good = lab.api.read("portreports", "n1")["status"]

    portdrift.signal(agent, "STOP")  # or it would repair its report
    try:
        lab.api.patch("portreports", "n1/status", {"status": BAD_STATUS[flaw](good["listeners"][0])})

        until(lambda: "report" in portdrift.gaps("n1"), "a gap for n1's report", within=30)
        for drift in (portdrift.drift(), cli_json(lab.hub, "check", "--grace", "1s")):
            assert drift["coverage"]["audited"] == 1
            assert {gap["node"] for gap in drift["coverage"]["gaps"]} == {"n1"}
            assert planted.finding["id"] in [finding["id"] for finding in drift["findings"]]
        planted.stays_alone(None, "AgentSilent")
    finally:
        portdrift.signal(agent, "CONT")

    portdrift.await_full_coverage()


def test_a_node_with_60000_listeners(lab, n2, portdrift, planted):
    holders = [
        n2.spawn("/usr/bin/python3", "-c", LISTEN, f"127.0.1.{1 + number // 3}", str(12000 + number % 3 * 4000))
        for number in range(15)
    ]
    until(lambda: all(holder.log.read_text() == "listening\n" for holder in holders), "60,000 listeners")
    planted.shop.start(pod("late", "n2", 31000))
    planted.shop.start(host_network_pod("later", "n2", 31001))

    def truncated_report():
        status = lab.api.read("portreports", "n2")["status"]
        return status if status["truncated"] and status["listenerCount"] > 60000 else None

    assert len(json.dumps(until(truncated_report, "a truncated report"))) < 256 * 1024
    planted.stays_alone()
    planted.recovers(despite="report")
    [agent] = portdrift.pods("agent", "n2")
    assert agent["status"]["containerStatuses"][0]["restartCount"] == 0, "it keeps within its memory limit"
