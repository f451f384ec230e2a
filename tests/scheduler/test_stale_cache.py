"""The chart finds ghosts in an unmodified scheduler: first from its refusals alone, then with probes.

The one real node runs portdrift. The pods of the scenarios go to paper nodes.
"""

import pytest

from harness.lab import running_lab
from harness.manifests import pod, workload
from harness.portdrift import Portdrift, text_of
from harness.wait import throughout, until
from scheduler.asking import node_of, refused_pod
from scheduler.paper import add_nodes, keep_nodes_alive, node
from scheduler.requirements import requesting
from scheduler.stale import (
    LOSE_ADD,
    LOSE_DELETE,
    plant_ghost_node,
    plant_ghost_pod,
    plant_stale_port,
    restart_with_long_backoff,
    settle,
)

POOL = {"pool": "edge"}


@pytest.fixture(scope="module")
def one_node():
    with running_lab("stale", nodes=1) as lab:
        keep_nodes_alive(lab)
        yield lab


@pytest.fixture(scope="class")
def portdrift(one_node, request):
    one_node.restart_scheduler()
    return Portdrift(one_node).install("--set", f"probe.enabled={request.cls.probes}")


@pytest.fixture
def lab(one_node, portdrift):
    one_node.restart_scheduler(lossy=True)
    yield one_node
    for name in (each["metadata"]["name"] for each in one_node.api.items("nodes")):
        if name != "n1":
            one_node.api.delete("nodes", name)


class TestFromRefusals:
    probes = "false"

    def test_a_deleted_pod_still_fills_its_node(self, lab, shop, portdrift, why):
        """kubernetes/kubernetes#55587"""
        add_nodes(lab.api, node("haunted", POOL))
        plant_ghost_pod(shop, requesting(pod("ghost", nodeName="haunted"), cpu="3"))
        settle()
        shop.create(workload("Deployment", requesting(pod("web", nodeSelector=POOL), cpu="2"), replicas=2))
        assert "1 Insufficient cpu" in shop.refusal("web")

        finding = portdrift.finds("SchedulerStaleCache", namespace=shop.name)
        assert (finding["node"], finding["severity"], finding["confidence"]) == ("haunted", "critical", "suspected")
        assert portdrift.alarms(namespace=shop.name) == [finding], "two replicas wait, for one cause"
        assert portdrift.document(f"/why/{shop.name}/{finding['pod']['name']}")["verdict"] == "SchedulerWrong"
        assert why.text(refused_pod(shop, "web")).startswith("The scheduler is wrong")

        lab.restart_scheduler()
        assert node_of(shop, "web") == "haunted"
        portdrift.clears(finding)

    def test_a_new_label_on_the_node_changes_no_verdict(self, lab, shop, portdrift):
        plant_stale_port(lab, shop, "haunted", 8080)
        finding = portdrift.finds("SchedulerStalePorts", namespace=shop.name)
        until(lambda: portdrift.document(f"/why/{shop.name}/web")["verdict"] == "SchedulerWrong", "the verdict")

        lab.api.patch("nodes", "haunted", {"metadata": {"labels": {"rack": "7"}}})

        def both_agree():
            portdrift.keeps(finding)
            assert portdrift.document(f"/why/{shop.name}/web")["verdict"] == "SchedulerWrong"

        throughout(8, both_agree)

    @pytest.mark.full
    def test_a_node_that_is_not_ready_for_a_moment_keeps_its_finding(self, lab, shop, portdrift, why):
        def set_ready(is_ready):
            conditions = [{"type": "Ready", "status": str(is_ready)}]
            taints = None if is_ready else [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]
            lab.api.patch("nodes", "haunted/status", {"status": {"conditions": conditions}})
            lab.api.patch("nodes", "haunted", {"spec": {"taints": taints}})

        plant_stale_port(lab, shop, "haunted", 8080)
        finding = portdrift.finds("SchedulerStalePorts", namespace=shop.name)

        set_ready(False)
        throughout(10, lambda: portdrift.keeps(finding))
        set_ready(True)
        throughout(15, lambda: portdrift.keeps(finding))

        assert "notSeen" not in portdrift.keeps(finding)
        assert why("web")["verdict"] == "SchedulerWrong"

    @pytest.mark.full
    def test_a_deleted_node_is_still_counted(self, lab, shop, portdrift):
        """kubernetes/kubernetes#94437"""
        plant_ghost_node(lab, "ghost")
        settle()
        shop.create(pod("web", "nowhere"))
        shop.create(pod("db", "nowhere"))
        assert shop.refusal("web").startswith("0/2 nodes")

        finding = portdrift.finds("SchedulerStaleCache", namespace=shop.name)
        assert "knows 2 where there are 1" in finding["summary"] and "ghost" in text_of(finding)
        assert [each["id"] for each in portdrift.alarms(namespace=shop.name)] == [finding["id"]]

        lab.restart_scheduler()
        portdrift.clears(finding)

    @pytest.mark.full
    def test_a_new_node_is_missed(self, lab, shop, portdrift):
        add_nodes(lab.api, node("unknown", LOSE_ADD))
        settle()
        shop.create(pod("web", "unknown"))

        finding = portdrift.finds("SchedulerStaleCache", namespace=shop.name)
        assert "does not know one of the nodes" in finding["summary"]

        lab.restart_scheduler()
        assert node_of(shop, "web") == "unknown"
        portdrift.clears(finding)

    @pytest.mark.full
    def test_true_refusals_and_old_messages_are_quiet(self, lab, shop, portdrift, why):
        add_nodes(lab.api, node("full"), node("leaving"))
        shop.create(requesting(pod("real", nodeName="full"), cpu="3"))
        shop.create(requesting(pod("web", "full"), cpu="2"))
        assert shop.refusal("web").startswith("0/3 nodes")
        settle()

        # This wakes no pod, so the message goes on counting three nodes.
        lab.api.delete("nodes", "leaving")
        portdrift.stays_quiet(namespace=shop.name)
        assert shop.refusal("web").startswith("0/3 nodes")
        assert why("web")["verdict"] == "MessageOld"
        why.text("web")

    @pytest.mark.full
    def test_a_scheduler_that_is_down_is_not_stale(self, lab, shop, portdrift, why):
        lab.restart_scheduler("--leader-elect=true")
        add_nodes(lab.api, node("only"))
        shop.create(pod("holder", host_port=8080, nodeName="only"))
        settle()
        shop.create(pod("web", "only", 8080))
        shop.refusal("web")
        lab.command("stop", "scheduler")
        throughout(31, portdrift.drift)

        shop.delete_pod("holder", force=True)
        portdrift.stays_quiet(despite="scheduler", kind="SchedulerStalePorts")
        assert "lease has expired" in why.text("web")
        assert "scheduler" in [gap["source"] for gap in portdrift.drift()["coverage"]["gaps"]]
        lab.api.delete("leases", "kube-scheduler", "kube-system")

    @pytest.mark.full
    def test_a_pod_whose_creation_was_missed(self, lab, shop, portdrift, why):
        """kubernetes/kubernetes#102790"""
        add_nodes(lab.api, node("open", POOL))
        shop.create(pod("web", nodeSelector=POOL, labels=LOSE_ADD))
        shop.create(pod("gated", nodeSelector=POOL, schedulingGates=[{"name": "quota"}]))
        settle()
        shop.create(pod("newer", nodeSelector=POOL))
        assert node_of(shop, "newer") == "open"

        finding = portdrift.finds("SchedulerStaleCache", 120, namespace=shop.name)
        assert (finding["pod"]["name"], portdrift.alarms(namespace=shop.name)) == ("web", [finding])
        assert why("web")["verdict"] == "SchedulerWrong"

        lab.restart_scheduler()
        assert node_of(shop, "web") == "open"
        portdrift.clears(finding)


class TestWithProbes:
    probes = "true"

    def test_a_ghost_port_is_a_warning_until_a_pod_waits(self, lab, shop, portdrift):
        add_nodes(lab.api, node("lonely"))
        plant_ghost_pod(shop, pod("ghost", host_port=9443, nodeName="lonely"))

        ghost = portdrift.finds("SchedulerStalePorts", 300, port=9443)
        assert (ghost["severity"], ghost["node"], portdrift.alarms(port=9443)) == ("warning", "lonely", [ghost])

        shop.create(pod("web", "lonely", 9443))
        finding = portdrift.finds("SchedulerStalePorts", 90, port=9443, severity="critical")

        lab.restart_scheduler()
        assert node_of(shop, "web") == "lonely"
        portdrift.clears(finding)
        until(lambda: portdrift.alarms(port=9443) == [], "the ghost to go")

    def test_a_ghost_port_is_confirmed_with_its_node_and_port(self, lab, shop, portdrift):
        add_nodes(lab.api, node("held", POOL), node("haunted", POOL))
        shop.create(pod("holder", host_port=8443, nodeName="held"))
        plant_ghost_pod(shop, pod("ghost", host_port=8443, nodeName="haunted"))
        web = pod("web", host_port=8080, nodeSelector=POOL)
        web["spec"]["containers"][0]["ports"].append({"containerPort": 443, "hostPort": 8443})
        shop.create(web)

        finding = portdrift.finds("SchedulerStalePorts", namespace=shop.name)
        assert (finding["confidence"], finding["node"], finding["port"]["number"]) == ("confirmed", "haunted", 8443)
        assert portdrift.document(f"/why/{shop.name}/web")["verdict"] == "SchedulerWrong"
        # The controller may have begun its next probe.
        until(lambda: not any(lab.api.items(kind, "portdrift-probes") for kind in ("pods", "jobs")), "the probes to go")

        lab.restart_scheduler()
        assert node_of(shop, "web") == "haunted"
        portdrift.clears(finding)

    @pytest.mark.full
    def test_a_ghost_node_is_confirmed_without_waiting_for_the_sweep(self, lab, shop, portdrift):
        add_nodes(lab.api, node("ghost", LOSE_DELETE))
        shop.create(pod("web", "nowhere"))
        assert shop.refusal("web").startswith("0/2 nodes")
        lab.api.delete("nodes", "ghost")

        finding = portdrift.finds("SchedulerStaleCache", namespace=shop.name)
        assert finding["confidence"] == "confirmed" and "the deleted node ghost" in text_of(finding)

    @pytest.mark.full
    def test_a_probe_shows_that_the_message_is_only_old(self, lab, shop, portdrift):
        restart_with_long_backoff(lab)
        add_nodes(lab.api, node("only"))
        shop.create(pod("holder", host_port=8080, nodeName="only"))
        settle()
        shop.create(pod("web", "only", 8080))
        assert "free ports" in shop.refusal("web")
        shop.delete_pod("holder", force=True)

        # A finding waits 20 s for its probe.
        portdrift.stays_quiet(portdrift.grace + 25, namespace=shop.name)
        answer = portdrift.document(f"/why/{shop.name}/web")
        assert answer["verdict"] == "MessageOld" and "cache agrees" in answer["probe"][0]
