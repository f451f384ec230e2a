"""On each of the lab's networks, a change that kills a connection is found though nobody traces that connection."""

import json

import pytest

from harness.portdrift import apply_remedy, text_of
from harness.trace import trace
from harness.wait import until
from networks import alarms
from networks.alarms import FALSE_ALARM, MISSED, RAISED, Check, Controller
from networks.connections import LOCAL_SERVICE, REMOTE_NODE_PORT
from networks.judge import SECOND_LOOK_SECONDS
from simulated.controller import HubController

# For each network: the node, the fault, the kind, and words of the finding.
BRIDGE_SKIPS_NAT = ("n1", "sysctl -w net.bridge.bridge-nf-call-iptables=0", "PodNetworkBroken", "bridge-nf-call")
REPORTED_FAULTS = {
    "direct": [
        BRIDGE_SKIPS_NAT,
        ("n2", "iptables -P FORWARD DROP", "PodNetworkBroken", "-P FORWARD DROP"),
        ("n1", "ip route del 10.78.2.0/24", "RouteStale", "10.78.2.0/24"),
        ("n1", "ip route del 10.78.1.0/24", "PodNetworkBroken", "own pods are routed to the gateway"),
        ("n2", "ip link set VETH_OF_FAR nomaster", "PodNetworkBroken", "is not a port of cni0"),
    ],
    "vxlan": [
        ("n1", "bridge fdb replace 02:78:00:00:04:02 dev flannel.1 dst 10.77.0.99", "RouteStale", "10.77.0.99"),
        ("n2", "ip -6 neighbour del fd78:1:: dev flannel-v6.1", "RouteStale", "has no entry for fd78:1::"),
    ],
    "bgp": [
        ("n2", "sysctl -w net.ipv4.ip_forward=0", "PodNetworkBroken", "net.ipv4.ip_forward = 0"),
        ("n2", "ip route replace blackhole 10.78.1.0/24", "RouteStale", "blackhole 10.78.1.0/24"),
    ],
}
FAULTS_WITHOUT_A_COMMAND = [
    ("ip route add default via 10.77.0.1 table 52; ip rule add pref 100 to 10.78.0.0/16 lookup 52", "the table 52"),
    ("ip route add 10.78.2.0/25 via 10.77.0.1", "the narrower route 10.78.2.0/25"),
    ("ip route add 10.78.2.3 via 10.77.0.1", "some pods on n2"),
    ("iptables -I INPUT -s 10.77.0.12 -p udp --dport 8472 -j DROP", "--dport 8472"),
    ("iptables -t raw -I PREROUTING -d 10.96.0.0/12 -j DROP", "10.96.0.0/12"),
    ("iptables -t mangle -I FORWARD -j MARK --set-mark 0", "mangle/FORWARD"),
    ("ip route del local 10.78.1.0 table local", "no local route makes 10.78.1.0"),
    ("ip route del 10.77.0.0/24 dev eth0", "other nodes send theirs directly"),
    ("iptables -I INPUT -i flannel.1 -j DROP", "-i flannel.1"),
    (
        "ip link add vpn arp off up type bridge; ip route add default dev vpn table 52; "
        "ip rule add pref 100 fwmark 1 lookup 52; iptables -t mangle -I OUTPUT -p udp -j MARK --set-mark 1",
        "because it has the mark 0x1",
    ),
    ("ip -6 rule add pref 100 from fd77::/64 prohibit", "prohibit"),
]
# Firewalls that do what they say.
INTENDED_RULES = [
    "iptables -I FORWARD -s 10.78.0.0/16 ! -d 10.78.0.0/16 -m conntrack --ctstate NEW -j REJECT",
    "iptables -I FORWARD -s 10.78.1.3 -j DROP",
    "iptables -I FORWARD -p tcp --dport 443 -j DROP",
    "iptables -I OUTPUT -d 10.78.2.0/24 -j DROP",
    "iptables -t mangle -I FORWARD -j MARK --set-mark 0/0xff",
]


@pytest.fixture(scope="module")
def check(cluster, agents):
    cluster.await_settled_nodes()
    return Check(cluster)


@pytest.fixture
def restored(cluster):
    yield cluster
    cluster.restore(cluster.stacks)


def judge(request, cluster, observer, chosen, log_of):
    title = type(observer).__name__.lower()
    with log_of(title) as log:
        score = alarms.score(cluster, observer, chosen, log)
    request.node.user_properties.append(("score", f"{cluster.network}, {title}: {score}\n  cases: {log.name}"))

    assert not score.count(FALSE_ALARM), score.listing(FALSE_ALARM)
    # A small sample may hold one of the few that are missed.
    assert score.count(MISSED) <= max(1, score.count(RAISED) / 19), score.listing(MISSED)
    assert score.count(RAISED) or len(chosen) < 8, "no change did any harm, so the sample proves little"


def test_a_healthy_network_and_its_intended_firewalls_raise_nothing(check, restored):
    assert not restored.dead_connections(SECOND_LOOK_SECONDS)
    assert check.alarms([]) == []

    restored.nodes["n1"].output("sh", "-ec", "; ".join(INTENDED_RULES))

    assert restored.dead_connections(SECOND_LOOK_SECONDS)
    assert check.alarms([]) == []


def test_each_reported_fault_is_one_finding_and_its_fix_repairs_it(check, restored):
    for node, fault, kind, words in REPORTED_FAULTS[restored.network]:
        restored.nodes[node].output("sh", "-ec", fault.replace("VETH_OF_FAR", restored.pods["far"].link))
        assert restored.dead_connections(SECOND_LOOK_SECONDS), f"{fault} did no harm"

        # A firewall needs another exception for the clients of a NodePort, so that is a finding of its own.
        [finding] = [each for each in check.alarms([node]) if "DROP" not in fault or each["kind"] != "PortBlocked"]
        assert (finding["kind"], finding["node"]) == (kind, node), finding
        assert finding["severity"] == "critical" or "may not reach" in finding["summary"], finding
        assert words in text_of(finding), finding
        assert any(victim.get("pod", {}).get("name") in ("near", "far") for victim in finding["affects"])

        apply_remedy(restored.lab.node(node), finding)
        until(lambda: not restored.dead_connections(SECOND_LOOK_SECONDS, of_pods=True), f"the fix of {fault} to work")
        assert kind not in [each["kind"] for each in check.alarms([node])]
        restored.restore(restored.stacks)


@pytest.mark.parametrize(("fault", "words"), FAULTS_WITHOUT_A_COMMAND)
def test_a_rule_or_route_of_another_program_is_named(check, restored, fault, words):
    if restored.network != "vxlan":
        pytest.skip("one network shows it")
    restored.nodes["n1"].output("sh", "-ec", fault)
    assert restored.dead_connections(SECOND_LOOK_SECONDS)

    findings = [each for each in check.alarms(["n1"]) if each["kind"] != "PortBlocked"]

    assert findings and all(words in each["summary"] for each in findings), findings
    assert not any("ip route replace" in each["remedy"] for each in findings), "that route is right, and is hidden"


def test_a_rule_that_clears_the_masquerade_mark_is_blamed_and_kube_proxy_is_not(check, restored):
    if restored.network != "direct":
        pytest.skip("flannel masquerades these connections by itself")
    node = restored.nodes["n1"]
    node.output("iptables", "-t", "mangle", "-I", "FORWARD", "-j", "MARK", "--set-mark", "0")
    dead = [connection for connection, works in restored.connect(SECOND_LOOK_SECONDS).items() if not works]
    assert {connection.target for connection in dead} == {LOCAL_SERVICE, REMOTE_NODE_PORT}

    traces = [trace(restored.lab.hub, *connection.trace_arguments()) for connection in dead]
    for answer in [*map(json.dumps, traces), *map(json.dumps, check.alarms(["n1"]))]:
        assert "mangle/FORWARD" in answer and "give it a mask" in answer and "restart" not in answer, answer

    node.output("iptables", "-t", "mangle", "-R", "FORWARD", "1", "-j", "MARK", "--set-mark", "0/0xff")
    assert not restored.dead_connections(SECOND_LOOK_SECONDS)
    assert check.alarms([]) == []


def test_a_pod_whose_loopback_link_is_down_is_named(check, restored):
    if restored.network != "bgp":
        pytest.skip("one network shows it")
    pod = restored.pods["near"]
    pod.stack.output("ip", "link", "set", "lo", "down")
    assert restored.dead_connections(SECOND_LOOK_SECONDS)

    [finding] = check.alarms(["n1"])

    assert (finding["pod"]["name"], finding["severity"]) == ("near", "warning")
    assert "lo is down" in finding["summary"]
    assert "lo is down" in json.dumps(trace(restored.lab.hub, "pod/near:80", "--client", "pod/near"))


@pytest.mark.full
@pytest.mark.parametrize(
    "rule",
    [
        # It takes the address that the agent follows, and spares the lab's own outside host.
        "PREROUTING -s 10.78.1.0/24 -d 192.0.0.0/3 -p tcp -j REDIRECT --to-ports 3128",
        "POSTROUTING -o eth0 -p udp --dport 8472 -j SNAT --to-source 10.77.0.99",
    ],
    ids=["egress proxy", "tunnel from another address"],
)
def test_a_nat_rule_that_does_no_harm_in_the_cluster_raises_nothing(check, restored, rule):
    if restored.network != "vxlan":
        pytest.skip("one network shows it")
    restored.nodes["n1"].output("sh", "-ec", f"iptables -t nat -I {rule}")
    assert not restored.dead_connections(SECOND_LOOK_SECONDS, of_pods=True)

    assert check.alarms([]) == []


def test_check_finds_the_changes_that_kill_a_connection(request, check, cluster, choose, log_of):
    judge(request, cluster, check, choose(default=8), log_of)


@pytest.mark.full
def test_the_controller_finds_them_unasked(request, check, cluster, choose, log_of):
    controller = HubController(cluster.lab, direct=True)
    with controller.process:
        controller.await_ready()
        judge(request, cluster, Controller(controller), choose(default=32, in_full=32), log_of)
