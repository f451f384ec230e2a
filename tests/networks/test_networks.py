"""On each of the lab's networks, what `trace` says after any change agrees with a real connection."""

import random

import pytest

from harness.network import Network
from harness.trace import assert_delivered, trace
from networks.cluster import NODES
from networks.judge import CONTRADICTION, RIGHT, UNKNOWN, WRONG_STEP, shuffled
from networks.mutations import mutations
from networks.state import MANAGEMENT_LINK

DEFAULT_SAMPLE = 16
MUTATIONS_FOR_EACH_PAIR = 6
# Faults that users have reported, by the names of their mutations.
REPORTED_FAULTS = {
    "direct": [
        "n2 IPv4 drop: requests in filter FORWARD",
        "n2 IPv4 setting: ipv4/conf/all/forwarding = 0",
        "n2 IPv4 route: delete 10.78.2.0/24 dev cni0",
        "n2 bridge port: veth-far nomaster",
        "n1 bridge port: veth-near nomaster",
    ],
    "vxlan": [
        "n2 IPv4 outer drop: tunnel packets in filter INPUT",
        "n1 fdb: delete 10.77.0.12 from flannel.1",
        "n2 link: delete flannel.1",
        "n1 IPv4 route: delete 10.78.2.0/24 dev flannel.1",
        "n1 IPv4 nat: flush POSTROUTING",
        "n2 IPv6 route: fd77::/64 dev eth0 goes to the link flannel-v6.1",
    ],
    "bgp": [
        "n2 link: veth-far is down",
        "far IPv4 route: delete default dev eth0",
        "n1 IPv4 nat: delete PREROUTING -j KUBE-SERVICES",
    ],
}


@pytest.fixture
def chosen(choose):
    return choose(default=DEFAULT_SAMPLE)


@pytest.fixture
def report(request, judge):
    """Keeps a score for the end of the run's output."""

    def add(title, score):
        heading = f"{judge.cluster.network}, {title}, seed {judge.seed}"
        request.node.user_properties.append(("score", f"{heading}: {score}\n  cases: {judge.log.name}"))

    return add


def expect(holds, problem, cases):
    """An assertion would bury the cases under the whole score."""
    if not holds:
        pytest.fail(f"{problem}:\n{cases}", pytrace=False)


def test_pods_reach_each_other_and_the_hub_has_no_route_to_them(cluster):
    near, far = cluster.pods["near"], cluster.pods["far"]
    for client, server in ((near, far), (far, near)):
        assert len(server.addresses) == 2
        for address in server.addresses:
            assert Network(client.stack.path).who_answers(address, 80) == server.name
            assert "unreachable" in cluster.hub.run("ip", "route", "get", address).stderr
    for index, node in enumerate(NODES, 1):
        assert cluster.lab.api.read("nodes", node)["spec"]["podCIDRs"] == [f"10.78.{index}.0/24", f"fd78:{index}::/64"]


def test_every_healthy_connection_is_delivered_at_the_nodes_own_address(judge):
    score = judge.score([()])

    assert score.among(works=True) == {RIGHT: 26}, score.listing(CONTRADICTION, UNKNOWN)
    # The management link must not be taken for the node's address.
    assert not [case.trace["warnings"] for case in score.cases if "warnings" in case.trace]
    assert not [case.trace for case in score.cases if "10.76." in str(case.trace["hops"])]


def test_a_pod_reaches_a_daemon_at_each_nodes_gateway_address(judge, cluster):
    near = Network(cluster.pods["near"].stack.path)
    for index, node in enumerate(NODES, 1):
        gateway = f"10.78.{index}.1"
        with cluster.lab.node(node).serve("exporter", 9100):
            assert near.who_answers(gateway, 9100) == "exporter"
            assert_delivered(trace(cluster.lab.hub, f"{gateway}:9100", "--client", "pod/near"))


@pytest.mark.parametrize("detouring", NODES)
def test_a_tunnels_packets_meet_the_rules_of_the_link_that_they_come_in_by(judge, cluster, detouring):
    if cluster.network != "vxlan":
        pytest.skip("it needs a tunnel")
    [sender], [receiver] = ([cluster.nodes[it] for it in NODES if (it == detouring) == side] for side in (True, False))
    [[second_link]] = receiver.ip(4, f"address show dev {MANAGEMENT_LINK}")
    route = (cluster.lab.node(receiver.name).address, "via", second_link["addr_info"][0]["local"])
    near, far = Network(cluster.pods["near"].stack.path), cluster.pods["far"].addresses[0]

    sender.output("ip", "route", "add", *route, "dev", MANAGEMENT_LINK, "onlink")
    try:
        for link, answer, verdict in (("eth0", "far", "Delivered"), (MANAGEMENT_LINK, None, "Blocked")):
            receiver.output("iptables", "-I", "INPUT", "-i", link, "-p", "udp", "--dport", "8472", "-j", "DROP")
            assert near.who_answers(far, 80) == answer
            assert trace(cluster.lab.hub, f"{far}:80", "--client", "pod/near")["verdict"] == verdict
    finally:
        sender.output("ip", "route", "del", *route)
        cluster.restore(cluster.stacks)


def test_each_reported_fault_is_blocked_at_the_change(judge, cluster):
    by_name = {mutation.name: mutation for mutation in mutations(cluster)}
    for name in REPORTED_FAULTS[cluster.network]:
        score = judge.score([(by_name[name],)])

        assert score.among(works=False), f"{name} did no harm"
        assert all(case.outcome == RIGHT for case in score.cases), "\n".join(map(str, score.cases))


def test_single_changes(judge, chosen, report):
    score = judge.score([(mutation,) for mutation in chosen])
    report("single changes", score)

    dead, working = score.among(works=False), score.among(works=True)
    expect(dead[CONTRADICTION] + working[CONTRADICTION] == 0, "a verdict is wrong", score.listing(CONTRADICTION))
    expect(
        20 * dead[RIGHT] >= 19 * dead.total(), "too few are Blocked at the change", score.listing(WRONG_STEP, UNKNOWN)
    )
    expect(20 * working[RIGHT] >= 19 * working.total(), "too few are Delivered", score.listing(UNKNOWN))
    assert 10 * score.left_out.total() <= score.tried, f"too many changes were left out: {score.left_out}"
    assert dead or len(chosen) < DEFAULT_SAMPLE, "no change did any harm, so the sample proves little"


def test_pairs_of_changes(judge, cluster, chosen, report):
    chance = random.Random(judge.seed)
    firsts = chance.sample(chosen, max(1, len(chosen) // MUTATIONS_FOR_EACH_PAIR))
    others = shuffled(mutations(cluster), judge.seed + 1)
    pairs = []
    for first in firsts:
        # Changes to different families would not meet.
        versions = (None, first.change.version) if first.change.version else (None, 4, 6)
        second = next(other for other in others if other != first and other.change.version in versions)
        others.remove(second)
        pairs.append((first, second))

    score = judge.score(pairs)
    report("pairs", score)

    assert score.cases, f"every pair was left out: {score.left_out}"
    expect(not score.listing(CONTRADICTION), "a verdict is wrong", score.listing(CONTRADICTION))
