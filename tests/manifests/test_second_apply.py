"""A second `kubectl apply` of the rendered chart changes nothing, so a GitOps tool stays in sync."""

import json

import pytest

from deploy.chart import MANIFEST, template
from harness.portdrift import NAMESPACE

pytestmark = pytest.mark.xdist_group("manifests")

OPTIONS = {
    "commonLabels": {"team": "platform"},
    "imagePullSecrets": [{"name": "registry"}],
    "ignore": [{"ports": "53/UDP", "reason": "the node's DNS cache"}],
    "baseline": [{"ports": [22, "53/UDP"]}],
    "schedulerNames": ["packing"],
    "probe": {"enabled": True},
    "openshift": {"enabled": True},
    "cri": {"socket": "/run/k3s/containerd/containerd.sock"},
    "dashboard": {"enabled": True},
    "serviceMonitor": {"enabled": True},
    "prometheusRule": {"enabled": True},
    "agent": {"extraEnv": [{"name": "MODE", "value": "quiet"}], "priorityClassName": "system-node-critical"},
    "controller": {
        "replicas": 2,
        "httpLoopbackOnly": True,
        "extraContainers": [{"name": "proxy", "image": "example.com/proxy", "ports": [{"containerPort": 8443}]}],
        "extraVolumes": [{"name": "tls", "secret": {"secretName": "tls"}}],
    },
    "service": {"extraPorts": [{"name": "https", "port": 8443}]},
    "networkPolicy": {"metricsFrom": [{"namespaceSelector": {}}], "extraIngress": [{"ports": [{"port": 8443}]}]},
}


def open_definition(group, kind, plural, scope):
    """Stands in for an operator's CRD. It has no defaults of its own."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
    }


def apply_twice(lab, text):
    """Gives the objects that the second apply did not call unchanged. The API server must have changed none."""

    def versions():
        return lab.kubectl("get", "-f", "-", "-o", "jsonpath={.items[*].metadata.resourceVersion}", stdin=text).stdout

    assert "unrecognized format" not in lab.kubectl("apply", "-f", "-", stdin=text).stderr
    lab.await_crds()
    before = versions()
    outcomes = lab.kubectl("apply", "-f", "-", stdin=text).stdout.splitlines()
    assert len(outcomes) == len(before.split()) > 10
    assert versions() == before
    return [outcome for outcome in outcomes if not outcome.endswith(" unchanged")]


def test_with_the_defaults(lab):
    assert apply_twice(lab, MANIFEST.read_text()) == []


def test_with_the_options(lab):
    namespaces = [NAMESPACE, "openshift-kube-scheduler"]
    needed = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in namespaces] + [
        open_definition("monitoring.coreos.com", "ServiceMonitor", "servicemonitors", "Namespaced"),
        open_definition("monitoring.coreos.com", "PrometheusRule", "prometheusrules", "Namespaced"),
        open_definition("security.openshift.io", "SecurityContextConstraints", "securitycontextconstraints", "Cluster"),
    ]
    lab.kubectl("apply", "-f", "-", stdin="\n".join(map(json.dumps, needed)))
    lab.await_crds()
    rendered = template(OPTIONS)
    assert rendered.returncode == 0, rendered.stderr

    # kubectl sends the selector of any PodDisruptionBudget again, because the API marks it as "replace".
    assert apply_twice(lab, rendered.stdout) == ["poddisruptionbudget.policy/portdrift-controller configured"]
