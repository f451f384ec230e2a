"""The chart on its default settings, on one real node with 30 pods."""

import json
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from bench.controller.cluster import HEARTBEAT_SECONDS
from bench.controller.fleet import FIRST_PORT, HOST_PORTS, PODS_PER_NODE

from harness.lab import Lab, running_lab
from harness.manifests import pod
from harness.namespace import Namespace
from harness.portdrift import DEFAULT_GRACE, SCAN_INTERVAL, Portdrift
from harness.portmap import PortmapRules
from harness.trace import assert_delivered, trace
from harness.wait import throughout

NODES = 5000
PORTS = range(FIRST_PORT, FIRST_PORT + HOST_PORTS)


def _delays(portdrift: Portdrift, kind: str, plant: Callable[[int], object]) -> str:
    def one(port: int) -> float:
        # The faults fall at different points of the agent's round.
        time.sleep((port - FIRST_PORT) * SCAN_INTERVAL / len(PORTS))
        plant(port)
        planted = time.monotonic()
        portdrift.finds(kind, 120, port=port)
        return time.monotonic() - planted

    with ThreadPoolExecutor(len(PORTS)) as pool:
        return ", ".join(f"{delay:.1f} s" for delay in pool.map(one, PORTS))


def _writes_after(lab: Lab, action: Callable[[], object]) -> int:
    versions: set[str] = set()

    def note() -> None:
        versions.add(lab.api.read("portreports", "n1")["metadata"]["resourceVersion"])

    note()
    action()
    throughout(4 * SCAN_INTERVAL, note)
    return len(versions) - 1


def _trace_times(lab: Lab) -> str:
    times = []
    for _ in range(7):
        began = time.monotonic()
        assert_delivered(trace(lab.hub, f"n1:{FIRST_PORT}"))
        times.append(time.monotonic() - began)
    return f"median {statistics.median(times):.2f} s, slowest {max(times):.2f} s of {len(times)}"


def measure() -> None:
    print(f"One real node, grace period {DEFAULT_GRACE} s", flush=True)
    with running_lab("bench", nodes=1) as lab:
        portdrift, shop, n1 = Portdrift(lab, DEFAULT_GRACE).install(), Namespace(lab), lab.node("n1")
        slots = range(PODS_PER_NODE - len(lab.api.items("pods")))
        apps = [f"app-{slot}-6648d48f9c-x7k2p" for slot in slots]
        for slot, app in enumerate(apps):
            shop.create(pod(app, "n1", FIRST_PORT + slot if slot < HOST_PORTS else None))
        for app in apps:
            shop.ready_pod(app)
        time.sleep(2 * SCAN_INTERVAL)

        # etcd holds a custom resource as compact JSON.
        size = len(json.dumps(lab.api.read("portreports", "n1"), separators=(",", ":")))
        rate = NODES / HEARTBEAT_SECONDS
        print(f"  a report of {PODS_PER_NODE} pods: {size:,} bytes; {NODES:,} of them: {size * NODES / 2**20:.0f} MiB")
        print(f"  their heartbeats: {rate:.1f} writes a second, {rate * size * 300 / 2**20:.0f} MiB in 5 minutes")
        starting = _writes_after(lab, lambda: shop.create(pod("visitor", "n1")))
        stopping = _writes_after(lab, lambda: lab.api.delete("pods", "visitor", shop.name))
        print(f"  writes when a pod without ports starts: {starting}; when it stops: {stopping}", flush=True)

        print(f"  `portdrift trace` of a hostPort: {_trace_times(lab)}", flush=True)

        shadowed = _delays(portdrift, "ListenerShadowed", lambda port: n1.serve("nginx", port))
        print(f"  from a shadowed listener to /drift: {shadowed}", flush=True)
        missing = _delays(portdrift, "MissingMapping", lambda port: PortmapRules.of(n1, port).remove())
        print(f"  from a removed rule to /drift: {missing}", flush=True)
