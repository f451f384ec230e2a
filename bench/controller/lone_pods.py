"""How soon pods are reported that all begin to wait for one port, and have no owner in common."""

import json
import time

from bench.controller import fleet
from bench.controller.cluster import Cluster, now
from bench.controller.meter import cpu_seconds, memory_mib
from bench.controller.replay import running_controller
from bench.controller.shapes import NO_PORTS, Shape, waiting_pod
from bench.controller.stand_in import Server

from harness.portdrift import DEFAULT_GRACE

NODES, PODS = 100, 2000
LONGEST_WAIT = 180


def _measure(pods: int) -> None:
    cluster = Cluster(Shape(NODES, waiting=0))
    with Server(cluster) as server, running_controller(server) as controller:
        controller.await_first_audit()
        began, cpu, calls = time.monotonic(), cpu_seconds(controller.pid), cluster.pod_reads
        for number in range(pods):
            pod = waiting_pod(f"waiting-{number}", "", NODES, f"{NODES} {NO_PORTS}", fleet.FIRST_PORT, now())
            del pod["metadata"]["ownerReferences"], pod["metadata"]["labels"]
            cluster.add_waiting(pod)

        times: list[float] = []
        while len(times) < pods:
            time.sleep(0.5)
            assert time.monotonic() - began < LONGEST_WAIT, f"only {len(times)} of {pods} pods were reported"
            found = json.loads(controller.get("/drift?kind=PortsExhausted&limit=1"))["total"]
            times += [time.monotonic() - began] * (found - len(times))
        assert len(times) == pods and times[0] >= DEFAULT_GRACE, (len(times), times[0])
        print(
            f"  {pods:,} pods: the first finding after {times[0]:.1f} s and the last after {times[-1]:.1f} s; "
            f"{cluster.pod_reads - calls} reads of pods, {cpu_seconds(controller.pid) - cpu:.1f} s of CPU, "
            f"peak {memory_mib(controller.pid):.0f} MiB",
            flush=True,
        )


def measure(sizes: list[str]) -> None:
    print(f"lone pods wait for one port: {NODES} nodes, grace period {DEFAULT_GRACE} s", flush=True)
    for size in sizes:
        _measure(PODS // 10 if size == "tenth" else PODS)
