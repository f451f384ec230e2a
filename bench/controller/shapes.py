"""The clusters that are replayed. Each is hard for the controller in a way of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from bench.controller import fleet

from harness.api import Object

NO_PORTS = "node(s) didn't have free ports for the requested pod ports"


def waiting_pod(
    name: str, job: str, nodes: int, reasons: str, host_port: int = 0, since: str = fleet.LONG_AGO
) -> Object:
    """With no host port, it asks for more CPU than any node has free."""
    message = f"0/{nodes} nodes are available: {reasons}."
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    needs: Object = {"ports": [{"containerPort": 80, "hostPort": host_port}]} if host_port else {}
    container = {"name": "app", **(needs or {"resources": {"requests": {"cpu": "14"}}})}
    metadata = {
        "name": name,
        "namespace": "team-0",
        "creationTimestamp": since,
        "labels": {"batch.kubernetes.io/job-name": job, "batch.kubernetes.io/controller-uid": fleet.uid(job)},
        "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": job, "controller": True}],
    }
    status = {"phase": "Pending", "conditions": [refusal | {"lastTransitionTime": since}]}
    return {"metadata": metadata, "spec": {"containers": [container]}, "status": status}


def _too_large(number: int, nodes: int) -> Object:
    return waiting_pod(f"waiting-{number}", f"job-{number}", nodes, f"{nodes} Insufficient cpu")


def _of_one_job(number: int, nodes: int) -> Object:
    reasons = f"{nodes} Insufficient cpu, {1 + number} Insufficient memory"
    return waiting_pod(f"waiting-{number}", "batch", nodes, reasons)


def _for_a_taken_port(number: int, nodes: int) -> Object:
    return waiting_pod(f"waiting-{number}", f"job-{number}", nodes, f"{nodes} {NO_PORTS}", fleet.FIRST_PORT)


@dataclass(frozen=True)
class Shape:
    nodes: int
    layout: fleet.Layout = fleet.UNIFORM
    services: int = 0
    node_ports: int = 0
    policies: int = 0
    waiting: int = 10
    waiting_pod: Callable[[int, int], Object] = _too_large

    def tenth(self) -> "Shape":
        return replace(
            self,
            **{key: getattr(self, key) // 10 for key in ("nodes", "services", "node_ports", "policies", "waiting")},
        )

    @property
    def port_waiters(self) -> int:
        """Each of them is a finding."""
        return self.waiting if self.waiting_pod is _for_a_taken_port else 0


SHAPES = {
    "services": Shape(5000, services=10_000, node_ports=360, policies=5000),
    "one-job": Shape(5000, waiting=100, waiting_pod=_of_one_job),
    "labels": Shape(5000, fleet.Layout(has_own_labels=True)),
    "node-ports": Shape(3000, services=360, node_ports=360),
    "game-servers": Shape(1000, fleet.Layout(pods=100, host_ports=100, has_game_servers=True)),
    "many-jobs": Shape(1000, waiting=5000),
    "port-waiters": Shape(1000, waiting=2000, waiting_pod=_for_a_taken_port),
    "endpoint-churn": Shape(1000, services=360, node_ports=360),
    "udp-sockets": Shape(500, fleet.Layout(udp_sockets=2000)),
}
