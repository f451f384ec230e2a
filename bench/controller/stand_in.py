"""A stand-in API server that lists the fleet and replays changes to it. It knows only the controller's calls."""

import contextlib
import json
import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from bench.controller import fleet

from harness.api import Object

DRIFTING_EVERY, WAITING_PODS = 10, 10
HEARTBEAT_SECONDS, NODE_STATUS_SECONDS = 270, 300
CHANGES_PER_REPLACEMENT = 5


def _field_set(value: object) -> Object:
    if isinstance(value, list):
        return {f"k:{index}": _field_set(item) for index, item in enumerate(value)}
    return {f"f:{key}": _field_set(item) for key, item in value.items()} if isinstance(value, dict) else {}


# The controller must read past these, and they are a third of a real pod.
MANAGED_FIELDS = [{"manager": "replay", "fieldsV1": _field_set(fleet.pod(0, 0))}]


class Cluster:
    """One node in ten has a finding, and ten pods wait for a node that is large enough."""

    def __init__(self, nodes: int) -> None:
        self.nodes = nodes
        self.version = 1
        self.expiries = 0
        self.changes = 0
        self.changed = threading.Condition()
        self.events: dict[str, list[tuple[int, bytes]]] = defaultdict(list)
        self.serials: Counter[tuple[int, int]] = Counter()
        self.requests: Counter[int] = Counter()
        self.own_objects: dict[str, Object] = {}
        self.random = random.Random(0)
        self.deployments = list(fleet.deployments(nodes))
        self.bound = nodes * fleet.PODS_PER_NODE
        self.collections: dict[str, tuple[int, Callable[[int], Object]]] = {
            "nodes": (nodes, fleet.node),
            "namespaces": (fleet.NAMESPACES, fleet.namespace),
            "deployments": (len(self.deployments), self.deployments.__getitem__),
            "pods": (self.bound + WAITING_PODS, self.pod),
            "portreports": (nodes, self.report),
        }

    def pod(self, number: int) -> Object:
        if number >= self.bound:
            return self._waiting_pod(number - self.bound)
        place = divmod(number, fleet.PODS_PER_NODE)
        pod = fleet.pod(*place, self.serials[place])
        pod["metadata"]["managedFields"] = MANAGED_FIELDS
        return pod

    def pods_on(self, index: int) -> list[Object]:
        return [self.pod(index * fleet.PODS_PER_NODE + slot) for slot in range(fleet.PODS_PER_NODE)]

    def report(self, index: int) -> Object:
        pods = [fleet.identity(index, slot, self.serials[index, slot]) for slot in range(fleet.PODS_PER_NODE)]
        report = fleet.report(index, pods, is_drifting=index % DRIFTING_EVERY == 0)
        report["metadata"]["generation"] = report["status"]["observedGeneration"] = 1 + self.requests[index]
        return report

    def _waiting_pod(self, number: int) -> Object:
        message = f"0/{self.nodes} nodes are available: {self.nodes} Insufficient cpu."
        refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        return {
            "metadata": {"name": f"too-large-{number}", "namespace": "team-0"},
            "spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "14"}}}]},
            "status": {"phase": "Pending", "conditions": [refusal]},
        }

    def stamped(self, subject: Object) -> Object:
        metadata = {"uid": fleet.uid(subject["metadata"]["name"]), "creationTimestamp": fleet.LONG_AGO}
        return subject | {"metadata": metadata | subject["metadata"] | {"resourceVersion": str(self.version)}}

    def emit(self, collection: str, change: str, subject: Object) -> None:
        with self.changed:
            self.version += 1
            line = json.dumps({"type": change, "object": self.stamped(subject)}) + "\n"
            self.events[collection].append((self.version, line.encode()))
            self.changed.notify_all()

    def expire_watches(self) -> None:
        with self.changed:
            self.expiries += 1
            self.changed.notify_all()

    def replace_a_pod(self) -> None:
        """A pod goes, and another is created, bound, started and ready. The agent then reports it."""
        index, slot = self.random.randrange(self.nodes), self.random.randrange(fleet.HOST_PORTS, fleet.PODS_PER_NODE)
        self.emit("pods", "DELETED", self.pod(index * fleet.PODS_PER_NODE + slot))
        self.serials[index, slot] += 1
        pod, pending = self.pod(index * fleet.PODS_PER_NODE + slot), {"status": {"phase": "Pending"}}
        self.emit("pods", "ADDED", pod | pending | {"spec": pod["spec"] | {"nodeName": ""}})
        self.emit("pods", "MODIFIED", pod | pending)
        self.emit("pods", "MODIFIED", pod | {"status": pod["status"] | {"conditions": []}})
        self.emit("pods", "MODIFIED", pod)
        self.emit("portreports", "MODIFIED", self.report(index))
        self.changes += CHANGES_PER_REPLACEMENT

    def beat(self, collection: str) -> None:
        self.emit(collection, "MODIFIED", self.collections[collection][1](self.random.randrange(self.nodes)))


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.cluster = cluster
        self.stopped = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()
        self.repeat(cluster.nodes / HEARTBEAT_SECONDS, lambda: cluster.beat("portreports"))
        self.repeat(cluster.nodes / NODE_STATUS_SECONDS, lambda: cluster.beat("nodes"))

    def repeat(self, per_second: float, action: Callable[[], None]) -> None:
        def run() -> None:
            due = time.monotonic()
            while not self.stopped.wait(due - time.monotonic()):
                action()
                due += 1 / per_second

        threading.Thread(target=run, daemon=True).start()

    def server_close(self) -> None:
        self.stopped.set()
        self.shutdown()
        self.cluster.expire_watches()
        super().server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_GET(self) -> None:
        url, cluster = urlsplit(self.path), self.server.cluster
        query, (parent, last) = dict(parse_qsl(url.query)), url.path.split("/")[-2:]
        if last == "version":
            self.answer({"gitVersion": "v1.34.3"})
        elif "watch" in query:
            self.watch(last, int(query["resourceVersion"]))
        elif "fieldSelector" in query:
            pods = cluster.pods_on(_index(query["fieldSelector"]))
            self.answer({"metadata": {"resourceVersion": str(cluster.version)}, "items": [*map(cluster.stamped, pods)]})
        elif "limit" in query:
            self.page(last, int(query["limit"]), query.get("continue", f"{cluster.version}-0"))
        elif url.path in cluster.own_objects:
            self.answer(cluster.own_objects[url.path])
        elif parent in cluster.collections:
            self.answer(cluster.stamped(cluster.collections[parent][1](_index(last))))
        else:
            self.answer({"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}, 404)

    def do_POST(self) -> None:
        """Scan requests are answered at once. The Lease is kept, and state and Events are forgotten."""
        body, cluster = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.cluster
        if "/portreports/" in self.path:
            cluster.requests[_index(self.path)] += 1
            body = cluster.stamped(cluster.report(_index(self.path)))
            cluster.emit("portreports", "MODIFIED", body)
        elif "/leases" in self.path:
            path = urlsplit(self.path).path + (f"/{body['metadata']['name']}" if self.command == "POST" else "")
            earlier = cluster.own_objects.get(path, body)
            body = cluster.own_objects[path] = earlier | {"spec": earlier.get("spec", {}) | body.get("spec", {})}
        self.answer(body)

    do_PUT = do_PATCH = do_POST

    def page(self, collection: str, limit: int, token: str) -> None:
        cluster, (version, start) = self.server.cluster, map(int, token.split("-"))
        count, make = cluster.collections.get(collection, (0, fleet.node))
        items = [cluster.stamped(make(number)) for number in range(start, min(count, start + limit))]
        more = f"{version}-{start + limit}" if start + limit < count else ""
        self.answer({"metadata": {"resourceVersion": str(version), "continue": more}, "items": items})

    def watch(self, collection: str, after: int) -> None:
        cluster, sent = self.server.cluster, 0
        events, expiries = cluster.events[collection], cluster.expiries
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        while cluster.expiries == expiries:
            with cluster.changed:
                if sent == len(events):
                    cluster.changed.wait(1)
                fresh, sent = events[sent:], len(events)
            for version, line in fresh:
                if version > after:
                    self.wfile.write(line)
        self.wfile.write(b'{"type": "ERROR", "object": {"code": 410}}\n')

    def answer(self, document: Object, status: int = 200) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass


def _index(ending_in_a_node_name: str) -> int:
    return int(ending_in_a_node_name.rpartition("-")[2])
