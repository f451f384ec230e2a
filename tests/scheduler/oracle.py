"""Gets the real scheduler's verdict on every node, without letting it place anything.

The scheduler shows an extender the nodes that passed all its filters. This extender refuses each with the
reason "fits on NODE". So no pod binds, and each pod's refusal names where it fits and counts the other nodes.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.api import Object
from harness.lab import Lab
from harness.namespace import condition
from harness.wait import until
from scheduler import paper, random_cluster, volumes
from scheduler.random_cluster import RandomCluster, Resident

FITS = "fits on "


class Extender(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        refusals = {node: FITS + node for node in question["NodeNames"]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"NodeNames": [], "FailedAndUnresolvableNodes": refusals}).encode())

    def log_message(self, *_: object) -> None:
        pass


class Oracle:
    def __init__(self, lab: Lab) -> None:
        self.api = lab.api

    def build(self, cluster: RandomCluster) -> None:
        """Replace the lab's nodes and pods."""
        paper.wipe(self.api, random_cluster.NAMESPACES)
        paper.add_nodes(self.api, *cluster.nodes)
        # The scheduler keeps a node's ports as a set, so a pod that ends takes with it a port that another has too.
        finished = [each for each in cluster.residents if each.state in ("Succeeded", "Failed")]
        paper.in_parallel(self._settle, finished)
        paper.in_parallel(self._settle, [each for each in cluster.residents if each not in finished])

    def ask(self, pods: list[Object]) -> list[str]:
        """The scheduler's message about each pod."""
        paper.in_parallel(lambda pod: self.api.create(pod, pod["metadata"]["namespace"]), pods)
        return paper.in_parallel(self._message, pods)

    def _message(self, pod: Object) -> str:
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        verdict = until(lambda: condition(self.api.read("pods", name, namespace), "PodScheduled"), f"word on {name}")
        return str(verdict["message"])

    def _settle(self, resident: Resident) -> None:
        pod = resident.manifest
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        if resident.state == "Nominated":
            self.ask([pod])
            status = {"nominatedNodeName": resident.node}
        else:
            self.api.create(pod | {"spec": pod["spec"] | {"nodeName": resident.node}}, namespace)
            status = {"phase": "Running" if resident.state == "Terminating" else resident.state} | resident.resize
        self.api.patch("pods", f"{name}/status", {"status": status}, namespace)
        if resident.state == "Terminating":
            # With no kubelet to finish the deletion, the pod stays.
            self.api.delete("pods", name, namespace)


@contextmanager
def consulting(lab: Lab) -> Iterator[Oracle]:
    """Turn a lab without nodes into an oracle."""
    lab.command("stop", "controllers")
    _create_fixtures(lab)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Extender, bind_and_activate=False)
    server.socket.close()
    server.socket = lab.hub.network.open_socket("127.0.0.1")
    server.server_bind()
    server.server_activate()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        config = lab.state / "oracle.json"
        config.write_text(json.dumps(_scheduler_config(lab, server.server_port)))
        lab.restart_scheduler(f"--config={config}")
        yield Oracle(lab)
        server.shutdown()


def _scheduler_config(lab: Lab, extender_port: int) -> Object:
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(lab.state / "scheduler.conf"), "qps": 1000, "burst": 1000},
        # Preemption would change the cluster between two questions. The filters are the default ones.
        "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
        "extenders": [
            {"urlPrefix": f"http://127.0.0.1:{extender_port}", "filterVerb": "filter", "nodeCacheCapable": True}
        ],
    }


def _create_fixtures(lab: Lab) -> None:
    def create(version: str, kind: str, metadata: Object, **fields: object) -> None:
        manifest = {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}
        lab.api.create(manifest, metadata.get("namespace"))

    for name, labels in random_cluster.NAMESPACES.items():
        create("v1", "Namespace", {"name": name, "labels": labels})
    for name in [*random_cluster.NAMESPACES, "default"]:
        if not lab.api.get("serviceaccounts", "default", name):
            create("v1", "ServiceAccount", {"name": "default", "namespace": name})
    for name in random_cluster.NAMESPACES:
        volumes.add_claim(lab.api, name, random_cluster.UNBOUND_CLAIM)
        for claim, (labels, spec) in random_cluster.BOUND_CLAIMS.items():
            volumes.add_volume(lab.api, name, claim, labels, **spec)
            volumes.bind(lab.api, name, claim)
    for name, value in random_cluster.PRIORITIES.items():
        create("scheduling.k8s.io/v1", "PriorityClass", {"name": name}, value=value)
    overhead = {"podFixed": random_cluster.OVERHEAD}
    create("node.k8s.io/v1", "RuntimeClass", {"name": random_cluster.RUNTIME_CLASS}, handler="none", overhead=overhead)
