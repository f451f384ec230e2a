"""`trace` from pods and nodes to Services, pods and the outside. A real connection is the judge."""

import json

import pytest

from harness.manifests import pod, service, workload
from harness.portdrift import apply_remedy, cli
from harness.trace import assert_delivered, broken_hop, planted, rule, trace
from harness.wait import until


def from_web(shop, target, client="pod/web"):
    return trace(shop.lab.hub, target, "-n", shop.name, "--client", client)


def start_both(shop, client_node, server_node, **spec):
    """Gives the cluster IP of `api`, once `web` reaches it."""
    address = shop.create(service("api", "api", 80, **spec))["spec"]["clusterIP"]
    shop.create(pod("web", client_node))
    shop.start(pod("api", server_node))
    shop.ready_pod("web")
    until(lambda: shop.who_answers("web", address, 80) == "api", "the Service to work")
    return address


def test_it_fails_only_from_one_node(lab, shop, n1, n2):
    address = start_both(shop, "n1", "n2")
    shop.create(workload("Deployment", pod("cart", "n2")))
    cart = shop.ready_pod("cart")
    with rule(n1, f"PREROUTING -d {address} -p tcp --dport 80 -j DROP", "raw"):
        assert shop.who_answers("web", address, 80) is None
        assert shop.who_answers(cart["metadata"]["name"], address, 80) == "api"

        document = trace(lab.hub, "svc/api", "-n", shop.name)
        verdicts = {node: group["verdict"] for group in document["groups"] for node in group["nodes"]}
        assert (verdicts["n1"], verdicts["n2"]) == ("Blocked", "Delivered")
        assert_delivered(from_web(shop, "svc/api", "deploy/cart"))


def test_a_local_policy_serves_only_the_nodes_with_a_pod(shop):
    address = start_both(shop, "n2", "n2", internalTrafficPolicy="Local")
    shop.start(pod("cart", "n1"))
    assert shop.who_answers("cart", address, 80) is None

    document = from_web(shop, "svc/api", "pod/cart")
    assert broken_hop(document)["step"] == "service" and "internalTrafficPolicy" in document["remedy"]
    assert_delivered(from_web(shop, "svc/api"))


def test_a_pod_calls_another_nodes_node_port(shop, n1, n2, node_port):
    """The way passes three legs: the client's node, the NodePort's node, and the first one again."""
    start_both(shop, "n1", "n1", node_port=node_port)
    until(lambda: shop.who_answers("web", n2.address, node_port) == "api", "the NodePort to work")
    assert_delivered(from_web(shop, f"n2:{node_port}"))

    with rule(n1, f"FORWARD -p tcp --dport {node_port} -j DROP"):
        assert shop.who_answers("web", n2.address, node_port) is None
        assert broken_hop(from_web(shop, f"n2:{node_port}"))["node"] == "n1"


def test_a_load_balancers_address(lab, shop, n2, port):
    address = f"10.75.{port // 250}.{port % 250 + 1}"
    start_both(shop, "n1", "n2", type="LoadBalancer", externalTrafficPolicy="Local")
    status = json.dumps({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}})
    lab.kubectl("-n", shop.name, "patch", "service", "api", "--subresource=status", "--patch", status)

    until(lambda: shop.who_answers("web", address, 80) == "api", "kube-proxy to take the address")
    assert_delivered(from_web(shop, f"{address}:80"))

    # Nothing announces it, and no node can see that.
    assert lab.hub.network.who_answers(address, 80) is None
    document = until(lambda: (it := trace(lab.hub, f"{address}:80"))["verdict"] == "Unknown" and it, "the doubt")
    assert document["node"] == "n2" and "cannot be seen from here" in document["conclusion"]

    with planted(n2, f"ip address add {address}/32 dev eth0", f"ip address del {address}/32 dev eth0"):
        route = f"{address} via {n2.address}"
        with planted(lab.hub, f"ip route add {route}", f"ip route del {route}"):
            assert lab.hub.network.who_answers(address, 80) == "api"
            until(lambda: trace(lab.hub, f"{address}:80")["verdict"] == "Delivered", "the address to be seen")


def test_an_address_outside_is_followed_until_it_leaves(lab, shop, n1, port):
    source = shop.start(pod("web", "n1"))["status"]["podIP"]
    target = f"{lab.hub.address}:{port}"
    with lab.hub.serve("outside", port):
        assert "no rule masquerades it" in from_web(shop, target)["conclusion"]

        with rule(n1, f"POSTROUTING -s {source} -p tcp --dport {port} -j MASQUERADE", "nat"):
            assert shop.who_answers("web", lab.hub.address, port) == "outside"
            document = from_web(shop, target)
            assert document["verdict"] == "Unknown"
            assert f"leaves n1 by eth0 as {n1.address}, and nothing in the cluster stops it" in document["conclusion"]

        with rule(n1, f"FORWARD -p tcp --dport {port} -j REJECT"):
            assert shop.who_answers("web", lab.hub.address, port) is None
            assert broken_hop(from_web(shop, target))["step"] == "firewall"


def test_a_datagram_arrives_though_its_answer_does_not(shop, n2):
    shop.create(pod("web", "n1"))
    server = shop.start(pod("api", "n2", protocol="UDP"))["status"]["podIP"]
    client = shop.ready_pod("web")["status"]["podIP"]
    assert from_web(shop, "pod/api").get("warnings", []) == []

    with rule(n2, f"FORWARD -s {server} -d {client} -j DROP"):
        document = from_web(shop, "pod/api")
        assert_delivered(document)
        assert "an answer does not get back" in document["conclusion"]
    with rule(n2, f"FORWARD -s {client} -d {server} -j DROP"):
        assert broken_hop(from_web(shop, "pod/api"))["step"] == "firewall"


def test_an_uplink_that_is_too_narrow_for_its_pods(lab, shop, spare):
    start_both(shop, "n1", spare.name)
    server = shop.ready_pod("api")["status"]["podIP"]

    def passes(size):
        ping = ("ping", "-c1", "-W2", "-s", str(size), server)
        return lab.kubectl("-n", shop.name, "exec", "web", "--", *ping, check=False).returncode == 0

    assert passes(1450) and "warnings" not in from_web(shop, "svc/api")
    with planted(spare, "ip link set eth0 mtu 1400", "ip link set eth0 mtu 1500"):
        assert (passes(100), passes(1450)) == (True, False)
        document = from_web(shop, "svc/api")
        assert_delivered(document)
        assert "small packets pass and large ones may not" in document["conclusion"]
        assert f"eth0 on {spare.name} has the MTU 1400" in document["conclusion"]


def test_bridged_traffic_skips_nat(shop, spare):
    """kubernetes/kubernetes#127031"""
    address = start_both(shop, spare.name, spare.name)
    setting = "net.bridge.bridge-nf-call-iptables"
    with planted(spare, f"sysctl -w {setting}=0", f"sysctl -w {setting}=1"):
        assert shop.who_answers("web", address, 80) is None
        document = from_web(shop, "svc/api")
        assert setting in broken_hop(document)["detail"]
        assert_delivered(from_web(shop, "pod/api"))

        apply_remedy(spare, document)

        assert shop.who_answers("web", address, 80) == "api"
        assert_delivered(from_web(shop, "svc/api"))


@pytest.mark.full
def test_a_cache_on_the_node_has_the_services_address(shop, spare, port):
    """node-local-dns does this with the cluster's name server."""
    address = shop.create(service("api", "api", port))["spec"]["clusterIP"]
    shop.start(pod("api", "n2"))
    shop.start(pod("web", spare.name))
    link = f"ip link add cache up type bridge; ip address add {address}/32 dev cache"
    with (
        planted(spare, link, "ip link del cache"),
        rule(spare, f"PREROUTING -d {address} -p tcp --dport {port} -j NOTRACK", "raw"),
        rule(spare, f"OUTPUT -s {address} -p tcp --sport {port} -j NOTRACK", "raw"),
    ):
        assert shop.who_answers("web", address, port) is None
        until(lambda: "nothing listens" in from_web(shop, "svc/api")["conclusion"], "the trace to name the cache")
        assert "Start the cache's pod" in from_web(shop, "svc/api")["remedy"]
        with spare.serve("cache", port, address=address):
            assert shop.who_answers("web", address, port) == "cache"
            assert_delivered(from_web(shop, "svc/api"))


@pytest.mark.full
def test_a_datagram_needs_no_tracking_on_its_servers_node(shop, n1, spare):
    server = shop.start(pod("api", spare.name, protocol="UDP"))["status"]["podIP"]
    with rule(spare, f"PREROUTING -d {server} -p udp -j NOTRACK", "raw"):
        assert n1.network.who_answers(server, 80, "UDP") == "api"
        document = from_web(shop, "pod/api", "node/n1")
        assert_delivered(document)
        assert "does not get back" not in document["conclusion"]


def test_another_programs_rule_takes_a_services_traffic(shop, spare):
    address = start_both(shop, spare.name, "n2")
    with rule(spare, f"PREROUTING -d {address} -p tcp -j REDIRECT --to-ports 3128", "nat"):
        assert shop.who_answers("web", address, 80) is None
        document = from_web(shop, "svc/api")
        assert broken_hop(document)["step"] == "socket" and "kube-proxy" not in document["remedy"]
        assert "-j REDIRECT --to-ports 3128" in str(document["hops"])


@pytest.mark.full
@pytest.mark.parametrize(
    ("fault", "undo", "verdict", "words"),
    [
        ("ip xfrm policy add dst {client} dir out action block", "ip xfrm policy flush", "Unknown", "IPsec policy"),
        (
            "iptables -w -t mangle -I PREROUTING -s {client} -j TTL --ttl-set 1",
            "iptables -w -t mangle -D PREROUTING -s {client} -j TTL --ttl-set 1",
            "Unknown",
            "-j TTL",
        ),
        (
            "sysctl -w net.ipv4.conf.eth0.rp_filter=1; ip route add {client} dev cni0",
            "sysctl -w net.ipv4.conf.eth0.rp_filter=0; ip route del {client}",
            "Blocked",
            "rp_filter",
        ),
        ("ip address add {client} dev lo", "ip address del {client}/32 dev lo", "Blocked", "this node has"),
        (
            "ip neighbour replace 10.77.0.11 dev eth0 lladdr 02:00:00:00:00:99 nud noarp",
            "ip neighbour del 10.77.0.11 dev eth0",
            "Unknown",
            "has learnt 02:00:00:00:00:99",
        ),
    ],
    ids=["ipsec", "ttl", "rp_filter", "duplicate", "neighbour"],
)
def test_a_rare_fault_on_the_servers_node_is_never_delivered(shop, spare, fault, undo, verdict, words):
    address = start_both(shop, "n1", spare.name)
    client = shop.ready_pod("web")["status"]["podIP"]
    with planted(spare, fault.format(client=client), undo.format(client=client)):
        assert shop.who_answers("web", address, 80) is None
        document = from_web(shop, "svc/api")
        assert document["verdict"] == verdict and words in document["conclusion"], document


def test_a_client_in_a_mesh_is_not_judged_by_the_nodes_rules(shop):
    """Only the proxy's listener is there, which is all that portdrift can see of a mesh."""
    start_both(shop, "n1", "n2")
    meshed = pod("cart", "n1")
    meshed["spec"]["containers"][0]["command"].append("tcp/0.0.0.0/15006")
    shop.start(meshed)

    until(lambda: "a mesh's proxy" in from_web(shop, "svc/api", "pod/cart")["conclusion"], "the proxy to be seen")
    assert from_web(shop, "svc/api", "pod/cart")["verdict"] == "Unknown"
    assert_delivered(from_web(shop, "svc/api"))


def test_a_snapshot_gives_what_the_api_knows_and_proves_no_delivery(lab, shop, tmp_path):
    start_both(shop, "n1", "n2")
    shop.create(service("typo", "apo", 80))
    snapshot = tmp_path / "snapshot.json"
    snapshot.write_text(cli(lab.hub, "snapshot").stdout)

    def stored(target):
        return trace(lab.hub, target, "-n", shop.name, "--client", "pod/web", "--from", snapshot)

    assert broken_hop(stored("svc/typo"))["step"] == "service"
    document = stored("svc/api")
    assert document["verdict"] == "Unknown" and "Only a live trace" in document["conclusion"]
