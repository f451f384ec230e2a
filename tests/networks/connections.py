"""The real connections that every verdict is compared with. They all begin on n1, or enter the cluster there."""

import errno
import itertools
import random
import select
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from harness.network import ANSWER_SECONDS
from networks.state import Stack

ENTRY_NODE = "n1"
ENTRY_ADDRESSES = {4: "10.77.0.11", 6: "fd77::11"}
SECOND_ADDRESSES = {4: "10.77.0.12", 6: "fd77::12"}
# The hub has two addresses in each family. A node reaches the second by its default route, as it does most clients.
HUB_ADDRESSES = {4: "10.77.0.1", 6: "fd77::1"}
OUTSIDE_ADDRESSES = {4: "172.30.0.1", 6: "fd75::1"}
_source_ports = itertools.islice(itertools.cycle(range(32768, 61000)), random.randrange(28000), None)


@dataclass(frozen=True)
class Target:
    name: str
    # `node`, `service`, `pod` or `host`: whose address the client connects to.
    kind: str
    port: int
    pod: str
    node: str


HOST_PORT = Target("hostPort", "node", 8080, "near", "n1")
LOCAL_NODE_PORT = Target("local NodePort", "node", 30001, "near", "n1")
REMOTE_NODE_PORT = Target("remote NodePort", "node", 30002, "far", "n2")
NODE_TARGETS = [HOST_PORT, LOCAL_NODE_PORT, REMOTE_NODE_PORT]
LOCAL_POD, REMOTE_POD = Target("pod near", "pod", 80, "near", "n1"), Target("pod far", "pod", 80, "far", "n2")
LOCAL_SERVICE = Target("Service near", "service", 80, "near", "n1")
REMOTE_SERVICE = Target("Service far", "service", 80, "far", "n2")
# A daemon on the hub.
OUTSIDE = Target("a host outside", "host", 8000, "outside", "hub")
# By client. `near` also calls itself, through its Service.
INSIDE = {
    "beside": [LOCAL_POD, LOCAL_SERVICE],
    "near": [REMOTE_POD, LOCAL_SERVICE, REMOTE_SERVICE],
    ENTRY_NODE: [LOCAL_SERVICE, REMOTE_SERVICE],
}


@dataclass(frozen=True)
class Connection:
    """One that does not name its client is made from the hub's outside address, as `trace` then assumes any such."""

    target: Target
    version: int
    # The address that it is made to.
    address: str
    # The hub, a node or a pod.
    client: str = "hub"
    names_client: bool = True

    def __str__(self) -> str:
        client = f" from {self.client}" if self.client != "hub" else "" if self.names_client else " from any client"
        return f"{self.target.name}{client}, IPv{self.version}"

    @property
    def source(self) -> str:
        """Empty where the client's routes choose it."""
        if self.client != "hub":
            return ""
        return (HUB_ADDRESSES if self.names_client else OUTSIDE_ADDRESSES)[self.version]

    def trace_arguments(self) -> list[str]:
        names = {"node": ENTRY_NODE, "service": f"svc/{self.target.pod}", "pod": f"pod/{self.target.pod}"}
        host = names[self.target.kind] if self.version == 4 else f"[{self.address}]"
        client = self.source or f"{'node' if self.client == ENTRY_NODE else 'pod'}/{self.client}"
        return [f"{host}:{self.target.port}", *(["--client", client] if self.names_client else [])]


def all_connections(addresses: dict[str, dict[str, list[str]]]) -> list[Connection]:
    """`addresses` has, by kind and pod, the IPv4 and the IPv6 address of each pod and Service."""
    connections = []
    for index, version in enumerate((4, 6)):
        for target, names_client in itertools.product(NODE_TARGETS, (True, False)):
            connections.append(Connection(target, version, ENTRY_ADDRESSES[version], names_client=names_client))
        for client, targets in INSIDE.items():
            connections += (Connection(to, version, addresses[to.kind][to.pod][index], client) for to in targets)
    return connections


def further_connections(addresses: dict[str, dict[str, list[str]]], pods: dict[str, str]) -> list[Connection]:
    """From every pod and node to all others, and to the NodePorts of n2. A change that spares these harms nobody."""
    connections = []
    for index, version in enumerate((4, 6)):
        clients = [*pods, *set(pods.values())]
        for client, (name, node) in itertools.product(clients, pods.items()):
            for kind in (kind for kind in ("pod", "service") if name in addresses[kind]):
                target = Target(f"{kind} {name}", kind, 80, name, node)
                connections.append(Connection(target, version, addresses[kind][name][index], client))
        connections += (Connection(OUTSIDE, version, OUTSIDE_ADDRESSES[version], client) for client in pods)
        for target in (LOCAL_NODE_PORT, REMOTE_NODE_PORT):
            at_n2 = replace(target, name=f"NodePort {target.port} of n2")
            connections.append(Connection(at_n2, version, SECOND_ADDRESSES[version]))
    return connections


def connect(stacks: dict[str, Stack], connections: list[Connection], seconds: float) -> dict[Connection, bool]:
    """Whether each is answered by its pod. They are made together, and their handshakes share the `seconds`."""
    with ExitStack() as sockets:
        clients = {each: stacks[each.client].inside(partial(_start, each)) for each in connections}
        for client in clients.values():
            sockets.enter_context(client)
        deadline = time.monotonic() + seconds
        return {each: _answer(client, deadline) == each.target.pod for each, client in clients.items()}


def _start(connection: Connection) -> socket.socket:
    client = socket.socket(socket.AF_INET if connection.version == 4 else socket.AF_INET6)
    client.setblocking(False)
    while True:
        try:
            client.bind((connection.source, next(_source_ports)))
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    client.connect_ex((connection.address, connection.target.port))
    return client


def _answer(client: socket.socket, deadline: float) -> str | None:
    handshake = select.poll()
    handshake.register(client, select.POLLOUT)
    if not handshake.poll(max(0, deadline - time.monotonic()) * 1000):
        return None
    client.settimeout(ANSWER_SECONDS)
    try:
        return client.recv(256).decode()
    except OSError:
        return None
