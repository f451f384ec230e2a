"""Workloads that wait for a host port while the scheduler is right. Real kubelets run their pods."""

import itertools

import pytest

from harness.manifests import pod, workload
from harness.namespace import is_ready
from harness.portdrift import CONTROLLER_ON_N1, Portdrift, apply_remedy, cli_json, text_of
from harness.wait import until
from scheduler.asking import filters, refused_pod

pytestmark = pytest.mark.xdist_group("scheduler.stuck")
PORTS = itertools.count(9100)
SURGE = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
ONE_AT_A_TIME = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
QUICK = {"terminationGracePeriodSeconds": 1}


@pytest.fixture
def lab(shared_lab):
    return shared_lab("stuck", lambda lab: Portdrift(lab).install(*CONTROLLER_ON_N1))


@pytest.fixture
def portdrift(lab):
    return Portdrift(lab)


@pytest.fixture
def port():
    return next(PORTS)


def rolled_out(shop, app, replicas):
    def is_done():
        pods = shop.pods(app)
        is_new = ["lab/rolled-at" in each["metadata"].get("annotations", {}) for each in pods]
        return len(pods) == replicas and all(is_new) and all(map(is_ready, pods))

    return until(is_done, f"the rollout of {app}")


def test_a_deployment_with_one_eligible_node_cannot_surge(lab, shop, port, portdrift, why):
    """rancher/fleet#792"""
    old = shop.start(workload("Deployment", pod("web", "n2", port, **QUICK)))["metadata"]["name"]
    shop.roll("deployments", "web")
    pending = refused_pod(shop, "web")

    finding = portdrift.finds("RolloutDeadlock", port=port)
    assert (finding["severity"], finding["node"], finding["pod"]["name"]) == ("warning", "n2", pending)
    assert old in text_of(finding)
    assert portdrift.alarms(namespace=shop.name) == [finding]

    served = portdrift.document(f"/why/{shop.name}/{pending}")
    assert filters(served) == filters(why(pending)) == {"n1": ["NodeAffinity"], "n2": ["NodePorts"]}
    text = why.text(pending)
    assert "The rollout is deadlocked" in text and f"{port}/TCP to" in text.partition("in the kernel")[2]

    apply_remedy(lab.hub, finding)
    portdrift.clears(finding)
    assert rolled_out(shop, "web", 1)
    assert lab.node("n2").who_answers(port) == pending


@pytest.mark.full
def test_a_deadlock_with_min_ready_seconds_is_no_lack_of_ports(lab, shop, port, portdrift):
    shop.start(workload("Deployment", pod("web", "n2", port, **QUICK), minReadySeconds=2))
    until(lambda: lab.api.read("deployments", "web", shop.name)["status"].get("availableReplicas"), "a replica")
    shop.roll("deployments", "web")
    shop.refusal("web")

    portdrift.finds("RolloutDeadlock", within=90, port=port)

    drift, checked = portdrift.drift(port=port), cli_json(lab.hub, "check", "--grace=2s", "-n", shop.name)
    kinds = [
        [each["kind"] for each in listed] for listed in (drift["findings"] + drift["resolved"], checked["findings"])
    ]
    assert kinds == [["RolloutDeadlock"], ["RolloutDeadlock"]]


@pytest.mark.full
def test_a_daemon_set_cannot_surge(lab, shop, port, portdrift):
    """kubernetes/kubernetes#106417"""
    shop.start(workload("DaemonSet", pod("exporter", None, port, **QUICK), updateStrategy=SURGE))
    until(lambda: sum(map(is_ready, shop.pods("exporter"))) == 2, "a pod on each node")
    shop.roll("daemonsets", "exporter")

    finding = portdrift.finds("RolloutDeadlock", port=port)
    assert portdrift.alarms(namespace=shop.name) == [finding]

    apply_remedy(lab.hub, finding)
    assert rolled_out(shop, "exporter", 2)
    portdrift.clears(finding)


def test_two_daemon_sets_want_one_port(lab, shop, port, portdrift):
    """timescale/tobs#43"""
    shop.start(workload("DaemonSet", pod("first", None, port, **QUICK)))
    until(lambda: sum(map(is_ready, shop.pods("first"))) == 2, "a pod on each node")
    shop.create(workload("DaemonSet", pod("second", None, port, **QUICK)))

    finding = portdrift.finds("PortsExhausted", port=port)
    assert f"DaemonSet {shop.name}/first holds it" in finding["summary"]
    assert len(shop.pods("second")) == 2
    assert [each["id"] for each in portdrift.alarms(namespace=shop.name)] == [finding["id"]]

    def counts_both_nodes():
        drift = portdrift.drift(port=port)
        [current] = drift["findings"]
        assert current["node"] is None, "no one node is at fault"
        [group] = [each for each in drift["groups"] if each["id"] == current["group"]]
        assert (group["findings"], group["pods"], group["nodes"]) == (1, 2, 2)
        return True

    until(counts_both_nodes, "one finding for both nodes", within=15)

    lab.api.delete("daemonsets", "first", shop.name)
    shop.ready_pod("second")
    portdrift.clears(finding)


@pytest.mark.full
def test_a_terminating_pod_holds_the_port(lab, shop, port, portdrift):
    """kubernetes/kubernetes#97227"""
    shop.start(pod("old", "n2", port, **QUICK))
    lab.command("freeze", "n2/kubelet")
    try:
        lab.api.delete("pods", "old", shop.name)
        shop.create(pod("web", "n2", port))
        finding = portdrift.finds("PortsExhausted", port=port)
        assert f"{shop.name}/old holds it, and is Terminating" in finding["summary"]

        apply_remedy(lab.hub, finding)
        portdrift.clears(finding, despite="api")  # the kubelet may count as silent by now
    finally:
        lab.command("thaw", "n2/kubelet")
    shop.ready_pod("web")


@pytest.mark.full
def test_more_replicas_than_nodes_are_one_finding(lab, shop, port, portdrift):
    shop.start(workload("Deployment", pod("web", None, port, **QUICK), replicas=6))

    finding = portdrift.finds("PortsExhausted", port=port)
    assert "its own replicas" in finding["summary"]
    assert portdrift.alarms(namespace=shop.name) == [finding]

    apply_remedy(lab.hub, finding)
    portdrift.clears(finding)
    until(lambda: [is_ready(each) for each in shop.pods("web")] == [True, True], "two replicas")


def test_rollouts_that_can_go_on_are_quiet(shop, portdrift):
    workloads = {
        "spare-node": workload("Deployment", pod("spare-node", None, next(PORTS), **QUICK), strategy=SURGE),
        "stops-first": workload("Deployment", pod("stops-first", "n2", next(PORTS), **QUICK), strategy=ONE_AT_A_TIME),
        "daemons": workload("DaemonSet", pod("daemons", "n2", next(PORTS), **QUICK)),
    }
    for manifest in workloads.values():
        shop.create(manifest)
    for app, manifest in workloads.items():
        shop.ready_pod(app)
        shop.roll(f"{manifest['kind'].lower()}s", app)

    portdrift.stays_quiet(namespace=shop.name)
    assert all(rolled_out(shop, app, 1) for app in workloads)


@pytest.mark.full
def test_waits_that_are_no_drift_are_quiet(lab, shop, portdrift):
    slow, reused, shared = next(PORTS), next(PORTS), next(PORTS)
    # A holder that is Terminating within its deadline.
    leaving = pod("leaving", "n2", slow, terminationGracePeriodSeconds=120)
    leaving["spec"]["containers"][0]["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", "100"]}}}
    shop.start(leaving)
    lab.api.delete("pods", "leaving", shop.name)
    shop.create(pod("waiting", "n2", slow))
    # Two DaemonSets on one port number, with different protocols.
    shop.create(workload("DaemonSet", pod("tcp", "n1", shared)))
    shop.create(workload("DaemonSet", pod("udp", "n1", shared, protocol="UDP")))
    # kubernetes/kubernetes#108665: a bound pod that still has port failures among its events.
    shop.start(pod("before", "n1", reused, **QUICK))
    shop.create(pod("bound", "n1", reused))
    shop.refusal("bound")
    shop.delete_pod("before")
    shop.ready_pod("bound")
    events = lab.api.items("events", shop.name, fields="involvedObject.name=bound,reason=FailedScheduling")
    assert "free ports" in events[0]["message"]

    portdrift.stays_quiet(namespace=shop.name)
    assert "free ports" in shop.refusal("waiting")
