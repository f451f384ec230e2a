"""portdrift as its user meets it: the chart, the HTTP routes and the command line."""

import json
import os
from pathlib import Path
from urllib.parse import urlencode

from harness.api import HUB_ADDRESS, Object
from harness.lab import LOSSY_PORT, Host, Lab, Result
from harness.namespace import is_ready
from harness.network import Reply
from harness.wait import throughout, until

NAMESPACE = "portdrift"
HTTP_PORT, METRICS_PORT = 8080, 9090
DEFAULT_GRACE, SHORT_GRACE = 30, 5
SCAN_INTERVAL = 5
# Scenarios that break a whole node pick another one.
CONTROLLER_ON_N1 = ("--set-json", 'controller.nodeSelector={"kubernetes.io/hostname": "n1"}')


def binary() -> Path:
    path = os.environ.get("PORTDRIFT_BIN", "")
    assert os.access(path, os.X_OK), "set PORTDRIFT_BIN to a static portdrift binary, or use tests/run"
    return Path(path).resolve()


def cli(host: Host, *args: str | Path) -> Result:
    """Run the command line. The hub has a kubeconfig; a node has none."""
    return host.run(binary(), *args, check=False)


def cli_json(host: Host, *args: str | Path) -> Object:
    result = cli(host, *args, "-o", "json")
    assert result.returncode in (0, 1), result.stderr
    return dict(json.loads(result.stdout))


def apply_remedy(node: Host, finding: Object) -> None:
    """Run the printed remedy as an operator would: in a root shell on the node that also has kubectl."""
    commands = [line for line in finding["remedy"].splitlines() if line.strip() and not line.startswith("#")]
    assert commands, f"the remedy has no command: {finding['remedy']}"
    node.run("env", f"KUBECONFIG={node.lab.kubeconfig}", "KUBECACHEDIR=/run/kubectl", "sh", "-ec", finding["remedy"])


def told(finding: Object) -> str:
    """All that a finding says in words."""
    return "\n".join([finding["summary"], *(each["detail"] for each in finding["evidence"]), finding["remedy"]])


class Portdrift:
    """The chart's release in a lab. Filters are those of /drift: node, namespace, kind, severity, port."""

    def __init__(self, lab: Lab, grace: int = SHORT_GRACE) -> None:
        self.lab, self.grace = lab, grace
        self._address: str | None = None

    def install(self, *helm_args: str) -> "Portdrift":
        """Install or upgrade the chart, and wait until every node is audited."""
        grace = () if self.grace == DEFAULT_GRACE else ("--set", f"controller.grace={self.grace}s")
        self.lab.command("deploy", *grace, *helm_args)
        self.await_full_coverage()
        return self

    def await_full_coverage(self) -> None:
        def is_complete() -> bool:
            coverage = self.drift()["coverage"]
            assert coverage["audited"] == coverage["nodes"], coverage
            return True

        until(is_complete, "every node to be audited")

    def pods(self, component: str, node: str | None = None) -> list[Object]:
        labels = f"app.kubernetes.io/name=portdrift,app.kubernetes.io/component={component}"
        return self.lab.api.items("pods", NAMESPACE, labels, f"spec.nodeName={node}" if node else "")

    def signal(self, pod: Object, signal: str) -> None:
        """Send a signal to the process of an agent's or a controller's pod."""
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        node = self.lab.node(pod["spec"]["nodeName"])
        node.run("ctr", "-n", "k8s.io", "tasks", "kill", "--signal", f"SIG{signal}", container)

    def route_through_lossy_watch(self, workload: str) -> None:
        """Point `deployment` or `daemonset` at lossy-watch. It keeps its own service account."""
        self.lab.start_lossy_watch()
        target = self.lab.kubectl("-n", NAMESPACE, "get", workload, "-o", "name").stdout.strip()
        endpoint = (f"KUBERNETES_SERVICE_HOST={HUB_ADDRESS}", f"KUBERNETES_SERVICE_PORT={LOSSY_PORT}")
        self.lab.kubectl("-n", NAMESPACE, "set", "env", target, *endpoint)
        self.lab.kubectl("-n", NAMESPACE, "rollout", "status", target, "--timeout=3m")
        self._address = None
        self.await_full_coverage()

    def get(self, path: str, port: int = HTTP_PORT) -> Reply:
        """Ask a ready controller: the same one for as long as it answers."""
        if not self._address:
            ready = [pod for pod in self.pods("controller") if is_ready(pod)]
            assert ready, "no controller is ready"
            self._address = ready[0]["status"]["podIP"]
        try:
            return self.lab.hub.network.request(str(self._address), port, path, timeout=10)
        except OSError:
            self._address = None
            raise

    def document(self, path: str) -> Object:
        reply = self.get(path)
        assert reply.status == 200, f"{path}: {reply.status} {reply.text}"
        return dict(json.loads(reply.text))

    def metrics(self) -> dict[str, float]:
        """Each series, written as it is exposed, with its value."""
        lines = self.get("/metrics", METRICS_PORT).text.splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if line and not line.startswith("#"))
        return {series: float(value) for series, value in samples}

    def drift(self, **filters: object) -> Object:
        return self.document(f"/drift?{urlencode(filters)}")

    def findings(self, **filters: object) -> list[Object]:
        return list(self.drift(**filters)["findings"])

    def alarms(self, **filters: object) -> list[Object]:
        """The findings above `info`."""
        return [finding for finding in self.findings(**filters) if finding["severity"] != "info"]

    def gaps(self, node: str) -> dict[str, str]:
        """The reason for each source that could not be read on `node`."""
        return {gap["source"]: gap["reason"] for gap in self.drift()["coverage"]["gaps"] if gap["node"] == node}

    def finds(self, kind: str, within: float = 60, **filters: object) -> Object:
        """Wait for a finding of `kind`, and return it."""

        def first() -> Object:
            findings = self.findings(**filters)
            matching = [finding for finding in findings if finding["kind"] == kind]
            assert matching, f"findings {_summaries(findings)}, gaps {self.drift()['coverage']['gaps']}"
            return matching[0]

        return until(first, f"{kind} {filters}", within)

    def clears(self, finding: Object, within: float = 30) -> None:
        """Wait for `finding` to leave."""
        until(lambda: finding["id"] not in {each["id"] for each in self.findings()}, f"{finding} to leave", within)

    def stays_quiet(self, seconds: float | None = None, **filters: object) -> None:
        """Nothing above `info`, for longer than a fault takes to show: a scan, the grace period, a second scan."""

        def check() -> None:
            alarms = self.alarms(**filters)
            assert not alarms, f"false alarm: {json.dumps(alarms, indent=1)}"

        throughout(seconds or self.grace + 3 * SCAN_INTERVAL, check)


def _summaries(findings: list[Object]) -> list[str]:
    return [f"{finding['kind']}: {finding['summary']}" for finding in findings]
