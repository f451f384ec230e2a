"""The fleet's Services, their EndpointSlices, and what an agent reports of kube-proxy's rules for them.

A Service has half the replicas of a Deployment as its endpoints. The first ones have a NodePort.
"""

import base64
import hashlib
from collections import Counter
from ipaddress import ip_address

from bench.controller import fleet

from harness.api import Object

FIRST_NODE_PORT, GROUPS, ENDPOINTS = 30000, 64, fleet.REPLICAS // 2
WILDCARD, TARGET_PORT = "0.0.0.0", 8080


def _packed(address: str, port: int) -> bytes:
    return port.to_bytes(2, "big") + ip_address(address).packed


class Services:
    def __init__(self, nodes: int, count: int, node_ports: int) -> None:
        self.nodes, self.count, self.node_ports = nodes, count, node_ports
        # How often the endpoints of each have changed. Every other time, one is missing.
        self.changes: Counter[int] = Counter()
        self.digests = [self._digest(number) for number in range(node_ports)]

    def _places(self, number: int) -> list[tuple[int, int]]:
        run, slot = divmod(number, fleet.PODS_PER_NODE - fleet.HOST_PORTS)
        first = run % (self.nodes // ENDPOINTS) * ENDPOINTS
        return [
            (index, fleet.HOST_PORTS + slot) for index in range(first + self.changes[number] % 2, first + ENDPOINTS)
        ]

    def _metadata(self, number: int) -> Object:
        return {"name": f"service-{number}", "namespace": fleet.app_of(*self._places(number)[0])[0]}

    def service(self, number: int) -> Object:
        port, address = {"port": 80, "targetPort": TARGET_PORT}, f"10.96.{number >> 8}.{number & 255}"
        spec = {"selector": {"app": fleet.app_of(*self._places(number)[0])[1]}, "ports": [port]}
        if number < self.node_ports:
            spec |= {"type": "NodePort", "ports": [port | {"nodePort": FIRST_NODE_PORT + number}]}
        return {"metadata": self._metadata(number), "spec": spec | {"clusterIP": address, "clusterIPs": [address]}}

    def endpoint_slice(self, number: int) -> Object:
        endpoints = [
            {
                "addresses": [fleet.pod_address(*place)],
                "conditions": {"ready": True, "serving": True, "terminating": False},
                "nodeName": fleet.node_name(place[0]),
                "targetRef": {"kind": "Pod", **fleet.identity(*place, 0)},
            }
            for place in self._places(number)
        ]
        metadata = self._metadata(number) | {"labels": {"kubernetes.io/service-name": f"service-{number}"}}
        return {"metadata": metadata, "addressType": "IPv4", "ports": [{"port": TARGET_PORT}], "endpoints": endpoints}

    def change(self, number: int) -> Object:
        self.changes[number] += 1
        self.digests[number] = self._digest(number)
        return self.endpoint_slice(number)

    def _digest(self, number: int) -> tuple[int, int]:
        """The NodePort's group and digest, as in model/src/proxy.rs."""
        frontend = b"\0" + _packed(WILDCARD, FIRST_NODE_PORT + number)
        endpoints = sorted(_packed(fleet.pod_address(*place), TARGET_PORT) for place in self._places(number))
        digest = hashlib.sha256(frontend + b"".join(endpoints)).digest()
        return hashlib.sha256(frontend).digest()[0] % GROUPS, int.from_bytes(digest[1:5], "big") % 2**31

    def reported(self, request: Object) -> Object:
        """The fields of `status.proxy` in the answer to `request`."""
        left_out, sums = request.get("leftOut", []), [0] * GROUPS
        skipped = {each["port"]["number"] - FIRST_NODE_PORT for each in left_out}
        for number, (group, digest) in enumerate(self.digests):
            sums[group] = (sums[group] + digest * (number not in skipped)) % 2**31
        return {"digests": sums, "leftOut": left_out}

    def packed_node_ports(self) -> list[Object]:
        bits = (2**self.node_ports - 1).to_bytes(self.node_ports // 8 + 1, "little")
        place = {"priority": -100, "chain": 0, "rank": 0}
        mapping = {
            "port": {"number": 0, "protocol": "TCP"},
            "address": WILDCARD,
            "datapath": "iptables-nft",
            "origin": {"nodePort": {}},
            "prerouting": place,
            "output": place,
            "location": "nat/KUBE-NODEPORTS",
        }
        ports = {"protocol": "TCP", "first": FIRST_NODE_PORT, "bits": base64.b64encode(bits).decode()}
        return [{"ports": ports, "mappings": [mapping]}]
