"""A controller that runs as a process of the hub."""

import itertools

from harness.lab import Lab, Request
from harness.network import Reply
from harness.portdrift import HTTP_PORT, METRICS_PORT, NAMESPACE, SHORT_GRACE, Portdrift, binary
from harness.wait import until

LOOPBACK = "127.0.0.1"
_serials = itertools.count()


class HubController(Portdrift):
    """Calls the API server through lossy-watch, unless it is `direct`."""

    def __init__(self, lab: Lab, direct: bool = False, grace: int = SHORT_GRACE) -> None:
        super().__init__(lab, grace, nodes=[])
        serial = next(_serials)
        self._ports = {HTTP_PORT: 18000 + serial, METRICS_PORT: 19000 + serial}
        self.process = lab.hub.spawn(
            *("env", f"POD_NAME=controller-{serial}", binary(), "controller", f"--grace={self.grace}s"),
            f"--kubeconfig={lab.kubeconfig if direct else lab.state / 'lossy-admin.conf'}",
            f"--namespace={NAMESPACE}",
            f"--http-address={LOOPBACK}:{self._ports[HTTP_PORT]}",
            f"--metrics-address={LOOPBACK}:{self._ports[METRICS_PORT]}",
        )

    def get(self, path: str, port: int = HTTP_PORT) -> Reply:
        return self.lab.hub.network.request(LOOPBACK, self._ports[port], path, timeout=10)

    def await_ready(self, within: float = 60) -> "HubController":
        def is_ready() -> bool:
            reply = self.get("/readyz", METRICS_PORT)
            assert reply.status == 200, reply.text
            return True

        until(is_ready, "the controller to be ready", within)
        return self

    def leads(self) -> bool:
        return self.metrics()["portdrift_leader"] == 1


def scan_requests(lab: Lab, since: float) -> list[Request]:
    return [each for each in lab.requests(since) if each.method == "PATCH" and "/portreports/" in each.path]


def node_asked(request: Request) -> str:
    return request.path.partition("?")[0].rpartition("/")[2]
