#!/usr/bin/env python3
"""Measure how the CPU time of two commands grows with their input. Needs no root.

    PORTDRIFT_BIN=target/release/portdrift bench/growth.py [--workloads gate waiting crowded] [--runs 3]

Each runs at its full size and at a tenth of it, which is its baseline. Linear growth gives a ratio of 10.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:1] = [str(ROOT), str(ROOT / "tests")]

from bench.dump import BINARY, measure  # noqa: E402

from harness.api import Object  # noqa: E402

LONG_AGO = "2024-01-01T00:00:00Z"
MANIFEST = """---
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME, namespace: shop}
spec:
  selector: {matchLabels: {app: NAME}}
  strategy: {type: Recreate}
  template:
    metadata: {labels: {app: NAME}}
    spec:
      containers:
        - {name: app, image: app, ports: [{containerPort: 80, hostPort: PORT}]}
"""


def node(index: int) -> Object:
    status = {"allocatable": {"cpu": "64", "pods": "250"}, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"kind": "Node", "metadata": {"name": f"n{index}", "creationTimestamp": LONG_AGO}, "status": status}


def pod(name: str, namespace: str, host_port: int, millicores: int = 10, **spec: object) -> Object:
    container = {
        "name": "app",
        "ports": [{"containerPort": 80, "hostPort": host_port}],
        "resources": {"requests": {"cpu": f"{millicores}m"}},
    }
    metadata = {"name": name, "namespace": namespace, "uid": name, "creationTimestamp": LONG_AGO}
    return {"kind": "Pod", "metadata": metadata, "spec": {"containers": [container], **spec}}


def ingress_nodes(count: int) -> list[Object]:
    """Nodes on each of which a pod holds the port 80."""
    holders = [pod(f"ingress-{index}", "edge", 80, nodeName=f"n{index}") for index in range(count)]
    return [*map(node, range(count)), *(holder | {"status": {"phase": "Running"}} for holder in holders)]


def save(path: Path, objects: list[Object]) -> Path:
    path.write_text(json.dumps({"kind": "List", "items": objects}))
    return path


def gate(size: int, folder: Path) -> tuple[list[str | Path], int]:
    """An upgrade of every Deployment on 100 nodes. Each has a pod and a Service, and one in 100 gets a hostPort."""
    live, manifests = ingress_nodes(100), []
    for index in range(size):
        name = f"app{index}"
        replica = pod(f"{name}-5d-x", "shop", 0, nodeName=f"n{index % 100}")
        replica["metadata"]["labels"] = {"app": name, "pod-template-hash": "5d"}
        replica["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": f"{name}-5d", "controller": True}]
        spec = {"selector": {"app": name}, "ports": [{"port": 80}]}
        live += [replica, {"kind": "Service", "metadata": {"name": name, "namespace": "shop"}, "spec": spec}]
        manifests.append(MANIFEST.replace("NAME", name).replace("PORT", str(0 if index % 100 else 80 + index)))
    (folder / "manifests.yaml").write_text("".join(manifests))
    return ["--from", save(folder / "dump.json", live), "-f", folder / "manifests.yaml"], 1


def waiting(size: int, folder: Path, *others: Object) -> tuple[list[str | Path], int]:
    """As many waiting pods as nodes. All need the port 80, and each asks for another amount of CPU."""
    message = f"0/{size} nodes are available: {size} node(s) didn't have free ports for the requested pod ports."
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    status = {"status": {"phase": "Pending", "conditions": [refusal]}}
    pods = [pod(f"web-{index}", "shop", 80, millicores=1 + index) | status for index in range(size)]
    return ["--from", save(folder / "dump.json", [*ingress_nodes(size), *pods, *others])], size


def crowded(size: int, folder: Path) -> tuple[list[str | Path], int]:
    """The same, where one node is too full for any of the pods. No two of them can then share their verdicts."""
    filler = pod("filler", "shop", 0, millicores=64_000 - 10, nodeName="n0") | {"status": {"phase": "Running"}}
    return waiting(size, folder, filler)


WORKLOADS: dict[str, tuple[Callable[[int, Path], tuple[list[str | Path], int]], int, str]] = {
    "gate": (gate, 20_000, "Deployments"),
    "waiting": (waiting, 1_000, "waiting pods and nodes"),
    "crowded": (crowded, 1_000, "waiting pods and nodes, of which one is full"),
}


def cpu_seconds(workload: str, size: int, runs: int) -> float:
    """The least of several runs, each of which must give every expected finding."""
    with tempfile.TemporaryDirectory() as folder:
        arguments, expected = WORKLOADS[workload][0](size, Path(folder))
        usages = [measure(BINARY, "check", "-o", "json", *arguments, status=1) for _ in range(runs)]
    for usage in usages:
        kinds = [finding["kind"] for finding in json.loads(usage.output)["findings"]]
        assert kinds == ["PortsExhausted"] * expected, (len(kinds), set(kinds))
    return min(usage.cpu_seconds for usage in usages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    for workload in args.workloads:
        _, size, unit = WORKLOADS[workload]
        small, large = (cpu_seconds(workload, each, args.runs) for each in (size // 10, size))
        print(
            f"{size:,} {unit}: {large:.3f} s of CPU, {large / small:.1f} times the {small:.3f} s of a tenth", flush=True
        )
    print(f"(load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores)")


if __name__ == "__main__":
    main()
