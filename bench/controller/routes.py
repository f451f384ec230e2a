"""The fleet's pod network, which has flannel's shape, and what each agent reports of it."""

import base64
import hashlib
from functools import reduce
from operator import xor

from bench.controller import fleet

from harness.api import Object

PARTS, CELLS_OF_A_PART, CELL_BYTES = 4, 12, 6
SKETCH_BYTES = PARTS * CELLS_OF_A_PART * CELL_BYTES
LOW_64_BITS = 2**64 - 1
FORWARDING_OFF = {"extent": "everyone", "cause": "forwardingOff", "text": "net.ipv4.ip_forward = 0"}


def _sketch_of(name: str, value: str) -> int:
    """The sketch of one key, as in model/src/sketch.rs. Sketches are added with XOR."""
    key = hashlib.sha256(f"{name} {value}".encode()).digest()[:4]
    bits = (int.from_bytes(key, "big") + 0x9E3779B97F4A7C15) & LOW_64_BITS
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & LOW_64_BITS
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & LOW_64_BITS
    mixed, cells = (bits ^ (bits >> 31)).to_bytes(8, "big"), bytearray(SKETCH_BYTES)
    for part in range(PARTS):
        start = CELL_BYTES * (part * CELLS_OF_A_PART + mixed[4 + part] % CELLS_OF_A_PART)
        cells[start : start + CELL_BYTES] = key + mixed[:2]
    return int.from_bytes(cells, "big")


class Routes:
    def __init__(self, nodes: int) -> None:
        self.keys = {
            "receivers": [_sketch_of(fleet.pod_range(index), fleet.node_address(index)) for index in range(nodes)],
            "macs": [_sketch_of(fleet.pod_range(index), fleet.tunnel_mac(index)) for index in range(nodes)],
        }
        self.whole = {name: reduce(xor, keys) for name, keys in self.keys.items()}
        # By node, the peer whose route it has lost, and the same as its agent last read it.
        self.lost: dict[int, int] = {}
        self.read: dict[int, int] = {}
        self.not_forwarding: set[int] = set()

    def take_reading(self, index: int) -> None:
        if index in self.lost:
            self.read[index] = self.lost[index]

    def peer_routes(self, index: int) -> Object:
        absent = {index, self.read.get(index, index)}
        held = {name: reduce(xor, (self.keys[name][each] for each in absent), self.whole[name]) for name in self.keys}
        sketches = {name: base64.b64encode(bits.to_bytes(SKETCH_BYTES, "big")).decode() for name, bits in held.items()}
        return sketches | {"subnets": [f"{fleet.node_address(index)}/16"]}

    def pod_network(self, index: int) -> Object:
        tunnel = {"link": "flannel.1", "isUp": True, "mac": fleet.tunnel_mac(index), "vni": 1, "port": 8472}
        ends = {"local": fleet.node_address(index), "address": fleet.pod_range(index).removesuffix("/24")}
        network: Object = {"tunnels": [tunnel | ends], "egress": [{"family": "IPv4", "way": "masqueraded"}]}
        if index in self.not_forwarding:
            pods = [fleet.pod_address(index, slot) for slot in range(fleet.PODS_PER_NODE)]
            network["faults"] = [{"block": FORWARDING_OFF, "flows": ["toPodElsewhere"], "pods": pods}]
        return network
