#!/usr/bin/env python3
"""Measure the memory of one scan on rules that are made to exhaust it, beside an empty node. Needs root.

    PORTDRIFT_BIN=target/lab/portdrift bench/odd_rules.py

Each case runs in a network namespace of its own.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable

ADDRESS = "ip link set lo up; ip link add eth0 up type veth; ip addr add 10.0.0.1/16 dev eth0"


def run(*command: str, stdin: str = "") -> None:
    subprocess.run(command, input=stdin, text=True, check=True)


def many_addresses_and_node_ports() -> None:
    run(
        "ip",
        "-batch",
        "-",
        stdin="".join(f"addr add 10.0.{1 + n // 250}.{1 + n % 250}/16 dev eth0\n" for n in range(300)),
    )
    rules = [
        *("*nat", ":KUBE-SERVICES -", ":KUBE-NODEPORTS -", *(f":KUBE-EXT-{n} -" for n in range(10_000))),
        "-A PREROUTING -j KUBE-SERVICES",
        "-A KUBE-SERVICES -m addrtype --dst-type LOCAL -j KUBE-NODEPORTS",
    ]
    for n in range(10_000):
        rules.append(f"-A KUBE-NODEPORTS -p tcp -m comment --comment shop/s{n} --dport {20_000 + n} -j KUBE-EXT-{n}")
        rules.append(f"-A KUBE-EXT-{n} -p tcp -j DNAT --to-destination 10.80.{n >> 8}.{n & 255}:80")
    run("iptables-nft-restore", stdin="\n".join([*rules, "COMMIT", ""]))


def large_set() -> None:
    run("nft", "add table ip odd; add set ip odd many { type ipv4_addr; }")
    for first in range(0, 500_000, 10_000):
        elements = ",".join(f"11.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in range(first, first + 10_000))
        run("nft", "-f", "-", stdin=f"add element ip odd many {{ {elements} }}")
    run("nft", "add chain ip odd in { type nat hook prerouting priority -100; }")
    run("nft", "add rule ip odd in ip daddr @many tcp dport 80 dnat to 10.80.0.1")


def multiplying_jumps() -> None:
    rules = ["*nat", *(f":STEP-{n} -" for n in range(10)), "-A PREROUTING -j STEP-0"]
    rules += [f"-A STEP-{n} -j STEP-{n + 1}" for n in range(9) for _ in range(5)]
    rules.append("-A STEP-9 -p tcp --dport 80 -j DNAT --to-destination 10.80.0.1")
    run("iptables-legacy-restore", stdin="\n".join([*rules, "COMMIT", ""]))


CASES: dict[str, Callable[[], None]] = {
    "empty": lambda: None,
    "300 addresses and 10,000 NodePorts": many_addresses_and_node_ports,
    "a set of 500,000 in a NAT chain": large_set,
    "ten chains that each jump five times to the next": multiplying_jumps,
}


def measure(name: str) -> None:
    if subprocess.check_output(["ip", "-o", "link", "show", "up"]):
        sys.exit("a case runs only in a new network namespace; give no argument")
    run("sh", "-ec", ADDRESS)
    CASES[name]()
    with tempfile.NamedTemporaryFile("r") as usage:
        # A child of this process would start with its memory, so GNU time stands between.
        timed = ["time", "-o", usage.name, "-f", "%M %e", os.environ["PORTDRIFT_BIN"], "scan", "-o", "json"]
        scan = json.loads(subprocess.check_output(timed))
        peak_kib, seconds = usage.read().split()
    failures = [each["reason"] for each in scan["sources"] if each["state"] == "failed" and "tables" in each["name"]]
    gaps = failures + [each["detail"] for each in scan.get("undecoded", [])[:1]]
    print(f"{name}: peak {int(peak_kib) / 1024:.0f} MiB, {seconds} s, {len(scan['mappings']):,} mappings, gaps {gaps}")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        for case in CASES:
            run("unshare", "--net", sys.executable, __file__, case)
