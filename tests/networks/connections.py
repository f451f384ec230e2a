"""The real connections that every verdict is compared with. They all enter the cluster at n1."""

import errno
import itertools
import random
import select
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass

from harness.network import ANSWER_SECONDS
from networks.state import Stack

ENTRY_NODE = "n1"
ENTRY_ADDRESSES = {4: "10.77.0.11", 6: "fd77::11"}
# The hub has two addresses in each family. A node reaches the second by its default route, as it does most clients.
HUB_ADDRESSES = {4: "10.77.0.1", 6: "fd77::1"}
OUTSIDE_ADDRESSES = {4: "172.30.0.1", 6: "fd75::1"}
_source_ports = itertools.islice(itertools.cycle(range(32768, 61000)), random.randrange(28000), None)


@dataclass(frozen=True)
class Target:
    name: str
    port: int
    pod: str
    node: str


HOST_PORT = Target("hostPort", 8080, "near", "n1")
LOCAL_NODE_PORT = Target("local NodePort", 30001, "near", "n1")
REMOTE_NODE_PORT = Target("remote NodePort", 30002, "far", "n2")
TARGETS = [HOST_PORT, LOCAL_NODE_PORT, REMOTE_NODE_PORT]


@dataclass(frozen=True)
class Connection:
    """One that does not name its client is made from the hub's outside address, as `trace` then assumes any such."""

    target: Target
    version: int
    names_client: bool = True

    def __str__(self) -> str:
        return f"{self.target.name}, IPv{self.version}" + ("" if self.names_client else ", any client")

    @property
    def client(self) -> str:
        return (HUB_ADDRESSES if self.names_client else OUTSIDE_ADDRESSES)[self.version]

    def trace_arguments(self) -> list[str]:
        host = ENTRY_NODE if self.version == 4 else f"[{ENTRY_ADDRESSES[6]}]"
        return [f"{host}:{self.target.port}", *(["--client", self.client] if self.names_client else [])]


CONNECTIONS = [Connection(*each) for each in itertools.product(TARGETS, (4, 6), (True, False))]


def connect(hub: Stack, connections: list[Connection], seconds: float) -> dict[Connection, bool]:
    """Whether each is answered by its pod. They are made together, and their handshakes share the `seconds`."""
    with ExitStack() as sockets:
        clients = hub.inside(lambda: {each: sockets.enter_context(_start(each)) for each in connections})
        deadline = time.monotonic() + seconds
        return {each: _answer(client, deadline) == each.target.pod for each, client in clients.items()}


def _start(connection: Connection) -> socket.socket:
    client = socket.socket(socket.AF_INET if connection.version == 4 else socket.AF_INET6)
    client.setblocking(False)
    while True:
        try:
            client.bind((connection.client, next(_source_ports)))
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    client.connect_ex((ENTRY_ADDRESSES[connection.version], connection.target.port))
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
