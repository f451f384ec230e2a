"""The fleet's Services, their EndpointSlices, and what an agent reports of kube-proxy's rules for them.

A Service has half the replicas of a Deployment as its endpoints. The first ones have a NodePort.
"""

import base64
import hashlib
import itertools
from collections import Counter
from dataclasses import dataclass
from ipaddress import ip_address

from bench.controller import fleet

from harness.api import Object

FIRST_NODE_PORT, GROUPS, ENDPOINTS = 30000, 64, fleet.REPLICAS // 2
WILDCARD, TARGET_PORT = "0.0.0.0", 8080


def _packed(address: str, port: int) -> bytes:
    return port.to_bytes(2, "big") + ip_address(address).packed


@dataclass(frozen=True)
class Rule:
    """One frontend, with its group and digest as in model/src/proxy.rs."""

    address: str
    port: int
    endpoints: tuple[str, ...]
    group: int
    digest: int

    @classmethod
    def of(cls, address: str, port: int, endpoints: list[str]) -> "Rule":
        frontend = b"\0" + _packed(address, port)
        digest = hashlib.sha256(frontend + b"".join(sorted(_packed(each, TARGET_PORT) for each in endpoints))).digest()
        group = hashlib.sha256(frontend).digest()[0] % GROUPS
        return cls(address, port, tuple(endpoints), group, int.from_bytes(digest[1:5], "big") % 2**31)

    def entry(self) -> Object:
        return {
            "frontend": {"port": {"number": self.port, "protocol": "TCP"}, "address": self.address},
            "digest": self.digest,
            "endpointCount": len(self.endpoints),
            "endpoints": [f"{each}:{TARGET_PORT}" for each in self.endpoints],
        }


@dataclass(frozen=True)
class Rules:
    """What a kube-proxy has at one time. Each Service has a list."""

    by_service: list[list[Rule]]
    sums: list[int]

    def replacing(self, number: int, new: list[Rule]) -> "Rules":
        by_service, sums = list(self.by_service), list(self.sums)
        for sign, rules in ((-1, by_service[number]), (1, new)):
            for rule in rules:
                sums[rule.group] = (sums[rule.group] + sign * rule.digest) % 2**31
        by_service[number] = new
        return Rules(by_service, sums)

    def reported(self, request: Object) -> Object:
        """The fields of `status.proxy` in the answer to `request`."""
        groups, expected = request.get("listedGroups", []), set(request.get("expected", []))
        listed = [rule for rules in self.by_service for rule in rules if rule.group in groups] if groups else []
        return {
            "digests": self.sums if self.by_service else [],
            "listedGroups": groups,
            "entries": [rule.entry() for rule in listed if rule.digest not in expected],
            "matching": [rule.digest for rule in listed if rule.digest in expected],
        }


def _cluster_ip(number: int) -> str:
    return f"10.96.{number >> 8}.{number & 255}"


class Services:
    def __init__(self, nodes: int, count: int, node_ports: int) -> None:
        self.nodes, self.count, self.node_ports = nodes, count, node_ports
        # How often the endpoints of each have changed. Every other time, one is missing.
        self.changes: Counter[int] = Counter()
        by_service, sums = [self._rules_of(number) for number in range(count)], [0] * GROUPS
        for rule in itertools.chain(*by_service):
            sums[rule.group] = (sums[rule.group] + rule.digest) % 2**31
        self.rules = Rules(by_service, sums)

    def _places(self, number: int) -> list[tuple[int, int]]:
        run, slot = divmod(number, fleet.PODS_PER_NODE - fleet.HOST_PORTS)
        first = run % (self.nodes // ENDPOINTS) * ENDPOINTS
        return [
            (index, fleet.HOST_PORTS + slot) for index in range(first + self.changes[number] % 2, first + ENDPOINTS)
        ]

    def _metadata(self, number: int) -> Object:
        return {"name": f"service-{number}", "namespace": fleet.app_of(*self._places(number)[0])[0]}

    def service(self, number: int) -> Object:
        port, address = {"port": 80, "targetPort": TARGET_PORT}, _cluster_ip(number)
        index, slot = self._places(number)[0]
        spec = {"selector": {"app": fleet.app_of(index, slot)[1], "half": fleet.half_of(index)}, "ports": [port]}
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
        # A slice that changes while its pods do not is not the work of kube-controller-manager.
        manager = "replay" if self.changes[number] else "endpointslice-controller.k8s.io"
        labels = {"kubernetes.io/service-name": f"service-{number}", "endpointslice.kubernetes.io/managed-by": manager}
        metadata = self._metadata(number) | {"labels": labels}
        return {"metadata": metadata, "addressType": "IPv4", "ports": [{"port": TARGET_PORT}], "endpoints": endpoints}

    def change(self, number: int) -> Object:
        self.changes[number] += 1
        self.rules = self.rules.replacing(number, self._rules_of(number))
        return self.endpoint_slice(number)

    def _rules_of(self, number: int) -> list[Rule]:
        endpoints = [fleet.pod_address(*place) for place in self._places(number)]
        node_ports = [(WILDCARD, FIRST_NODE_PORT + number)] * (number < self.node_ports)
        return [Rule.of(address, port, endpoints) for address, port in [(_cluster_ip(number), 80), *node_ports]]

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
