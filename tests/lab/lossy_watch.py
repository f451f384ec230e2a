"""An API proxy, on port 6444 of the hub, that gives an unmodified client a stale cache.

Behind it, kube-scheduler keeps a deleted pod and its hostPorts until it restarts: the state that
kubernetes/kubernetes#66568 reported. Labels choose what a watch loses, for pods and nodes alike:

    lab/lose-delete   the object's deletion
    lab/lose-add      every event of the object, so the client does not learn of it until it lists

Other faults are switched with a POST:

    /lab/mute?R,R           drop every event of these resources, such as pods,nodes, until the next expire
    /lab/expire             end every open watch with 410 Gone
    /lab/fail-watches?R=N   end each watch of the resource R at once, with an ERROR event of code N
    /lab/slow-lists?R=N     hold each page of a list of R for N seconds
    /lab/hang?R=N           hold each call to an object of R for N seconds, and then drop it
    /lab/refuse-watches?N   answer every watch with 429 and a Retry-After of N seconds, and end the open ones
    /lab/throttle?N         answer every request with 429 for N seconds, and end the open watches
    /lab/reset              switch off all of the above
    /lab/skew?N             add N seconds to the timestamps in each PortReport status written

Each request is logged as a line of time, method and path.
"""

import contextlib
import http.client
import json
import re
import socket
import ssl
import sys
import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STATE = sys.argv[1]
UPSTREAM_TLS = ssl.create_default_context(cafile=f"{STATE}/ca.crt")
TIMESTAMP = re.compile(rb'(?<=")\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?=[.\d]*Z")')


@dataclass
class Faults:
    throttled_until: float = 0
    skew: timedelta = timedelta()
    expiries: int = 0
    watch_retry_after: int = 0
    muted: set[str] = field(default_factory=set)
    failing_watches: dict[str, int] = field(default_factory=dict)
    slow_lists: dict[str, int] = field(default_factory=dict)
    hanging: dict[str, int] = field(default_factory=dict)
    watches: dict[socket.socket, str] = field(default_factory=dict)

    def end_watches(self, only: str | None = None) -> None:
        for upstream, resource in list(self.watches.items()):
            if only in (None, resource):
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(upstream, socket.SHUT_RDWR)


FAULTS = Faults()


def is_lost(line: bytes) -> bool:
    if b"lab/lose-" not in line:
        return False
    event = json.loads(line)
    metadata = event["object"].get("metadata", {})
    labels = metadata.get("labels", {})
    leaving = event["type"] == "DELETED" or "deletionTimestamp" in metadata
    return "lab/lose-add" in labels or (leaving and "lab/lose-delete" in labels)


def skewed(match: re.Match[bytes]) -> bytes:
    return (datetime.fromisoformat(match[0].decode()) + FAULTS.skew).isoformat().encode()


def status(code: int, reason: str) -> dict[str, object]:
    outcome = "Success" if code == 200 else "Failure"
    return {"kind": "Status", "apiVersion": "v1", "status": outcome, "code": code, "reason": reason, "message": reason}


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        print(f"{time.time():.3f} {self.command} {self.path}\n", end="", flush=True)
        # In a call to a collection the resource comes last, and in a call to an object before the name.
        *_, parent, self.resource = self.path.partition("?")[0].split("/")
        if self.path.startswith("/lab/"):
            self.switch_fault()
        elif time.monotonic() < FAULTS.throttled_until:
            self.answer(429, "TooManyRequests")
        elif FAULTS.watch_retry_after and "watch=true" in self.path:
            self.answer(429, "TooManyRequests", FAULTS.watch_retry_after)
        elif parent in FAULTS.hanging:
            time.sleep(FAULTS.hanging[parent])
            self.close_connection = True
        else:
            if self.command == "GET" and "limit=" in self.path:
                time.sleep(FAULTS.slow_lists.get(self.resource, 0))
            self.forward(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def switch_fault(self) -> None:
        match re.split("[?=]", self.path.removeprefix("/lab/")):
            case ["mute", resources]:
                FAULTS.muted = set(resources.split(","))
            case ["expire"]:
                FAULTS.expiries += 1
                FAULTS.end_watches()
                FAULTS.muted = set()
            case ["fail-watches", resource, code]:
                FAULTS.failing_watches[resource] = int(code)
                FAULTS.end_watches(resource)
            case ["slow-lists", resource, seconds]:
                FAULTS.slow_lists[resource] = int(seconds)
            case ["hang", resource, seconds]:
                FAULTS.hanging[resource] = int(seconds)
            case ["reset"]:
                FAULTS.failing_watches, FAULTS.slow_lists, FAULTS.hanging = {}, {}, {}
                FAULTS.muted, FAULTS.watch_retry_after, FAULTS.throttled_until = set(), 0, 0
            case ["refuse-watches", seconds]:
                FAULTS.watch_retry_after = int(seconds)
                FAULTS.end_watches()
            case ["throttle", seconds]:
                FAULTS.throttled_until = time.monotonic() + float(seconds)
                FAULTS.end_watches()
            case ["skew", seconds]:
                FAULTS.skew = timedelta(seconds=int(seconds))
            case _:
                return self.answer(404, "NotFound")
        self.answer(200, "Switched")

    def answer(self, code: int, reason: str, retry_after: int = 1) -> None:
        body = json.dumps(status(code, reason) | {"details": {"retryAfterSeconds": retry_after}}).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", str(retry_after))
        self.end_headers()
        self.wfile.write(body)

    def forward(self, body: bytes) -> None:
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers}
        # Events can be filtered only as JSON, which every client accepts.
        accepted = [media for media in self.headers.get("Accept", "").split(",") if "json" in media]
        headers["Accept"] = ",".join(accepted) or "application/json"
        if FAULTS.skew and re.search("/portreports/[^/]+/status", self.path):
            body = TIMESTAMP.sub(skewed, body)
        with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", 6443, context=UPSTREAM_TLS)) as upstream:
            upstream.request(self.command, self.path, body, headers)
            reply = upstream.getresponse()
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.getheader("Content-Type", ""))
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            if "watch=true" in self.path and reply.status == 200:
                self.relay_watch(upstream.sock, reply)
            elif content := reply.read():
                self.write_chunk(content)
            self.write_chunk(b"")

    def relay_watch(self, upstream: socket.socket, events: http.client.HTTPResponse) -> None:
        if code := FAULTS.failing_watches.get(self.resource):
            return self.write_error(code)
        expiries = FAULTS.expiries
        FAULTS.watches[upstream] = self.resource
        with contextlib.suppress(OSError, http.client.HTTPException):
            for line in events:
                if line.endswith(b"\n") and self.resource not in FAULTS.muted and not is_lost(line):
                    self.write_chunk(line)
        del FAULTS.watches[upstream]
        if FAULTS.expiries != expiries:
            self.write_error(410)

    def write_error(self, code: int) -> None:
        event = {"type": "ERROR", "object": status(code, "Expired" if code == 410 else "InternalError")}
        self.write_chunk(json.dumps(event).encode() + b"\n")

    def write_chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # either side hung up; the client tries again
            super().handle()

    def log_message(self, *_: object) -> None:
        pass


def main() -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(f"{STATE}/apiserver.crt", f"{STATE}/apiserver.key")
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("10.77.0.1", 6444), Proxy)
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.serve_forever()


if __name__ == "__main__":
    main()
