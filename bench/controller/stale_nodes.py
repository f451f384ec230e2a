"""How soon faults of single nodes are found while pods and endpoints change, and what that costs the controller."""

import json
import time
from dataclasses import replace

from bench.controller.cluster import CHANGES_PER_REPLACEMENT, Cluster
from bench.controller.fleet import node_name
from bench.controller.meter import Controller, cpu_seconds, memory_mib
from bench.controller.replay import CHANGES_PER_SECOND, running_controller
from bench.controller.shapes import SHAPES
from bench.controller.stand_in import Server

NODES_FOR_EACH_FAULT, ENDPOINT_CHANGES_PER_SECOND = 5, 5
# Longer than kube-proxy may lag, so that the controller has seen all changes that count.
WARM_UP_SECONDS, LONGEST_WAIT = 40, 900
# An agent sees a fault of its own pod network in its next scan.
SCAN_SECONDS = 5
FAULTS = {"ProxyStale": "a frozen kube-proxy", "RouteStale": "a lost route", "PodNetworkBroken": "forwarding off"}


def _plant(cluster: Cluster, kinds: list[str]) -> dict[str, list[int]]:
    """Gives the nodes of each kind of fault. They are those that were read last, and so have the longest wait."""
    latest = sorted(range(cluster.nodes), key=cluster.next_heartbeats.__getitem__, reverse=True)
    planted = {kind: latest[turn :: len(FAULTS)][:NODES_FOR_EACH_FAULT] for turn, kind in enumerate(kinds)}
    cluster.frozen_proxies.update(dict.fromkeys(planted.get("ProxyStale", []), cluster.services.rules))
    cluster.routes.lost = {index: (index + 1) % cluster.nodes for index in planted.get("RouteStale", [])}
    time.sleep(SCAN_SECONDS)
    for index in planted.get("PodNetworkBroken", []):
        cluster.routes.not_forwarding.add(index)
        cluster.emit("portreports", "MODIFIED", cluster.report(index))
    return planted


def _await_findings(controller: Controller, planted: dict[str, list[int]], began: float) -> dict[str, list[float]]:
    """By kind, the seconds until each of its nodes had its finding."""
    found: dict[str, dict[str, float]] = {kind: {} for kind in planted}
    while any(len(found[kind]) < len(nodes) for kind, nodes in planted.items()):
        time.sleep(0.5)
        assert time.monotonic() - began < LONGEST_WAIT, f"only these were found: {found}"
        for kind, nodes in planted.items():
            for finding in json.loads(controller.get(f"/drift?kind={kind}"))["findings"]:
                assert finding["node"] in map(node_name, nodes), f"false alarm: {finding['summary']}"
                found[kind].setdefault(finding["node"], time.monotonic() - began)
    return {kind: list(waits.values()) for kind, waits in found.items()}


def measure(nodes: int, services: int, kinds: list[str]) -> None:
    largest = SHAPES["services"]
    shape = replace(largest, nodes=nodes, services=services, node_ports=min(services, largest.node_ports))
    cluster = Cluster(replace(shape, policies=largest.policies * nodes // largest.nodes))
    print(f"stale nodes: {nodes:,} nodes, {services:,} Services, {ENDPOINT_CHANGES_PER_SECOND} changes a second")
    with Server(cluster) as server, running_controller(server) as controller:
        controller.await_audit(nodes, cluster.findings)
        server.repeat(CHANGES_PER_SECOND / CHANGES_PER_REPLACEMENT, cluster.replace_a_pod)
        server.repeat(ENDPOINT_CHANGES_PER_SECOND, lambda: cluster.change_endpoints(cluster.random.randrange(services)))
        scans = cluster.requests.total()
        time.sleep(WARM_UP_SECONDS)
        print(f"  while all are healthy: {(cluster.requests.total() - scans) / WARM_UP_SECONDS:.1f} scans a second")

        began, cpu, scans = time.monotonic(), cpu_seconds(controller.pid), cluster.requests.total()
        for kind, waits in _await_findings(controller, _plant(cluster, kinds), began).items():
            print(f"  {FAULTS[kind]}: found after {min(waits):.1f} to {max(waits):.1f} s")
        waited = time.monotonic() - began
        share, rate = (cpu_seconds(controller.pid) - cpu) / waited, (cluster.requests.total() - scans) / waited
        print(
            f"  meanwhile: {share:.1%} of a core, {rate:.1f} scans a second, peak {memory_mib(controller.pid):.0f} MiB"
        )
