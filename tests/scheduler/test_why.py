"""`portdrift why` on a cluster where nothing is installed and the scheduler is right."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.manifests import pod, workload
from harness.portdrift import cli, cli_json
from scheduler.asking import details, filters, node_of, refused_pod
from scheduler.paper import HOSTNAME, ZONE, add_nodes, node
from scheduler.requirements import away_from, near, node_affinity, requesting
from scheduler.stale import settle

pytestmark = pytest.mark.xdist_group("scheduler.paper")
LONGEST_BACKOFF = 10
MASTER = "node-role.kubernetes.io/master"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"


def test_full_nodes_that_also_lack_a_label(lab, shop, why):
    add_nodes(lab.api, node("small-1", resources={"pods": "4"}), node("small-2", resources={"pods": "4"}))
    for index in range(8):
        shop.create(pod(f"filler-{index}", nodeName=f"small-{1 + index // 4}"))
    shop.create(pod("web", affinity=node_affinity("disktype", "In", "ssd")))
    message = shop.refusal("web")
    assert ("Too many pods" in message) != ("node affinity" in message), "the scheduler tells one cause of the two"

    answer, text = why("web"), why.text("web")
    assert answer["verdict"] == "SchedulerRight"
    assert filters(answer) == {name: ["NodeAffinity", "NodeResourcesFit"] for name in ("small-1", "small-2")}
    assert "disktype In [ssd]" in text and "allows 4 pods and has 4" in text
    assert all(f"filler-{index}" in details(answer, f"small-{1 + index // 4}") for index in range(8))

    why.follow(answer)
    assert filters(why("web"))["small-1"] == ["NodeResourcesFit"]
    shop.delete_pod("filler-0", force=True)
    assert node_of(shop, "web") == "small-1"


def mark_running(shop, name):
    """As a kubelet would. A paper node has none."""
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    shop.api.patch("pods", f"{name}/status", {"status": status}, shop.name)


def test_not_in_true_lets_a_pod_onto_a_master(lab, shop, why):
    add_nodes(lab.api, node("master", {MASTER: ""}))
    shop.create(pod("web", affinity=node_affinity(MASTER, "NotIn", "true")))
    assert node_of(shop, "web") == "master"
    mark_running(shop, "web")

    answer, text = why("web"), why.text("web")
    assert (answer["verdict"], filters(answer)) == ("Bound", {"master": []})
    assert "empty value" in text and "DoesNotExist" in text

    shop.create(pod("fixed", affinity=node_affinity(MASTER, "DoesNotExist")))
    assert "node affinity" in shop.refusal("fixed")
    why.follow(answer)
    shop.create(pod("next", affinity=node_affinity(MASTER, "NotIn", "true")))
    assert "taint" in shop.refusal("next")


def test_a_not_in_that_works_gets_no_advice(lab, shop, why):
    add_nodes(lab.api, node("master", {MASTER: "true"}), node("worker"))
    shop.create(pod("web", affinity=node_affinity(MASTER, "NotIn", "true")))
    assert node_of(shop, "web") == "worker"
    mark_running(shop, "web")

    answer = why("web")
    assert (answer["advice"], filters(answer)) == ([], {"master": ["NodeAffinity"], "worker": []})


def test_the_pod_that_attracts_is_named(lab, shop, why):
    add_nodes(lab.api, node("east-1", {ZONE: "east"}, {"cpu": "1"}), node("west-1", {ZONE: "west"}))
    shop.create(pod("db", nodeName="east-1"))
    shop.create(requesting(pod("web", affinity=near("db", ZONE)), cpu="2"))
    shop.refusal("web")

    answer = why("web")
    assert answer["verdict"] == "SchedulerRight"
    assert filters(answer) == {"east-1": ["NodeResourcesFit"], "west-1": ["InterPodAffinity"]}
    assert f"{shop.name}/db attracts it to {ZONE}=east" in why.text("web")


@pytest.mark.parametrize("owner", ["web", "db"])
@pytest.mark.parametrize(("key", "domain"), [(HOSTNAME, "east-1"), (ZONE, "east")])
def test_the_pod_that_repels_is_named(lab, shop, why, owner, key, domain):
    add_nodes(lab.api, node("east-1", {ZONE: "east"}))
    shop.create(pod("db", nodeName="east-1", affinity=away_from("web", key) if owner == "db" else {}))
    shop.create(pod("web", affinity=away_from("db", key) if owner == "web" else {}))
    shop.refusal("web")

    text = why.text("web")
    assert text.startswith("The scheduler is right")
    assert f"{shop.name}/db on east-1" in text and f"{key}={domain}" in text


def test_replicas_that_repel_each_other_have_one_cause(lab, shop, why):
    add_nodes(lab.api, node("only"))
    shop.create(workload("Deployment", pod("web", affinity=away_from("web", HOSTNAME)), replicas=2))

    text = why.text(refused_pod(shop, "web"))

    assert (text.count("Add a node"), text.count("InterPodAffinity")) == (1, 1)


@pytest.mark.parametrize(
    ("spec", "successor"),
    [
        ({"affinity": near("db", OLD_ZONE)}, ZONE),
        ({"nodeSelector": {"beta.kubernetes.io/instance-type": "large"}}, "node.kubernetes.io/instance-type"),
    ],
)
def test_a_deprecated_label_gets_its_successor(lab, shop, why, spec, successor):
    add_nodes(lab.api, node("new", {ZONE: "east", "node.kubernetes.io/instance-type": "large"}))
    shop.create(pod("db", nodeName="new"))
    shop.create(pod("web", **spec))
    shop.refusal("web")
    assert f"its successor, {successor}" in why.text("web")

    add_nodes(lab.api, node("old", {OLD_ZONE: "east", "beta.kubernetes.io/instance-type": "small"}))
    assert "successor" not in why.text("web")


def test_a_gate_is_told_once_and_changes_no_fit(lab, shop, why):
    add_nodes(lab.api, node("open"), node("closed", unschedulable=True))
    shop.create(pod("web", schedulingGates=[{"name": "example.com/quota"}]))

    answer = why("web")
    assert (answer["verdict"], answer["gates"]) == ("Gated", ["example.com/quota"])
    assert filters(answer) == {"open": [], "closed": ["NodeUnschedulable"]}
    assert why.text("web").count("example.com/quota") == 1

    lab.api.patch("pods", "web", {"spec": {"schedulingGates": None}}, shop.name)
    assert node_of(shop, "web") == "open"


def test_a_bound_pod_is_not_in_its_own_way(lab, shop, why):
    add_nodes(lab.api, node("only", resources={"pods": "1", "cpu": "1"}))
    shop.create(requesting(pod("web", host_port=8080, affinity=away_from("web", HOSTNAME)), cpu="1"))
    assert node_of(shop, "web") == "only"
    assert filters(why("web")) == {"only": []}
    assert "the kubelet has not reported on it" in why.text("web")
    mark_running(shop, "web")

    lab.api.patch("nodes", "only", {"spec": {"unschedulable": True}})
    assert "would refuse it now" in why.text("web")


def test_another_schedulers_profile_is_not_checked(lab, shop, why):
    add_nodes(lab.api, node("open"))
    shop.create(pod("web", schedulerName="batch"))

    assert "the scheduler batch" in why.text("web").partition("Not checked")[2]


def test_a_pod_that_preempts_waits_for_its_victim(lab, shop, why):
    add_nodes(lab.api, node("only"))
    shop.create(pod("victim", host_port=8080, nodeName="only"))
    shop.create(pod("web", host_port=8080, priorityClassName="system-cluster-critical"))
    shop.refusal("web")

    assert "nominated for only" in why.text("web")


def test_a_scheduler_that_is_about_to_retry_is_not_accused(lab, shop, why):
    add_nodes(lab.api, node("only"))
    shop.create(requesting(pod("holder", nodeName="only"), cpu="3"))
    settle()
    shop.create(requesting(pod("web"), cpu="2"))
    assert "Insufficient cpu" in shop.refusal("web")
    time.sleep(LONGEST_BACKOFF + 1)

    # This stretches the moment between the holder's end and the scheduler's next try.
    lab.command("freeze", "scheduler")
    with ThreadPoolExecutor() as commands:
        try:
            shop.delete_pod("holder", force=True)
            checked, answer = commands.submit(cli_json, lab.hub, "check", "--grace=0s"), commands.submit(why, "web")
            time.sleep(3)
        finally:
            lab.command("thaw", "scheduler")

    assert node_of(shop, "web") == "only"
    accused = [each["kind"] for each in checked.result()["findings"]], answer.result()["verdict"] == "SchedulerWrong"
    assert accused == ([], False)


def test_a_missing_pod_is_an_error(lab):
    result = cli(lab.hub, "why", "nobody")
    assert (result.returncode, result.stdout) == (2, "")
    assert "default/nobody" in result.stderr
