"""What must raise no alarm on default settings. The cluster is this file's own, so all of /drift is checked."""

from unittest.mock import ANY

import pytest

from harness.lab import current_programs, running_lab
from harness.manifests import host_network_pod, pod, service, workload
from harness.namespace import is_ready
from harness.portdrift import DEFAULT_GRACE, Portdrift, cli
from harness.wait import throughout, until

LONGER_THAN_GRACE = DEFAULT_GRACE + 15


@pytest.fixture(scope="module")
def lab():
    with running_lab("quiet", **current_programs("iptables")) as lab:
        Portdrift(lab, DEFAULT_GRACE).install()
        yield lab


@pytest.fixture
def portdrift(lab):
    return Portdrift(lab, DEFAULT_GRACE)


def test_the_nodes_run_the_programs_that_the_lab_was_asked_for(lab, n1, portdrift):
    runtime = lab.api.read("portreports", "n1")["status"]["runtime"]
    # An older kubelet leaves out a suffix such as `~ds1`.
    assert (
        runtime["version"].partition("~")[0]
        in lab.api.read("nodes", "n1")["status"]["nodeInfo"]["containerRuntimeVersion"]
    )
    if lab.setting("PROGRAMS") == "current":
        assert int(runtime["version"].lstrip("v").split(".")[0]) >= 2


def test_a_healthy_cluster(shop, n1, n2, portdrift):
    """k3s-io/k3s#1414: a hostPort works though nothing on the node listens on it."""
    shop.start(pod("web", "n1", 8080))
    shop.start(pod("dns", "n1", 5353, protocol="UDP"))
    shop.start(host_network_pod("ingress", "n2", 8443))
    shop.create(service("web", "web", 80, node_port=30080))
    assert (n1.who_answers(8080), n1.who_answers(5353, "UDP"), n2.who_answers(8443)) == ("web", "dns", "ingress")
    assert n1.run("ss", "-Hltn", "sport = 8080").stdout == ""
    until(lambda: n2.who_answers(30080) == "web", "the NodePort to work")

    with n1.serve("sshd", 22):
        portdrift.stays_quiet()

    assert portdrift.drift()["coverage"] == {
        "nodes": 2,
        "audited": 2,
        "readInFull": 2,
        "gaps": [],
        "totalGaps": 0,
        "notJudged": [],
        "checked": ANY,
    }


def test_a_healthy_cluster_gives_one_line(lab, shop, portdrift):
    shop.start(workload("DaemonSet", host_network_pod("logs", None, 2020, declared=False)))
    shop.create(service("idle", "nothing", 80, node_port=30081))
    portdrift.finds("UndeclaredPort", port=2020)

    def only_line():
        lines = cli(lab.hub, "check").stdout.splitlines()
        assert len(lines) == 1, lines
        return lines[0]

    line = until(only_line, "the earlier scenario's pods to go")
    assert line.startswith("No drift found.") and "info findings (--show-info lists them)" in line
    assert all(topic in line for topic in ("kube-proxy's rules", "address leases", "conntrack", "EndpointSlices")), line
    assert "containerd" in cli(lab.hub, "ports").stdout and "containerd" not in cli(lab.hub, "history").stdout


@pytest.mark.full
def test_the_pods_of_a_job_take_turns_on_a_host_port(shop, portdrift):
    spec = pod("batch", "n1", 8083, restartPolicy="Never")["spec"]
    spec["containers"][0]["command"] = ["sleep", "600"]
    template = {"metadata": {"labels": {"app": "batch"}}, "spec": spec}
    job = {"completions": 2, "parallelism": 2, "template": template}
    shop.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "batch"}, "spec": job})
    assert "didn't have free ports" in shop.refusal("batch")

    portdrift.stays_quiet()


def test_rollouts(shop, n1, portdrift):
    shop.start(workload("DaemonSet", host_network_pod("exporter", None, 9100)))
    shop.start(workload("Deployment", pod("web", None, 8081)))
    first = until(lambda: n1.who_answers(9100), "the first exporter")

    for _ in range(3):
        shop.roll("daemonsets", "exporter")
        shop.roll("deployments", "web")
        portdrift.stays_quiet(LONGER_THAN_GRACE / 3)

    until(lambda: n1.who_answers(9100) not in (None, first), "a new exporter")


@pytest.mark.full
def test_a_pod_waits_for_a_port_that_really_is_taken(shop, portdrift):
    """kubernetes/kubernetes#108665: once it is bound, its past refusals mean nothing."""
    shop.start(pod("holder", "n1", 8082))
    shop.create(pod("web", "n1", 8082))
    assert "didn't have free ports" in shop.refusal("web")

    def blames_only_the_holder():
        assert {finding["kind"] for finding in portdrift.alarms()} <= {"PortsExhausted"}

    throughout(LONGER_THAN_GRACE, blames_only_the_holder)

    shop.delete_pod("holder")
    assert is_ready(shop.ready_pod("web"))
    assert any("free ports" in event["message"] for event in shop.api.items("events", shop.name))
    until(lambda: not portdrift.alarms(), "the wait to be over", within=30)
    portdrift.stays_quiet(10)


@pytest.mark.full
def test_a_scheduler_message_that_is_merely_old(lab, shop, portdrift):
    anywhere = [{"operator": "Exists"}]
    labels = {"kubernetes.io/hostname": "edge"}
    lab.api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "edge", "labels": labels}})
    shop.create(pod("holder", None, 8083, nodeName="edge", tolerations=anywhere))
    shop.create(pod("web", "edge", 8083, tolerations=anywhere))
    until(lambda: "didn't have free ports" in shop.refusal("web"), "a refusal over ports")

    # The pod garbage collector would delete the holder, which wakes the waiting pod.
    lab.command("freeze", "controllers")
    try:
        lab.api.delete("nodes", "edge")
        portdrift.stays_quiet()
        assert "0/3 nodes are available: 1 node(s) didn't have free ports" in shop.refusal("web")
    finally:
        lab.command("thaw", "controllers")
