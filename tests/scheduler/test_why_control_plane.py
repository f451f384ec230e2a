"""`portdrift why` when a part of the control plane stops a pod: the scheduler, its bind, or a webhook."""

from contextlib import contextmanager

import pytest

from harness.manifests import pod, workload
from harness.namespace import condition
from harness.wait import until
from scheduler.asking import node_of
from scheduler.paper import add_nodes, node

pytestmark = pytest.mark.xdist_group("scheduler.paper")


@contextmanager
def broken_webhook(shop, resource):
    """A webhook for the creation of `resource` in this namespace, whose Service does not exist."""
    webhook = {
        "name": "policy.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": shop.name, "name": "policy"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": shop.name}},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource, "secrets"]}
        ],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    shop.api.create({**kind, "metadata": {"name": shop.name}, "webhooks": [webhook]})
    try:
        canary = ("-n", shop.name, "create", "secret", "generic", "canary", "--dry-run=server")
        until(lambda: shop.lab.kubectl(*canary, check=False).returncode, "the webhook to be called")
        yield
    finally:
        shop.lab.kubectl("delete", "validatingwebhookconfiguration", shop.name)


def test_a_webhook_refuses_the_pods_of_a_deployment(lab, shop, why):
    add_nodes(lab.api, node("only"))
    shop.create(workload("Deployment", pod("web")))
    node_of(shop, "web")

    with broken_webhook(shop, "pods"):
        shop.api.patch("deployments", "web", {"spec": {"replicas": 3}}, shop.name)
        until(lambda: condition(shop.api.read("deployments", "web", shop.name), "ReplicaFailure"), "the refusal")

        text = why.text("deploy/web")

    assert "has 1 of 3 pods" in text and text.count('failed calling webhook "policy.example.com"') == 1


def test_a_bind_fails(lab, shop, why):
    """kubernetes/kubernetes#104521"""
    add_nodes(lab.api, node("only"))

    with broken_webhook(shop, "pods/binding"):
        shop.create(pod("web"))
        until(lambda: condition(shop.pods("web")[0], "PodScheduled").get("reason") == "SchedulerError", "the bind")

        assert "could not bind it there" in (text := why.text("web")) and "policy.example.com" in text

    assert node_of(shop, "web") == "only"
    assert why("web")["verdict"] == "Bound"


@pytest.mark.full
def test_the_scheduler_is_dead(lab, shop, why):
    add_nodes(lab.api, node("only"))
    lab.restart_scheduler("--leader-elect=true")
    lab.command("stop", "scheduler")
    try:
        shop.create(pod("web"))
        until(lambda: why("web")["verdict"] == "SchedulerDown", "its lease to expire", 90)
        assert "the scheduler is not running" in why.text("web").splitlines()[0]
    finally:
        lab.api.delete("leases", "kube-scheduler", "kube-system")
        lab.restart_scheduler()
    assert node_of(shop, "web") == "only"
