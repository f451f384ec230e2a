#!/usr/bin/env python3
"""Measure the agent on an idle and on a busy node of the lab, beside `ss` and `iptables-save`. Needs root.

    PORTDRIFT_BIN=target/release/portdrift bench/agent.py [--seconds 180] [--back-end nft|legacy] [PART...]

The agent runs on its default settings, against a real API server and containerd. Without a name, all parts run:

    idle      20 pods, 10 of them with a hostPort, and busy clients
    request   one scan request, with 80 hostPort pods beside 100,000 connections
    starved   a trace on that node, with the chart installed, while other pods use all of its CPU
    busy      cold and repeat scans, with 50 hostPort pods, 100,000 connections and 5,000 Services
"""

import argparse
import itertools
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from harness import manifests
from harness.api import HUB_ADDRESS, Object
from harness.lab import REPOSITORY, Host, Lab, Process, running_lab
from harness.namespace import is_ready
from harness.portdrift import NAMESPACE
from harness.usage import cpu_seconds, peak_mib
from harness.wait import until

BINARY = Path(os.environ.get("PORTDRIFT_BIN", REPOSITORY / "target/release/portdrift")).resolve()
INTERVAL, RUNS, FIRST_PORT = 5, 7, 8000
PARTS = ("idle", "request", "starved", "busy")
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


class Agent:
    """A plain process on the node."""

    def __init__(self, lab: Lab, process: Process) -> None:
        self.lab, self.process = lab, process

    def writes(self) -> int:
        return self.process.log.read_text().count("wrote the report")

    def cpu_ms(self) -> float:
        return 1000 * cpu_seconds(self.process.host, self.process.pid)

    def peak_mib(self) -> float:
        return peak_mib(self.process.host, self.process.pid)

    def report(self) -> Object:
        report = self.lab.api.read("portreports", "n1")
        assert not report["status"]["unread"], report["status"]["sources"]
        return report

    def answer_request(self) -> None:
        request = json.dumps({"spec": {"scanRequest": {"nonce": str(time.monotonic())}}})
        self.lab.kubectl("patch", "portreport", "n1", "--type=merge", "--patch", request)
        asked = self.report()["metadata"]["generation"]
        until(lambda: self.report()["status"]["observedGeneration"] >= asked, "the answer to a scan request")

    def request_ms(self) -> float:
        """The median, since a routine round falls into some of them."""
        samples = [self.cpu_ms()]
        for _ in range(RUNS):
            self.answer_request()
            samples.append(self.cpu_ms())
        return median(after - before for before, after in itertools.pairwise(samples))


@contextmanager
def running_agent(lab: Lab) -> Iterator[Agent]:
    flags = ["--node", "n1", "--kubeconfig", str(lab.kubeconfig), "--log-level", "debug"]
    with lab.node("n1").spawn(BINARY, "agent", *flags) as process:
        agent = Agent(lab, process)
        until(agent.writes, "the agent's first report")
        yield agent


def measure_agent(lab: Lab, seconds: int) -> Usage:
    with running_agent(lab) as agent:
        time.sleep(INTERVAL * 1.5)
        cpu_before, start, writes_before = agent.cpu_ms(), time.monotonic(), agent.writes()
        time.sleep(seconds)
        core_percent = (agent.cpu_ms() - cpu_before) / (time.monotonic() - start) / 10
        writes_unasked, request_ms = agent.writes() - writes_before, agent.request_ms()
        size = len(json.dumps(agent.report(), separators=(",", ":")))
        return Usage(core_percent, agent.peak_mib(), writes_unasked, size, request_ms)


def set_pods(lab: Lab, with_host_port: int, without: int = 0) -> None:
    wanted = {f"mapped-{index}": FIRST_PORT + index for index in range(with_host_port)}
    wanted |= {f"plain-{index}": 0 for index in range(without)}
    present = {pod["metadata"]["name"] for pod in lab.api.items("pods", "default")}
    for name in wanted.keys() - present:
        lab.api.create(manifests.pod(name, "n1", wanted[name]), "default")
    if surplus := present - wanted.keys():
        lab.kubectl("delete", "pods", "--grace-period=1", *surplus)
    until(lambda: all(map(is_ready, lab.api.items("pods", "default"))), "the pods to start", 900)


@contextmanager
def load(node: Host, name: str) -> Iterator[None]:
    with node.spawn(REPOSITORY / "bench/busy-node", name) as process:
        until(lambda: "ready" in process.log.read_text(), f"the busy node's {name}", 300)
        yield


def check_scan(scan: Object, pods: int) -> None:
    owned = [socket for socket in scan["listeners"] if socket.get("process", {}).get("name") == "python3"]
    assert (len(owned), len(scan["mappings"])) == (200, pods), "the scan is incomplete"
    assert "unread" not in scan["paths"], scan["paths"]["unread"]
    assert [len(pod["listeners"]) for pod in scan["paths"]["pods"]] == [1] * pods, "some pod's listener was not found"


def time_pod_tables(node: Host, pods: int) -> Timing:
    tables = node.shell(POD_TABLES).split()
    assert len(tables) == pods, tables
    return time_command(node, "head -qn2 " + " ".join(tables))


def idle_node(lab: Lab, seconds: int) -> None:
    set_pods(lab, 10, without=10)
    with lab.node("n1").spawn("python3", "-c", CLIENTS):
        print(f"  idle node, 20 pods, busy clients: {measure_agent(lab, seconds)}")


def scan_request(lab: Lab) -> None:
    set_pods(lab, 80)
    print(f"  baseline, `head` of the socket tables of 80 pods: {time_pod_tables(lab.node('n1'), 80)}")
    with running_agent(lab) as agent:
        request_ms = agent.request_ms()
        check_scan(agent.report()["status"], 80)
        print(f"  one scan request, 80 hostPort pods: {request_ms:,.0f} ms of CPU, peak {agent.peak_mib():.1f} MiB")


def time_traces(lab: Lab) -> str:
    """Each is a live trace, so it is `Delivered` only if the agent answers in time."""
    seconds, answered = [], 0
    for _ in range(RUNS):
        started = time.monotonic()
        result = lab.hub.run(BINARY, "trace", f"n1:{FIRST_PORT}", "-o", "json", check=False)
        seconds.append(time.monotonic() - started)
        assert json.loads(result.stdout)["verdict"] != "Blocked", result.stdout
        answered += result.returncode == 0 and "did not answer" not in result.stdout + result.stderr
    return f"{answered} of {RUNS} answered, median {median(seconds):.2f} s, slowest {max(seconds):.2f} s"


@contextmanager
def all_cpu_in_use(lab: Lab) -> Iterator[None]:
    """One pod for each core. Together they request nearly all that the node has, and so outweigh the agent."""
    names = [f"spinning-{core}" for core in range(os.cpu_count() or 1)]
    for name in names:
        pod = manifests.pod(name, "n1")
        spin = {"command": ["sh", "-c", "while :; do :; done"], "resources": {"requests": {"cpu": "900m"}}}
        pod["spec"]["containers"][0] |= spin
        lab.api.create(pod, "default")
    try:
        lab.kubectl("wait", "--for=condition=Ready", "--timeout=120s", "pods", *names)
        yield
    finally:
        lab.kubectl("delete", "pods", "--grace-period=1", *names)


def starved_trace(lab: Lab) -> None:
    set_pods(lab, 80)
    os.environ["PORTDRIFT_BIN"] = str(BINARY)
    # The node has no kube-proxy, so the API server's ClusterIP does not work there.
    api_server = {"KUBERNETES_SERVICE_HOST": HUB_ADDRESS, "KUBERNETES_SERVICE_PORT": "6443"}
    variables = json.dumps([{"name": name, "value": value} for name, value in api_server.items()])
    lab.command("deploy", "--set=crd.install=false,controller.replicas=0", f"--set-json=agent.extraEnv={variables}")
    print(f"  baseline, a trace while the node has CPU to spare: {time_traces(lab)}")
    with all_cpu_in_use(lab):
        print(f"  a trace while pods use all CPU: {time_traces(lab)}")
    lab.hub.run("helm", "uninstall", "portdrift", "--namespace", NAMESPACE, "--wait")
    until(lambda: not lab.api.items("pods", NAMESPACE), "portdrift's pods to end")


def busy_node(lab: Lab, seconds: int) -> None:
    node = lab.node("n1")
    set_pods(lab, 50)
    with load(node, "services"):
        check_scan(json.loads(node.run(BINARY, "scan", "-o", "json").stdout), 50)
        parts = {command: time_command(node, command) for command in BASELINES}
        baseline, cold = sum(part.cpu_ms for part in parts.values()), time_command(node, f"{BINARY} scan")
        print("  baseline:", " + ".join(f"{command} {timing}" for command, timing in parts.items()))
        by_wall = sum(part.wall_ms for part in parts.values()) / cold.wall_ms
        print(f"  busy node, cold scan: {cold}; {baseline / cold.cpu_ms:.0f}x faster ({by_wall:.0f}x wall)")
        usage = measure_agent(lab, seconds)
        print(f"  busy node, repeat scan: {usage}; {baseline / usage.round_ms:.0f}x faster")
        with node.spawn("bash", "-c", CHURN):
            usage = measure_agent(lab, seconds)
        print(f"  busy node, rules changing: {usage}; {baseline / usage.round_ms:.0f}x faster")


def run_parts(lab: Lab, parts: set[str], seconds: int) -> None:
    """Each part adds to the node of the one before it."""
    lab.kubectl("apply", "--server-side", "-f", REPOSITORY / "deploy/helm/portdrift/files/crd.json")
    if "idle" in parts:
        idle_node(lab, seconds)
    if parts == {"idle"}:
        return
    with load(lab.node("n1"), "sockets"):
        if "request" in parts:
            scan_request(lab)
        if "starved" in parts:
            starved_trace(lab)
        if "busy" in parts:
            busy_node(lab, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seconds", type=int, default=180, help="how long each running agent is watched")
    parser.add_argument("--back-end", choices=["nft", "legacy"], help="measure only this iptables back end")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; the parts are {', '.join(PARTS)}")
    if not BINARY.is_file():
        sys.exit(f"{BINARY} does not exist: run `cargo build --release`, or set PORTDRIFT_BIN")
    for back_end in [args.back_end] if args.back_end else ["nft", "legacy"]:
        print(f"iptables-{back_end} (load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)", flush=True)
        with running_lab("bench", 1, IPTABLES=back_end, PROXY_MODE="none") as lab:
            run_parts(lab, set(args.parts or PARTS), args.seconds)


if __name__ == "__main__":
    main()
