"""With the runtime's socket turned off in the chart, what does not need it still works."""

import pytest

from harness.manifests import host_network_pod, pod
from harness.portdrift import Portdrift
from harness.portmap import PortmapRules

pytestmark = pytest.mark.full


@pytest.fixture
def lab(shared_lab):
    return shared_lab("no-cri", lambda lab: Portdrift(lab).install("--set", "cri.enabled=false"), nodes=1)


def test_the_runtime_is_a_gap_and_healthy_pods_are_quiet(shop, n1, port, portdrift):
    shop.start(pod("web", "n1", port))
    assert n1.who_answers(port) == "web"

    portdrift.stays_quiet(despite="runtime", port=port)
    assert "runtime" in portdrift.gaps("n1")


def test_a_leaked_rule_is_found(shop, n1, port, portdrift):
    shop.start(pod("old", "n1", port))
    rules = PortmapRules.of(n1, port)
    shop.delete_pod("old")
    rules.leak()
    shop.start(pod("web", "n1", port))
    assert n1.who_answers(port) is None

    assert portdrift.finds("LeakedMapping", port=port, severity="critical")["pod"]["name"] == "web"


def test_a_missing_rule_is_found(shop, n1, port, portdrift):
    shop.start(pod("web", "n1", port))
    PortmapRules.of(n1, port).remove()
    assert n1.who_answers(port) is None

    assert portdrift.finds("MissingMapping", port=port)["pod"]["name"] == "web"


def test_a_squatter_is_found(shop, n1, port, portdrift):
    with n1.serve("haproxy", port):
        shop.start(host_network_pod("ingress", "n1", port))
        assert n1.who_answers(port) == "haproxy"

        assert portdrift.finds("PortSquatted", port=port)["process"] == "haproxy"
