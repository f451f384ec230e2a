"""A rule set that does not fit in the agent's memory is a gap, and the advice in that gap ends it."""

import re

import pytest

from harness import heavy_rules
from harness.portdrift import CONTROLLER_ON_N1
from harness.wait import throughout, until

pytestmark = pytest.mark.full


def test_a_table_that_does_not_fit_is_a_gap_until_the_limit_is_raised(n2, portdrift):
    heavy_rules.legacy_endpoints(n2, 150_000)

    reason = until(lambda: portdrift.gaps("n2").get("iptables-legacy"), "a gap on n2")

    def was_never_killed():
        [agent] = portdrift.pods("agent", "n2")
        assert agent["status"]["containerStatuses"][0]["restartCount"] == 0

    throughout(20, was_never_killed)
    assert portdrift.gaps("n1") == {}
    value, advised = re.search(r"(agent\.resources\.limits\.memory), for example to (\d+Mi)", reason).groups()
    portdrift.install(*CONTROLLER_ON_N1, "--set", f"{value}={advised}")
    until(lambda: "iptables-legacy" not in portdrift.gaps("n2"), "the table to be read")
    was_never_killed()
