"""The controller at a size that no API server on one machine holds."""

import json
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.controller import fleet
from bench.controller.meter import FLAGS, Controller, cpu_seconds, memory_mib
from bench.controller.stand_in import CHANGES_PER_REPLACEMENT, DRIFTING_EVERY, Cluster, Server

from harness.lab import run
from harness.portdrift import binary

CHANGES_PER_SECOND, REQUESTS_PER_SECOND = 100, 20


@contextmanager
def _controller(server: Server, address: str) -> Iterator[Controller]:
    kubeconfig = {
        "current-context": "replay",
        "clusters": [{"name": "replay", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        "contexts": [{"name": "replay", "context": {"cluster": "replay"}}],
    }
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        Path(folder, "kubeconfig").write_text(json.dumps(kubeconfig))
        flags = [*FLAGS, f"--http-address={address}", "--grace=5s", f"--kubeconfig={folder}/kubeconfig"]
        with subprocess.Popen([binary(), *flags], stdout=log, stderr=log, env={}) as process:
            try:
                yield Controller(process.pid, Path(log.name), lambda path: _curl(address + path))
            finally:
                process.kill()


def _curl(*args: str) -> str:
    return run("curl", "--silent", "--show-error", "--noproxy", "*", *args).stdout


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def _core_share(pid: int, seconds: int) -> float:
    before, began = cpu_seconds(pid), time.monotonic()
    time.sleep(seconds)
    return (cpu_seconds(pid) - before) / (time.monotonic() - began)


def _drift_latency(address: str, seconds: int) -> str:
    # curl repeats a request for each number in the fragment, and its clock is free of this process's threads.
    url, timing = f"{address}/drift#[1-{seconds * REQUESTS_PER_SECOND}]", "%{time_total} %{size_download}\n"
    lines = _curl("--fail", "--rate", f"{REQUESTS_PER_SECOND}/s", "-o", "/dev/null", "-w", timing, url).splitlines()
    cuts = statistics.quantiles([1000 * float(line.split()[0]) for line in lines], n=100)
    size = int(lines[-1].split()[1]) // 1024
    return f"p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms over {len(lines)} replies of {size} KiB"


def measure(sizes: list[int], seconds: int) -> None:
    for nodes in sizes:
        cluster, findings, address = Cluster(nodes), len(range(0, nodes, DRIFTING_EVERY)), _free_address()
        pod_bytes, report_bytes = len(json.dumps(cluster.pod(5))), len(json.dumps(cluster.report(1)))
        print(f"Replay: {nodes:,} nodes, {nodes * fleet.PODS_PER_NODE:,} pods of {pod_bytes:,} bytes,", end=" ")
        print(f"{nodes:,} reports of {report_bytes:,} bytes, {findings} findings", flush=True)
        with Server(cluster) as server, _controller(server, address) as controller:
            pid = controller.pid
            controller.await_audit(nodes, findings)
            print(f"  start, to the last finding: {cpu_seconds(pid):.1f} s of CPU, peak {memory_mib(pid):.0f} MiB")
            quiet = _core_share(pid, seconds)
            print(f"  heartbeats only: {quiet:.1%} of a core", flush=True)

            server.repeat(CHANGES_PER_SECOND / CHANGES_PER_REPLACEMENT, cluster.replace_a_pod)
            busy, rate = _core_share(pid, seconds), cluster.changes / seconds
            print(f"  {rate:.0f} pod changes a second: {busy:.1%} of a core, {(busy - quiet) / rate * 1e6:.0f} µs each")
            print(f"  /drift meanwhile: {_drift_latency(address, seconds)}", flush=True)

            controller.relist(cluster.expire_watches)
            controller.await_audit(nodes, findings)
            print(f"  after a relist under those changes: peak {memory_mib(pid):.0f} MiB", flush=True)
