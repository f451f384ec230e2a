"""A Service's EndpointSlices against its pods."""

import json
from contextlib import contextmanager

import pytest

from harness.lab import running_lab
from harness.manifests import pod, service
from harness.namespace import Namespace
from harness.portdrift import apply_remedy, cli_json, text_of
from harness.wait import until


@contextmanager
def refusing_slice_updates(shop):
    """An admission policy refuses every update of an EndpointSlice in this namespace."""
    lab, head = shop.lab, {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": shop.name}}
    rule = {"apiGroups": ["discovery.k8s.io"], "apiVersions": ["v1"], "resources": ["endpointslices"]}
    constraints = {
        "resourceRules": [rule | {"operations": ["UPDATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": shop.name}},
    }
    policy = {"matchConstraints": constraints, "validations": [{"expression": "false"}]}
    binding = {"policyName": shop.name, "validationActions": ["Deny"]}
    items = [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})

    def is_refused():
        update = ("-n", shop.name, "annotate", "endpointslices", "--all", "--dry-run=server", "lab/test=1")
        return "denied request" in lab.kubectl(*update, check=False).stderr

    lab.kubectl("create", "-f", "-", stdin=manifest)
    try:
        until(is_refused, "the policy to apply")
        yield
    finally:
        lab.kubectl("delete", "-f", "-", stdin=manifest)
    until(lambda: not is_refused(), "the policy to end")


def replace_web(shop, node):
    successor = shop.create(pod("successor", node, labels={"app": "web"}))
    shop.delete_pod("web")
    assert shop.ready_pod("web")["metadata"]["uid"] == successor["metadata"]["uid"]


def test_the_controller_may_not_update_a_slice(lab, shop, n1, node_port, portdrift):
    old = shop.start(pod("web", "n1"))["status"]["podIP"]
    shop.create(pod("gated", "n1", readinessGates=[{"conditionType": "lab/never"}]))
    shop.create(service("web", "web", 80, node_port))
    shop.create(service("published", "gated", 80, clusterIP="None", publishNotReadyAddresses=True))
    shop.create(service("unready", "gated", 80, ipFamilyPolicy="RequireDualStack"))
    shop.create(service("by-hand", "web", 80, selector=None))
    until(lambda: n1.who_answers(node_port) == "web", "the Service to work")
    until(lambda: json.dumps(lab.api.items("endpointslices", shop.name)).count('"name": "gated"') == 3, "the slices")

    with refusing_slice_updates(shop):
        replace_web(shop, "n1")
        assert n1.who_answers(node_port) is None

        finding = portdrift.finds("EndpointsStale", within=90, namespace=shop.name)
        assert f"{shop.name}/successor should get traffic" in text_of(finding) and old in text_of(finding)
        assert [each["id"] for each in portdrift.alarms(namespace=shop.name)] == [finding["id"]]

    apply_remedy(lab.hub, finding)
    until(lambda: n1.who_answers(node_port) == "successor", "the Service to follow")
    portdrift.clears(finding)


@pytest.mark.full
def test_a_hung_controller_is_one_cause_with_nothing_installed():
    with running_lab("hung-controllers", nodes=1) as lab, Namespace(lab) as shop:
        n1 = lab.node("n1")
        shop.start(pod("web", "n1"))
        shop.create(service("web", "web", 80, 30080))
        shop.create(service("headless", "web", 80, clusterIP="None"))
        until(lambda: n1.who_answers(30080) == "web", "the Service to work")

        lab.command("freeze", "controllers")
        replace_web(shop, "n1")
        assert n1.who_answers(30080) is None

        stale = [each for each in cli_json(lab.hub, "check")["findings"] if each["severity"] != "info"]
        assert [each["kind"] for each in stale] == ["EndpointsStale"] * 2
        assert len({each["group"] for each in stale}) == 1

        lab.command("restart", "controllers")
        until(lambda: n1.who_answers(30080) == "successor", "the new controller to write the slices")
        assert cli_json(lab.hub, "check")["findings"] == []
