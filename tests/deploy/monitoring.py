"""Debian's Prometheus and Alertmanager, watching a lab and calling a webhook."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import urlencode

import yaml

from deploy.chart import only, render
from harness.api import Object
from harness.lab import Lab, Process
from harness.wait import until

LOOPBACK = "127.0.0.1"
PROMETHEUS_PORT, ALERTMANAGER_PORT, WEBHOOK_PORT = 9090, 9093, 9094


class Monitoring:
    prometheus: Process

    def __init__(self, lab: Lab, service_monitor: Object) -> None:
        self.lab, self.monitor = lab, service_monitor["spec"]
        self.home = lab.state / "monitoring"
        self.delivered: list[Object] = []

    def discover(self) -> None:
        """Follow the ServiceMonitor as the operator would. Debian builds Prometheus without Kubernetes discovery."""
        selector = ",".join(f"{key}={value}" for key, value in self.monitor["selector"]["matchLabels"].items())
        targets = [
            {
                "targets": [f"{address['ip']}:{port['port']}"],
                "labels": {"namespace": address["targetRef"]["namespace"], "pod": address["targetRef"]["name"]},
            }
            for endpoints in self.lab.api.items("endpoints", labels=selector)
            for subset in endpoints.get("subsets", [])
            for address in subset.get("addresses", [])
            for port in subset["ports"]
            if port["name"] == self.monitor["endpoints"][0]["port"]
        ]
        assert targets, "the ServiceMonitor selects nothing"
        (self.home / "targets.json").write_text(json.dumps(targets))

    def load_rules(self, chart: Path) -> None:
        """Reload, as the operator does when a PrometheusRule changes."""
        shutil.copy(chart / "files/alerts.yaml", self.home / "rules.yaml")
        self.lab.hub.run("kill", "-HUP", str(self.prometheus.pid))

    def query(self, expression: str) -> list[Object]:
        reply = self.lab.hub.network.request(
            LOOPBACK, PROMETHEUS_PORT, f"/api/v1/query?{urlencode({'query': expression})}"
        )
        assert reply.status == 200, reply.text
        return list(json.loads(reply.text)["data"]["result"])

    def receives(self, status: str, within: float) -> Object:
        return until(
            lambda: next((a for a in self.delivered if a["status"] == status), None), f"a {status} alert", within
        )


@contextmanager
def _webhook(lab: Lab, delivered: list[Object]) -> Iterator[None]:
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            delivered.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer((LOOPBACK, WEBHOOK_PORT), Receiver, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = lab.hub.network.open_socket(LOOPBACK)
        server.socket.bind(server.server_address)
        server.server_activate()
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@contextmanager
def monitoring(lab: Lab, docs_url: str) -> Iterator[Monitoring]:
    """Scrapes as the chart's ServiceMonitor says, with the chart's PrometheusRule unchanged."""
    objects = render({"serviceMonitor": {"enabled": True}, "prometheusRule": {"enabled": True, "docsUrl": docs_url}})
    stack = Monitoring(lab, only("ServiceMonitor", objects))
    home = stack.home
    home.mkdir()
    stack.discover()
    scrape = {
        "job_name": "portdrift",
        "honor_labels": stack.monitor["endpoints"][0]["honorLabels"],
        "file_sd_configs": [{"files": ["targets.json"]}],
    }
    files = {
        "rules.yaml": only("PrometheusRule", objects)["spec"],
        "prometheus.yaml": {
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [scrape],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [f"{LOOPBACK}:{ALERTMANAGER_PORT}"]}]}]},
        },
        "alertmanager.yaml": {
            "route": {"receiver": "hook", "group_wait": "1s", "group_interval": "1s"},
            "receivers": [{"name": "hook", "webhook_configs": [{"url": f"http://{LOOPBACK}:{WEBHOOK_PORT}"}]}],
        },
    }
    for name, content in files.items():
        (home / name).write_text(yaml.safe_dump(content))
    with (
        _webhook(lab, stack.delivered),
        lab.hub.spawn(
            "prometheus-alertmanager",
            f"--config.file={home}/alertmanager.yaml",
            f"--storage.path={home}/alertmanager",
            f"--web.listen-address={LOOPBACK}:{ALERTMANAGER_PORT}",
            "--cluster.listen-address=",
        ),
        lab.hub.spawn(
            "prometheus",
            f"--config.file={home}/prometheus.yaml",
            f"--storage.tsdb.path={home}/tsdb",
            f"--web.listen-address={LOOPBACK}:{PROMETHEUS_PORT}",
        ) as stack.prometheus,
    ):
        until(lambda: stack.query("portdrift_findings"), "Prometheus to scrape the controller")
        yield stack
