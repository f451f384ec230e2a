"""portdrift as its user meets it: the chart, the HTTP routes and the command line."""

import json
import os
import secrets
import time
from pathlib import Path
from urllib.parse import urlencode

from harness.api import HUB_ADDRESS, Object
from harness.lab import LOSSY_PORT, Host, Lab, Result
from harness.namespace import is_ready
from harness.network import Reply
from harness.wait import POLL_SECONDS, until

NAMESPACE = "portdrift"
HTTP_PORT, METRICS_PORT = 8080, 9090
DEFAULT_GRACE, SHORT_GRACE = 30, 5
SCAN_INTERVAL, ANSWER_TIME = 5, 20
# A source can fail for a scan or two while other scenarios change the same node.
LONGEST_PASSING_GAP = 30
# Scenarios that break a whole node pick another one.
# How a remedy's guard begins to say why it did not act.
REFUSAL = "Nothing was done"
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
    output = run_remedy(node, finding["remedy"])
    guarded = commands.count("fi")
    assert not guarded or output.count(REFUSAL) < guarded, f"every guard refused: {output}\n{finding['remedy']}"


def run_remedy(node: Host, remedy: str) -> str:
    """The same, where its guards may refuse. Gives what it printed."""
    return node.run("env", f"KUBECONFIG={node.lab.kubeconfig}", "KUBECACHEDIR=/run/kubectl", "sh", "-ec", remedy).stdout


def text_of(finding: Object) -> str:
    """All that a finding says in words."""
    return "\n".join([finding["summary"], *(each["detail"] for each in finding["evidence"]), finding["remedy"]])


def identities(findings: list[Object]) -> set[tuple[str, str]]:
    """What must not change while a fault stands: each finding's id and `since`."""
    return {(finding["id"], finding["since"]) for finding in findings}


class Portdrift:
    """The chart's release in a lab. Filters are those of /drift: node, namespace, kind, severity, port.

    `nodes` are those that the scenario relies on being read: by default, all that have a machine.
    """

    def __init__(self, lab: Lab, grace: int = SHORT_GRACE, nodes: list[str] | None = None) -> None:
        self.lab, self.grace = lab, grace
        self.nodes = lab.node_names() if nodes is None else nodes
        # Nodes that scenarios borrow and break. The Services of every namespace are among the victims there.
        self.spare_nodes: list[str] = []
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
            return self.lab.hub.network.request(str(self._address), port, path)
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
        """The findings of a namespace leave out the spare nodes that this scenario has not borrowed."""
        drift = self.document(f"/drift?{urlencode(filters)}")
        if "namespace" in filters and "node" not in filters:
            of_others = set(self.spare_nodes) - set(self.nodes)
            drift["findings"] = [finding for finding in drift["findings"] if finding["node"] not in of_others]
        return drift

    def findings(self, **filters: object) -> list[Object]:
        return list(self.drift(**filters)["findings"])

    def alarms(self, **filters: object) -> list[Object]:
        """The findings above `info`."""
        return [finding for finding in self.findings(**filters) if finding["severity"] != "info"]

    def gaps(self, node: str | None) -> dict[str, str]:
        """The reason for each source that could not be read on `node`, or with None in the cluster as a whole."""
        return {gap["source"]: gap["reason"] for gap in self.drift()["coverage"]["gaps"] if gap["node"] == node}

    def finds(self, kind: str, within: float = 60, **filters: object) -> Object:
        """Wait for a finding of `kind` that is seen now, and return it."""

        def first() -> Object:
            findings = self.findings(**filters)
            matching = [finding for finding in findings if finding["kind"] == kind and "notSeen" not in finding]
            assert matching, f"findings {_summaries(findings)}, gaps {self.drift()['coverage']['gaps']}"
            return matching[0]

        return until(first, f"{kind} {filters}", within)

    def keeps(self, finding: Object) -> Object:
        """Assert that `finding` is listed with its id and `since`, seen or not, and return it as it is now."""
        drift = self.drift(kind=finding["kind"])
        listed = [each for each in drift["findings"] if each["id"] == finding["id"]]
        is_resolved = finding["id"] in [each["id"] for each in drift["resolved"]]
        assert listed and not is_resolved, f"{'resolved' if is_resolved else 'lost'}: {finding['summary']}"
        assert listed[0]["since"] == finding["since"]
        return dict(listed[0])

    def loses_sight_of(self, finding: Object, within: float = 60) -> Object:
        """Wait for `finding` to be marked as not seen, listed all the while. Return the gap that hides it."""
        deadline = time.monotonic() + within
        while "notSeen" not in (current := self.keeps(finding)):
            assert time.monotonic() < deadline, f"still seen after {within:.0f} s: {current}"
            time.sleep(POLL_SECONDS)
        gap = dict(current["notSeen"]["gap"])
        until(lambda: gap in self.drift()["coverage"]["gaps"], f"{gap} to be among the gaps", within=10)
        return gap

    def clears(self, finding: Object, within: float = 30, despite: str = "") -> None:
        """Wait for `finding` to be resolved, on a node that is read. `despite` is a source that may be a gap."""
        nodes = [node for node in self.nodes if node == finding["node"]]

        def is_resolved() -> bool:
            drift = self.drift(kind=finding["kind"])
            assert finding["id"] not in [each["id"] for each in drift["findings"]], "it is still listed"
            assert finding["id"] in [each["id"] for each in drift["resolved"]], "it is gone, but not resolved"
            assert not (gaps := _gaps(drift, nodes, despite)), f"not read: {gaps}"
            return True

        until(is_resolved, f"{finding} to be resolved", within)
        self._await_scans(nodes)

    def clears_port(self, finding: Object, port: int) -> None:
        """Wait for `finding` to lose `port`. It may stay, as another scenario's new NodePort meets the same rule."""

        def is_open() -> bool:
            assert finding["id"] not in [each["id"] for each in self.findings(port=port)], "it is still listed"
            assert not (gaps := self.gaps(finding["node"])), f"not read: {gaps}"
            return True

        until(is_open, f"{finding} to lose the port {port}", 30)

    def stays_quiet(self, seconds: float | None = None, despite: str = "", **filters: object) -> None:
        """Nothing above `info`, for longer than a fault takes to show: a scan, the grace period, a second scan.

        Only time in which the nodes are read counts. `despite` is a source that may be a gap.
        """
        nodes = [str(filters["node"])] if "node" in filters else self.nodes
        quiet, unread, last = 0.0, 0.0, time.monotonic()
        while quiet < (seconds or self.grace + 3 * SCAN_INTERVAL):
            time.sleep(POLL_SECONDS)
            drift = self.drift(**filters)
            alarms = [finding for finding in drift["findings"] if finding["severity"] != "info"]
            assert not alarms, f"false alarm: {json.dumps(alarms, indent=1)}"
            elapsed, last = time.monotonic() - last, time.monotonic()
            if gaps := _gaps(drift, nodes, despite):
                unread += elapsed
                assert unread < LONGEST_PASSING_GAP, f"quiet, but not read: {gaps}"
            else:
                quiet += elapsed
        self._await_scans(nodes)

    def _await_scans(self, nodes: list[str]) -> None:
        """An agent that hangs is no gap until it is asked for a scan, so ask."""
        request = {"spec": {"scanRequest": {"nonce": secrets.token_hex(8)}}}
        asked = {node: self.lab.api.patch("portreports", node, request)["metadata"]["generation"] for node in nodes}

        def has_answered(node: str) -> bool:
            return bool(self.lab.api.read("portreports", node)["status"]["observedGeneration"] >= asked[node])

        until(lambda: all(map(has_answered, nodes)), f"the agents of {nodes} to answer", ANSWER_TIME)


def _gaps(drift: Object, nodes: list[str], despite: str) -> list[Object]:
    return [gap for gap in drift["coverage"]["gaps"] if gap["node"] in (None, *nodes) and gap["source"] != despite]


def _summaries(findings: list[Object]) -> list[str]:
    return [f"{finding['kind']}: {finding['summary']}" for finding in findings]
