"""`trace` through NetworkPolicies, under rules in kube-router's shape. A real connection is the judge."""

import pytest

from harness import dns
from harness.kube_router import KubeRouter
from harness.manifests import pod, service
from harness.portdrift import apply_remedy, cli
from harness.trace import assert_delivered, broken_hop, trace
from harness.wait import until


def policy(name, app, **spec):
    spec = {"podSelector": {"matchLabels": {"app": app}}, **spec}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec}


def peer(app):
    return {"podSelector": {"matchLabels": {"app": app}}}


def policy_words(document):
    return "\n".join(hop["detail"] for hop in document["hops"] if hop["step"] == "policy")


def denial(document, node):
    hop = broken_hop(document)
    assert (hop["step"], hop["node"]) == ("policy", node.name), document
    return hop["detail"]


@pytest.fixture
def traced(lab, shop):
    return lambda target, client, *more: trace(lab.hub, target, "-n", shop.name, "--client", client, *more)


def test_an_ingress_policy_from_unenforced_to_repaired(lab, shop, spare, n2, traced, tmp_path):
    shop.create(pod("web", "n2"))
    shop.create(pod("cart", spare.name))
    api = shop.start(pod("api", spare.name))["status"]["podIP"]
    shop.ready_pod("web")
    shop.ready_pod("cart")
    shop.create(policy("only-cart", "api", ingress=[{"from": [peer("cart")], "ports": [{"port": 80}]}]))
    isolation = f"{shop.name}/api is isolated for ingress by the NetworkPolicy {shop.name}/only-cart"

    assert shop.who_answers("web", api, 80) == "api"
    document = traced("pod/api:80", "pod/web")
    assert_delivered(document)
    assert f"not enforced on {spare.name}: {isolation}" in policy_words(document)

    with KubeRouter(spare, shop) as enforcer:
        assert shop.who_answers("web", api, 80) is None
        denied = traced("pod/api:80", "pod/web")
        assert isolation in denial(denied, spare)

        assert shop.who_answers("cart", api, 80) == "api"
        document = traced("pod/api:80", "pod/cart")
        assert_delivered(document)
        assert f"allowed by the NetworkPolicy {shop.name}/only-cart" in policy_words(document)

        assert (spare.network.who_answers(api, 80), n2.network.who_answers(api, 80)) == ("api", None)
        assert_delivered(traced("pod/api:80", f"node/{spare.name}"))
        assert isolation in denial(traced("pod/api:80", "node/n2"), spare)

        (snapshot := tmp_path / "snapshot.json").write_text(cli(lab.hub, "snapshot").stdout)
        document = traced("pod/api:80", "pod/web", "--from", snapshot)
        assert document["verdict"] == "Unknown" and isolation in policy_words(document)

        # Until the enforcer catches up, its rules drop what the policies allow.
        apply_remedy(spare, denied)
        assert shop.who_answers("web", api, 80) is None
        stale = denial(traced("pod/api:80", "pod/web"), spare)
        assert "allow it, but it is dropped by this rule" in stale and "KUBE-POD-FW-" in stale

        enforcer.sync()
        assert shop.who_answers("web", api, 80) == "api"
        assert_delivered(traced("pod/api:80", "pod/web"))
        assert n2.network.who_answers(api, 80) is None


@pytest.mark.xdist_group("scenarios.dns")
def test_an_egress_policy_that_forgot_port_53(lab, shop, spare, traced, tmp_path):
    if not lab.api.get("services", dns.SERVICE, dns.NAMESPACE):
        dns.install(lab, "n2")
    address = shop.create(service("api", "api", 8080))["spec"]["clusterIP"]
    for name, node in (("web", spare.name), ("api", "n2"), ("db", "n2")):
        shop.create(pod(name, node))
    _, _, db = (shop.ready_pod(name)["status"]["podIP"] for name in ("web", "api", "db"))
    until(lambda: shop.who_answers("web", "api", 8080) == "api", "the name to work")
    # A policy sees the pod's port, 80, and not the Service's.
    only_api = [{"to": [peer("api")], "ports": [{"port": 80}]}]
    shop.create(policy("only-api", "web", policyTypes=["Egress"], egress=only_api))
    isolation = f"{shop.name}/web is isolated for egress by the NetworkPolicy {shop.name}/only-api"

    with KubeRouter(spare, shop) as enforcer:
        assert shop.who_answers("web", db, 80) is None
        assert isolation in denial(traced("pod/db:80", "pod/web"), spare)

        assert shop.who_answers("web", address, 8080) == "api"
        assert_delivered(traced("svc/api", "pod/web"))

        assert shop.who_answers("web", "api", 8080) is None
        denied = traced("api:8080", "pod/web")
        assert isolation in denial(denied, spare) and "53/UDP" in denial(denied, spare)
        (snapshot := tmp_path / "snapshot.json").write_text(cli(lab.hub, "snapshot").stdout)
        stored = traced("api:8080", "pod/web", "--from", snapshot)
        assert (stored["verdict"], stored["remedy"]) == ("Unknown", denied["remedy"])

        apply_remedy(spare, denied)
        enforcer.sync()
        assert shop.who_answers("web", "api", 8080) == "api"
        assert_delivered(traced("api:8080", "pod/web"))
        assert shop.who_answers("web", db, 80) is None
