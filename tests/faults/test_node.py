"""The node with the planted fault fails, or its agent does."""

from datetime import datetime

import pytest

from harness.manifests import CALICO_ADDRESS, pod
from harness.planted import HEALTHY_PORT
from harness.portdrift import cli
from harness.trace import trace
from harness.wait import until

# Replaces the NAT table again and again. Each version is healthy, but half of one and half of another is not.
CHURN = """
plain=$(iptables-save -t nat)
filler=$(seq -f '-I CNI-HOSTPORT-DNAT -p tcp --dport %g -j RETURN' 20000 20500)
renamed=${plain//CNI-DN-?/CNI-DN-x}
while sleep 0.05; do
    iptables-restore --wait <<<"${renamed%COMMIT*}$filler"$'\\nCOMMIT'
    iptables-restore --wait <<<"$plain"
    echo changed
done
"""


def test_the_report_is_deleted(lab, planted):
    old = lab.api.read("portreports", "n2")["metadata"]["uid"]

    lab.api.delete("portreports", "n2")

    planted.recovers()
    assert lab.api.read("portreports", "n2")["metadata"]["uid"] != old


def test_the_runtime_hangs_and_is_restarted(lab, n2, portdrift, planted):
    def free_on():
        return portdrift.document("/ports?port=9100")["ports"][0]["freeOn"]

    planted.shop.start(pod("doomed", "n2", 9200, terminationGracePeriodSeconds=1))
    assert free_on() == ["n1", "n2"]
    lab.command("freeze", "n2/containerd")
    try:
        until(lambda: "runtime" in portdrift.gaps("n2"), "a gap for the runtime", within=45)
        assert (free_on(), portdrift.drift()["coverage"]["readInFull"]) == (["n1"], 1)

        planted.shop.delete_pod("doomed", force=True)
        planted.stays_alone(30)
        assert n2.who_answers(9200) == "doomed", "its rule is no leak"
    finally:
        lab.command("restart", "n2/containerd")

    until(lambda: n2.who_answers(9200) is None, "the kubelet to stop the deleted pod")
    planted.recovers("OrphanSandbox")
    assert portdrift.gaps("n2") == {}


@pytest.mark.full
def test_a_node_that_is_not_read_passes_for_neither_quiet_nor_repaired(portdrift, planted):
    """The other scenarios rest on these two helpers."""
    with portdrift.lab.node("n2").serve("latecomer", HEALTHY_PORT):
        repaired = portdrift.finds("ListenerShadowed", port=HEALTHY_PORT)
    portdrift.clears(repaired)
    [agent] = portdrift.pods("agent", "n2")

    portdrift.signal(agent, "STOP")
    try:
        with pytest.raises(AssertionError, match=r"to answer|not read"):
            portdrift.stays_quiet(1, port=HEALTHY_PORT)
        with pytest.raises(AssertionError, match=r"to answer|not read"):
            portdrift.clears(repaired, within=1)
    finally:
        portdrift.signal(agent, "CONT")

    planted.recovers("AgentSilent")


@pytest.mark.full
def test_the_agent_is_killed(portdrift, planted):
    [agent] = portdrift.pods("agent", "n2")

    portdrift.signal(agent, "KILL")

    planted.recovers("AgentSilent")
    assert portdrift.pods("agent", "n2")[0]["status"]["containerStatuses"][0]["restartCount"] > 0


def test_rules_change_during_the_dumps(n2, planted):
    rules = n2.run("iptables-save", "-t", "nat").stdout
    with n2.spawn("bash", "-ec", CHURN) as churn:
        planted.stays_alone(20)
        assert n2.who_answers(HEALTHY_PORT) == "web"
    n2.run("iptables-restore", "--wait", stdin=rules)

    assert churn.log.read_text().count("changed") > 5
    planted.recovers()


@pytest.mark.full
def test_the_agent_hangs_while_a_fault_waits_to_be_confirmed(lab, portdrift, planted):
    [agent] = portdrift.pods("agent", "n2")

    portdrift.signal(agent, "STOP")
    lab.api.patch("nodes", "n2", {"metadata": {"annotations": {CALICO_ADDRESS: "10.77.0.99/24"}}})
    try:
        silent = portdrift.finds("AgentSilent", within=120, node="n2")
        assert portdrift.loses_sight_of(planted.finding)["source"] == "agent"
        listed = {each["id"] for each in portdrift.alarms()}
        assert listed == {silent["id"], planted.finding["id"]}, "an old report confirms nothing"
    finally:
        lab.api.patch("nodes", "n2", {"metadata": {"annotations": {CALICO_ADDRESS: None}}})
        portdrift.signal(agent, "CONT")

    planted.recovers("AgentSilent")


@pytest.mark.full
def test_the_node_is_cut_off(lab, n2, planted):
    uid = planted.shop.start(pod("stranded", "n2"))["metadata"]["uid"]
    until(lambda: uid in str(lab.api.read("portreports", "n2")), "the report to list the pod")
    lab.hub.run("ip", "link", "set", "vn2", "nomaster")
    try:
        assert n2.who_answers(HEALTHY_PORT) is None
        # The last report still lists this pod, and proves nothing.
        planted.shop.delete_pod("stranded", force=True)
        planted.stays_alone(75, "AgentSilent")

        checked, traced = cli(lab.hub, "check").stdout, trace(lab.hub, f"n2:{HEALTHY_PORT}")["conclusion"]
        assert "node on n2: the node is NotReady" in checked and "NotReady: n2." in checked.splitlines()[-1]
        assert "the node is NotReady" in traced and "agent" not in traced
    finally:
        lab.hub.run("ip", "link", "set", "vn2", "master", "br0")

    # The orphan is real until the kubelet has reconnected.
    planted.recovers("AgentSilent", "OrphanSandbox", within=180)


@pytest.mark.full
@pytest.mark.parametrize("offset", [3600, -3600])
def test_the_nodes_clock_is_an_hour_off(lab, portdrift, planted, offset):
    """Namespaces share the wall clock, so the timestamps are shifted on their way to the API server."""
    portdrift.route_through_lossy_watch("daemonset")
    lab.lossy_fault(f"skew?{offset}")
    try:
        planted.recovers("AgentSilent")
        written = lab.api.read("portreports", "n2")["status"]["writtenAt"]
        skew = datetime.fromisoformat(f"{written[:19]}+00:00").timestamp() - datetime.now().timestamp()
        assert abs(skew - offset) < 300
        planted.stays_alone()
    finally:
        lab.lossy_fault("skew?0")


@pytest.mark.full
def test_the_node_is_deleted_and_comes_back_under_its_name(lab, planted):
    lab.api.delete("nodes", "n2")
    lab.command("restart", "n2/kubelet")
    node = until(lambda: lab.api.get("nodes", "n2"), "the kubelet to register again")

    def owner():
        return lab.api.read("portreports", "n2")["metadata"]["ownerReferences"][0]["uid"]

    until(lambda: owner() == node["metadata"]["uid"], "a report that the new Node owns")
    planted.recovers("AgentSilent")
