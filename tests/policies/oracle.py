"""Prints random clusters as lines of JSON, each with connections that network-config-analyzer has judged.

    python -m policies.oracle FIRST_SEED CLUSTERS

audit/tests/rules/policy_oracle.rs runs it and compares. The analyser has a virtual environment of its own, because it
pins other versions of the tests' packages.
"""

import copy
import json
import sys
import tempfile
from contextlib import redirect_stdout
from typing import Any

from nca.CoreDS.ConnectivityProperties import ConnectivityProperties
from nca.CoreDS.Peer import BasePeerSet, IpBlock, PeerSet
from nca.CoreDS.PortSet import PortSet
from nca.CoreDS.ProtocolSet import ProtocolSet
from nca.NetworkConfig.ResourcesHandler import ResourcesHandler

from harness.api import Object
from policies.random_policies import NAMESPACES, POD_LABELS, PORTS, Generator

PODS, CONNECTIONS = 7, 20
PROTOCOLS = ["TCP", "TCP", "UDP", "SCTP"]
# No block has a pod's address. Kubernetes leaves that case open, and the analyser does not know pods' addresses.
BLOCKS = {
    "192.0.0.0/8": ["192.0.2.0/24", "192.0.2.128/25"],
    "192.0.2.0/24": ["192.0.2.0/25", "192.0.2.128/32"],
    "192.0.2.128/25": [],
    "2001:db8::/32": ["2001:db8:1::/48"],
}
OUTSIDE = ["192.0.2.127", "192.0.2.128", "192.0.2.129", "192.0.3.1", "203.0.113.1", "2001:db8::1", "2001:db8:1::1"]


def _pod(generator: Generator, number: int) -> Object:
    namespace = NAMESPACES[number % len(NAMESPACES)]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"pod-{number}", "namespace": namespace, "labels": generator.labels(POD_LABELS)},
        "spec": {"nodeName": "n1", "containers": [{"name": "app", "ports": generator.container_ports()}]},
        "status": {"phase": "Running", "podIPs": [{"ip": f"10.1.0.{number}"}, {"ip": f"fd00::{number}"}]},
    }


def _without_exists_across_namespaces(objects: list[Object]) -> list[Object]:
    """The same policies, in words that the analyser reads rightly.

    It applies Exists and DoesNotExist only to the pods of the policy's own namespace. The API says that beside a
    namespaceSelector, a podSelector selects in the chosen namespaces. In and NotIn with all values mean the same.
    """
    objects = copy.deepcopy(objects)
    specs = [each["spec"] for each in objects if each["kind"] == "NetworkPolicy"]
    rules = [rule for spec in specs for rule in spec.get("ingress", []) + spec.get("egress", [])]
    peers = [peer for rule in rules for peer in rule.get("from", []) + rule.get("to", [])]
    for peer in peers:
        for expression in peer.get("podSelector", {}).get("matchExpressions", []):
            if "namespaceSelector" in peer and "values" not in expression:
                expression["operator"] = {"Exists": "In", "DoesNotExist": "NotIn"}[expression["operator"]]
                expression["values"] = POD_LABELS[expression["key"]]
    return objects


def _analyse(objects: list[Object]) -> Any:
    # It would otherwise keep the pods of the last cluster.
    BasePeerSet.reset()
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file, redirect_stdout(sys.stderr):
        file.write("\n---\n".join(map(json.dumps, objects)))
        file.flush()
        # Each of the three lists is given. For one that is missing, the analyser would ask kubectl.
        return ResourcesHandler().get_network_config([file.name], [file.name], [file.name], None)


def _is_allowed(allowed: Any, pods: dict[str, Any], connection: Object) -> bool:
    def peers(end: str) -> Any:
        return PeerSet({pods[end] if end in pods else IpBlock(end)})

    ports = PortSet()
    ports.add_port(connection["port"]["number"])
    asked = {
        "src_peers": peers(connection["client"]),
        "dst_peers": peers(connection["server"]),
        "protocols": ProtocolSet.get_protocol_set_with_single_protocol(connection["port"]["protocol"]),
        "dst_ports": ports,
    }
    return bool(allowed & ConnectivityProperties.make_conn_props_from_dict(asked))


def _connection(generator: Generator, pods: list[str]) -> Object:
    random = generator.random
    ends = random.sample(pods, 2)
    if generator.chance(0.3):
        ends[random.randrange(2)] = random.choice(OUTSIDE)
    port = {"number": random.choice(PORTS), "protocol": random.choice(PROTOCOLS)}
    return {"client": ends[0], "server": ends[1], "port": port}


def judged_cluster(seed: int) -> Object:
    generator = Generator(seed, BLOCKS, PROTOCOLS)
    objects = [generator.namespace(name) for name in NAMESPACES]
    objects += [_pod(generator, number) for number in range(1, PODS + 1)]
    objects += generator.policies()

    config = _analyse(_without_exists_across_namespaces(objects))
    allowed = config.allowed_connections().all_allowed_conns
    pods = {peer.name: peer for peer in config.peer_container.get_all_peers_group()}
    connections = [_connection(generator, sorted(pods)) for _ in range(CONNECTIONS)]
    judged = [each | {"isAllowed": _is_allowed(allowed, pods, each)} for each in connections]
    return {"seed": seed, "objects": objects, "connections": judged}


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        print(json.dumps(judged_cluster(seed)))
