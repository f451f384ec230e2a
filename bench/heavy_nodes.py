#!/usr/bin/env python3
"""Measure the agent on nodes with very heavy rule sets, beside the tools that list them. Needs root.

    PORTDRIFT_BIN=target/lab/portdrift bench/heavy_nodes.py [--seconds 360] [WORKLOAD...]

Each workload has a node of one lab. The agents run in the chart's pods, under its default memory limit. On each node an
unrelated nftables table changes once a second. No controller runs, so only the benchmark asks for scans.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from harness import heavy_rules, manifests
from harness.api import Object
from harness.lab import Host, Lab, running_lab
from harness.portdrift import NAMESPACE, Portdrift
from harness.usage import cpu_seconds, peak_mib
from harness.wait import until


@dataclass(frozen=True)
class Workload:
    load: Callable[[Host], None]
    baseline: str
    fits: bool = True


WORKLOADS = {
    "policies": Workload(lambda node: heavy_rules.policies(node, 95_000), "iptables-nft-save"),
    "sets": Workload(lambda node: heavy_rules.sets(node, 35), "nft list ruleset"),
    "bans": Workload(lambda node: heavy_rules.bans(node, 10_000), "iptables-nft-save"),
    "endpoints": Workload(lambda node: heavy_rules.legacy_endpoints(node, 150_000), "iptables-legacy-save", fits=False),
}
# `nft` would first list all chains and sets, which costs more than what is measured. Here it only starts once.
COMMITS = """nft add table ip other; nft add set ip other changing '{ type ipv4_addr; }'
while sleep 1; do echo "add element ip other changing { 192.0.$((++count / 250)).$((count % 250)) }"; done | nft -i"""


class Agent:
    def __init__(self, node: Host) -> None:
        self.node = node
        find = ("pgrep", "-f", "^/portdrift agent")
        self.pid = int(until(lambda: node.run(*find, check=False).stdout.strip(), "the agent"))

    def cpu_seconds(self) -> float:
        """Fails if the agent has been killed."""
        return cpu_seconds(self.node, self.pid)

    def peak_mib(self) -> float:
        return peak_mib(self.node, self.pid)

    def ask_for_scan(self) -> Object:
        lab, request = self.node.lab, json.dumps({"spec": {"scanRequest": {"nonce": str(time.time())}}})
        lab.kubectl("patch", "portreport", self.node.name, "--type=merge", "--patch", request)

        def answer() -> Object | None:
            report = lab.api.read("portreports", self.node.name)
            return report if report["status"]["observedGeneration"] == report["metadata"]["generation"] else None

        return dict(until(answer, "the answer to a scan request", 120)["status"])


def gaps(scan: Object) -> set[str]:
    paths = scan["paths"]
    reasons = {source["reason"] for source in scan["sources"] if source["state"] == "failed"}
    reasons |= {entry["block"]["text"] for entry in paths.get("blocked", []) if entry["block"]["extent"] == "unknown"}
    parts = (paths, paths.get("podNetwork", {}), scan.get("proxy", {}))
    return reasons | {part["unread"] for part in parts if part.get("unread")}


def baseline(node: Host, command: str) -> str:
    user, system, peak_kib = node.shell(f"command time -f '%U %S %M' {command} 2>&1 >/dev/null | tail -n1").split()
    return f"`{command}` takes {float(user) + float(system):.2f} s of CPU and {int(peak_kib) / 1024:.0f} MiB"


def measure(lab: Lab, names: list[str], seconds: int) -> None:
    nodes = {name: lab.node(f"n{number}") for number, name in enumerate(names, 1)}
    for name, node in nodes.items():
        lab.api.create(manifests.pod(name, node.name, 8000), "default")
    lab.kubectl("wait", "--for=condition=Ready", "pods", "--all", "--timeout=300s")
    Portdrift(lab).install()
    lab.kubectl("-n", NAMESPACE, "scale", "deployment", "--all", "--replicas=0")
    agents = {name: Agent(node) for name, node in nodes.items()}
    with ExitStack() as commits:
        for name, node in nodes.items():
            commits.enter_context(node.spawn("bash", "-c", COMMITS))
            WORKLOADS[name].load(node)
            agents[name].ask_for_scan()
        start, before = time.monotonic(), {name: agent.cpu_seconds() for name, agent in agents.items()}
        time.sleep(seconds)
        used = {name: agent.cpu_seconds() - before[name] for name, agent in agents.items()}
        elapsed = time.monotonic() - start
        for name, agent in agents.items():
            before_request, found = agent.cpu_seconds(), gaps(agent.ask_for_scan())
            request = agent.cpu_seconds() - before_request
            print(f"{name}: peak {agent.peak_mib():.1f} MiB, {100 * used[name] / elapsed:.2f}% of a core, ", end="")
            print(f"{request:.2f} s of CPU for a scan request, gaps: {sorted(found)}", flush=True)
            assert WORKLOADS[name].fits == (not found), found
            assert all("agent.resources.limits.memory" in reason for reason in found), found
    for name, node in nodes.items():
        print(f"{name}: {baseline(node, WORKLOADS[name].baseline)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=360, help="how long the agents are watched")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)}; the default is all")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(unknown)}")
    names = args.workloads or list(WORKLOADS)
    with running_lab("heavy", len(names), PROXY_MODE="iptables") as lab:
        measure(lab, names, args.seconds)


if __name__ == "__main__":
    main()
