"""How soon a frozen kube-proxy is found while pods and endpoints keep changing, and what that costs the controller."""

import json
import time
from dataclasses import replace

from bench.controller.cluster import CHANGES_PER_REPLACEMENT, Cluster
from bench.controller.meter import cpu_seconds, memory_mib
from bench.controller.replay import CHANGES_PER_SECOND, free_address, running_controller
from bench.controller.shapes import SHAPES
from bench.controller.stand_in import Server

FROZEN_NODES, ENDPOINT_CHANGES_PER_SECOND = 10, 5
# Longer than kube-proxy may lag, so that the controller has seen all changes that count.
WARM_UP_SECONDS, LONGEST_WAIT = 40, 900


def measure(nodes: int, services: int) -> None:
    largest = SHAPES["services"]
    shape = replace(largest, nodes=nodes, services=services, node_ports=min(services, largest.node_ports))
    cluster = Cluster(replace(shape, policies=largest.policies * nodes // largest.nodes))
    print(f"frozen-proxy: {nodes:,} nodes, {services:,} Services, {ENDPOINT_CHANGES_PER_SECOND} changes a second")
    with Server(cluster) as server, running_controller(server, free_address(), free_address()) as controller:
        controller.await_audit(nodes, cluster.findings)
        server.repeat(CHANGES_PER_SECOND / CHANGES_PER_REPLACEMENT, cluster.replace_a_pod)
        server.repeat(ENDPOINT_CHANGES_PER_SECOND, lambda: cluster.change_endpoints(cluster.random.randrange(services)))
        scans = cluster.requests.total()
        time.sleep(WARM_UP_SECONDS)
        print(f"  while all are healthy: {(cluster.requests.total() - scans) / WARM_UP_SECONDS:.1f} scans a second")

        # Those that were read last have the longest wait.
        frozen = sorted(range(nodes), key=cluster.next_heartbeats.__getitem__)[-FROZEN_NODES:]
        cluster.frozen_proxies.update(dict.fromkeys(frozen, cluster.services.rules))
        began, cpu, scans = time.monotonic(), cpu_seconds(controller.pid), cluster.requests.total()
        expected, found_after = {f"sim-{index}" for index in frozen}, dict[str, float]()
        while len(found_after) < len(expected):
            time.sleep(1)
            waited = time.monotonic() - began
            assert waited < LONGEST_WAIT, f"only these were found: {found_after}"
            for finding in json.loads(controller.get("/drift?kind=ProxyStale"))["findings"]:
                assert finding["node"] in expected, f"false alarm: {finding['summary']}"
                found_after.setdefault(finding["node"], waited)

        share, rate = (cpu_seconds(controller.pid) - cpu) / waited, (cluster.requests.total() - scans) / waited
        print(f"  {len(frozen)} frozen kube-proxies: found after {min(found_after.values()):.0f} to {waited:.0f} s")
        print(
            f"  meanwhile: {share:.1%} of a core, {rate:.1f} scans a second, peak {memory_mib(controller.pid):.0f} MiB"
        )
