"""Writes the fleet's largest objects cheaply, so that the stand-in leaves the machine to the controller."""

import base64
import functools
import json
import zlib
from collections.abc import Callable

from harness.api import Object

FIRST_UDP_PORT = 20_000


def pod_template(pod: Object) -> str:
    """The pod as JSON, with a placeholder for each value in which its replicas differ."""
    metadata = pod["metadata"]
    text = json.dumps(pod | {"metadata": metadata | {"resourceVersion": "%(version)s"}})
    own = {
        "name": metadata["name"],
        "uid": metadata["uid"],
        "node": pod["spec"]["nodeName"],
        "address": pod["status"]["podIP"],
    }
    for key, value in own.items():
        text = text.replace(f'"{value}"', f'"%({key})s"')
    return text


@functools.cache
def _deflater_after_listeners(others: str, udp_sockets: int) -> Callable[[bytes], bytes]:
    """Deflates the sockets once, for all reports that begin with them."""
    relay = {"name": "turnserver", "pid": 812, "unit": "coturn.service"}
    ports = ({"number": FIRST_UDP_PORT + offset, "protocol": "UDP"} for offset in range(udp_sockets))
    of_relay: list[Object] = [
        {"port": port, "address": "0.0.0.0", "state": "listening", "process": relay} for port in ports
    ]
    listeners = sorted([*json.loads(others), *of_relay], key=lambda socket: socket["port"]["number"])
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    start = deflater.compress(b'{"listeners": ' + json.dumps(listeners).encode()) + deflater.flush(zlib.Z_SYNC_FLUSH)

    def finish(rest: bytes) -> bytes:
        copy = deflater.copy()
        return start + copy.compress(rest) + copy.flush()

    return finish


def deflated_with_udp_sockets(status: Object, udp_sockets: int) -> Object:
    """A report's status with these further sockets, as an agent writes one that is too large for plain JSON."""
    finish = _deflater_after_listeners(json.dumps(status["listeners"]), udp_sockets)
    rest = json.dumps({key: value for key, value in status.items() if key != "listeners"})
    deflated = base64.b64encode(finish(b", " + rest[1:].encode())).decode()
    return {"format": 2, "observedGeneration": status["observedGeneration"], "deflated": deflated}
