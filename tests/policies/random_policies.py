"""Random pods and NetworkPolicies. They draw on few labels and ports, so that rules often match and often just miss."""

from collections.abc import Sequence
from random import Random

from harness.api import Object

NAMESPACES = ["shop", "ops", "data"]
NAMESPACE_NAME = "kubernetes.io/metadata.name"
POD_LABELS = {"role": ["web", "api", "db"], "tier": ["front", "back"]}
NAMESPACE_LABELS = {"team": ["red", "blue"], "stage": ["test", "live"]}
PORTS = [79, 80, 81, 82]
PORT_NAMES = ["http", "admin"]


class Generator:
    """`blocks` are the ipBlocks to choose from, each with the ranges that it may leave out."""

    def __init__(self, seed: int, blocks: dict[str, list[str]], protocols: Sequence[str]) -> None:
        self.random, self.blocks, self.protocols = Random(seed), blocks, protocols

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def labels(self, choices: dict[str, list[str]]) -> dict[str, str]:
        return {key: self.random.choice(values) for key, values in choices.items() if self.chance(0.8)}

    def namespace(self, name: str) -> Object:
        labels = self.labels(NAMESPACE_LABELS) | {NAMESPACE_NAME: name}
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}

    def container_ports(self) -> list[Object]:
        """One name is another port in each pod."""
        numbered = zip(PORT_NAMES, self.random.sample(PORTS, len(PORT_NAMES)), strict=True)
        return [
            {"name": name, "containerPort": number, "protocol": self.random.choice(self.protocols)}
            for name, number in numbered
            if self.chance(0.8)
        ]

    def selector(self, choices: dict[str, list[str]]) -> Object:
        selector: Object = {}
        if self.chance(0.4):
            key = self.random.choice(list(choices))
            selector["matchLabels"] = {key: self.random.choice(choices[key])}
        if self.chance(0.4):
            selector["matchExpressions"] = [self.expression(choices) for _ in range(self.random.randint(1, 2))]
        return selector

    def expression(self, choices: dict[str, list[str]]) -> Object:
        key, operator = self.random.choice(list(choices)), self.random.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        if operator in ("In", "NotIn"):
            values = self.random.sample(choices[key], self.random.randint(1, 2))
            return {"key": key, "operator": operator, "values": values}
        return {"key": key, "operator": operator}

    def peer(self) -> Object:
        sort = self.random.choice(["pods", "namespaces", "both", "block"])
        peer: Object = {}
        if sort in ("pods", "both"):
            peer["podSelector"] = self.selector(POD_LABELS)
        if sort in ("namespaces", "both"):
            peer["namespaceSelector"] = self.selector(NAMESPACE_LABELS | {NAMESPACE_NAME: NAMESPACES})
        if sort == "block":
            cidr = self.random.choice(list(self.blocks))
            holes = [hole for hole in self.blocks[cidr] if self.chance(0.4)]
            peer["ipBlock"] = {"cidr": cidr} | ({"except": holes} if holes else {})
        return peer

    def port(self) -> Object:
        port: Object = {"protocol": self.random.choice(self.protocols)} if self.chance(0.7) else {}
        sort = self.random.choice(["number", "range", "name", "name", "all"])
        if sort in ("number", "range"):
            port["port"] = self.random.choice(PORTS)
        if sort == "range":
            port["endPort"] = port["port"] + self.random.randint(0, 2)
        if sort == "name":
            port["port"] = self.random.choice(PORT_NAMES)
        return port

    def rule(self, peers_key: str) -> Object:
        rule: Object = {}
        if self.chance(0.85):
            rule[peers_key] = [self.peer() for _ in range(self.random.randint(1, 3))]
        if self.chance(0.7):
            rule["ports"] = [self.port() for _ in range(self.random.randint(1, 3))]
        return rule

    def policy(self, name: str) -> Object:
        types = self.random.choice([["Ingress"], ["Egress"], ["Ingress", "Egress"]])
        spec: Object = {"podSelector": self.selector(POD_LABELS)}
        for policy_type, peers_key in (("Ingress", "from"), ("Egress", "to")):
            if policy_type in types and self.chance(0.85):
                spec[policy_type.lower()] = [self.rule(peers_key) for _ in range(self.random.randint(1, 3))]
        if self.chance(0.8):
            spec["policyTypes"] = types
        metadata = {"name": name, "namespace": self.random.choice(NAMESPACES)}
        return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}

    def policies(self) -> list[Object]:
        return [self.policy(f"policy-{number}") for number in range(self.random.randint(3, 8))]
