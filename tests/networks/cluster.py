"""A lab of two nodes on one network, with the pods and Services that the connections lead to."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from harness import manifests
from harness.api import Object
from harness.lab import Lab
from harness.namespace import is_ready
from harness.portdrift import DEFAULT_GRACE, binary
from harness.wait import until
from networks.connections import (
    HOST_PORT,
    LOCAL_NODE_PORT,
    OUTSIDE,
    OUTSIDE_ADDRESSES,
    REMOTE_NODE_PORT,
    Connection,
    all_connections,
    connect,
    further_connections,
)
from networks.state import MANAGEMENT_LINK, MANAGEMENT_TABLE, Entry, Stack

NETWORKS = ["direct", "vxlan", "bgp"]
NODES = ["n1", "n2"]
# `beside` is only a client, and `idle` has no traced connection. Their links are the wrong ones to send a packet to.
PODS = {"near": "n1", "far": "n2", "beside": "n1", "idle": "n2"}
SETTLING_SECONDS = 60
NEEDED_BY_THE_AGENT = ("init", "containerd", "kubelet")
MANAGEMENT_ADDRESS, MANAGEMENT_RANGE = "10.76.0.1", "10.76.0.0/24"


@dataclass(frozen=True)
class Pod:
    name: str
    stack: Stack
    addresses: list[str]
    mac: str
    # The node's end of its veth pair.
    link: str


class Cluster:
    """Starts whatever is not up yet, so it also serves for a lab that is kept between runs."""

    def __init__(self, lab: Lab, network: str) -> None:
        self.lab, self.network = lab, network
        if not lab.state.exists():
            # `Stack` runs this machine's iptables, which must see the nodes' rules.
            lab.up(
                len(NODES), NETWORK=network, DUAL_STACK="1", IPTABLES="nft", PROXY_MODE="iptables", PORTMAP="iptables"
            )
        self.hub = Stack("hub", lab.hub.network.namespace)
        self.nodes = {name: Stack(name, lab.node(name).network.namespace) for name in NODES}
        self._prepared = lab.state / "networks-prepared"
        if not self._prepared.exists():
            self._prepare()
            self._prepared.touch()
        self.pods = {name: self._find_pod(name) for name in PODS}
        pods_in_use = [self.pods[target.pod].stack for target in (LOCAL_NODE_PORT, REMOTE_NODE_PORT)]
        self.stacks = [*self.nodes.values(), *pods_in_use]
        self._clients = {"hub": self.hub, **self.nodes, **{name: pod.stack for name, pod in self.pods.items()}}
        services = {it["metadata"]["name"]: it["spec"]["clusterIPs"] for it in lab.api.items("services", "default")}
        of_pods = {name: pod.addresses for name, pod in self.pods.items()}
        addresses = {"service": services, "pod": of_pods}
        self.connections = all_connections(addresses)
        self._further_connections = further_connections(addresses, PODS)
        self.healthy = self._healthy_state()

    def _prepare(self) -> None:
        for address in OUTSIDE_ADDRESSES.values():
            self.hub.output("ip", "address", "replace", address, "dev", "lo")
        self.lab.hub.serve(OUTSIDE.pod, OUTSIDE.port, address="::")
        for node in self.nodes.values():
            self._protect_management_link(node)
        for target in (LOCAL_NODE_PORT, REMOTE_NODE_PORT):
            service = manifests.service(target.pod, target.pod, 80, target.port, ipFamilyPolicy="RequireDualStack")
            self.lab.api.create(service, "default")
        # In two rounds, so that each pod has the same address in every lab.
        for names in (["near", "far"], ["beside", "idle"]):
            for name in names:
                host_port = HOST_PORT.port if name == HOST_PORT.pod else None
                self.lab.api.create(manifests.pod(name, PODS[name], host_port), "default")
            until(lambda: all(map(is_ready, self.lab.api.items("pods", "default"))), f"{names} to be ready", 180)

    def _protect_management_link(self, node: Stack) -> None:
        """Make it independent of the node's other policy rules, and of its ARP settings."""
        [[link]] = node.ip(4, f"address show dev {MANAGEMENT_LINK}")
        [[hardware]] = node.ip(4, f"link show dev {MANAGEMENT_LINK}")
        address, where = link["addr_info"][0]["local"], f"dev {MANAGEMENT_LINK} table {MANAGEMENT_TABLE}"
        node.output("sh", "-ec", f"ip route add {MANAGEMENT_RANGE} {where}; ip route add local {address} {where}")
        node.output("sh", "-ec", f"ip rule add pref 1 to {MANAGEMENT_RANGE} lookup {MANAGEMENT_TABLE}")
        self.hub.output("ip", "neigh", "replace", address, "lladdr", hardware["address"], "dev", "br1")

    def _find_pod(self, name: str) -> Pod:
        """Pods are found by their addresses once, because an interrupted run may have left one without any."""
        noted = self.lab.state / f"networks-pod-{name}.json"
        if not noted.exists():
            noted.write_text(json.dumps(self._describe_pod(name)))
        pod = json.loads(noted.read_text())
        return Pod(name, Stack(name, Path(pod["path"]), PODS[name]), pod["addresses"], pod["mac"], pod["link"])

    def _describe_pod(self, name: str) -> Object:
        addresses = [each["ip"] for each in self.lab.api.read("pods", name, "default")["status"]["podIPs"]]
        init = (self.lab.state / PODS[name] / "init.pid").read_text().strip()
        [node_links] = self.nodes[PODS[name]].ip(4, "link show")
        for path in Path(f"/proc/{init}/root/run/netns").iterdir():
            [addressed], [link] = Stack(name, path).ip(4, "address show dev eth0", "link show dev eth0")
            if addressed["addr_info"][0]["local"] in addresses:
                peer = next(each["ifname"] for each in node_links if each["ifindex"] == link["link_index"])
                return {"path": str(path), "addresses": addresses, "mac": link["address"], "link": peer}
        raise AssertionError(f"no network namespace of {PODS[name]} has the address of {name}")

    def _healthy_state(self) -> dict[str, list[Entry]]:
        """It is listed once and kept with the lab, so that the next run can repair what an interrupted one has left."""
        kept = self.lab.state / "networks-healthy.json"
        if not kept.exists():
            until(self.is_working, "every connection to work")
            until(self._has_no_tentative_address, "IPv6 addresses to be usable")
            kept.write_text(json.dumps({stack.name: list(map(asdict, stack.entries())) for stack in self.stacks}))
        return {name: [Entry(**each) for each in entries] for name, entries in json.loads(kept.read_text()).items()}

    def _has_no_tentative_address(self) -> bool:
        return not any(stack.output("ip", "-6", "address", "show", "tentative") for stack in self.stacks)

    def deploy(self) -> None:
        """Install the agents, or replace them if the binary is new. A trace needs no controller."""
        digest, deployed = hashlib.sha256(binary().read_bytes()).hexdigest(), self.lab.state / "deployed"
        if not deployed.exists() or deployed.read_text() != digest:
            (self.lab.state / "portdrift.loaded").unlink(missing_ok=True)
            # The ClusterIP of the API server would depend on the rules that are changed.
            api_server = {"KUBERNETES_SERVICE_HOST": MANAGEMENT_ADDRESS, "KUBERNETES_SERVICE_PORT": "6443"}
            environment = [{"name": name, "value": value} for name, value in api_server.items()]
            agent = {"extraEnv": environment, "podAnnotations": {"binary": digest}}
            self.lab.command("deploy", "--set", "controller.replicas=0", "--set-json", f"agent={json.dumps(agent)}")
            until(lambda: self._runs_agents_of(digest), "the new agents to be ready", 180)
            deployed.write_text(digest)
        # A younger difference from the API would count as a rollout.
        time.sleep(max(0, self._prepared.stat().st_mtime + DEFAULT_GRACE - time.time()))

    def await_settled_nodes(self) -> None:
        """A network plugin gets some time to write its routes to a node that is new."""
        time.sleep(max(0, self._prepared.stat().st_mtime + SETTLING_SECONDS - time.time()))

    def _runs_agents_of(self, digest: str) -> bool:
        agents = self.lab.api.items("pods", "portdrift", "app.kubernetes.io/component=agent")
        digests = [agent["metadata"]["annotations"]["binary"] for agent in agents]
        return digests == [digest] * len(NODES) and all(map(is_ready, agents))

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Meanwhile neither kube-proxy nor a network's daemon, such as BIRD, repairs a change."""
        running = self.lab.state.glob("n*/*.pid")
        parts = [f"{path.parent.name}/{path.stem}" for path in running if path.stem not in NEEDED_BY_THE_AGENT]
        try:
            for part in parts:
                self.lab.command("freeze", part)
            yield
        finally:
            for part in parts:
                self.lab.command("thaw", part)

    def connect(self, seconds: float) -> dict[Connection, bool]:
        """Whether each connection works, once the kernels have forgotten what they had learnt."""
        return self._connect(self.connections, seconds)

    def dead_connections(self, seconds: float, of_pods: bool = False) -> list[str]:
        """Those that fail, of all that any client may make, or only a pod."""
        chosen = [each for each in self.connections + self._further_connections if not of_pods or each.client in PODS]
        return sorted(str(each) for each, works in self._connect(chosen, seconds).items() if not works)

    def _connect(self, connections: list[Connection], seconds: float) -> dict[Connection, bool]:
        for stack in self._clients.values():
            stack.forget()
        return connect(self._clients, connections, seconds)

    def is_working(self) -> bool:
        dead = [str(each) for each, works in self.connect(0.5).items() if not works]
        assert not dead, f"these connections are dead: {dead}"
        return True

    def restore(self, stacks: list[Stack]) -> None:
        """Put these namespaces back, and prove it: each lists its healthy state, and every connection works."""
        # Pods come first, because a bridge port cannot forward while the pod's end of it is down.
        for stack in sorted(stacks, key=lambda stack: not stack.is_pod):
            stack.restore(self.healthy[stack.name])
        until(self.is_working, "every connection to work again", 30)
