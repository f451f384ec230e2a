"""Changes to a node's packet rules: to each rule that it has, and new rules at each hook."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from harness.manifests import CONTAINER_PORT
from networks.change import Change, unused_address_near
from networks.connections import NODE_TARGETS
from networks.state import IPTABLES, Entry

HOOKS = ["prerouting", "input", "forward", "output", "postrouting"]
CHAINS = {
    "raw": ["PREROUTING", "OUTPUT"],
    "mangle": [hook.upper() for hook in HOOKS],
    "filter": ["INPUT", "FORWARD", "OUTPUT"],
}
PORTS = ",".join(str(port) for port in (CONTAINER_PORT, *(target.port for target in NODE_TARGETS)))


@dataclass(frozen=True)
class Packets:
    """Some of a connection's packets, and how each program matches them."""

    name: str
    iptables: str
    nftables: str
    sort_of_drop: str = "drop"


REQUESTS = Packets("requests", f"-p tcp -m multiport --dports {PORTS}", f"tcp dport {{ {PORTS} }}")
REPLIES = Packets("replies", f"-p tcp -m multiport --sports {PORTS}", f"tcp sport {{ {PORTS} }}")


def new_rules(links: list[str], tunnel_ports: set[int]) -> Iterator[Change]:
    """Drops, and changes to the tracking and the marks that NAT relies on."""
    outer = [Packets("tunnel packets", f"-p udp --dport {n}", f"udp dport {n}", "outer drop") for n in tunnel_ports]
    for packets in (REQUESTS, REPLIES, *outer):
        yield from _drops(packets)
        notrack = f"-t raw -I PREROUTING {packets.iptables} -j CT --notrack"
        yield from _in_both_families("mangle", f"{packets.name} are not tracked", notrack)
    for link in links:
        for match in (f"-i {link}", f"-o {link}"):
            yield from _in_both_families("drop", f"{match} in filter FORWARD", f"-I FORWARD {match} -j DROP")
    yield from _in_both_families("drop", "the policy of filter FORWARD", "-P FORWARD DROP")
    for chain in CHAINS["mangle"]:
        for mark in ("0x0", "0x4000"):
            rule = f"-t mangle -I {chain} {REQUESTS.iptables} -j MARK --set-mark {mark}"
            yield from _in_both_families("mangle", f"requests get the mark {mark} in {chain}", rule)


def _drops(packets: Packets) -> Iterator[Change]:
    sort = packets.sort_of_drop
    for hook in HOOKS:
        chain = f"chain {hook} {{ type filter hook {hook} priority 10; {packets.nftables} drop; }}"
        yield Change(sort, f"{packets.name} in nftables {hook}", f"nft 'table inet mutation {{ {chain}; }}'")
    for table, chains in CHAINS.items():
        for chain in chains:
            rule = f"-t {table} -I {chain} {packets.iptables} -j DROP"
            yield from _in_both_families(sort, f"{packets.name} in {table} {chain}", rule)


def _in_both_families(sort: str, description: str, arguments: str) -> Iterator[Change]:
    for version, program in IPTABLES.items():
        yield Change(sort, description, f"{program} -w {arguments}", version)


def changed_rules(entry: Entry) -> Iterator[Change]:
    """`entry` is one table of iptables."""
    assert entry.version
    table = entry.details["table"]
    iptables = f"{IPTABLES[entry.version]} -w -t {table}"
    chains: dict[str, list[str]] = {}
    for line in entry.details["rules"]:
        chain, rule = line.split(" ", 1)
        chains.setdefault(chain, []).append(rule)
    for chain, rules in chains.items():
        for change in _chain_changes(table, chain, rules):
            yield replace(change, command=f"{iptables} {change.command}", version=entry.version)


def _chain_changes(table: str, chain: str, rules: list[str]) -> Iterator[Change]:
    """Their commands are arguments for iptables."""
    yield Change(table, f"flush {chain}", f"-F {chain}")
    if table == "nat":
        yield Change(table, f"{chain} accepts everything first", f"-I {chain} -j ACCEPT")
    for number, rule in enumerate(rules, 1):
        yield Change(table, f"delete {chain} {rule}", f"-D {chain} {rule}")
        if found := re.search(r"--to-destination \[?([\w.:]+?)\]?:(\d+)$", rule):
            target, address, port = found[0], found[1], found[2]
            wrong_address = target.replace(address, unused_address_near(address))
            wrong_port = target.removesuffix(port) + "81"
            for wrong in (wrong_address, wrong_port):
                yield Change("nat target", f"{chain} has {wrong}", f"-R {chain} {number} {rule.replace(target, wrong)}")
