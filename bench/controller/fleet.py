"""The objects of a large, healthy cluster. Each is a function of its place, so none needs storing.

A node has 30 pods. Three belong to DaemonSets with a hostPort, and the rest to Deployments of 30 replicas.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from harness.api import Object

PODS_PER_NODE, HOST_PORTS, REPLICAS, NAMESPACES = 30, 3, 30, 50
FIRST_PORT = 9000
LONG_AGO = "2024-01-01T00:00:00Z"
SOURCES = {
    "ok": [
        "sockets",
        "owners",
        "links",
        "iptables-nft",
        "runtime",
        "cni",
        "conntrack",
        "sysctl",
        "ipam",
        "conntrack-table",
    ],
    "absent": ["iptables-legacy", "nftables", "cilium"],
}
DAEMONS = {22: "sshd", 10248: "kubelet", 10249: "kube-proxy", 10250: "kubelet", 10256: "kube-proxy"}


@dataclass(frozen=True)
class Layout:
    """What a node runs."""

    pods: int = PODS_PER_NODE
    host_ports: int = HOST_PORTS
    # Each pod with a hostPort is then a workload of its own, and its port is UDP.
    has_game_servers: bool = False
    has_own_labels: bool = False
    # Those of a relay on the host. They lie outside the ephemeral range, so the history records each.
    udp_sockets: int = 0

    def port(self, number: int) -> Object:
        return {"number": number, "protocol": "UDP" if self.has_game_servers else "TCP"}


UNIFORM = Layout()


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def uid(name: str) -> str:
    text = digest(name)
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:32]}"


def node_name(index: int) -> str:
    return f"sim-{index}"


def node_address(index: int) -> str:
    return f"10.200.{index // 250}.{1 + index % 250}"


def pod_range(index: int) -> str:
    return f"10.{100 + index // 250}.{index % 250}.0/24"


def tunnel_mac(index: int) -> str:
    return f"02:00:00:00:{index >> 8:02x}:{index & 255:02x}"


def namespace(index: int) -> Object:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"team-{index}"}}


def node(index: int) -> Object:
    name, room = node_name(index), {"cpu": "16", "memory": "64Gi", "pods": "110"}
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "large",
        "topology.kubernetes.io/region": "lab",
        "topology.kubernetes.io/zone": f"z{index % 3}",
    }
    status = {
        "capacity": room,
        "allocatable": room,
        "addresses": [{"type": "InternalIP", "address": node_address(index)}],
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    annotations = {
        "flannel.alpha.coreos.com/backend-type": "vxlan",
        "flannel.alpha.coreos.com/backend-data": f'{{"VNI":1,"VtepMAC":"{tunnel_mac(index)}"}}',
        "flannel.alpha.coreos.com/public-ip": node_address(index),
    }
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    spec = {"podCIDR": pod_range(index), "podCIDRs": [pod_range(index)]}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status}


def app_of(index: int, slot: int) -> tuple[str, str]:
    """The namespace and the workload of a node's pod."""
    group = 0 if slot < HOST_PORTS else index // REPLICAS
    return f"team-{(group + slot) % NAMESPACES}", f"app-{slot}-{group}"


def half_of(index: int) -> str:
    """Which half of its Deployment a node's pod is in. A Service selects one half."""
    return "first" if index % REPLICAS < REPLICAS // 2 else "second"


def identity(index: int, slot: int, serial: int) -> Object:
    """`serial` counts how often the pod in this slot has been replaced."""
    team, app = app_of(index, slot)
    name = f"{app}-6648d48f9c-{index}-{serial}"
    return {"name": name, "namespace": team, "uid": uid(name)}


def pod(index: int, slot: int, serial: int = 0, layout: Layout = UNIFORM) -> Object:
    team, app = app_of(index, slot)
    revision, is_daemon = digest(app)[:10], slot < layout.host_ports
    host_port = {"hostPort": FIRST_PORT + slot, "protocol": layout.port(0)["protocol"]}
    container = {
        "name": "app",
        "image": f"example.com/{team}/{app}:1.2.3",
        "ports": [{"containerPort": 8080} | (host_port if is_daemon else {})],
        "env": [{"name": f"SETTING_{number}", "value": f"value-{number}-of-{app}"} for number in range(15)],
        "resources": {"requests": {"cpu": "100m", "memory": f"{128 + int(revision, 16) % 512}Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
    }
    spec: Object = {"nodeName": node_name(index), "containers": [container]}
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-{revision}", "controller": True}
    own = identity(index, slot, serial)
    if layout.has_game_servers:
        owner |= {"apiVersion": "agones.dev/v1", "kind": "GameServer", "name": own["name"]}
    elif is_daemon:
        owner |= {"kind": "DaemonSet", "name": app}
        pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name(index)]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pin]}}
        spec["affinity"] = {"nodeAffinity": required}
    metadata: Object = own | {
        "labels": {
            "app": app,
            "team": team,
            "half": half_of(index),
            "controller-revision-hash" if is_daemon else "pod-template-hash": revision,
        },
        "ownerReferences": [owner | {"uid": uid(app)}],
    }
    if layout.has_own_labels:
        metadata["labels"] |= {"statefulset.kubernetes.io/pod-name": own["name"], "example.com/run": own["uid"]}
    address, stages = pod_address(index, slot), ["Initialized", "Ready", "ContainersReady", "PodScheduled"]
    status = {
        "phase": "Running",
        "startTime": LONG_AGO,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": [{"type": stage, "status": "True", "lastTransitionTime": LONG_AGO} for stage in stages],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def pod_address(index: int, slot: int) -> str:
    return f"10.{100 + index // 250}.{index % 250}.{2 + slot}"


def deployments(nodes: int) -> Iterator[Object]:
    for index in range(0, nodes, REPLICAS):
        for slot in range(HOST_PORTS, PODS_PER_NODE):
            (team, app), replica = app_of(index, slot), pod(index, slot)
            template = {"metadata": {"labels": {"app": app}}, "spec": {"containers": replica["spec"]["containers"]}}
            spec = {"replicas": REPLICAS, "selector": {"matchLabels": {"app": app}}, "template": template}
            metadata = {"name": app, "namespace": team}
            yield {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def report(index: int, pods: list[Object], is_drifting: bool = False, layout: Layout = UNIFORM) -> Object:
    """What an agent writes beside the pods with this metadata. On a drifting node, a hostPort shadows a daemon."""
    sandboxes, mappings = [], []
    for slot, each in enumerate(pods):
        sandbox = {key: each[key] for key in ("namespace", "name", "uid")}
        sandbox |= {"id": digest(sandbox["uid"]), "addresses": [pod_address(index, slot)]}
        if slot < layout.host_ports:
            sandbox["ports"] = [{"port": layout.port(FIRST_PORT + slot), "containerPort": 8080}]
            mappings.append(_mapping(layout.port(FIRST_PORT + slot), sandbox))
        sandboxes.append(sandbox)
    daemons = [(_tcp(number), name) for number, name in DAEMONS.items()]
    daemons += [(layout.port(FIRST_PORT), "nginx")] * is_drifting
    served = [_sockets(each, layout.port(8080)) for each in sandboxes[: layout.host_ports]]
    status = {
        "format": 1,
        "observedGeneration": 1,
        "sources": [{"name": name, "state": state} for state, names in SOURCES.items() for name in names],
        "listeners": [
            {"port": port, "address": "0.0.0.0", "state": "listening", "process": {"name": name, "pid": 7}}
            for port, name in daemons
        ],
        "mappings": mappings,
        "sandboxes": sandboxes,
        "paths": {"addresses": [node_address(index)], "pods": served},
        "inspections": [{"port": each["port"]} for each in mappings if layout.has_game_servers],
        "proxy": {"readAt": LONG_AGO, "mode": "iptables", "datapath": "iptables-nft", "families": ["IPv4"]},
        "links": [{"name": "eth0", "addresses": [node_address(index)]}, {"name": "lo", "addresses": ["127.0.0.1"]}],
        "runtime": {"name": "containerd", "version": "2.0.0", "socket": "/run/containerd/containerd.sock"},
        "cni": {"name": "lab", "plugins": ["bridge", "portmap"], "portMappings": True},
        "ephemeral": {"range": {"first": 32768, "last": 60999}},
    }
    metadata = {"name": node_name(index)}
    return {"apiVersion": "portdrift.dev/v1", "kind": "PortReport", "metadata": metadata, "spec": {}, "status": status}


def _tcp(number: int) -> Object:
    return {"number": number, "protocol": "TCP"}


def _sockets(sandbox: Object, port: Object) -> Object:
    listener = {"port": port, "address": "::"}
    return {"address": sandbox["addresses"][0], "ports": [port], "listeners": [listener]}


def _mapping(port: Object, sandbox: Object) -> Object:
    comment = ["-m", "comment", "--comment", f'dnat name: "lab" id: "{sandbox["id"]}"']
    jump = ["-m", "multiport", "--dports", str(port["number"]), "-j", f"CNI-DN-{sandbox['id'][:21]}"]
    place = {"priority": -100, "chain": 1, "rank": 0}
    return {
        "port": port,
        "address": "0.0.0.0",
        "target": f"{sandbox['addresses'][0]}:8080",
        "datapath": "iptables-nft",
        "origin": {"hostPort": {"network": "lab", "sandbox": sandbox["id"]}},
        "prerouting": place,
        "output": place,
        "location": "nat/CNI-HOSTPORT-DNAT",
        "removal": ["-t", "nat", "-D", "CNI-HOSTPORT-DNAT", "-p", "tcp", *comment, *jump],
    }
