"""The controller dies, or has too much to do at once."""

import collections
import contextlib

import pytest

from harness.manifests import pod
from harness.portdrift import CONTROLLER_ON_N1, NAMESPACE
from harness.wait import until

PLANTED_SERIES = 'portdrift_findings{kind="ListenerShadowed",severity="critical"}'


def leader(portdrift):
    return portdrift.lab.api.read("leases", "portdrift", NAMESPACE)["spec"].get("holderIdentity")


def times_announced(witness):
    events = witness.portdrift.lab.api.items("events", fields="reason=ListenerShadowed")
    return sum(event.get("count", 1) for event in events if str(witness.finding["port"]["number"]) in event["message"])


def test_a_restart_neither_resolves_nor_refires_the_alert(lab, portdrift, witness):
    announced = until(lambda: times_announced(witness), "an Event")
    until(lambda: witness.finding["id"] in str(lab.api.items("configmaps", NAMESPACE)), "the finding to be saved")
    [old] = portdrift.pods("controller")
    scraped = set()

    def is_back():
        # Prometheus scrapes pods that are not ready too.
        for each in portdrift.pods("controller"):
            with contextlib.suppress(KeyError, OSError, StopIteration):
                lines = lab.hub.network.request(each["status"]["podIP"], 9090, "/metrics", timeout=1).text.splitlines()
                value = next(line.split()[-1] for line in lines if line.startswith(PLANTED_SERIES))
                scraped.add((each["metadata"]["name"], value))
        return any(name != old["metadata"]["name"] for name, _ in scraped)

    lab.api.delete("pods", old["metadata"]["name"], NAMESPACE)
    until(is_back, "the new controller to export its findings")

    assert {value for _, value in scraped} == {"1"}
    assert portdrift.finds("ListenerShadowed")["since"] == witness.finding["since"]
    witness.recovers()
    assert times_announced(witness) == announced


@pytest.mark.full
def test_the_leader_is_killed(lab, portdrift, witness):
    portdrift.install(*CONTROLLER_ON_N1, "--set", "controller.replicas=2")
    name = until(lambda: leader(portdrift), "a leader")
    [old] = [each for each in portdrift.pods("controller") if name.startswith(each["metadata"]["name"])]

    # Stopped first, it cannot hand its lease over.
    portdrift.signal(old, "STOP")
    lab.api.delete("pods", old["metadata"]["name"], NAMESPACE, force=True)
    portdrift.signal(old, "KILL")

    until(lambda: leader(portdrift) not in (name, None, ""), "another leader")
    witness.recovers()
    assert portdrift.finds("ListenerShadowed")["since"] == witness.finding["since"]


def add_simulated_node(lab, name, report_status):
    """A Node, a ready agent pod and a report, with no machine behind them."""
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    metadata = {"name": name, "labels": {"kubernetes.io/os": "linux"}}
    node = lab.api.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": ready})
    labels = {"app.kubernetes.io/name": "portdrift", "app.kubernetes.io/component": "agent"}
    lab.api.create(pod(name, labels=labels, nodeName=name), NAMESPACE)
    lab.api.patch("pods", f"{name}/status", {"status": ready}, NAMESPACE)
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
    metadata = {"name": name, "ownerReferences": [owner]}
    lab.api.create({"apiVersion": "portdrift.dev/v1", "kind": "PortReport", "metadata": metadata, "spec": {}})
    lab.api.patch("portreports", f"{name}/status", {"status": report_status})


@pytest.mark.full
def test_every_node_drifts_at_once(lab, portdrift, witness):
    """These 200 nodes are only objects. Each has n1's report, and an annotation that the report contradicts."""
    portdrift.install(*CONTROLLER_ON_N1, "--set", "controller.replicas=1")
    portdrift.route_through_lossy_watch("deployment")
    status = lab.api.read("portreports", "n1")["status"] | {"sandboxes": [], "listeners": [], "observedGeneration": 1}
    names = [f"sim-{number}" for number in range(200)]
    lab.command("stop", "controllers")
    for name in names:
        add_simulated_node(lab, name, status)
    log = lab.state / "lossy-watch.log"
    before = len(log.read_text().splitlines())

    for name in names:
        lab.api.patch("nodes", name, {"metadata": {"annotations": {"projectcalico.org/IPv4Address": "10.77.0.99/24"}}})

    def answer_scan_requests():
        for report in lab.api.items("portreports"):
            name, generation = report["metadata"]["name"], report["metadata"]["generation"]
            if name in names and report["status"]["observedGeneration"] < generation:
                lab.api.patch("portreports", f"{name}/status", {"status": {"observedGeneration": generation}})
        total = portdrift.drift(kind="NodeAnnotationStale", severity="warning")["total"]
        assert total == len(names), total
        return True

    until(answer_scan_requests, "a finding on every node", within=300)
    per_second = collections.Counter(line.split(".")[0] for line in log.read_text().splitlines()[before:])
    print(f"requests in the busiest seconds: {per_second.most_common(3)}")
    assert max(per_second.values()) <= 100, "twice what kube-scheduler allows itself"
    assert portdrift.finds("ListenerShadowed")["id"] == witness.finding["id"]
