"""Plants ghosts in a scheduler that runs behind lossy-watch, and makes a healthy one slow to retry."""

import json
import time

from harness import manifests
from harness.api import Object
from harness.lab import Lab
from harness.namespace import Namespace
from scheduler import paper

LOSE_DELETE, LOSE_ADD = {"lab/lose-delete": ""}, {"lab/lose-add": ""}
# Timestamps have whole seconds, and portdrift allows a watch two more before it calls a refusal newer than a change.
SETTLE_SECONDS = 4


def settle() -> None:
    time.sleep(SETTLE_SECONDS)


def plant_ghost_pod(shop: Namespace, pod: Object) -> None:
    """`pod` has a nodeName. The scheduler sees it come and never sees it go."""
    pod["metadata"]["labels"] |= LOSE_DELETE
    shop.create(pod)
    shop.delete_pod(pod["metadata"]["name"], force=True)


def plant_ghost_node(lab: Lab, name: str) -> None:
    paper.add_nodes(lab.api, paper.node(name, LOSE_DELETE))
    lab.api.delete("nodes", name)


def plant_stale_port(lab: Lab, shop: Namespace, node: str, port: int) -> None:
    """The pod `web` then waits for a port that is free on the only node that it may use."""
    paper.add_nodes(lab.api, paper.node(node))
    plant_ghost_pod(shop, manifests.pod("ghost", host_port=port, nodeName=node))
    settle()
    shop.create(manifests.pod("web", node, port))
    assert "didn't have free ports" in shop.refusal("web")


def restart_with_long_backoff(lab: Lab) -> None:
    """The scheduler then has a true cache, and tries each pod only once in five minutes."""
    config = lab.state / "long-backoff.json"
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(lab.state / "scheduler.conf")},
        "podInitialBackoffSeconds": 300,
        "podMaxBackoffSeconds": 300,
    }
    config.write_text(json.dumps(settings))
    # From 1.33 an idle scheduler cuts a backoff short.
    is_eager = int(lab.api.call("GET", "/version")["gitVersion"].split(".")[1]) >= 33
    gates = ["--feature-gates=SchedulerPopFromBackoffQ=false"] if is_eager else []
    lab.restart_scheduler(f"--config={config}", *gates)
