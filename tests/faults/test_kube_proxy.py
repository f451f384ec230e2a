"""The ways in which a node's Service rules go wrong. Each is on n2, whose pod `client` makes the connections."""

import itertools
import threading
from contextlib import contextmanager

import pytest

from harness.manifests import pod, service, workload
from harness.namespace import Namespace, is_ready
from harness.portdrift import SHORT_GRACE, apply_remedy, cli_json, text_of
from harness.trace import planted, rule, trace
from harness.wait import until

full = pytest.mark.full
# What the docs promise up to 100 nodes.
IN_TIME = 120
NODE_PORTS = itertools.count(30200)
PORTALS = '-m comment --comment "kubernetes service portals" -j KUBE-SERVICES'


@pytest.fixture
def shop(lab, portdrift):
    with Namespace(lab) as namespace:
        namespace.create(pod("web", "n1"))
        namespace.start(pod("client", "n2"))
        namespace.ready_pod("web")
        yield namespace
        # They must be gone before the next scenario freezes kube-proxy.
        lab.api.delete("services", namespace=namespace.name)
        lab.api.delete("pods", namespace=namespace.name)


class Served:
    """A Service that n2 serves."""

    def __init__(self, shop, n2, app="web", name=None, **spec):
        self.shop, self.n2, self.name, self.node_port = shop, n2, name or app, next(NODE_PORTS)
        node_port = None if spec.get("type") == "ClusterIP" else self.node_port
        self.address = shop.create(service(self.name, app, 80, node_port, **spec))["spec"]["clusterIP"]
        until(self.from_node, f"n2 to serve {self.name}")

    def from_pod(self):
        return self.shop.who_answers("client", self.address, 80)

    def from_node(self):
        return self.n2.network.who_answers(self.address, 80)

    def from_outside(self):
        return self.n2.who_answers(self.node_port)


@contextmanager
def frozen_proxy(lab):
    """The restart at the end is the remedy."""
    lab.command("freeze", "n2/proxy")
    try:
        yield
    finally:
        lab.command("restart", "n2/proxy")


@contextmanager
def proxy_with(lab, n2, *flags):
    def start_afresh(*flags):
        lab.command("stop", "n2/proxy")
        n2.run("kube-proxy", "--cleanup", check=False)
        lab.command("start", "n2/proxy", *flags)

    start_afresh(*flags)
    try:
        yield
    finally:
        start_afresh()


def alarms_of_check(lab):
    findings = cli_json(lab.hub, "check", f"--grace={SHORT_GRACE}s")["findings"]
    return [finding for finding in findings if finding["severity"] != "info"]


def the_finding(lab, portdrift, words, kind="ProxyStale"):
    """The one alarm of `check`. The controller must come to the same."""

    def checked():
        alarms = alarms_of_check(lab)
        assert [(each["kind"], each["node"]) for each in alarms] == [(kind, "n2")], alarms
        assert words in text_of(alarms[0]), text_of(alarms[0])
        return alarms[0]

    finding = until(checked, f"check to say {words!r}", IN_TIME)
    assert portdrift.finds(kind, IN_TIME)["id"] == finding["id"]
    return finding


def test_a_frozen_proxy_keeps_a_cluster_ips_old_pods(lab, shop, n2, portdrift):
    """rancher/rke2#8042. Nobody asks the controller."""
    old = shop.start(workload("Deployment", pod("dns", "n1")))
    dns = Served(shop, n2, "dns", type="ClusterIP")
    with frozen_proxy(lab):
        shop.roll("deployments", "dns")
        until(lambda: not shop.api.get("pods", old["metadata"]["name"], shop.name), "the old pod to go")
        assert dns.from_pod() is None

        finding = portdrift.finds("ProxyStale", IN_TIME)
        assert (finding["node"], finding["severity"], portdrift.alarms()) == ("n2", "critical", [finding])
        assert f"send {dns.address}:80/TCP to 1 endpoint: {old['status']['podIP']}:80" in text_of(finding)
        assert portdrift.alarms(namespace=shop.name)
    until(dns.from_pod, "the new kube-proxy to write its rules")
    portdrift.clears(finding, 60)


@full
def test_a_frozen_proxy_is_found_while_its_service_keeps_changing(lab, shop, n2, portdrift):
    shop.start(workload("Deployment", pod("api", "n1"), replicas=1))
    api, done = Served(shop, n2, "api"), threading.Event()

    def keep_scaling():
        for replicas in itertools.cycle([0, 2, 1]):
            shop.api.patch("deployments", "api", {"spec": {"replicas": replicas}}, shop.name)
            if done.wait(SHORT_GRACE):
                return

    scaler = threading.Thread(target=keep_scaling)
    try:
        with frozen_proxy(lab):
            scaler.start()
            until(lambda: any(map(is_ready, shop.pods("api"))) and not api.from_outside(), "the NodePort to die")
            finding = the_finding(lab, portdrift, f"{shop.name}/api")
        until(api.from_outside, "the new kube-proxy to write its rules")
        portdrift.clears(finding, 90)
        assert alarms_of_check(lab) == []
    finally:
        done.set()
        scaler.join()


@full
def test_a_node_ports_rule_is_gone_and_its_twin_for_loopback_stays(lab, shop, n2, portdrift):
    web = Served(shop, n2)
    with frozen_proxy(lab):
        rules = n2.shell(f"iptables -t nat -S KUBE-NODEPORTS | grep -e '--dport {web.node_port}' | cut -d' ' -f2-")
        twin, own = rules.splitlines()
        assert "127.0.0.0/8" in twin
        n2.shell(f"iptables -w -t nat -D {own}")
        assert web.from_outside() is None

        finding = the_finding(lab, portdrift, f"rules lack NodePort {web.node_port}/TCP")
    until(web.from_outside, "the new kube-proxy to write its rules")
    portdrift.clears(finding, 60)


@pytest.mark.parametrize(
    ("change", "client", "severity", "words"),
    [
        ("-F KUBE-POSTROUTING", "from_outside", "critical", "KUBE-POSTROUTING does not masquerade"),
        pytest.param("-F KUBE-MARK-MASQ", "from_outside", "critical", "KUBE-MARK-MASQ does not mark", marks=full),
        pytest.param(f"-D PREROUTING {PORTALS}", "from_pod", "critical", "no rule in PREROUTING", marks=full),
        pytest.param(f"-D OUTPUT {PORTALS}", "from_node", "critical", "no rule in OUTPUT", marks=full),
    ],
    ids=["masquerade", "mark", "prerouting", "output"],
)
def test_a_jump_or_the_masquerade_is_missing(lab, shop, n2, portdrift, change, client, severity, words):
    connect = getattr(Served(shop, n2), client)
    with frozen_proxy(lab):
        n2.shell(f"iptables -w -t nat {change}")
        assert connect() is None

        finding = the_finding(lab, portdrift, words)
        assert finding["severity"] == severity and "Restart kube-proxy" in finding["remedy"]
    until(connect, "the new kube-proxy to write its rules")
    portdrift.clears(finding, 60)


@full
def test_another_programs_rule_takes_a_cluster_ip(lab, shop, n2, portdrift):
    web = Served(shop, n2)
    with rule(n2, f"PREROUTING -d {web.address} -p tcp -j REDIRECT --to-ports 3128", "nat"):
        assert web.from_pod() is None

        finding = the_finding(lab, portdrift, "-j REDIRECT --to-ports 3128")
        assert f"{shop.name}/web" in finding["summary"] and "a restart does not help" in finding["remedy"]
    assert web.from_pod() == "web"
    portdrift.clears(finding, 60)


@full
def test_a_node_has_no_rules_at_all(lab, shop, n2, portdrift):
    """Azure/acs-engine#531: its kube-proxy does not come up."""
    web = Served(shop, n2)
    lab.command("stop", "n2/proxy")
    try:
        n2.run("kube-proxy", "--cleanup", check=False)
        assert web.from_pod() is None

        finding = the_finding(lab, portdrift, "n2 has no rules of kube-proxy")
        assert finding["severity"] == "critical" and "Start kube-proxy on n2" in finding["remedy"]
    finally:
        lab.command("start", "n2/proxy")
    until(web.from_pod, "kube-proxy to write its rules")
    portdrift.clears(finding, 60)


@full
def test_the_table_of_nftables_mode_is_switched_off_or_drops_by_default(lab, shop, n2, portdrift):
    with proxy_with(lab, n2, "--proxy-mode=nftables"):
        web = Served(shop, n2)
        lab.command("freeze", "n2/proxy")
        n2.shell("nft 'add table ip kube-proxy { flags dormant; }'")
        assert web.from_pod() is None

        finding = the_finding(lab, portdrift, "the table is dormant")
        question = ("svc/web", "-n", shop.name, "--client", "pod/client")
        assert "nft add table" in until(lambda: trace(lab.hub, *question)["remedy"], "the Service to be old enough")
        apply_remedy(n2, finding)
        assert web.from_pod() == "web"
        portdrift.clears(finding, 60)

        n2.shell("nft 'add chain ip kube-proxy filter-forward { policy drop; }'")
        assert web.from_pod() is None
        finding = portdrift.finds("PodNetworkBroken", IN_TIME, node="n2")
        assert "kube-proxy/filter-forward: policy drop" in finding["summary"]
    portdrift.clears(finding, 60)
    until(lambda: portdrift.alarms() == [], "the ports' findings to end too")


@full
def test_the_table_of_nftables_mode_is_deleted(lab, shop, n2, portdrift):
    with proxy_with(lab, n2, "--proxy-mode=nftables"):
        web = Served(shop, n2)
        Served(shop, n2, "client", internalTrafficPolicy="Local", externalTrafficPolicy="Local")
        assert alarms_of_check(lab) == []
        lab.command("freeze", "n2/proxy")
        n2.shell("nft delete table ip kube-proxy")
        assert web.from_pod() is None

        finding = the_finding(lab, portdrift, "n2 has no rules of kube-proxy")
        lab.command("restart", "n2/proxy", "--proxy-mode=nftables")
        until(web.from_pod, "the new kube-proxy to write its rules")
        portdrift.clears(finding, 60)


@full
def test_old_rules_are_left_in_the_other_back_end(lab, shop, n2, portdrift):
    """kubernetes/kubernetes#109811"""
    other = "legacy" if lab.setting("IPTABLES") == "nft" else "nft"
    web = Served(shop, n2)
    # The other back end has no counter for loopback traffic.
    n2.shell(f"iptables-save -t nat | grep -v -e nfacct -e CNI- | iptables-{other}-restore")
    try:
        shop.delete_pod("web")
        shop.start(pod("web", "n1"))
        until(lambda: lab.node("n1").who_answers(web.node_port), "the new pod to serve")
        assert web.from_pod() is None

        finding = the_finding(lab, portdrift, f"old rules of kube-proxy are left in iptables-{other}")
        assert finding["severity"] == "critical"
        apply_remedy(n2, finding)
        assert web.from_pod() == web.from_outside() == "web"
        portdrift.clears(finding, 60)
    finally:
        n2.shell(f"iptables-{other} -t nat -F; iptables-{other} -t nat -X")


@full
def test_kube_proxy_runs_under_another_node_name(lab, shop, n2, portdrift):
    """weaveworks/weave#3568"""
    local = Served(shop, n2, "client", externalTrafficPolicy="Local")
    assert local.from_outside() == "client"
    lab.command("restart", "n2/proxy", "--hostname-override=n1")
    try:
        until(lambda: local.from_outside() is None, "kube-proxy to lose its node's pod")

        finding = the_finding(lab, portdrift, 'takes its node to be "n1"')
        assert "--hostname-override=n2" in finding["remedy"] and "Restart kube-proxy" not in finding["remedy"]
    finally:
        lab.command("restart", "n2/proxy", "--hostname-override=n2")
    until(local.from_outside, "kube-proxy to find the pod")
    portdrift.clears(finding, 60)


@full
@pytest.mark.parametrize("frontend", ["ClusterIP", "NodePort"])
def test_a_udp_flow_to_a_service_still_leads_to_a_deleted_pod(lab, shop, n2, portdrift, frontend):
    """kubernetes/kubernetes#125467"""
    old = shop.start(pod("statsd", "n1", protocol="UDP"))["status"]["podIP"]
    shop.delete_pod("statsd")
    shop.start(pod("statsd", "n1", protocol="UDP"))
    node_port = next(NODE_PORTS)
    ports = [{"port": 8125, "targetPort": 80, "nodePort": node_port, "protocol": "UDP"}]
    cluster_ip = shop.create(service("statsd", "statsd", 8125, type="NodePort", ports=ports))["spec"]["clusterIP"]
    sender, address, port = (n2, cluster_ip, 8125) if frontend == "ClusterIP" else (lab.hub, n2.address, node_port)
    until(lambda: sender.network.who_answers(address, port, "UDP"), "a new sender to be served")
    answers, done = [], threading.Event()

    def keep_sending():
        while not done.wait(0.5):
            answers.append(sender.network.who_answers(address, port, "UDP", source_port=node_port))

    sending = threading.Thread(target=keep_sending)
    with frozen_proxy(lab):
        # This release of kube-proxy clears such flows. This is the one that earlier ones left.
        flow = f"-s {sender.address} -d {address} --sport {node_port} --dport {port}"
        n2.shell(f"conntrack -I -p udp -t 120 {flow} --dst-nat {old}:80")
        sending.start()
        try:
            finding = the_finding(lab, portdrift, f"still sends them to {old}:80", "StaleUdpFlow")
            assert set(answers) == {None} and f"Service {shop.name}/statsd" in finding["summary"]

            apply_remedy(n2, finding)
            until(lambda: answers[-1] == "statsd", "the sender to be served")
            portdrift.clears(finding, 60)
        finally:
            done.set()
            sending.join()


@full
@pytest.mark.parametrize("port", [80, 443, 8443], ids=["a typical port", "the API server's", "another port"])
def test_a_rule_keeps_one_port_from_nat(lab, shop, n2, portdrift, port):
    address = shop.create(service("api", "web", port))["spec"]["clusterIP"]
    until(lambda: shop.who_answers("client", address, port), "n2 to serve api")
    with rule(n2, f"PREROUTING -i cni0 -p tcp --dport {port} -j NOTRACK", "raw"):
        assert shop.who_answers("client", address, port) is None

        finding = the_finding(lab, portdrift, f"--dport {port} -j NOTRACK")
        assert finding["severity"] == "critical" and f"Service {shop.name}/api" in finding["summary"]
    with (
        rule(n2, f"PREROUTING -p tcp --dport {port} -d {address} -j NOTRACK", "raw"),
        rule(n2, f"PREROUTING -d {address} -j CT", "raw"),
    ):
        assert shop.who_answers("client", address, port) == "web", "the second rule stands first, and spares it"
        portdrift.clears(finding, 60)
        assert alarms_of_check(lab) == []


@full
@pytest.mark.parametrize("target", ["NOTRACK", "DROP"])
def test_a_rule_takes_every_service_from_a_nodes_only_pod(lab, shop, n2, portdrift, target):
    web = Served(shop, n2, "web", type="ClusterIP")
    with rule(n2, f"PREROUTING -d 10.96.0.0/16 -j {target}", "raw"):
        assert web.from_pod() is None

        finding = the_finding(lab, portdrift, f"-d 10.96.0.0/16 -j {target}", "PodNetworkBroken")
        assert finding["severity"] == "critical" and "endpoint on the node" not in text_of(finding)
    portdrift.clears(finding, 60)


@full
def test_a_cache_on_the_node_has_died_and_left_its_rules(lab, shop, n2, portdrift):
    """node-local-dns has such a link and such rules."""
    address = shop.create(service("dns", "web", 53))["spec"]["clusterIP"]
    until(lambda: shop.who_answers("client", address, 53), "n2 to serve dns")
    link = f"ip link add cache up type bridge; ip address add {address}/32 dev cache"
    with (
        planted(n2, link, "ip link del cache"),
        rule(n2, f"PREROUTING -d {address} -p tcp --dport 53 -j NOTRACK", "raw"),
        rule(n2, f"OUTPUT -s {address} -p tcp --sport 53 -j NOTRACK", "raw"),
    ):
        assert shop.who_answers("client", address, 53) is None

        finding = the_finding(lab, portdrift, "for a cache of its own")
        assert finding["severity"] == "critical" and "Start the cache's pod" in finding["remedy"]
        with n2.serve("cache", 53, address=address):
            assert shop.who_answers("client", address, 53) == "cache"
            portdrift.clears(finding, 60)
            assert alarms_of_check(lab) == []

            with rule(n2, "INPUT -p tcp --dport 53 -j DROP"):
                assert shop.who_answers("client", address, 53) is None
                closed = the_finding(lab, portdrift, "its firewall stops them")
            portdrift.clears(closed, 60)
