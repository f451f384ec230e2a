"""From a fault on a node to a webhook, through the real Prometheus and Alertmanager."""

import json
import re

import pytest

from deploy.chart import CHART, only, render
from deploy.drifting import shadow_a_listener
from deploy.monitoring import monitoring
from harness.lab import running_lab
from harness.namespace import Namespace
from harness.portdrift import NAMESPACE, Portdrift
from harness.wait import until


@pytest.fixture(scope="module")
def stack():
    with running_lab("alerts", nodes=1) as lab:
        portdrift = Portdrift(lab).install()
        shadow_a_listener(lab, Namespace(lab, "shop"), "n1", "nginx", 8443, "gateway")
        with monitoring(lab, "https://docs.example/portdrift") as stack:
            portdrift.finds("ListenerShadowed")
            yield stack


def test_every_query_of_the_dashboard_has_data(stack):
    objects = render({"dashboard": {"enabled": True}})
    dashboard = json.loads(
        only("ConfigMap", [each for each in objects if "grafana_dashboard" in each["metadata"]["labels"]])["data"][
            "portdrift.json"
        ]
    )
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert queries
    for query in queries:
        until(lambda query=query: stack.query(query.replace("$__rate_interval", "1m")), query, 20)


def test_every_metric_of_the_alerts_is_exported(stack):
    names = set(re.findall(r"(?<!:)\bportdrift_\w+", (CHART / "files/alerts.yaml").read_text()))
    assert names
    for name in names:
        until(lambda name=name: stack.query(name), name, 20)


def test_an_alert_arrives_outlives_a_restart_and_resolves(stack):
    alert = stack.receives("firing", within=120)
    labels = {"alertname": "PortdriftCriticalDrift", "kind": "ListenerShadowed", "severity": "critical", "node": "n1"}
    assert alert["labels"].items() >= labels.items()
    assert alert["labels"].get("namespace") != NAMESPACE
    assert alert["annotations"]["summary"].startswith("ListenerShadowed on node n1")
    assert alert["annotations"]["runbook_url"] == "https://docs.example/portdrift/findings.md#listenershadowed"

    controller = ("-n", NAMESPACE, "scale", "deployment/portdrift-controller")
    stack.lab.kubectl(*controller, "--replicas=0")
    until(lambda: not stack.query("portdrift_findings"), "the controller's series to end")
    stack.lab.kubectl(*controller, "--replicas=1")
    until(lambda: stack.discover() or True, "the new controller to be ready")
    until(lambda: stack.query("count_over_time(portdrift_findings[8s]) >= 4"), "the new controller to be scraped")
    assert {(each["status"], each["startsAt"]) for each in stack.delivered} == {("firing", alert["startsAt"])}
    assert stack.query('ALERTS{alertname="PortdriftCriticalDrift", alertstate="firing"}')

    stack.lab.api.delete("pods", "gateway", "shop")
    assert stack.receives("resolved", within=60)["fingerprint"] == alert["fingerprint"]
