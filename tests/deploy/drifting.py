"""A cluster with several faults at once, for the tests that only look."""

from harness.api import Object
from harness.lab import Lab
from harness.manifests import host_network_pod, pod, workload
from harness.namespace import Namespace
from harness.portdrift import Portdrift
from harness.portmap import PortmapRules

HOSTILE_NAME = "<script>"
SECRET = "hunter2-do-not-publish"
# Each finding's kind and port.
PLANTED = {
    "LeakedMapping": 9000,
    "PortSquatted": 9100,
    "ListenerShadowed": 8443,
    "PortsExhausted": 6379,
    "UndeclaredPort": 7946,
}


def shadow_a_listener(lab: Lab, namespace: Namespace, node: str, process: str, port: int, app: str) -> None:
    lab.node(node).serve(process, port)
    namespace.start(pod(app, node, port, terminationGracePeriodSeconds=0))
    assert lab.node(node).who_answers(port) == app


def plant(lab: Lab, shop: Namespace, shadowed: str = HOSTILE_NAME) -> None:
    n1, n2 = lab.node("n1"), lab.node("n2")

    shop.start(pod("checkout-old", "n1", 9000))
    rules = PortmapRules.of(n1, 9000)
    shop.delete_pod("checkout-old")
    rules.leak()
    shop.start(_with_secrets(pod("checkout", "n1", 9000)))
    assert n1.who_answers(9000) != "checkout"

    n2.serve("node_exporter", 9100)
    shop.create(host_network_pod("metrics", "n2", 9100))
    shop.create(host_network_pod("gossip", "n2", 7946, declared=False))
    shop.create(workload("DaemonSet", pod("cache", host_port=6379)))
    shadow_a_listener(lab, shop, "n1", shadowed, 8443, "gateway")
    shop.ready_pod("cache")
    shop.create(pod("sessions", host_port=6379))
    assert "didn't have free ports" in shop.refusal("sessions")


def await_planted(portdrift: Portdrift) -> None:
    for kind, port in PLANTED.items():
        portdrift.finds(kind, within=120, port=port)


def _with_secrets(manifest: Object) -> Object:
    """Puts SECRET wherever people leave one."""
    container = manifest["spec"]["containers"][0]
    container["env"].append({"name": "PASSWORD", "value": SECRET})
    container["command"] = ["sh", "-c", f'exec "$@" # {SECRET}', "sh", *container["command"]]
    container["livenessProbe"] = {"exec": {"command": ["true", SECRET]}, "periodSeconds": 3600}
    manifest["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": SECRET}
    return manifest
