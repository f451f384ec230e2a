"""Firewalls, routes and settings that stop a port, and those that are meant to."""

from contextlib import contextmanager

import pytest

from harness.manifests import pod, service
from harness.portdrift import apply_remedy, cli, cli_json, text_of
from harness.trace import assert_delivered, broken_hop, planted, rule, trace
from harness.wait import until

full = pytest.mark.full


@contextmanager
def fixed(node, port, finding):
    """Runs the remedy, and on the way out deletes the rules that it added."""
    apply_remedy(node, finding)
    try:
        yield
    finally:
        for line in node.shell("iptables -S").splitlines():
            if line.endswith(f"--ctorigdstport {port} -j ACCEPT"):
                node.shell(line.replace("-A", "iptables -D", 1))


def repair(node, port, finding, portdrift, answer="web"):
    with fixed(node, port, finding):
        assert node.who_answers(port) == answer
        assert_delivered(trace(node.lab.hub, f"{node.name}:{port}"))
        portdrift.clears_port(finding, port)


@pytest.mark.parametrize("target", ["DROP", pytest.param("REJECT --reject-with tcp-reset", marks=full)])
def test_a_rule_in_forward_stops_a_host_port(lab, shop, spare, port, portdrift, target, tmp_path):
    """kubernetes/kubernetes#39658"""
    address = shop.start(pod("web", spare.name, port))["status"]["podIP"]
    text = f"-d {address}/32 -p tcp -m tcp --dport 80 -j {target}"
    with rule(spare, f"FORWARD {text}"):
        assert spare.who_answers(port) is None

        finding = portdrift.finds("PortBlocked", port=port)
        assert finding["severity"] == "warning" and text in text_of(finding)
        (snapshot := tmp_path / "snapshot.json").write_text(cli(lab.hub, "snapshot").stdout)
        for document in (
            trace(lab.hub, f"{spare.name}:{port}"),
            cli_json(lab.hub, "why", f"{spare.address}:{port}"),
            trace(lab.hub, f"{spare.name}:{port}", "--from", snapshot),
            trace(lab.hub, str(port)),
            trace(spare, str(port)),
            portdrift.document(f"/trace/{spare.name}/{port}%2FTCP"),
        ):
            assert broken_hop(document) == {
                "node": document["node"],
                "step": "firewall",
                "state": "broken",
                "detail": f"iptables-{lab.setting('IPTABLES')} filter/FORWARD: {text}",
            }
        assert_delivered(trace(lab.hub, f"[{spare.address6}]:{port}"))
        assert text in cli(spare, "scan").stdout

        repair(spare, port, finding, portdrift)
    portdrift.clears(finding)


@full
@pytest.mark.parametrize(
    ("fault", "undo", "step", "quoted"),
    [
        ("sysctl -w net.ipv4.ip_forward=0", "sysctl -w net.ipv4.ip_forward=1", "route", "net.ipv4.ip_forward = 0"),
        ("iptables -t raw -A PREROUTING -p tcp --dport PORT -j NOTRACK", "iptables -t raw -F", "nat", "-j NOTRACK"),
        (
            "nft 'table inet guard { chain c { type filter hook forward priority 9; policy drop; }; }'",
            "nft delete table inet guard",
            "firewall",
            "nft inet guard/c: policy drop",
        ),
        ("ip route add blackhole POD", "ip route del blackhole POD", "route", "blackhole 10.78."),
    ],
)
def test_the_node_stops_a_host_port(lab, shop, spare, port, portdrift, fault, undo, step, quoted):
    """cri-o/cri-o#1804"""
    address = shop.start(pod("web", spare.name, port))["status"]["podIP"]
    with planted(spare, fault.replace("PORT", str(port)).replace("POD", address), undo.replace("POD", address)):
        assert spare.who_answers(port) is None

        # A route to the pod cuts off all its traffic, and its port is one of the victims.
        finding = portdrift.finds("PodNetworkBroken" if "POD" in fault else "PortBlocked", node=spare.name, port=port)
        hop = broken_hop(trace(lab.hub, f"{spare.name}:{port}"))
        assert hop["step"] == step and quoted in hop["detail"] and quoted in text_of(finding)

        repair(spare, port, finding, portdrift)
    portdrift.clears(finding)


def test_the_fix_for_a_dropping_policy_opens_no_other_port(shop, spare, port, portdrift):
    shop.start(pod("web", spare.name, port))
    address = shop.start(pod("database", spare.name, port + 1000))["status"]["podIP"]
    with (
        rule(spare, f"FORWARD -d {address} -p tcp -j DROP"),
        planted(spare, "iptables -P FORWARD DROP", "iptables -P FORWARD ACCEPT"),
    ):
        assert spare.who_answers(port) is None
        finding = portdrift.finds("PortBlocked", port=port)
        assert "-P FORWARD DROP" in text_of(finding)

        with fixed(spare, port, finding):
            assert (spare.who_answers(port), spare.who_answers(port + 1000)) == ("web", None)
            portdrift.clears_port(finding, port)
    portdrift.clears(finding)


@full
def test_the_kubelets_port_is_rejected(lab, shop, spare, portdrift):
    shop.start(pod("web", spare.name))
    logs = ("-n", shop.name, "logs", "web")
    with rule(spare, "INPUT -p tcp --dport 10250 -j REJECT"):
        # The API server keeps its connection to a kubelet, and this refuses that too.
        assert lab.kubectl(*logs, check=False).returncode != 0

        finding = portdrift.finds("PortBlocked", node=spare.name)
        assert (finding["severity"], finding["port"]["number"]) == ("critical", 10250)
        assert "filter/INPUT" in broken_hop(trace(lab.hub, f"{spare.name}:10250"))["detail"]

        apply_remedy(spare, finding)
        lab.kubectl(*logs)
        portdrift.clears(finding)


def test_an_allow_list_and_a_rate_limit_are_meant(lab, shop, n2, port, portdrift):
    to_pod = f"FORWARD -d {shop.start(pod('web', 'n2', port))['status']['podIP']} -p tcp --dport 80"
    with (
        rule(n2, f"{to_pod} -j DROP"),
        rule(n2, f"{to_pod} -s {lab.hub.address} -j ACCEPT"),
        rule(n2, f"{to_pod} -m conntrack --ctstate INVALID -j DROP"),
        rule(n2, f"{to_pod} -s 192.0.2.0/24 -m limit --limit 1/s -j ACCEPT"),
    ):
        assert n2.who_answers(port) == "web"
        assert trace(lab.hub, f"n2:{port}")["verdict"] == "Unknown"
        assert_delivered(trace(lab.hub, f"n2:{port}", "--client", lab.hub.address))
        assert broken_hop(portdrift.document(f"/trace/n2/{port}?client=203.0.113.9"))["step"] == "firewall"
        portdrift.stays_quiet(port=port)


@full
def test_a_rule_stops_a_node_port_on_one_node(lab, shop, n1, spare, node_port, portdrift):
    shop.start(pod("web", "n1"))
    shop.create(service("web", "web", 80, node_port))
    until(lambda: spare.who_answers(node_port) == "web", "the NodePort to work")
    with rule(spare, f"FORWARD -p tcp -m conntrack --ctorigdstport {node_port} -j DROP"):
        assert (n1.who_answers(node_port), spare.who_answers(node_port)) == ("web", None)

        finding = portdrift.finds("PortBlocked", port=node_port)
        groups = trace(lab.hub, str(node_port))["groups"]
        # The other spare nodes may have faults of their own.
        verdicts = {node: group["verdict"] for group in groups for node in group["nodes"]}
        assert (finding["node"], groups[0]["verdict"]) == (spare.name, "Blocked")
        assert [verdicts[node] for node in (spare.name, "n1", "n2")] == ["Blocked", "Delivered", "Delivered"]

        repair(spare, node_port, finding, portdrift)
    portdrift.clears(finding)


def test_a_rule_takes_traffic_that_only_passes_through(lab, shop, spare, port, portdrift):
    """containernetworking/plugins#1209: the rules are those of portmap 1.6 to 1.8, rebuilt."""
    victim = pod("dns", spare.name)
    victim["spec"]["containers"][0] |= {
        "command": ["answer", "dns", f"tcp/::/{port}"],
        "ports": [{"containerPort": port}],
    }
    address = shop.start(victim)["status"]["podIP"]
    taker = shop.start(pod("web", spare.name, port))["status"]["podIP"]
    sandboxes = cli_json(spare, "scan")["sandboxes"]
    sandbox = next(each["id"] for each in sandboxes if taker in each.get("addresses", []))
    table = f"""table ip cni_hostport {{
        chain hostports {{ tcp dport {port} dnat to {taker}:80 comment "{sandbox}"; }}
        chain prerouting {{ type nat hook prerouting priority -100; jump hostports; }}
    }}"""
    with planted(spare, f"nft '{table}'", "nft delete table ip cni_hostport"):
        assert lab.hub.network.who_answers(address, port) == "web"

        finding = portdrift.finds("TrafficCaptured", port=port)
        assert finding["severity"] == "critical" and f"{shop.name}/dns" in finding["summary"]

        spare.shell("nft 'flush chain ip cni_hostport prerouting'")
        spare.shell("nft 'add rule ip cni_hostport prerouting fib daddr type local jump hostports'")
        assert lab.hub.network.who_answers(address, port) == "dns"
        portdrift.clears(finding)
