"""`portdrift why --probe` reads the cache of an unmodified scheduler, with nothing installed."""

import re
import time

import pytest

from harness.manifests import pod
from harness.portdrift import binary, cli, cli_json
from harness.wait import until
from scheduler.asking import node_of
from scheduler.paper import add_nodes, node
from scheduler.requirements import requesting
from scheduler.stale import LOSE_ADD, plant_ghost_node, plant_ghost_pod, restart_with_long_backoff, settle

pytestmark = pytest.mark.xdist_group("scheduler.paper")
PROBES = "portdrift.dev/probe=true"


@pytest.fixture
def lossy(lab):
    lab.restart_scheduler(lossy=True)
    yield
    lab.restart_scheduler()


def leftovers(lab):
    return [each["metadata"]["name"] for kind in ("pods", "jobs") for each in lab.api.items(kind, labels=PROBES)]


def test_a_ghost_port_is_named_with_its_node(lab, lossy, shop, why):
    add_nodes(lab.api, node("a"), node("b"), node("c"))
    shop.create(pod("holder-a", host_port=8443, nodeName="a"))
    shop.create(pod("holder-c", host_port=8443, nodeName="c"))
    plant_ghost_pod(shop, pod("ghost", host_port=8443, nodeName="b"))
    web = pod("web", host_port=8080)
    web["spec"]["containers"][0]["ports"].append({"containerPort": 443, "hostPort": 8443})
    shop.create(web)
    assert "3 node(s) didn't have free ports" in shop.refusal("web")

    text = why.text("web", "--probe")
    assert text.startswith("The scheduler is wrong")
    assert "holds 8443/TCP on b" in text and "8080" not in text
    assert leftovers(lab) == []

    lab.restart_scheduler()
    assert node_of(shop, "web") == "b"


def test_a_ghost_pod_is_placed_on_its_node(lab, lossy, shop, why):
    add_nodes(lab.api, node("full"), node("haunted"))
    shop.create(requesting(pod("real", nodeName="full"), cpu="3"))
    plant_ghost_pod(shop, requesting(pod("ghost", nodeName="haunted"), cpu="3"))
    shop.create(requesting(pod("web"), cpu="2"))
    assert "2 Insufficient cpu" in shop.refusal("web")

    answer = why("web", "--probe")
    assert answer["verdict"] == "SchedulerWrong"
    assert "a pod on haunted that does not exist" in answer["conclusion"]


def test_a_pod_that_waits_for_its_volume_elsewhere_hides_no_ghost(lab, lossy, shop, why):
    add_nodes(lab.api, node("haunted"), node("storage"))
    storage_class = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": shop.name}}
    lab.api.create(storage_class | {"provisioner": "example.com/slow", "volumeBindingMode": "WaitForFirstConsumer"})
    spec = {"storageClassName": shop.name, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": 1}}}
    shop.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec})
    until(lambda: lab.api.items("events", shop.name, fields="reason=WaitForFirstConsumer"), "the claim to be seen")
    shop.create(pod("db", "storage", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))
    until(
        lambda: "selected-node" in str(lab.api.items("persistentvolumeclaims", shop.name)), "db to wait for its volume"
    )

    plant_ghost_pod(shop, requesting(pod("ghost", nodeName="haunted"), cpu="3"))
    shop.create(requesting(pod("web", "haunted"), cpu="2"))
    assert "1 Insufficient cpu" in shop.refusal("web")

    answer = why("web", "--probe")
    assert "a pod on haunted that does not exist" in answer["conclusion"], answer["probe"]
    assert answer["verdict"] == "SchedulerWrong"


def test_a_ghost_node_is_counted(lab, lossy, shop, why):
    add_nodes(lab.api, node("real"))
    plant_ghost_node(lab, "ghost")
    settle()
    shop.create(pod("web", "nowhere"))
    assert shop.refusal("web").startswith("0/2 nodes")

    assert why("web")["verdict"] == "MessageOld", "one look cannot tell when the node went"
    assert "holds 1 node that the API server lacks" in why.text("web", "--probe")


def test_a_missing_node_is_named(lab, lossy, shop, why):
    add_nodes(lab.api, node("known"), node("unknown", LOSE_ADD))
    shop.create(pod("web", "unknown"))
    assert shop.refusal("web").startswith("0/1 nodes")

    answer = why("web", "--probe")
    assert answer["verdict"] == "SchedulerWrong"
    assert "lacks the node unknown" in answer["conclusion"]


def test_an_old_message_is_not_a_stale_cache(lab, lossy, shop, why):
    restart_with_long_backoff(lab)
    add_nodes(lab.api, node("only"))
    shop.create(pod("holder", host_port=8080, nodeName="only"))
    settle()
    shop.create(pod("web", host_port=8080))
    assert "free ports" in shop.refusal("web")
    shop.delete_pod("holder", force=True)

    answer = why("web", "--probe")
    assert answer["verdict"] == "MessageOld"
    assert "its cache is right" in why.text("web", "--probe")
    assert "nodeName" not in shop.pods("web")[0]["spec"]


def test_a_probe_preempts_nothing(lab, shop, why):
    """The victim has a lower priority than the probes, and holds the resources that they ask for."""
    low = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "low"}, "value": -1}
    lab.api.create(low)
    add_nodes(lab.api, node("only", resources={"pods": "1"}))
    shop.create(pod("victim", nodeName="only", priorityClassName="low"))
    shop.create(pod("web", "nowhere", 8080))
    shop.refusal("web")

    answer = why("web", "--probe")
    assert answer["verdict"] == "SchedulerRight" and "cache agrees" in answer["probe"][0]
    assert "deletionTimestamp" not in shop.pods("victim")[0]["metadata"]


@pytest.mark.full
def test_no_probe_outlives_a_caller_that_is_killed(lab, shop):
    add_nodes(lab.api, node("only"))
    shop.create(pod("web", "nowhere", 8080))
    shop.refusal("web")

    # A frozen scheduler keeps the caller waiting, with its probe in place.
    lab.command("freeze", "scheduler")
    try:
        with lab.hub.spawn(binary(), "why", "web", "-n", shop.name, "--probe") as caller:
            until(lambda: lab.api.items("pods", labels=PROBES), "a probe")
            caller.stop("KILL")
    finally:
        lab.command("thaw", "scheduler")
    killed = time.monotonic()
    [orphan] = lab.api.items("pods", labels=PROBES)
    assert "nodeName" not in orphan["spec"]

    until(lambda: leftovers(lab) == [], "the garbage collector")
    print(f"gone after {time.monotonic() - killed:.0f} s")


@pytest.mark.full
def test_a_scheduler_that_does_not_answer_is_an_error(lab, shop):
    add_nodes(lab.api, node("only"))
    shop.create(pod("web", "nowhere"))
    lab.command("freeze", "scheduler")
    try:
        result = cli(lab.hub, "why", "web", "-n", shop.name, "--probe")
    finally:
        lab.command("thaw", "scheduler")

    assert result.returncode == 2 and "check that it is running" in result.stderr
    assert leftovers(lab) == []


@pytest.mark.full
def test_one_stale_node_in_a_thousand_costs_about_twenty_probes(lab, lossy, shop, why):
    add_nodes(lab.api, *(node(f"node-{index:03}") for index in range(1000)))
    plant_ghost_pod(shop, pod("ghost", host_port=8080, nodeName="node-617"))
    shop.create(pod("web", "node-617", 8080))
    shop.refusal("web")

    text = why.text("web", "--probe", "--kubeconfig", lab.state / "lossy-admin.conf")
    created = re.findall(f"POST /api/v1/namespaces/{shop.name}/pods", (lab.state / "lossy-watch.log").read_text())
    assert "holds 8080/TCP on node-617" in text
    assert f"{len(created)} probes" in text and len(created) <= 20
    assert len(text.splitlines()) <= 24, "a thousand nodes fit on a screen"


@pytest.mark.full
def test_check_sweeps_for_a_ghost_port_that_nobody_waits_for(lab, lossy, shop):
    add_nodes(lab.api, node("a"), node("b"))
    shop.create(pod("holder", host_port=8443, nodeName="a"))
    plant_ghost_pod(shop, pod("ghost", host_port=8443, protocol="UDP", nodeName="b"))

    [finding] = cli_json(lab.hub, "check", "--probe", "--probe-namespace", shop.name, "--grace=2s")["findings"]

    assert (finding["kind"], finding["severity"], finding["node"]) == ("SchedulerStalePorts", "warning", "b")
    assert (finding["port"]["number"], finding["port"]["protocol"], leftovers(lab)) == (8443, "UDP", [])
