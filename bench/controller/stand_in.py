"""A stand-in API server that lists the fleet and replays changes to it. It knows only the controller's calls."""

import contextlib
import json
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from bench.controller.cluster import NODE_STATUS_SECONDS, Cluster, number_in

from harness.api import Object


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.cluster = cluster
        self.stopped = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()
        self.repeat(5, cluster.send_heartbeats)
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
        cluster.pod_reads += parent == "pods" or (last == "pods" and "fieldSelector" in query)
        if last == "version":
            self.answer({"gitVersion": "v1.34.3"})
        elif last == "apis":
            self.answer({"items": []})
        elif "watch" in query:
            self.watch(last, int(query["resourceVersion"]), int(query["timeoutSeconds"]))
        elif last == "events" or query.get("fieldSelector", "").startswith("metadata.name="):
            self.answer_list([])
        elif query.get("fieldSelector") == "spec.nodeName=":
            self.page(last, int(query["limit"]), query.get("continue", f"{cluster.version}-{cluster.bound}"))
        elif "fieldSelector" in query:
            self.answer_list(cluster.pods_on(number_in(query["fieldSelector"])))
        elif "labelSelector" in query:
            self.answer_list([cluster.services.endpoint_slice(number_in(query["labelSelector"]))])
        elif "limit" in query:
            self.page(last, int(query["limit"]), query.get("continue", f"{cluster.version}-0"))
        elif url.path in cluster.own_objects:
            self.answer(cluster.own_objects[url.path])
        elif found := cluster.find(parent, last):
            self.answer(cluster.stamped(found))
        else:
            self.answer({"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}, 404)

    def do_POST(self) -> None:
        """Scan requests are answered at once. The Lease is kept, and state and Events are forgotten."""
        body, cluster = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.cluster
        if "/portreports/" in self.path:
            index = number_in(urlsplit(self.path).path)
            cluster.requests[index] += 1
            cluster.read_proxy(index, body["spec"]["scanRequest"]["proxy"])
            body = cluster.stamped(cluster.report(index))
            cluster.emit("portreports", "MODIFIED", body)
        elif "/leases" in self.path:
            path = urlsplit(self.path).path + (f"/{body['metadata']['name']}" if self.command == "POST" else "")
            earlier = cluster.own_objects.get(path, body)
            body = cluster.own_objects[path] = earlier | {"spec": earlier.get("spec", {}) | body.get("spec", {})}
        self.answer(body)

    do_PUT = do_PATCH = do_POST

    def answer_list(self, items: list[Object]) -> None:
        cluster = self.server.cluster
        self.answer({"metadata": {"resourceVersion": str(cluster.version)}, "items": [*map(cluster.stamped, items)]})

    def page(self, collection: str, limit: int, token: str) -> None:
        cluster, (version, start) = self.server.cluster, map(int, token.split("-"))
        count = cluster.collections[collection][0] if collection in cluster.collections else 0
        items = ", ".join(cluster.encoded(collection, number) for number in range(start, min(count, start + limit)))
        more = f"{version}-{start + limit}" if start + limit < count else ""
        metadata = json.dumps({"resourceVersion": str(version), "continue": more})
        self.answer_text(f'{{"metadata": {metadata}, "items": [{items}]}}')

    def watch(self, collection: str, after: int, seconds: int) -> None:
        cluster, sent = self.server.cluster, 0
        events, start = cluster.events[collection], after
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        end = time.monotonic() + seconds
        while start >= cluster.oldest_version:
            if time.monotonic() >= end:
                bookmark = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": str(after)}}}
                self.wfile.write(json.dumps(bookmark).encode() + b"\n")
                self.close_connection = True
                return
            with cluster.lock:
                if sent == len(events):
                    cluster.changed[collection].wait(1)
                fresh, sent = events[sent:], len(events)
            for version, line in fresh:
                if version > after:
                    self.wfile.write(line)
                    after = version
        self.wfile.write(b'{"type": "ERROR", "object": {"code": 410}}\n')

    def answer(self, document: Object, status: int = 200) -> None:
        self.answer_text(json.dumps(document), status)

    def answer_text(self, text: str, status: int = 200) -> None:
        body = text.encode()
        self.server.cluster.read_bytes += len(body) * (self.command == "GET")
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass
