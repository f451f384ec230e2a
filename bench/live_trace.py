#!/usr/bin/env python3
"""Measure live traces on the lab's VXLAN network. Needs root.

    PORTDRIFT_BIN=target/lab/portdrift bench/live_trace.py [two-nodes] [service]

two-nodes  a trace across two nodes, the agent's memory and its report, beside those of the last release
service    a trace from a pod to a Service with 100 endpoints on 20 nodes, beside reading those nodes by hand

Set RELEASED_BIN to a binary of the last release that is built like PORTDRIFT_BIN. The default is a debug build.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from deploy.release import released_binary, released_chart
from harness import manifests
from harness.api import Object
from harness.lab import REPOSITORY, Lab, Process, run, running_lab
from harness.namespace import is_ready
from harness.portdrift import HTTP_PORT, SCAN_INTERVAL, binary
from harness.trace import rule
from harness.wait import until

RUNS = 7
CHART = REPOSITORY / "deploy/helm/portdrift"
NODE_PORT, FIRST_HOST_PORT = 30080, 8000
PODS_PER_NODE, HOST_PORTS_PER_NODE = 10, 3
# What a person reads on each node of the way, before the thinking starts.
BY_HAND = "iptables-save; ip rule; ip route; ip neighbour; ip -d link; bridge fdb; ss -lntup"


@dataclass
class Agent:
    """A running agent, on its default settings."""

    process: Process

    def _read(self, name: str) -> str:
        host = self.process.host
        init = (host.lab.state / host.name / "init.pid").read_text().strip()
        return Path(f"/proc/{init}/root/proc/{self.process.pid}/{name}").read_text()

    def peak_mib(self) -> float:
        return int(self._read("status").split("VmHWM:")[1].split()[0]) / 1024

    def cpu_seconds(self) -> float:
        return cpu_seconds_in(self._read("stat"))


def cpu_seconds_in(stat: str) -> float:
    user, system = stat.rsplit(")", 1)[1].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def cpu_seconds(lab: Lab, agents: list[Agent]) -> dict[str, float]:
    api_server = int((lab.state / "apiserver.pid").read_text())
    return {
        "all agents": sum(agent.cpu_seconds() for agent in agents),
        "the API server": cpu_seconds_in(Path(f"/proc/{api_server}/stat").read_text()),
    }


@contextmanager
def running_agents(lab: Lab, program: Path, chart: Path) -> Iterator[list[Agent]]:
    """One on each node, with the CRD of its own release and no earlier report."""
    lab.kubectl("apply", "--server-side", "--force-conflicts", "-f", chart / "files/crd.json")
    # `kubectl wait` fails on a CRD that has no conditions yet.
    until(lambda: lab.api.items("portreports") is not None, "the CRD to be served")
    lab.api.delete("portreports")
    names = lab.node_names()

    def have_reported() -> bool:
        statuses = [report["status"] for report in lab.api.items("portreports") if "status" in report]
        assert not any(status["unread"] for status in statuses), [status["unread"] for status in statuses]
        return len(statuses) == len(names)

    with ExitStack() as stack:
        agents = []
        for name in names:
            process = lab.node(name).spawn(program, "agent", "--node", name, "--kubeconfig", lab.kubeconfig)
            agents.append(Agent(stack.enter_context(process)))
        until(have_reported, "every agent's report", 180)
        time.sleep(2 * SCAN_INTERVAL)
        yield agents


def start_pods(lab: Lab, pods: list[Object]) -> None:
    for pod in pods:
        lab.api.create(pod, "default")
    until(lambda: all(map(is_ready, lab.api.items("pods", "default"))), "the pods to be ready", 600)


def await_endpoints(lab: Lab, node: str, count: int) -> None:
    def are_installed() -> bool:
        rules = lab.node(node).run("iptables-save", "-t", "nat").stdout.splitlines()
        return sum("default/api" in line and "-j DNAT" in line for line in rules) == count

    until(are_installed, f"kube-proxy on {node} to have {count} endpoints")


def by_command(lab: Lab, program: Path, *args: str) -> Object:
    """It enters the hub directly, so that the lab's script is not timed."""
    enter = ("nsenter", f"--net={lab.hub.network.namespace}", "env", "-i", f"KUBECONFIG={lab.kubeconfig}")
    result = run(*enter, program, "trace", *args, "-o", "json", check=False)
    assert result.stdout, result.stderr
    return dict(json.loads(result.stdout))


def by_http(lab: Lab, **query: str) -> Object:
    reply = lab.hub.network.request("127.0.0.1", HTTP_PORT, f"/trace?{urlencode(query)}")
    assert reply.status == 200, reply.text
    return dict(json.loads(reply.text))


def time_runs(action: Callable[[], object]) -> str:
    seconds = []
    for _ in range(RUNS):
        time.sleep(1)
        began = time.monotonic()
        action()
        seconds.append(time.monotonic() - began)
    return f"median {median(seconds):.2f} s, slowest {max(seconds):.2f} s of {RUNS}"


def time_traces(trace: Callable[[], Object], is_right: Callable[[Object], bool]) -> str:
    """A trace that gave up early would look quick, so each answer is checked."""

    def checked() -> None:
        document = trace()
        assert is_right(document), json.dumps(document, indent=1)

    return time_runs(checked)


def is_delivered(document: Object) -> bool:
    return bool(document["verdict"] == "Delivered")


def is_delivered_across(document: Object) -> bool:
    return is_delivered(document) and {hop["node"] for hop in document["hops"]} == {"n1", "n2"}


def report_sizes(lab: Lab) -> str:
    # etcd holds a custom resource as compact JSON.
    sizes = [len(json.dumps(report, separators=(",", ":"))) for report in lab.api.items("portreports")]
    return " and ".join(f"{size:,}" for size in sizes) + " bytes"


def peak(agents: list[Agent]) -> str:
    return f"{max(agent.peak_mib() for agent in agents):.1f} MiB"


def describe_binary(program: Path) -> str:
    return f"a binary of {program.stat().st_size / 2**20:.0f} MiB"


def two_nodes() -> None:
    print(f"Two nodes, each with {PODS_PER_NODE} pods and {HOST_PORTS_PER_NODE} hostPorts", flush=True)
    released, node_port = released_binary(), f"n1:{NODE_PORT}"
    with running_lab("bench", 2, NETWORK="vxlan") as lab:
        pods = []
        for node, first in ("n1", "client"), ("n2", "api"):
            pods.append(manifests.pod(first, node))
            for slot in range(PODS_PER_NODE - 1):
                host_port = FIRST_HOST_PORT + slot if slot < HOST_PORTS_PER_NODE else None
                pods.append(manifests.pod(f"{node}-app-{slot}", node, host_port))
        lab.api.create(manifests.service("api", "api", 80, NODE_PORT), "default")
        start_pods(lab, pods)
        until(lambda: lab.node("n1").who_answers(NODE_PORT) == "api", "the NodePort to answer")

        with running_agents(lab, released, released_chart()) as agents:
            print(f"  the last release, {describe_binary(released)}: reports of {report_sizes(lab)}")
            times = time_traces(lambda: by_command(lab, released, node_port), is_delivered)
            print(f"    from outside to a NodePort, on the first node only: {times}")
            print(f"    the agents' peak: {peak(agents)}", flush=True)

        with running_agents(lab, binary(), CHART) as agents:
            print(f"  this tree, {describe_binary(binary())}: reports of {report_sizes(lab)}")
            times = time_traces(lambda: by_command(lab, binary(), node_port), is_delivered_across)
            print(f"    from outside to a NodePort: {times}")
            times = time_traces(
                lambda: by_command(lab, binary(), "svc/api", "--client=pod/client"), is_delivered_across
            )
            print(f"    from a pod to a Service: {times}")
            print(f"    the agents' peak: {peak(agents)}; reports that hold a trace: {report_sizes(lab)}", flush=True)


def pause_node_daemons(lab: Lab) -> None:
    """Real nodes have cores of their own for these. The controller manager goes first, as it would evict the pods."""
    lab.command("stop", "controllers")
    for name in lab.node_names():
        lab.command("freeze", f"{name}/kubelet")
        lab.command("freeze", f"{name}/proxy")


def read_by_hand(lab: Lab) -> None:
    for name in lab.node_names():
        run("nsenter", f"--net={lab.node(name).network.namespace}", "sh", "-ec", BY_HAND)


def has_endpoints(delivered: int, blocked: int) -> Callable[[Object], bool]:
    expected = ["Blocked"] * blocked + ["Delivered"] * delivered
    return lambda document: [endpoint["verdict"] for endpoint in document.get("endpoints", [])] == expected


def service(nodes: int, per_node: int) -> None:
    endpoints = nodes * per_node
    print(f"From a pod to a Service with {endpoints} endpoints on {nodes} nodes", flush=True)
    with running_lab("bench", nodes, NETWORK="vxlan") as lab:
        servers = [
            manifests.pod(f"api-{node}-{slot}", node, labels={"app": "api"})
            for node in lab.node_names()
            for slot in range(per_node)
        ]
        start_pods(lab, [manifests.pod("client", "n1"), *servers])
        lab.api.create(manifests.service("api", "api", 80), "default")
        await_endpoints(lab, "n1", endpoints)
        pause_node_daemons(lab)
        print(f"  baseline, reading each node in turn: {time_runs(lambda: read_by_hand(lab))}", flush=True)

        def command() -> Object:
            return by_command(lab, binary(), "svc/api", "--client=pod/client")

        def route() -> Object:
            return by_http(lab, to="svc/api", client="pod/client", namespace="default")

        with running_agents(lab, binary(), CHART) as agents:
            before = cpu_seconds(lab, agents)
            print(f"  `portdrift trace`: {time_traces(command, has_endpoints(endpoints, 0))}")
            for who, after in cpu_seconds(lab, agents).items():
                used = (after - before[who]) / RUNS
                print(f"    CPU of {who} for each trace, routine work included: {used:.2f} s", flush=True)
            with rule(lab.node(f"n{nodes}"), f"FORWARD -p tcp --dport {manifests.CONTAINER_PORT} -j DROP"):
                times = time_traces(command, has_endpoints(endpoints - per_node, per_node))
                print(f"  the same while one node drops its {per_node}: {times}", flush=True)
            addresses = (f"--http-address=127.0.0.1:{HTTP_PORT}", "--metrics-address=127.0.0.1:0")
            with lab.hub.spawn(binary(), "controller", *addresses):
                until(route, "the controller to sync")
                print(f"  /trace: {time_traces(route, has_endpoints(endpoints, 0))}")
            print(f"  the agents' peak: {peak(agents)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["two-nodes", "service"], help="by default, both")
    parser.add_argument("--nodes", type=int, default=20, help="how many nodes the Service has endpoints on")
    parser.add_argument("--per-node", type=int, default=5, help="how many endpoints each of them has")
    args = parser.parse_args()
    parts: dict[str, Callable[[], None]] = {
        "two-nodes": two_nodes,
        "service": lambda: service(args.nodes, args.per_node),
    }
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    if args.nodes < 2 or args.per_node < 1:
        parser.error("the Service needs at least two nodes, with an endpoint on each")
    binary()
    for name in args.parts:
        parts[name]()
        print(f"  (load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)", flush=True)


if __name__ == "__main__":
    main()
