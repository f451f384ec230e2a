"""Objects that a healthy kube-proxy leaves out of its rules. It is not accused of that."""

import pytest

from harness.manifests import pod, service
from harness.wait import until

pytestmark = pytest.mark.full
# kube-proxy is given this long to follow a change, and only a later reading of its rules is judged.
PROXY_LAG = 10


def endpoint_slice(name, address, address_type="IPv4", labels=None):
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": "web", **(labels or {})}},
        "addressType": address_type,
        "ports": [{"name": "", "port": 80}],
        "endpoints": [{"addresses": [address]}],
    }


@pytest.mark.parametrize("odd", ["headless Service", "other proxy's slice", "FQDN slice"])
def test_kube_proxy_is_right_to_ignore_it(shop, n1, node_port, portdrift, odd):
    shop.start(pod("web", "n1"))
    other = shop.start(pod("other", "n1"))["status"]["podIP"]
    web = service("web", "web", 80, node_port)
    if odd == "headless Service":
        web["metadata"]["labels"] = {"service.kubernetes.io/headless": ""}
    elif odd == "FQDN slice":
        shop.create(endpoint_slice("names", other, "FQDN"))
    else:
        shop.create(endpoint_slice("foreign", other, labels={"service.kubernetes.io/service-proxy-name": "other"}))
    shop.create(web)
    expected = None if odd == "headless Service" else "web"
    until(lambda: n1.who_answers(node_port) == expected, "kube-proxy to follow")

    portdrift.stays_quiet(PROXY_LAG + 2, port=node_port)
    portdrift.stays_quiet(port=node_port)

    assert {n1.who_answers(node_port) for _ in range(12)} == {expected}
