"""Nodes, agent pods and reports with no machine behind them, and a thread that answers their scan requests."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from threading import Event, Thread

from harness.api import Object
from harness.lab import Lab
from harness.manifests import CALICO_ADDRESS, pod, workload
from harness.portdrift import NAMESPACE
from scheduler import paper

AGENT_LABELS = {"app.kubernetes.io/name": "portdrift", "app.kubernetes.io/component": "agent"}
LONG_AGO = "2020-01-01T00:00:00Z"
ADDRESS, POD_ADDRESS = "10.77.0.11", "10.78.1.2"
READ = (
    "sockets",
    "owners",
    "links",
    "iptables-nft",
    "runtime",
    "cni",
    "conntrack",
    "sysctl",
    "ipam",
    "conntrack-table",
)
ABSENT = ("iptables-legacy", "nftables", "cilium")
SOURCES = [{"name": name, "state": "ok"} for name in READ] + [{"name": name, "state": "absent"} for name in ABSENT]
HEALTHY_REPORT: Object = {
    "format": 1,
    "agentVersion": "0.1.0",
    "observedGeneration": 1,
    "sources": SOURCES,
    "links": [{"name": "eth0", "addresses": [ADDRESS]}],
    "cni": {"name": "lab", "plugins": ["bridge", "portmap"], "portMappings": True},
    "ephemeral": {"range": {"first": 32768, "last": 60999}},
    "paths": {"addresses": [ADDRESS]},
    "proxy": {"readAt": LONG_AGO},
    "truncated": False,
}


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def readiness(is_ready: bool, since: str | None = None) -> Object:
    return {"conditions": [{"type": "Ready", "status": str(is_ready), "lastTransitionTime": since or now()}]}


def pod_status(is_ready: bool, waiting: str = "", since: str | None = None) -> Object:
    """The status of a pod whose container runs, or is waiting for that reason."""
    state = {"waiting": {"reason": waiting}} if waiting else {"running": {"startedAt": since or now()}}
    container = {"name": "app", "image": "app", "imageID": "", "ready": is_ready, "restartCount": 0, "state": state}
    return {
        "phase": "Running",
        "startTime": since or now(),
        "containerStatuses": [container],
        **readiness(is_ready, since),
    }


def sandbox_of(created: Object) -> Object:
    sandbox = {"id": secrets.token_hex(32)} | {key: created["metadata"][key] for key in ("namespace", "name", "uid")}
    return sandbox | ({"hostNetwork": True} if created["spec"].get("hostNetwork") else {"addresses": [POD_ADDRESS]})


class SimulatedNodes:
    """For a lab whose controller manager is stopped, as it would replace the pods and taint the nodes."""

    def __init__(self, lab: Lab) -> None:
        self.api = lab.api
        self.api.create(workload("DaemonSet", pod("agent", labels=AGENT_LABELS)), NAMESPACE)

    def add(self, count: int, prefix: str = "sim") -> list[str]:
        """Healthy nodes, each with a ready agent and a report."""
        names = [f"{prefix}-{number}" for number in range(count)]
        paper.in_parallel(self._add, names)
        return names

    def _add(self, name: str) -> None:
        node = paper.node(name)
        node["status"] |= readiness(True, LONG_AGO)
        paper.add_nodes(self.api, node)
        agent = self.api.create(pod(f"agent-{name}", labels=AGENT_LABELS, nodeName=name), NAMESPACE)
        self.set_agent(name, pod_status(True, since=LONG_AGO))
        report = {"apiVersion": "portdrift.dev/v1", "kind": "PortReport", "metadata": {"name": name}, "spec": {}}
        self.api.create(report)
        just_read = HEALTHY_REPORT | {"proxy": {"readAt": now()}}
        self.report(name, **just_read, sandboxes=[sandbox_of(agent)], writtenAt=now())

    def set_agent(self, node: str, status: Object) -> None:
        self.api.patch("pods", f"agent-{node}/status", {"status": status}, NAMESPACE)

    def set_ready(self, node: str, is_ready: bool) -> None:
        self.api.patch("nodes", f"{node}/status", {"status": readiness(is_ready)})

    def report(self, node: str, **changes: object) -> None:
        self.api.patch("portreports", f"{node}/status", {"status": changes})

    def plant_stale_annotation(self, node: str) -> None:
        self.api.patch("nodes", node, {"metadata": {"annotations": {CALICO_ADDRESS: "10.77.0.99/24"}}})

    def run_pod(self, manifest: Object, status: Object) -> None:
        """Make a bound pod the one sandbox of its node. It gets no rule and no socket."""
        created = self.api.create(manifest, "default")
        name, spec = created["metadata"]["name"], created["spec"]
        address = ADDRESS if spec.get("hostNetwork") else POD_ADDRESS
        self.report(spec["nodeName"], sandboxes=[sandbox_of(created)])
        addresses = {"podIP": address, "podIPs": [{"ip": address}]}
        self.api.patch("pods", f"{name}/status", {"status": status | addresses}, "default")

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Meanwhile each agent answers a scan request with the report that it has."""
        done = Event()

        def answer() -> None:
            while not done.wait(1):
                for report in self.api.items("portreports"):
                    generation = report["metadata"]["generation"]
                    if report.get("status", {}).get("observedGeneration", generation) < generation:
                        inspections = [{"port": port} for port in report["spec"]["scanRequest"].get("ports", [])]
                        self.report(report["metadata"]["name"], observedGeneration=generation, inspections=inspections)

        thread = Thread(target=answer)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
