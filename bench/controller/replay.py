"""The controller at a size that no API server on one machine holds."""

import json
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from bench.controller.cluster import CHANGES_PER_REPLACEMENT, Cluster, now
from bench.controller.meter import FLAGS, Controller, cpu_seconds, memory_mib
from bench.controller.shapes import NO_PORTS, SHAPES, Shape, waiting_pod
from bench.controller.stand_in import Server

from harness.lab import run
from harness.portdrift import binary
from harness.wait import until

CHANGES_PER_SECOND, REQUESTS_PER_SECOND = 100, 20


@contextmanager
def running_controller(server: Server, address: str, metrics_address: str) -> Iterator[Controller]:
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
                yield Controller(process.pid, Path(log.name), lambda path: _curl(address + path))
            finally:
                process.kill()


def _curl(*args: str) -> str:
    return run("curl", "--silent", "--show-error", "--noproxy", "*", *args).stdout


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def _core_share(pid: int, seconds: int) -> float:
    before, began = cpu_seconds(pid), time.monotonic()
    time.sleep(seconds)
    return (cpu_seconds(pid) - before) / (time.monotonic() - began)


def _latencies_ms(url: str, seconds: int) -> list[float]:
    # curl repeats a request for each number in the fragment, and its clock is free of this process's threads.
    requests, rate = f"{url}#[1-{seconds * REQUESTS_PER_SECOND}]", f"{REQUESTS_PER_SECOND}/s"
    lines = _curl("--fail", "--rate", rate, "-o", "/dev/null", "-w", "%{time_total}\n", requests).splitlines()
    return [1000 * float(line) for line in lines]


def _fetch(url: str) -> str:
    size, seconds = _curl("--fail", "-o", "/dev/null", "-w", "%{size_download} %{time_total}", url).split()
    return f"{int(size) / 2**20:.1f} MiB in {float(seconds):.2f} s"


def _first_minute(cluster: Cluster, controller: Controller) -> None:
    until(lambda: "total" in controller.drift(), "the first audit", 900)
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
    cluster, address, metrics_address = Cluster(shape), free_address(), free_address()
    report_bytes = len(json.dumps(cluster.report(1), separators=(",", ":")))
    print(f"{name}: {shape.nodes:,} nodes, {cluster.bound:,} pods, reports of {report_bytes:,} bytes", flush=True)
    with Server(cluster) as server, running_controller(server, address, metrics_address) as controller:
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
        with ThreadPoolExecutor() as pool:
            alive = pool.submit(_latencies_ms, f"{metrics_address}/livez", 2 * seconds)
            busy, rate = _core_share(pid, seconds), cluster.changes / seconds
            drift = statistics.quantiles(_latencies_ms(f"{address}/drift", seconds), n=100)
        scan_rate = (cluster.requests.total() - scans) / (time.monotonic() - began)
        print(f"  {rate:.0f} pod changes a second: {busy:.1%} of a core, {scan_rate:.1f} scan requests a second")
        print(f"  /drift p50 {drift[49]:.1f} ms, p99 {drift[98]:.1f} ms; slowest /livez {max(alive.result()):.0f} ms")
        paths = ("/ports?limit=50", "/ports", "/names", "/why", "/why/team-0/waiting-0")
        print("  " + "; ".join(f"{path} {_fetch(address + path)}" for path in paths))
        print(f"  gaps: {controller.drift()['coverage']['totalGaps']}", flush=True)

        controller.relist(cluster.expire_watches)
        controller.await_audit(shape.nodes, cluster.findings)
        print(f"  after all that and a relist: peak {memory_mib(pid):.0f} MiB", flush=True)


def measure(names: list[str], sizes: list[str], seconds: int) -> None:
    for name in names:
        for size in sizes:
            _measure(name, SHAPES[name].tenth() if size == "tenth" else SHAPES[name], seconds)
