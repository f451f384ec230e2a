"""`trace` of a name, with real CoreDNS. A real lookup and connection from the client's pod is the judge."""

import pytest

from harness import dns
from harness.manifests import host_network_pod, pod, service
from harness.namespace import Namespace
from harness.trace import assert_delivered, broken_hop, planted, rule, trace
from harness.wait import until

# The cluster has one name server, and these break it in turn.
pytestmark = pytest.mark.xdist_group("scenarios.dns")
CACHE_ADDRESS = "169.254.20.10"


@pytest.fixture
def names(lab, shop):
    """The pod `web` on n1 reaches the pod `api` on n2 by its Service's name."""
    if not lab.api.get("services", dns.SERVICE, dns.NAMESPACE):
        dns.install(lab, "n2")
    shop.create(service("api", "api", 80))
    shop.create(pod("web", "n1"))
    shop.start(pod("api", "n2"))
    shop.ready_pod("web")
    until(lambda: shop.who_answers("web", "api", 80) == "api", "the name to work")
    return lambda target, client="web": trace(lab.hub, target, "-n", shop.name, "--client", f"pod/{client}")


def test_each_kind_of_name_leads_where_the_real_server_says(lab, shop, names):
    shop.create(service("db", "db", 80, clusterIP="None"))
    alias = {"type": "ExternalName", "externalName": f"api.{shop.name}.svc.cluster.local"}
    shop.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "alias"}, "spec": alias})
    shop.start(pod("db", "n2", hostname="db-0", subdomain="db"))

    full = f"api.{shop.name}.svc.cluster.local."
    for name, server in (("api", "api"), (full, "api"), ("alias", "api"), ("db", "db"), ("db-0.db", "db")):
        until(lambda name=name, server=server: shop.who_answers("web", name, 80) == server, f"{name} to work")
        document = names(f"{name}:80")
        assert_delivered(document)
        assert f"{shop.name}/{server}" in document["conclusion"]
        assert any("name server's own answer" in note for note in document["notChecked"])

    assert shop.who_answers("web", "db-1.db", 80) is None
    assert "hostname db-1" in broken_hop(names("db-1.db:80"))["detail"]
    assert names("example.com:443")["verdict"] == "Unknown"


def test_names_that_dns_does_not_decide(lab, shop, names):
    server, other = (shop.ready_pod(name)["status"]["podIP"] for name in ("api", "web"))
    aliases = [{"ip": server, "hostnames": ["legacy"]}, {"ip": other, "hostnames": ["api"]}]
    client = pod("cart", "n1", hostAliases=aliases)
    client["spec"]["containers"][0]["command"].append("tcp/127.0.0.1/81")
    shop.start(client)
    for name, alias in (("numeric", server), ("short", f"api.{shop.name}")):
        spec = {"type": "ExternalName", "externalName": alias}
        shop.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})

    dashed = f"{server.replace('.', '-')}.api"
    for name, port, answer in (
        ("legacy", 80, "api"),
        ("api", 80, "web"),
        ("cart", 80, "cart"),
        ("127.0.0.1", 81, "cart"),
        ("localhost", 80, "cart"),
        ("localhost", 82, None),
        (dashed, 80, "api"),
        ("numeric", 80, None),
        ("short", 80, None),
    ):
        assert shop.who_answers("cart", name, port) == answer, name
        document = names(f"{name}:{port}", "cart")
        assert document["verdict"] == ("Delivered" if answer else "Blocked"), document["conclusion"]
        assert not answer or document["conclusion"].endswith(f"{shop.name}/{answer}")


def test_a_name_whose_other_family_is_dead(shop, names):
    address6 = shop.create(service("both", "old", 80, ipFamilyPolicy="RequireDualStack"))["spec"]["clusterIPs"][1]
    old = pod("old", "n2")
    old["spec"]["containers"][0]["command"][-1] = "tcp/0.0.0.0/80"
    shop.start(old)
    until(lambda: names("both:80")["verdict"] == "Delivered", "the Service to work")
    assert shop.who_answers("web", address6, 80) is None

    document = until(lambda: (it := names("both:80")).get("remedy", "").count("[::]") and it, "the other family")
    assert "other address may fail" in document["conclusion"]
    assert "warnings" not in names("api:80")


def test_a_short_name_from_another_namespace(lab, shop, names):
    with Namespace(lab) as other:
        other.start(pod("cart", "n1"))
        client = f"{other.name}/cart"
        assert other.who_answers("cart", "api", 80) is None

        document = names("api:80", client)
        assert broken_hop(document)["detail"] == f"there is no Service api in the namespace {other.name}"
        assert "Did you mean api." in document["remedy"]

        assert other.who_answers("cart", f"api.{shop.name}", 80) == "api"
        assert_delivered(names(f"api.{shop.name}:80", client))


def test_a_host_network_pod_without_the_clusters_dns(shop, names, port):
    shop.create(host_network_pod("right", "n1", port, declared=False, dnsPolicy="ClusterFirstWithHostNet"))
    shop.start(host_network_pod("wrong", "n1", port, declared=False))
    shop.ready_pod("right")
    assert (shop.who_answers("wrong", "api", 80), shop.who_answers("right", "api", 80)) == (None, "api")

    document = names("api:80", "wrong")
    assert broken_hop(document)["step"] == "dns" and "ClusterFirstWithHostNet" in document["remedy"]
    assert_delivered(names("api:80", "right"))


def test_the_name_server_is_out_of_reach_and_then_down(lab, shop, n2, names):
    server = lab.api.read("pods", "coredns", dns.NAMESPACE)["status"]["podIP"]
    for packets in (f"-d {server} -p udp --dport 53", f"-s {server} -p udp --sport 53"):
        with rule(n2, f"FORWARD {packets} -j DROP"):
            assert shop.who_answers("web", "api", 80) is None
            document = names("api:80")
            assert (broken_hop(document)["step"], broken_hop(document)["node"]) == ("firewall", "n2")
            assert "name server" in document["conclusion"]
            assert_delivered(names("svc/api"))

    lab.api.delete("pods", "coredns", dns.NAMESPACE)
    try:
        until(lambda: lab.api.get("pods", "coredns", dns.NAMESPACE) is None, "the name server to go")
        assert shop.who_answers("web", "api", 80) is None
        until(lambda: "kube-dns has no ready endpoint" in broken_hop(names("api:80"))["detail"], "the cause")
    finally:
        dns.start(lab, dns.coredns("coredns", "n2"))


def test_a_cache_on_the_node(lab, shop, spare, names):
    """In the shape of node-local-dns: a link-local address, no connection tracking, and TCP to the cluster's server."""
    corefile = f"cluster.local:53 {{\n bind {CACHE_ADDRESS}\n forward . {dns.ADDRESS} {{\n  force_tcp\n }}\n}}\n"
    search = [f"{shop.name}.svc.cluster.local", "svc.cluster.local", "cluster.local"]
    config = {"nameservers": [CACHE_ADDRESS], "searches": search}
    link = f"ip link add nodelocaldns type bridge; ip address add {CACHE_ADDRESS}/32 dev nodelocaldns"
    with (
        planted(spare, link, "ip link del nodelocaldns"),
        rule(spare, f"PREROUTING -d {CACHE_ADDRESS} -p udp --dport 53 -j NOTRACK", "raw"),
        rule(spare, f"OUTPUT -s {CACHE_ADDRESS} -p udp --sport 53 -j NOTRACK", "raw"),
    ):
        shop.start(pod("cart", spare.name, dnsPolicy="None", dnsConfig=config))
        assert shop.who_answers("cart", "api", 80) is None
        assert broken_hop(names("api:80", "cart"))["step"] == "socket"

        dns.start(lab, dns.coredns("cache", spare.name, corefile, "node-local-dns", hostNetwork=True))
        try:
            until(lambda: shop.who_answers("cart", "api", 80) == "api", "the cache to answer")
            assert_delivered(names("api:80", "cart"))

            with rule(spare, "OUTPUT -p tcp --dport 53 -j DROP"):
                assert shop.who_answers("cart", "api", 80) is None
                assert "the cache's own server" in names("api:80", "cart")["conclusion"]
        finally:
            lab.api.delete("pods", "cache", dns.NAMESPACE)
            until(lambda: lab.api.get("pods", "cache", dns.NAMESPACE) is None, "the cache to go")
