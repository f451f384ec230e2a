"""The state of a network namespace, as a set of entries that can be listed, compared and put back."""

import ctypes
import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from harness.api import Object
from harness.network import CLONE_NEWNET

T = TypeVar("T")
# The agent reaches the API server through these, so they are never listed, and never changed.
MANAGEMENT_LINK, MANAGEMENT_TABLE = "mgmt0", "76"
# In the order in which they can be made.
KINDS = ["link", "attribute", "port", "setting", "address", "route", "rule", "neighbour", "fdb", "iptables", "nftables"]
IPTABLES = {4: "iptables", 6: "ip6tables"}
# The settings that bear on a packet's way and belong to the namespace, with the values to try.
SETTINGS = {
    "ipv4/conf/*/forwarding": "01",
    "ipv4/conf/*/rp_filter": "012",
    "ipv4/conf/*/accept_local": "01",
    "ipv4/conf/*/arp_filter": "01",
    "ipv4/conf/*/arp_ignore": "028",
    "ipv4/conf/*/proxy_arp": "01",
    "ipv4/conf/*/route_localnet": "01",
    "ipv6/conf/*/forwarding": "01",
    "ipv6/conf/*/disable_ipv6": "01",
    "bridge/bridge-nf-call-iptables": "01",
    "bridge/bridge-nf-call-ip6tables": "01",
}
# No command adds an IPv6 route with metric 0. It comes back when its link is restarted and gets its addresses again.
MADE_BY_THE_KERNEL = "true"
PORT_FLAGS = ["hairpin", "isolated", "learning", "flood", "mcast_flood"]


@dataclass(frozen=True)
class Entry:
    """One thing that the kernel holds. `make` and `remove` are shell commands; a value has nothing to remove."""

    kind: str
    make: str
    remove: str = ""
    link: str = field(default="", compare=False)
    version: int | None = field(default=None, compare=False)
    details: Object = field(default_factory=dict, compare=False, repr=False)


class Stack:
    """The network namespace of the hub, a node or a pod. One thread stays inside it, and starts its commands."""

    def __init__(self, name: str, path: Path, node: str = "") -> None:
        self.name, self.path, self.node = name, path, node or name
        self.is_pod = bool(node)
        self._thread = ThreadPoolExecutor(1, initializer=self._enter)

    def _enter(self) -> None:
        with self.path.open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def inside(self, work: Callable[[], T]) -> T:
        return self._thread.submit(work).result()

    def run(self, *command: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
        return self.inside(
            lambda: subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120, check=False)
        )

    def output(self, *command: str, stdin: str = "") -> str:
        result = self.run(*command, stdin=stdin)
        assert result.returncode == 0, f"{command} failed in {self.name}: {result.stderr}"
        return result.stdout

    def ip(self, version: int, *queries: str) -> list[list[Object]]:
        """The answer to each query, from one process. `link show` must come last, as it changes the family."""
        answers = self.output("ip", f"-{version}", "-details", "-json", "-batch", "-", stdin="\n".join(queries) + "\n")
        return [json.loads(answer) for answer in answers.splitlines()]

    def forget(self) -> None:
        """Drop what the kernel has learned, so that the next connection shows the steady state."""
        links = "all" if self.name != "hub" else "dev br0"
        self.output("ip", "-batch", "-", stdin=f"neigh flush {links}\nroute flush cache\n")
        if not self.is_pod and self.name != "hub":
            self.output("conntrack", "--flush")

    def entries(self) -> list[Entry]:
        queries = ("address show", "route show table all", "rule show", "neigh show nud permanent")
        *ipv4, links = self.ip(4, *queries, "link show")
        entries = [entry for link in links for entry in _link_entries(link)]
        for version, (addresses, routes, rules, neighbours) in ((4, ipv4), (6, self.ip(6, *queries))):
            entries += _address_entries(version, addresses)
            # The kernel alone keeps the anycast routes, and does not make a deleted one again.
            entries += (_route_entry(version, route) for route in routes if route["type"] != "anycast")
            entries += (_rule_entry(version, rule) for rule in rules if rule.get("table") != MANAGEMENT_TABLE)
            entries += (_neighbour_entry(version, neighbour) for neighbour in neighbours)
        entries += self.inside(lambda: list(_setting_entries()))
        if not self.is_pod:
            entries += _fdb_entries(json.loads(self.output("bridge", "-json", "fdb", "show")))
            entries += _nftables_entries(self.output("nft", "list", "tables", "inet"))
            for version, program in IPTABLES.items():
                entries += _iptables_entries(version, self.output(f"{program}-save"))
        return sorted((entry for entry in entries if entry.link != MANAGEMENT_LINK), key=_order)

    def restore(self, wanted: list[Entry]) -> None:
        """The kernel makes and removes entries along with others, so a command may fail, and it takes some rounds."""
        for attempt in range(40):
            present = self.entries()
            surplus = [entry for entry in reversed(present) if entry not in wanted]
            missing = [entry for entry in wanted if entry not in present]
            if not surplus and not missing:
                return
            commands = [entry.remove for entry in surplus] + [entry.make for entry in missing]
            # After a link has come up, the kernel may take two seconds to make them.
            if attempt % 15 == 0 and all(entry.make == MADE_BY_THE_KERNEL for entry in missing):
                links = {entry.link for entry in missing}
                commands += (f"ip link set {link} down; ip link set {link} up" for link in links)
            self.run("sh", "-c", "\n".join(commands))
            time.sleep(min(0.05 * attempt, 0.3))
        raise AssertionError(
            f"{self.name} cannot be put back, so take the lab down. It has {surplus}, and lacks {missing}"
        )


def _order(entry: Entry) -> tuple[int, bool, bool]:
    """A setting for `all` overwrites those of the links, and a next hop needs a route to it."""
    return KINDS.index(entry.kind), entry.link != "all", "gateway" in entry.details


def link_kind(link: Object) -> str:
    return str(link.get("linkinfo", {}).get("info_kind", ""))


def link_command(link: Object, **changes: int) -> str:
    """Makes a bridge or a VXLAN link like this one."""
    command = f"ip link add {link['ifname']} address {link['address']} mtu {link['mtu']} type {link_kind(link)}"
    if link_kind(link) != "vxlan":
        return command
    data = link["linkinfo"]["info_data"] | changes
    local = data.get("local") or data["local6"]
    learning = "learning" if data["learning"] else "nolearning"
    return f"{command} id {data['id']} local {local} dev {data['link']} dstport {data['port']} {learning}"


def _link_entries(link: Object) -> Iterator[Entry]:
    name = link["ifname"]

    def entry(kind: str, words: str, remove: str = "", **details: object) -> Entry:
        return Entry(kind, f"ip link set {name} {words}", remove, name, None, link | details)

    if link_kind(link) in ("bridge", "vxlan"):
        yield Entry("link", link_command(link), f"ip link del {name}", name, None, link)
    yield entry("attribute", f"address {link['address']}", attribute="address")
    yield entry("attribute", "arp off" if "NOARP" in link["flags"] else "arp on", attribute="arp")
    yield entry("attribute", "up" if "UP" in link["flags"] else "down", attribute="state")
    if "master" in link:
        port = link["linkinfo"]["info_slave_data"]
        yield entry("port", f"master {link['master']}", attribute="master")
        yield entry("port", f"type bridge_slave state {3 if port['state'] == 'forwarding' else 0}", attribute="state")
        for flag in PORT_FLAGS:
            yield entry("port", f"type bridge_slave {flag} {'on' if port[flag] else 'off'}", attribute=flag)


def _address_entries(version: int, links: Iterable[Object]) -> Iterator[Entry]:
    for link in links:
        for address in link["addr_info"]:
            words = f"{address['local']}/{address['prefixlen']} dev {link['ifname']}"
            extra = f" broadcast {address['broadcast']}" if "broadcast" in address else ""
            make = f"ip address add {words}{extra}{' nodad' if version == 6 else ''}"
            yield Entry("address", make, f"ip address del {words}", link["ifname"], version, address)


def _fields(subject: Object, **keywords: str) -> str:
    """For each field that `subject` has, its keyword and value."""
    return " ".join(f"{keyword} {subject[name]}" for name, keyword in keywords.items() if name in subject)


def _route_entry(version: int, route: Object) -> Entry:
    fields = _fields(route, gateway="via", dev="dev", table="table", protocol="proto", scope="scope", metric="metric")
    words = f"{route['type']} {route['dst']} {fields} {_fields(route, prefsrc='src')}".strip()
    make = f"ip -{version} route append {words}{' onlink' if 'onlink' in route['flags'] else ''}"
    if version == 6 and route["metric"] == 0:
        make = MADE_BY_THE_KERNEL
    return Entry("route", make, f"ip -{version} route del {words}", route.get("dev", ""), version, route)


def _rule_entry(version: int, rule: Object) -> Entry:
    words = _fields(
        rule, priority="pref", iif="iif", fwmark="fwmark", table="lookup", action="type", protocol="protocol"
    )
    for end, keyword in (("src", "from"), ("dst", "to")):
        if end in rule:
            words += f" {keyword} {rule[end]}" + (f"/{rule[end + 'len']}" if end + "len" in rule else "")
    remove = f"ip -{version} rule del pref {rule['priority']}"
    return Entry("rule", f"ip -{version} rule add {words}", remove, "", version, rule)


def _neighbour_entry(version: int, neighbour: Object) -> Entry:
    words = f"{neighbour['dst']} dev {neighbour['dev']}"
    make = f"ip neigh replace {words} lladdr {neighbour['lladdr']} nud permanent"
    return Entry("neighbour", make, f"ip neigh del {words}", neighbour["dev"], version, neighbour)


def _setting_entries() -> Iterator[Entry]:
    for pattern, values in SETTINGS.items():
        for path in Path("/proc/sys/net").glob(pattern):
            value = path.read_text().strip()
            link = path.parent.name if "*" in pattern else ""
            version = 6 if "6" in pattern else 4
            details = {"path": str(path), "value": value, "values": values}
            yield Entry("setting", f"echo {value} >{path}", "", link, version, details)


def _fdb_entries(entries: Iterable[Object]) -> Iterator[Entry]:
    """Only those that someone has set: a tunnel's peers, and a bridge's static entries."""
    for entry in entries:
        words = f"{entry['mac']} dev {entry['ifname']}"
        if "dst" in entry:
            words += f" dst {entry['dst']} self permanent"
        elif entry["state"] == "static":
            words += " master static"
        else:
            continue
        yield Entry("fdb", f"bridge fdb replace {words}", f"bridge fdb del {words}", entry["ifname"], None, entry)


def _nftables_entries(listing: str) -> Iterator[Entry]:
    for table in listing.splitlines():
        yield Entry("nftables", f"nft add {table}", f"nft delete {table}")


def _iptables_entries(version: int, dump: str) -> Iterator[Entry]:
    """Each table is one entry, because the order of its rules counts. An empty table is like none."""
    program = IPTABLES[version]
    for table, body in re.findall(r"(?ms)^\*(\w+)\n(.*?)^COMMIT", dump):
        rules = re.findall(r"(?m)^-A (.*)", body)
        if rules:
            body = re.sub(r"(?m) \[\d+:\d+\]$", " [0:0]", body)
            make = f"{program}-restore --wait <<'END'\n*{table}\n{body}COMMIT\nEND"
            yield Entry("iptables", make, f"{program} -w -t {table} -F", "", version, {"table": table, "rules": rules})
