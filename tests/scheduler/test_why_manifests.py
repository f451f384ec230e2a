"""`portdrift why -f` judges a manifest before it is applied."""

import json

import pytest

from harness.manifests import host_network_pod, pod, workload
from harness.portdrift import binary
from scheduler.asking import filters, node_of
from scheduler.paper import add_nodes, node

pytestmark = pytest.mark.xdist_group("scheduler.paper")
POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n"
CONTAINER = "  containers:\n    - name: app\n      image: app\n"


@pytest.fixture
def saved(tmp_path):
    def save(manifest):
        path = tmp_path / "manifest.yaml"
        path.write_text(json.dumps(manifest))
        return path

    return save


def test_a_manifest_fits_where_its_pod_then_lands(lab, shop, why, saved):
    add_nodes(lab.api, node("taken"), node("free"))
    shop.create(pod("holder", host_port=8080, nodeName="taken"))
    # A template has no hostPort yet: the API server copies it into each hostNetwork pod.
    manifest = workload("Deployment", host_network_pod("web", None, 8080), replicas=2)

    answer = why("-f", saved(manifest))
    assert (answer["verdict"], filters(answer)) == ("Fits", {"taken": ["NodePorts"], "free": []})
    assert "1 pod of Deployment" in why.text("-f", saved(manifest))
    assert shop.pods("web") == []

    shop.create(manifest)
    assert node_of(shop, "web") == "free"
    assert "2 node(s) didn't have free ports" in shop.refusal("web")


def test_a_daemon_set_gets_the_tolerations_that_its_controller_adds(lab, shop, why, saved):
    add_nodes(lab.api, node("cordoned", unschedulable=True))
    assert why("-f", saved(workload("Deployment", pod("web"))))["verdict"] == "FitsNowhere"

    daemons = workload("DaemonSet", pod("web"))
    assert why("-f", saved(daemons))["verdict"] == "Fits"
    shop.create(daemons)
    assert node_of(shop, "web") == "cordoned"


def test_a_node_name_rules_out_the_other_nodes(lab, why, saved):
    add_nodes(lab.api, node("named"), node("other"))
    assert filters(why("-f", saved(pod("web", nodeName="named")))) == {"named": [], "other": ["NodeName"]}


def test_standard_input_with_several_documents(lab):
    add_nodes(lab.api, node("open"))
    job = {"spec": {"template": {"spec": pod("report", "elsewhere", restartPolicy="Never")["spec"]}}}
    spec = {"schedule": "@daily", "jobTemplate": job}
    cron_job = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "report"}, "spec": spec}
    documents = ["apiVersion: v1\nkind: ConfigMap\nmetadata: {name: web}", POD + CONTAINER, json.dumps(cron_job)]

    text = lab.hub.run(binary(), "why", "-f", "-", stdin="\n---\n".join(documents)).stdout
    assert "default/web fits on open" in text and "default/report fits on no node" in text
