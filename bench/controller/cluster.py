"""The objects of one shape, and the changes that are replayed to them."""

import json
import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from bench.controller import encoding, fleet, policies
from bench.controller.routes import Routes
from bench.controller.services import Rules, Services
from bench.controller.shapes import Shape

from harness.api import Object

DRIFTING_EVERY = 10
HEARTBEAT_RANGE, HEARTBEAT_SECONDS, NODE_STATUS_SECONDS = (240, 300), 270, 300
CHANGES_PER_REPLACEMENT = 5


def _field_set(value: object) -> Object:
    if isinstance(value, list):
        return {f"k:{index}": _field_set(item) for index, item in enumerate(value)}
    return {f"f:{key}": _field_set(item) for key, item in value.items()} if isinstance(value, dict) else {}


# The controller must read past these, and they are a third of a real pod.
MANAGED_FIELDS = [{"manager": "replay", "fieldsV1": _field_set(fleet.pod(0, 0))}]


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def number_in(name: str) -> int:
    return int(name.rpartition("-")[2])


class Cluster:
    """One node in ten has a finding."""

    def __init__(self, shape: Shape) -> None:
        nodes = self.nodes = shape.nodes
        self.layout = shape.layout
        self.findings = len(range(0, nodes, DRIFTING_EVERY)) + shape.port_waiters
        self.services = Services(nodes, shape.services, shape.node_ports)
        self.waiting = [shape.waiting_pod(number, nodes) for number in range(shape.waiting)]
        self.first_reading = self.services.rules.reported({})
        self.routes = Routes(nodes)
        self.readings: dict[int, Object] = {}
        self.frozen_proxies: dict[int, Rules] = {}
        self.read_bytes = 0
        self.version = 1
        # A watch from an earlier version gets a 410.
        self.oldest_version = 0
        self.pod_reads = 0
        self.changes = 0
        self.lock = threading.RLock()
        self.changed = defaultdict[str, threading.Condition](lambda: threading.Condition(self.lock))
        self.events: dict[str, list[tuple[int, bytes]]] = defaultdict(list)
        self.serials: Counter[tuple[int, int]] = Counter()
        self.requests: Counter[int] = Counter()
        self.templates: dict[int, tuple[object, str]] = {}
        self.own_objects: dict[str, Object] = {}
        self.random = random.Random(0)
        self.next_heartbeats = [time.monotonic() + self.random.uniform(0, HEARTBEAT_RANGE[0]) for _ in range(nodes)]
        self.deployments = [] if shape.layout.has_game_servers else list(fleet.deployments(nodes))
        self.bound = nodes * self.layout.pods
        self.collections: dict[str, tuple[int, Callable[[int], Object]]] = {
            "nodes": (nodes, fleet.node),
            "namespaces": (fleet.NAMESPACES, fleet.namespace),
            "deployments": (len(self.deployments), self.deployments.__getitem__),
            "pods": (self.bound + shape.waiting, self.pod),
            "services": (shape.services, self.services.service),
            "endpointslices": (shape.services, self.services.endpoint_slice),
            "networkpolicies": (shape.policies, policies.policy),
            "portreports": (nodes, self.report),
        }

    def pod(self, number: int) -> Object:
        if number >= self.bound:
            return self.waiting[number - self.bound]
        place = divmod(number, self.layout.pods)
        pod = fleet.pod(*place, self.serials[place], self.layout)
        pod["metadata"]["managedFields"] = MANAGED_FIELDS
        return pod

    def encoded(self, collection: str, number: int) -> str:
        """One item of a list. A replica is filled into the text of an earlier one, which is far quicker."""
        if collection != "pods" or number >= self.bound:
            return json.dumps(self.stamped(self.collections[collection][1](number)))
        index, slot = divmod(number, self.layout.pods)
        replica_of = (fleet.app_of(index, slot), fleet.half_of(index))
        if slot not in self.templates or self.templates[slot][0] != replica_of:
            self.templates[slot] = (replica_of, encoding.pod_template(self.stamped(self.pod(number))))
        own = fleet.identity(index, slot, self.serials[index, slot])
        place = {"node": fleet.node_name(index), "address": fleet.pod_address(index, slot)}
        return self.templates[slot][1] % (own | place | {"version": self.version})

    def pods_on(self, index: int) -> list[Object]:
        return [self.pod(index * self.layout.pods + slot) for slot in range(self.layout.pods)]

    def report(self, index: int) -> Object:
        pods = [fleet.identity(index, slot, self.serials[index, slot]) for slot in range(self.layout.pods)]
        report = fleet.report(index, pods, index % DRIFTING_EVERY == 0, self.layout)
        report["status"]["proxy"] |= self.readings.get(index, self.first_reading)
        report["status"]["peerRoutes"] = self.routes.peer_routes(index)
        report["status"]["paths"]["podNetwork"] = self.routes.pod_network(index)
        if self.services.node_ports:
            report["status"] |= {"format": 2, "nodePorts": self.services.packed_node_ports()}
        report["metadata"]["generation"] = report["status"]["observedGeneration"] = 1 + self.requests[index]
        if self.layout.udp_sockets:
            report["status"] = encoding.deflated_with_udp_sockets(report["status"], self.layout.udp_sockets)
        return report

    def read_proxy(self, index: int, request: Object) -> None:
        """As an agent does for a scan request and for its heartbeat."""
        self.routes.take_reading(index)
        rules = self.frozen_proxies.get(index, self.services.rules)
        self.readings[index] = rules.reported(request) | {"readAt": now()}
        self.next_heartbeats[index] = time.monotonic() + self.random.uniform(*HEARTBEAT_RANGE)

    def send_heartbeats(self) -> None:
        time_now = time.monotonic()
        for index in [index for index, due in enumerate(self.next_heartbeats) if due <= time_now]:
            self.read_proxy(index, {})
            self.emit("portreports", "MODIFIED", self.report(index))

    def change_endpoints(self, number: int) -> None:
        self.emit("endpointslices", "MODIFIED", self.services.change(number))

    def find(self, collection: str, name: str) -> Object | None:
        if collection == "pods" and name.startswith("app-"):
            _, slot, _, _, index, _ = name.split("-")
            pod = self.pod(int(index) * self.layout.pods + int(slot))
            return pod if pod["metadata"]["name"] == name else None
        if collection == "pods":
            return self.waiting[number_in(name)]
        if collection == "deployments":
            return next((each for each in self.deployments if each["metadata"]["name"] == name), None)
        return self.collections[collection][1](number_in(name)) if collection in self.collections else None

    def add_waiting(self, pod: Object) -> None:
        self.waiting.append(pod)
        self.collections["pods"] = (self.bound + len(self.waiting), self.pod)
        self.emit("pods", "ADDED", pod)

    def stamped(self, subject: Object) -> Object:
        metadata = {"uid": fleet.uid(subject["metadata"]["name"]), "creationTimestamp": fleet.LONG_AGO}
        return subject | {"metadata": metadata | subject["metadata"] | {"resourceVersion": str(self.version)}}

    def emit(self, collection: str, change: str, subject: Object) -> None:
        with self.lock:
            self.version += 1
            line = json.dumps({"type": change, "object": self.stamped(subject)}) + "\n"
            self.events[collection].append((self.version, line.encode()))
            self.changed[collection].notify_all()

    def expire_watches(self) -> None:
        with self.lock:
            self.version += 1
            self.oldest_version = self.version
            for condition in self.changed.values():
                condition.notify_all()

    def replace_a_pod(self) -> None:
        """A pod goes, and another is created, bound, started and ready. The agent then reports it."""
        index, slot = self.random.randrange(self.nodes), self.random.randrange(fleet.HOST_PORTS, self.layout.pods)
        self.emit("pods", "DELETED", self.pod(index * self.layout.pods + slot))
        self.serials[index, slot] += 1
        pod, pending = self.pod(index * self.layout.pods + slot), {"status": {"phase": "Pending"}}
        pod["metadata"]["creationTimestamp"] = now()
        self.emit("pods", "ADDED", pod | pending | {"spec": pod["spec"] | {"nodeName": ""}})
        self.emit("pods", "MODIFIED", pod | pending)
        self.emit("pods", "MODIFIED", pod | {"status": pod["status"] | {"conditions": []}})
        self.emit("pods", "MODIFIED", pod)
        self.emit("portreports", "MODIFIED", self.report(index))
        self.changes += CHANGES_PER_REPLACEMENT

    def beat(self, collection: str) -> None:
        self.emit(collection, "MODIFIED", self.collections[collection][1](self.random.randrange(self.nodes)))
