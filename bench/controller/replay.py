"""The controller at a size that no API server on one machine holds."""

import io
import json
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from bench.controller import inventory
from bench.controller.cluster import CHANGES_PER_REPLACEMENT, Cluster, now
from bench.controller.meter import FLAGS, Controller, cpu_seconds, curl, latencies_ms, memory_mib
from bench.controller.shapes import NO_PORTS, SHAPES, Shape, waiting_pod
from bench.controller.stand_in import Server

from harness.portdrift import binary
from harness.wait import until

CHANGES_PER_SECOND, REQUESTS_PER_SECOND = 100, 20


@contextmanager
def running_controller(server: Server) -> Iterator[Controller]:
    address, metrics_address = _free_address(), _free_address()
    kubeconfig = {
        "current-context": "replay",
        "clusters": [{"name": "replay", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        "contexts": [{"name": "replay", "context": {"cluster": "replay"}}],
    }
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        Path(folder, "kubeconfig").write_text(json.dumps(kubeconfig))
        flags = [
            *FLAGS,
            f"--http-address={address}",
            f"--metrics-address={metrics_address}",
            f"--kubeconfig={folder}/kubeconfig",
        ]
        with subprocess.Popen([binary(), *flags], stdout=log, stderr=log, env={}) as process:
            try:
                yield Controller(
                    process.pid, Path(log.name), lambda path: curl(address + path), address, metrics_address
                )
            finally:
                process.kill()


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def _core_share(pid: int, seconds: int) -> float:
    before, began = cpu_seconds(pid), time.monotonic()
    time.sleep(seconds)
    return (cpu_seconds(pid) - before) / (time.monotonic() - began)


def _first_minute(cluster: Cluster, controller: Controller) -> None:
    controller.await_first_audit()
    first = cluster.read_bytes
    time.sleep(60)
    print(f"  first list: {first / 2**20:.0f} MiB; the next minute reads {cluster.read_bytes / first - 1:.2f} of that")


def _plant_stale_port(cluster: Cluster, controller: Controller) -> None:
    nodes, planted = cluster.nodes, time.monotonic()
    cluster.add_waiting(
        waiting_pod(f"stale-{len(cluster.waiting)}", "stale", nodes, f"{nodes} {NO_PORTS}", 7777, now())
    )
    until(lambda: json.loads(controller.get("/drift?kind=SchedulerStalePorts"))["total"], "the stale port", 300)
    cluster.findings += 1
    print(f"  from a stale port to /drift: {time.monotonic() - planted:.0f} s")


def _measure(name: str, shape: Shape, seconds: int) -> None:
    cluster = Cluster(shape)
    report_bytes = len(json.dumps(cluster.report(1), separators=(",", ":")))
    print(f"{name}: {shape.nodes:,} nodes, {cluster.bound:,} pods, reports of {report_bytes:,} bytes", flush=True)
    with Server(cluster) as server, running_controller(server) as controller:
        pid = controller.pid
        if name == "port-waiters":
            _first_minute(cluster, controller)
        controller.await_audit(shape.nodes, cluster.findings)
        print(f"  start, to the last finding: {cpu_seconds(pid):.1f} s of CPU, peak {memory_mib(pid):.0f} MiB")
        if name == "many-jobs":
            _plant_stale_port(cluster, controller)
        if name == "endpoint-churn":
            server.repeat(1, lambda: cluster.change_endpoints(0))

        server.repeat(CHANGES_PER_SECOND / CHANGES_PER_REPLACEMENT, cluster.replace_a_pod)
        scans, began = cluster.requests.total(), time.monotonic()
        requests, pace = seconds * REQUESTS_PER_SECOND, f"{REQUESTS_PER_SECOND}/s"
        with ThreadPoolExecutor() as pool:
            alive = pool.submit(latencies_ms, f"{controller.metrics_address}/livez", 2 * requests, pace)
            busy, rate = _core_share(pid, seconds), cluster.changes / seconds
            drift = statistics.quantiles(latencies_ms(f"{controller.address}/drift", requests, pace), n=100)
        scan_rate = (cluster.requests.total() - scans) / (time.monotonic() - began)
        print(f"  {rate:.0f} pod changes a second: {busy:.1%} of a core, {scan_rate:.1f} scan requests a second")
        print(f"  /drift p50 {drift[49]:.1f} ms, p99 {drift[98]:.1f} ms; slowest /livez {max(alive.result()):.0f} ms")
        inventory.measure(controller, shape)
        paths = ("/names", "/history", "/why", "/why/team-0/waiting-0")
        print("  " + "; ".join(inventory.fetch(controller, path) for path in paths), flush=True)
        controller.assert_caches_stayed_live()

        controller.relist(cluster.expire_watches)
        controller.await_audit(shape.nodes, cluster.findings)
        print(f"  after all that and a relist: peak {memory_mib(pid):.0f} MiB", flush=True)


def _output_of(name: str, shape: Shape, seconds: int) -> str:
    with redirect_stdout(io.StringIO()) as output:
        _measure(name, shape, seconds)
    return output.getvalue()


def measure(names: list[str], sizes: list[str], seconds: int, jobs: int) -> None:
    runs = [(name, SHAPES[name].tenth() if size == "tenth" else SHAPES[name]) for name in names for size in sizes]
    if jobs == 1:
        for name, shape in runs:
            _measure(name, shape, seconds)
        return
    with ProcessPoolExecutor(jobs) as pool:
        for output in [pool.submit(_output_of, name, shape, seconds) for name, shape in runs]:
            print(output.result(), end="", flush=True)
