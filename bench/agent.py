#!/usr/bin/env python3
"""Measure the agent on an idle and on a busy node of the lab, beside `ss` and `iptables-save`. Needs root.

    PORTDRIFT_BIN=target/release/portdrift bench/agent.py [--seconds 180] [--back-end nft|legacy]

The agent runs on its default settings, against a real API server and containerd.
"""

import argparse
import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from harness import manifests
from harness.lab import REPOSITORY, Host, Lab, running_lab
from harness.wait import until

BINARY = Path(os.environ.get("PORTDRIFT_BIN", REPOSITORY / "target/release/portdrift")).resolve()
INTERVAL, RUNS, PODS = 5, 7, 20
BASELINES = ("ss -lntup", "iptables-save -t nat")

# Resolvers' unconnected UDP sockets, and short connections to the kubelet's health port.
CLIENTS = """
import collections, socket, time
recent = collections.deque(maxlen=20)
while True:
    recent.append(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
    recent[-1].sendto(b"?", ("127.0.0.1", 53))
    socket.create_connection(("127.0.0.1", 10248)).close()
    time.sleep(0.05)
"""
# A process's CPU clock also counts its threads that have ended, which /proc/PID/task does not.
CPU_CLOCK = "import sys, time; print(time.clock_gettime_ns(~int(sys.argv[1]) << 3 | 2))"
# The lab's pods listen on `::`.
POD_TABLES = """lsns -nt net -o PID | awk '$1 > 1 {print "/proc/" $1 "/net/tcp6"}'"""
# Commits one change a second, as kube-proxy does when endpoints change.
CHURN = "while :; do iptables -w -t nat -R KUBE-SEP-0000000000000000 1 -s 10.80.0.$((RANDOM % 250)); sleep 1; done"


@dataclass
class Usage:
    """What a running agent cost once it had started."""

    core_percent: float
    peak_mib: float
    writes: int
    report_bytes: int
    request_ms: float

    @property
    def round_ms(self) -> float:
        return self.core_percent * 10 * INTERVAL

    def __str__(self) -> str:
        cpu = f"{self.round_ms:.1f} ms of CPU a round, {self.core_percent:.3f}% of a core"
        cpu += f", {self.request_ms:,.0f} ms for a scan request"
        return f"{cpu}, peak {self.peak_mib:.1f} MiB, {self.writes} writes, report {self.report_bytes:,} bytes"


@dataclass
class Timing:
    """Medians of several runs."""

    cpu_ms: float
    wall_ms: float
    kernel_ms: float

    def __str__(self) -> str:
        return f"{self.cpu_ms:,.0f} ms of CPU, {self.kernel_ms:,.0f} in the kernel ({self.wall_ms:,.0f} ms wall)"


def time_command(node: Host, command: str) -> Timing:
    """Timed on the node, so that entering it is not counted."""
    script = f'TIMEFORMAT="%R %U %S"; for _ in $(seq {RUNS}); do {{ time {command} &>/dev/null; }} 2>&1; done'
    runs = [[float(seconds) * 1000 for seconds in line.split()] for line in node.shell(script).splitlines()]
    return Timing(*map(median, zip(*((user + system, wall, system) for wall, user, system in runs), strict=True)))


def measure_agent(lab: Lab, seconds: int) -> Usage:
    node = lab.node("n1")
    flags = ["--node", "n1", "--kubeconfig", str(lab.kubeconfig), "--log-level", "debug"]
    with node.spawn(BINARY, "agent", *flags) as agent:

        def writes() -> int:
            return agent.log.read_text().count("wrote the report")

        def sample() -> tuple[float, int, int]:
            on_cpu = int(node.run("python3", "-c", CPU_CLOCK, str(agent.pid)).stdout)
            return time.monotonic(), on_cpu, writes()

        until(writes, "the agent's first report")
        time.sleep(INTERVAL * 1.5)
        start, cpu_before, writes_before = sample()
        time.sleep(seconds)
        end, cpu_after, writes_after = sample()
        writes_unasked = writes_after - writes_before
        request = json.dumps({"spec": {"scanRequest": {"nonce": str(end)}}})
        lab.kubectl("patch", "portreport", "n1", "--type=merge", "--patch", request)
        until(lambda: writes() > writes_after, "the answer to a scan request")
        request_ms = (sample()[1] - cpu_after) / 1e6
        peak_kib = int(node.shell(f"grep VmHWM /proc/{agent.pid}/status").split()[1])
    report = json.loads(lab.kubectl("get", "portreport", "n1", "-o", "json").stdout)
    assert not report["status"]["unread"], report["status"]["sources"]
    size = len(json.dumps(report, separators=(",", ":")))
    return Usage((cpu_after - cpu_before) / (end - start) / 1e7, peak_kib / 1024, writes_unasked, size, request_ms)


def idle_node(lab: Lab, seconds: int) -> None:
    for index in range(PODS):
        lab.api.create(manifests.pod(f"pod-{index}", "n1", 8000 + index if index % 2 else None), "default")
    lab.kubectl("wait", "--for=condition=Ready", "pods", "--all", "--timeout=300s")
    with lab.node("n1").spawn("python3", "-c", CLIENTS):
        print(f"  idle node, {PODS} pods, busy clients: {measure_agent(lab, seconds)}")


def busy_node(lab: Lab, seconds: int) -> None:
    node = lab.node("n1")
    with node.spawn(REPOSITORY / "bench/busy-node") as load:
        until(lambda: "ready" in load.log.read_text(), "the busy node", 300)
        scan = json.loads(node.run(BINARY, "scan", "-o", "json").stdout)
        owned = [socket for socket in scan["listeners"] if socket.get("process", {}).get("name") == "python3"]
        assert (len(owned), len(scan["mappings"])) == (200, 50), "the scan is incomplete"
        assert "unread" not in scan["paths"] and scan["paths"]["pods"], "the firewall or the pods were not read"

        parts = {command: time_command(node, command) for command in BASELINES}
        baseline, cold = sum(part.cpu_ms for part in parts.values()), time_command(node, f"{BINARY} scan")
        print("  baseline:", " + ".join(f"{command} {timing}" for command, timing in parts.items()))
        by_wall = sum(part.wall_ms for part in parts.values()) / cold.wall_ms
        print(f"  busy node, cold scan: {cold}; {baseline / cold.cpu_ms:.0f}x faster ({by_wall:.0f}x wall)")
        tables = node.shell(POD_TABLES).split()
        assert len(tables) == PODS, tables
        print(f"  floor, `head` of each pod's table: {time_command(node, 'head -qn2 ' + ' '.join(tables))}")
        usage = measure_agent(lab, seconds)
        print(f"  busy node, repeat scan: {usage}; {baseline / usage.round_ms:.0f}x faster")
        with node.spawn("bash", "-c", CHURN):
            usage = measure_agent(lab, seconds)
        print(f"  busy node, rules changing: {usage}; {baseline / usage.round_ms:.0f}x faster")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=180, help="how long each running agent is watched")
    parser.add_argument("--back-end", choices=["nft", "legacy"], help="measure only this iptables back end")
    args = parser.parse_args()
    if not BINARY.is_file():
        sys.exit(f"{BINARY} does not exist: run `cargo build --release`, or set PORTDRIFT_BIN")
    for back_end in [args.back_end] if args.back_end else ["nft", "legacy"]:
        print(f"iptables-{back_end} (load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)", flush=True)
        with running_lab("bench", 1, IPTABLES=back_end, PROXY_MODE="none") as lab:
            lab.kubectl("apply", "--server-side", "-f", REPOSITORY / "deploy/helm/portdrift/files/crd.json")
            idle_node(lab, args.seconds)
            busy_node(lab, args.seconds)


if __name__ == "__main__":
    main()
