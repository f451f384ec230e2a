"""Every single change that a namespace's own state suggests. Nothing here knows which of them does harm."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import ip_address

from networks.change import Change, unused_address_near
from networks.cluster import NODES, Cluster
from networks.netfilter import changed_rules, new_rules
from networks.state import IPTABLES, Entry, Stack, link_command, link_kind

# The steps of a trace at which each sort of change rightly shows. The kernel removes a link's routes with the link or
# its address, and a setting has no step of its own.
STEPS = {
    "route": {"route"},
    "local route": {"route", "address"},
    "policy rule": {"route", "address"},
    "link": {"link", "route", "address"},
    "tunnel": {"link", "route"},
    "address": {"address", "link", "route"},
    "bridge port": {"link"},
    "neighbour": {"route", "link"},
    "fdb": {"route", "link"},
    "setting": {"route", "link", "address"},
    "nat": {"nat", "service"},
    "nat target": {"nat", "service", "socket"},
    "mangle": {"nat", "firewall"},
    "filter": {"firewall"},
    "drop": {"firewall"},
    "outer drop": {"firewall"},
}
# These may also break the way of a tunnel's outer packets.
SORTS_THAT_MAY_SHOW_AT_A_TUNNEL = set(STEPS) - {"bridge port", "nat", "nat target", "mangle", "filter", "drop"}
UNUSED_MAC, SPARE_TABLE = "02:00:00:00:00:99", 100


@dataclass(frozen=True)
class Mutation:
    """Its name is the same in every lab of a network."""

    name: str
    stack: Stack
    change: Change

    @property
    def steps(self) -> set[str]:
        sort = self.change.sort
        return STEPS[sort] | ({"tunnel"} if sort in SORTS_THAT_MAY_SHOW_AT_A_TUNNEL else set())

    @property
    def nodes(self) -> list[str]:
        """Where the two ends of a tunnel disagree, either may be named."""
        return NODES if self.change.sort == "tunnel" else [self.stack.node]


def mutations(cluster: Cluster) -> list[Mutation]:
    named = {}
    for stack in cluster.stacks:
        for change in Mutator(cluster, stack).changes():
            family = f" IPv{change.version}" if change.version else ""
            name = _stable_name(cluster, f"{stack.name}{family} {change.sort}: {change.description}")
            named[name] = Mutation(name, stack, change)
    return [named[name] for name in sorted(named)]


def _stable_name(cluster: Cluster, name: str) -> str:
    for pod in cluster.pods.values():
        name = name.replace(pod.link, f"veth-{pod.name}")
    name = re.sub(r' -m comment --comment ("(\\.|[^"])*"|\S+)', "", name)
    name = re.sub(r"(CNI-DN)-\w+", r"\1", name)
    name = re.sub(r"(10\.96\.[\d.]+|fd96::\w+)/\d+", "CLUSTER-IP", name)
    return re.sub(r"fe80::\w[\w:]+", "LINK-LOCAL", name)


class Mutator:
    """In a pod it leaves alone what the agent has no right to read: the firewall, policy rules and IPv6 neighbours."""

    def __init__(self, cluster: Cluster, stack: Stack) -> None:
        self.stack, self.entries = stack, cluster.healthy[stack.name]
        self.all_pods = list(cluster.pods.values())
        self.own_pods = [pod for pod in self.all_pods if pod.stack.node == stack.name]
        self.links = {entry.link: entry.details for entry in self.of_kind("attribute")}
        self.idle_links = [pod.link for pod in self.own_pods if pod.stack not in cluster.stacks]
        self.node_addresses = [
            address for node in map(cluster.lab.node, NODES) for address in (node.address, node.address6)
        ]

    def of_kind(self, kind: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind == kind]

    def in_use(self, kind: str) -> list[Entry]:
        return [entry for entry in self.of_kind(kind) if entry.link not in self.idle_links]

    def changes(self) -> Iterator[Change]:
        sources = [self.routes, self.link_changes, self.addresses, self.neighbours, self.settings]
        if not self.stack.is_pod:
            sources += [self.host_routes, self.policy_rules, self.bridge_ports, self.fdb, self.packet_rules]
        for source in sources:
            yield from source()

    def gateway(self, version: int | None) -> str:
        defaults = (route for route in self.of_kind("route") if route.details["dst"] == "default")
        return str(next(route.details["gateway"] for route in defaults if route.version == version))

    def main_routes(self) -> list[Entry]:
        routes = [route for route in self.in_use("route") if route.details["table"] == "main"]
        return [route for route in routes if not route.details["dst"].startswith("fe80")]

    def routes(self) -> Iterator[Change]:
        for route in self.in_use("route"):
            sort = "route" if route.details["table"] == "main" else "local route"
            yield Change(sort, f"delete {_route_name(route)}", route.remove, route.version)
        for route in self.main_routes():
            for description, kind, way in self._wrong_ways(route):
                metric = route.details.get("metric", 0)
                command = f"ip -{route.version} route replace {kind} {route.details['dst']} metric {metric} {way}"
                yield Change("route", f"{_route_name(route)} {description}", command, route.version)

    def _wrong_ways(self, route: Entry) -> Iterator[tuple[str, str, str]]:
        for kind in ("blackhole", "unreachable"):
            if kind != route.details["type"]:
                yield f"becomes {kind}", kind, ""
        if route.details["type"] != "unicast":
            return
        nobody = unused_address_near(route.details.get("gateway") or route.details["dst"])
        yield "goes via an unused address", "unicast", f"via {nobody} dev {route.link} onlink"
        if route.details["dst"] != "default":
            yield "goes via the default gateway", "unicast", f"via {self.gateway(route.version)}"
        for name, link in self.links.items():
            if name != route.link and "master" not in link:
                yield f"goes to the link {name}", "unicast", f"dev {name}"

    def host_routes(self) -> Iterator[Change]:
        """A route to one address hides the healthy one, which stays in place."""
        pod_addresses = [address for pod in self.all_pods for address in pod.addresses]
        for address in (*pod_addresses, *self.node_addresses):
            version = ip_address(address).version
            yield Change("route", f"add blackhole {address}", f"ip route add blackhole {address} metric 1", version)

    def policy_rules(self) -> Iterator[Change]:
        for rule in self.of_kind("rule"):
            yield Change("policy rule", f"delete lookup {rule.details['table']}", rule.remove, rule.version)
        for version in IPTABLES:
            ranges = [route.details["dst"] for route in self.main_routes() if route.version == version]
            selectors = ["from all", "fwmark 0x4000", *(f"iif {name}" for name in self._routed_links())]
            selectors += (f"{end} {each}" for each in ranges if each != "default" for end in ("from", "to"))
            ip = f"ip -{version}"
            fill_table = f"{ip} route replace default via {self.gateway(version)} dev eth0 onlink table {SPARE_TABLE}"
            for selector in selectors:
                add = f"{ip} rule add pref 100 {selector}"
                for description, command in (
                    ("is prohibited", f"{add} prohibit"),
                    ("looks in an empty table", f"{add} lookup {SPARE_TABLE + 1}"),
                    ("goes via the default gateway", f"{fill_table}; {add} lookup {SPARE_TABLE}"),
                ):
                    yield Change("policy rule", f"{selector} {description}", command, version)

    def _routed_links(self) -> list[str]:
        return [name for name, link in self.links.items() if "master" not in link and name not in self.idle_links]

    def link_changes(self) -> Iterator[Change]:
        for name, link in self.links.items():
            yield Change("link", f"{name} is down", f"ip link set {name} down")
            if name != "lo":
                yield Change("link", f"{name} has ARP off", f"ip link set {name} arp off")
                sort = "tunnel" if link_kind(link) == "vxlan" else "link"
                yield Change(
                    sort, f"{name} has a new MAC", self._rebuilt(name, f"ip link set {name} address {UNUSED_MAC}")
                )
        for entry in self.of_kind("link"):
            name, link = entry.link, entry.details
            yield Change("link", f"delete {name}", entry.remove)
            yield Change("link", f"recreate {name} empty", f"{entry.remove}; {entry.make}; ip link set {name} up")
            if link_kind(link) == "vxlan":
                for field in ("id", "port"):
                    other = link_command(link, **{field: link["linkinfo"]["info_data"][field] + 1})
                    command = self._rebuilt(name, f"{entry.remove}; {other}; ip link set {name} up")
                    yield Change("tunnel", f"recreate {name} with another {field}", command)

    def _rebuilt(self, link: str, command: str) -> str:
        """`command`, and then the link's entries again, of which the kernel may have kept or remade some."""
        entries = [entry for kind in ("address", "route", "neighbour", "fdb") for entry in self.of_kind(kind)]
        return "; ".join([command, *(f"{entry.make} || true" for entry in entries if entry.link == link)])

    def addresses(self) -> Iterator[Change]:
        for entry in self.in_use("address"):
            address, length = entry.details["local"], entry.details["prefixlen"]
            yield Change("address", f"delete {address} from {entry.link}", entry.remove, entry.version)
            if entry.details["scope"] == "global":
                add = f"ip address add {unused_address_near(address)}/{length} dev {entry.link}"
                command = f"{entry.remove}; {add}{' nodad' if entry.version == 6 else ''}"
                yield Change("address", f"replace {address} on {entry.link}", command, entry.version)

    def bridge_ports(self) -> Iterator[Change]:
        for entry in self.of_kind("port"):
            attribute = entry.details["attribute"]
            opposite = "off" if entry.make.endswith(" on") else "on"
            flag = f"type bridge_slave {attribute} {opposite}"
            words = {"master": "nomaster", "state": "type bridge_slave state 0"}.get(attribute, flag)
            description = f"{entry.link} {words.removeprefix('type bridge_slave ')}"
            yield Change("bridge port", description, f"ip link set {entry.link} {words}")

    def neighbours(self) -> Iterator[Change]:
        for entry in self.of_kind("neighbour"):
            yield Change("neighbour", f"delete {entry.details['dst']}", entry.remove, entry.version)
        next_hops = {
            (route.details["gateway"], route.link) for route in self.main_routes() if "gateway" in route.details
        }
        for pod in self.own_pods:
            next_hops |= {(address, self.links[pod.link].get("master", pod.link)) for address in pod.addresses}
        if not self.stack.is_pod:
            next_hops |= {(address, "eth0") for address in self.node_addresses}
        for address, link in next_hops:
            version = ip_address(address).version
            if version == 4 or not self.stack.is_pod:
                command = f"ip neigh replace {address} dev {link} lladdr {UNUSED_MAC} nud permanent"
                yield Change("neighbour", f"{address} on {link} has a wrong MAC", command, version)

    def fdb(self) -> Iterator[Change]:
        for entry in self.of_kind("fdb"):
            peer = entry.details["dst"]
            yield Change("fdb", f"delete {peer} from {entry.link}", entry.remove)
            for wrong in (unused_address_near(peer), self.gateway(ip_address(peer).version)):
                yield Change("fdb", f"{peer} on {entry.link} becomes {wrong}", entry.make.replace(peer, wrong))
        ports = [name for name, link in self.links.items() if "master" in link]
        for pod in self.own_pods:
            for port in ports:
                command = f"bridge fdb replace {pod.mac} dev {port} master static sticky"
                yield Change("fdb", f"the MAC of {pod.name} is fixed to {port}", command)

    def settings(self) -> Iterator[Change]:
        for entry in self.in_use("setting"):
            path = entry.details["path"]
            if entry.link not in ("default", "lo"):
                for value in set(entry.details["values"]) - {entry.details["value"]}:
                    description = f"{path.removeprefix('/proc/sys/net/')} = {value}"
                    yield Change("setting", description, f"echo {value} >{path}", entry.version)

    def packet_rules(self) -> Iterator[Change]:
        for table in self.of_kind("iptables"):
            yield from changed_rules(table)
        tunnels = [link["linkinfo"]["info_data"] for link in self.links.values() if link_kind(link) == "vxlan"]
        yield from new_rules(self._routed_links(), {tunnel["port"] for tunnel in tunnels})


def _route_name(route: Entry) -> str:
    kind = "" if route.details["type"] == "unicast" else f"{route.details['type']} "
    return f"{kind}{route.details['dst']}" + (f" dev {route.link}" if route.link else "")
