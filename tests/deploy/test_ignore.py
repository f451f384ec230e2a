"""Accepted drift, through the chart's values and a pod's annotation."""

import pytest

from deploy.chart import set_json
from harness.lab import running_lab
from harness.manifests import host_network_pod
from harness.namespace import Namespace
from harness.portdrift import Portdrift, cli_json
from harness.wait import until

pytestmark = pytest.mark.full

# Each near miss differs from the rule that matches in one condition.
MATCH = {
    "kind": "PortSquatted",
    "namespace": "shop",
    "nodeSelector": {"kubernetes.io/hostname": "n1"},
    "ports": "8000-8001",
    "process": "nginx",
    "expires": "2999-01-31",
    "reason": "nginx is being retired",
}
MISSES = [
    {"kind": "LeakedMapping"},
    {"nodeSelector": {"pool": "edge"}},
    {"process": "haproxy"},
    {"namespace": "bank"},
    {"expires": "2020-01-31"},
]


@pytest.fixture(scope="module")
def portdrift():
    with running_lab("ignore", nodes=1) as lab:
        portdrift, shop = Portdrift(lab).install(), Namespace(lab, "shop")
        for port in 8001, 8002:
            lab.node("n1").serve("nginx", port)
            shop.create(host_network_pod(f"gateway-{port}", "n1", port))
        for port in 8001, 8002:
            portdrift.finds("PortSquatted", port=port)
        yield portdrift


def reasons(portdrift):
    findings = portdrift.findings(kind="PortSquatted", ignored="true")
    return {each["port"]["number"]: each.get("ignoredBecause") for each in findings}


def test_an_upgrade_with_rules_accepts_only_what_they_match(portdrift):
    misses = [MATCH | {"ports": 8002, "reason": "a near miss"} | miss for miss in MISSES]
    portdrift.install(*set_json({"ignore": [*misses, MATCH]}))
    until(lambda: reasons(portdrift) == {8001: MATCH["reason"]}, "the rule to apply")
    drift = portdrift.drift(kind="PortSquatted")
    assert ([each["port"]["number"] for each in drift["findings"]], drift["ignored"]) == ([8002], 1)
    metrics = portdrift.metrics()
    assert metrics["portdrift_ignored_findings"] == 1
    assert metrics['portdrift_findings{kind="PortSquatted",severity="critical"}'] == 1


def test_check_applies_the_rules_of_the_chart(portdrift):
    portdrift.install(*set_json({"ignore": [MATCH]}))

    drift = cli_json(portdrift.lab.hub, "check", "--grace=2s")

    squatted = [each["port"]["number"] for each in drift["findings"] if each["kind"] == "PortSquatted"]
    assert (squatted, drift["ignored"]) == ([8002], 1)


@pytest.mark.parametrize("accepted", ["UndeclaredPort,PortSquatted", "*"])
def test_an_annotation_accepts_only_the_kinds_that_it_lists(portdrift, accepted):
    def annotate(kinds):
        portdrift.lab.api.patch(
            "pods", "gateway-8002", {"metadata": {"annotations": {"portdrift.dev/ignore": kinds}}}, "shop"
        )

    annotate(accepted)
    assert "portdrift.dev/ignore" in until(lambda: reasons(portdrift).get(8002), "the annotation to apply", 30)
    annotate("UndeclaredPort")
    portdrift.finds("PortSquatted", port=8002)
