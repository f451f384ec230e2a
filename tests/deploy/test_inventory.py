"""`ports` as an auditor wants it, and the baseline that is made from it."""

import csv
import io

import pytest

from harness.portdrift import cli, cli_json
from harness.wait import until

pytestmark = pytest.mark.xdist_group("drifting")


def rows(drifting, *flags):
    result = cli(drifting.lab.hub, "ports", "-o", "csv", *flags)
    assert result.returncode == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))


def test_each_filter_narrows_the_list(drifting):
    kubelet = {(row["port"], row["address"], row["exposed"]) for row in rows(drifting, "10248-10250", "--node", "n1")}
    assert kubelet == {("10248", "127.0.0.1", "no"), ("10249", "127.0.0.1", "no"), ("10250", "::", "yes")}
    assert {row["port"] for row in rows(drifting, "10248-10250", "--exposed")} == {"10250"}

    in_shop = rows(drifting, "-n", "shop")
    assert {row["namespace"] for row in in_shop} == {"shop"}
    assert {row["node"] for row in in_shop if row["workload"] == "DaemonSet shop/cache"} == {"n1", "n2"}


def test_the_pages_of_the_route_add_up_to_the_whole(drifting):
    def ports(query):
        return [use["port"] for use in drifting.document(f"/ports?port=1-11000&{query}")["ports"]]

    assert len(ports("limit=3")) == 3 and ports("limit=3") + ports("offset=3") == ports("")


def test_a_port_outside_the_baseline_is_unexpected_and_a_loopback_one_is_not(drifting, tmp_path):
    hub, n2, baseline = drifting.lab.hub, drifting.lab.node("n2"), tmp_path / "baseline.yaml"
    baseline.write_text(cli(hub, "ports", "--baseline").stdout)

    with n2.serve("=backdoor", 4444), n2.serve("debugger", 4445, address="127.0.0.1"):
        findings = cli_json(hub, "check", "--grace=2s", "--baseline", baseline)["findings"]
        [row] = until(lambda: rows(drifting, "4444"), "the report to have the listener")

    [found] = [each for each in findings if each["kind"] == "UnexpectedListener"]
    assert (found["node"], found["port"]["number"], found["severity"]) == ("n2", 4444, "warning")
    assert row["holder"].startswith("'=backdoor"), "a spreadsheet would run it"
