"""Nodes that exist only in the API. The scheduler treats them like any other, and they cost no kubelet."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from harness.api import Api, Object
from harness.lab import Lab

T = TypeVar("T")
R = TypeVar("R")
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


def node(
    name: str, labels: dict[str, str] | None = None, resources: dict[str, str] | None = None, **spec: Any
) -> Object:
    resources = {"cpu": "4", "memory": "8Gi", "pods": "110"} | (resources or {})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name} | (labels or {})},
        "spec": spec,
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def add_nodes(api: Api, *manifests: Object) -> None:
    def add(manifest: Object) -> None:
        api.create(manifest)
        # Admission taints every new node as not ready.
        api.patch("nodes", manifest["metadata"]["name"], {"spec": {"taints": manifest["spec"].get("taints")}})

    in_parallel(add, manifests)


def in_parallel(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(action, items))


def keep_nodes_alive(lab: Lab) -> None:
    """Nothing else then taints a node that has no kubelet, or annotates it while a scenario runs."""
    lab.command("restart", "controllers", "--controllers=*,-nodelifecycle,-ttl")


def wipe(api: Api, namespaces: Iterable[str]) -> None:
    for namespace in namespaces:
        api.delete("pods", namespace=namespace, force=True)
    api.delete("nodes")
