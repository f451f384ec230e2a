"""How quickly `/ports` answers, alone and beside readers that are slow."""

import json
import socket
import statistics
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from bench.controller import fleet
from bench.controller.meter import Controller, curl, latencies_ms
from bench.controller.shapes import Shape

PAGE = 50
FIRST_PAGE = f"/ports?limit={PAGE}"
# Not a whole number of requests a second, so that they fall at every point of the audit's step.
REQUESTS, RATE = 15, "170/m"
# As many as the controller answers at once.
PAUSED_READERS = 8


def _check_first_page(controller: Controller, shape: Shape) -> None:
    """Every port of the fleet is on every node."""
    page = json.loads(controller.get(FIRST_PAGE))
    total = len(fleet.DAEMONS) + shape.layout.host_ports + shape.layout.udp_sockets + shape.node_ports
    assert (page["total"], len(page["ports"]), page["unreadNodes"]) == (total, min(total, PAGE), []), page["total"]
    for used in page["ports"]:
        nodes = [node for holder in used["holders"] for node in holder["nodes"]]
        assert len(nodes) == len(set(nodes)) == shape.nodes, (used["port"], len(nodes))


def _times(controller: Controller) -> str:
    times = latencies_ms(controller.address + FIRST_PAGE, REQUESTS, RATE)
    return f"median {statistics.median(times):.0f} ms, fastest {min(times):.0f} ms, slowest {max(times):.0f} ms"


@contextmanager
def _paused_readers(controller: Controller) -> Iterator[None]:
    host, port = controller.address.split(":")
    with ExitStack() as readers:
        for _ in range(PAUSED_READERS):
            reader = readers.enter_context(socket.socket())
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.connect((host, int(port)))
            reader.sendall(f"GET /ports HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
            assert reader.recv(12) == b"HTTP/1.1 200"
        yield


def fetch(controller: Controller, path: str) -> str:
    written = curl("--fail", "-o", "/dev/null", "-w", "%{size_download} %{time_total}", controller.address + path)
    size, seconds = written.split()
    return f"{path} {int(size) / 2**20:.1f} MiB in {float(seconds):.2f} s"


def measure(controller: Controller, shape: Shape) -> None:
    print(f"  {FIRST_PAGE}: {_times(controller)}", flush=True)
    _check_first_page(controller, shape)
    if shape.node_ports:
        with _paused_readers(controller):
            print(f"  the same while {PAUSED_READERS} readers of all ports do not read: {_times(controller)}")
    # A tenth of a million sockets is enough to fill several parts.
    largest = f"/ports?limit={shape.layout.udp_sockets // 10}" if shape.layout.udp_sockets else "/ports"
    print("  " + "; ".join(fetch(controller, path) for path in (f"{FIRST_PAGE}&exposed=true", largest)), flush=True)
