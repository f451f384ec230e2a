"""`portdrift why` as kubectl users type it, and advice that works when it is followed."""

import pytest

from harness.manifests import pod, workload
from harness.portdrift import cli, cli_json
from harness.wait import until
from scheduler.asking import filters, node_of, refused_pod
from scheduler.paper import ZONE, add_nodes, node
from scheduler.requirements import requesting
from scheduler.stale import settle
from scheduler.volumes import add_claim, add_volume, in_zones, mounting

pytestmark = pytest.mark.xdist_group("scheduler.paper")
GPU_TAINT = {"key": "gpu", "value": "true", "effect": "NoSchedule"}


def causes(answer):
    return {tuple(each["workloads"]): each["count"] for each in answer["causes"]}


def test_workloads_selectors_and_namespaces_are_grouped_by_cause(lab, shop, why):
    add_nodes(lab.api, node("small"))
    shop.create(workload("Deployment", requesting(pod("web"), cpu="9"), replicas=3))
    shop.create(workload("StatefulSet", pod("db", "elsewhere"), serviceName="db"))
    until(lambda: len(shop.pods("web")) == 3, "three replicas")
    shop.refusal("web"), shop.refusal("db")
    web, db = (f"Deployment {shop.name}/web",), (f"StatefulSet {shop.name}/db",)

    for words in ["deploy/web"], ["deployments.apps/web"], ["deployment", "web"], ["-l", "app in (web)"]:
        assert causes(why(*words)) == {web: 3}, words
    assert causes(why("sts/db")) == {db: 1}
    assert causes(why()) == {web: 3, db: 1}
    assert causes(cli_json(lab.hub, "why", "-A")).items() >= {web: 3, db: 1}.items()

    slip = cli(lab.hub, "why", "-n", shop.name, "deploy/wbe")
    assert slip.returncode == 2 and "deployment/web" in slip.stderr
    lab.api.delete("statefulsets", "db", shop.name)


def test_after_a_drain_the_node_is_uncordoned_and_no_sibling_removed(lab, shop, why):
    add_nodes(lab.api, node("busy"), node("drained", unschedulable=True))
    shop.create(workload("Deployment", pod("web", host_port=8080), replicas=2))

    answer = why(refused_pod(shop, "web"))
    assert "Free" not in " ".join(answer["advice"])
    why.follow(answer)

    until(lambda: {each["spec"].get("nodeName") for each in shop.pods("web")} == {"busy", "drained"}, "both pods")


@pytest.mark.parametrize("tolerations", [[], [{"key": "spot", "operator": "Exists"}]])
@pytest.mark.parametrize("kind", ["Pod", "Deployment"])
def test_the_toleration_that_is_advised_lets_the_pod_in(lab, shop, why, kind, tolerations):
    add_nodes(lab.api, node("gpu", taints=[GPU_TAINT]))
    web = pod("web", tolerations=tolerations)
    shop.create(web if kind == "Pod" else workload(kind, web))

    why.follow(why(refused_pod(shop, "web")))

    assert node_of(shop, "web") == "gpu"
    assert all(kept in each["spec"]["tolerations"] for kept in tolerations for each in shop.pods("web"))


def test_a_pod_that_is_larger_than_any_node_is_told_to_ask_for_less(lab, shop, why):
    add_nodes(lab.api, node("a"), node("b", resources={"memory": "24Gi"}))
    shop.create(requesting(pod("web"), memory="512Gi"))

    [advice] = why(refused_pod(shop, "web"))["advice"]

    assert advice.startswith("Ask for less memory") and "24Gi" in advice


def test_a_volume_in_another_zone_and_a_claim_that_is_missing(lab, shop, why):
    add_nodes(lab.api, node("a", {ZONE: "a"}), node("b", {ZONE: "b"}))
    add_volume(lab.api, shop.name, "data", nodeAffinity=in_zones("c"))
    add_claim(lab.api, shop.name, "data")
    until(lambda: lab.api.read("persistentvolumeclaims", "data", shop.name)["status"]["phase"] == "Bound", "the claim")
    settle()
    shop.create(pod("db", volumes=mounting("data")))
    shop.create(pod("cache", volumes=mounting("typo")))

    answer = why(refused_pod(shop, "db"))
    assert (answer["verdict"], filters(answer)) == ("SchedulerRight", {"a": ["VolumeBinding"], "b": ["VolumeBinding"]})
    assert "Create the claim typo" in why(refused_pod(shop, "cache"))["advice"][0]

    add_nodes(lab.api, node("c", {ZONE: "c"}))
    assert node_of(shop, "db") == "c"
