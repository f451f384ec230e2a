"""Builders for the objects that scenarios create. Every pod answers connections with its own name."""

from typing import Any

from harness.api import Object

IMAGE = "localhost/busybox:lab"
CONTAINER_PORT = 80
CALICO_ADDRESS = "projectcalico.org/IPv4Address"


def pod(
    name: str,
    node: str | None = None,
    host_port: int | None = None,
    *,
    protocol: str = "TCP",
    host_ip: str | None = None,
    labels: dict[str, str] | None = None,
    **spec: Any,
) -> Object:
    """A pod on the pod network. `node` is a selector, so the scheduler still decides; pass nodeName to skip it."""
    port: Object = {"containerPort": CONTAINER_PORT, "protocol": protocol}
    if host_port:
        port["hostPort"] = host_port
    if host_ip:
        port["hostIP"] = host_ip
    return _pod(name, node, [f"{protocol.lower()}/::/{CONTAINER_PORT}"], [port], labels, spec)


def host_network_pod(
    name: str,
    node: str | None,
    port: int,
    *,
    declared: bool = True,
    protocol: str = "TCP",
    address: str = "0.0.0.0",
    labels: dict[str, str] | None = None,
    **spec: Any,
) -> Object:
    """A hostNetwork pod that binds `port`, and keeps trying while it is taken."""
    ports = [{"containerPort": port, "protocol": protocol}] if declared else []
    return _pod(name, node, [f"{protocol.lower()}/{address}/{port}"], ports, labels, {"hostNetwork": True, **spec})


def _pod(
    name: str, node: str | None, sockets: list[str], ports: list[Object], labels: dict[str, str] | None, spec: Object
) -> Object:
    container = {
        "name": "app",
        "image": IMAGE,
        "command": ["answer", "-r", "$(POD_NAME)", *sockets],
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "ports": ports,
    }
    defaults: Object = {"containers": [container], "automountServiceAccountToken": False}
    if node:
        defaults["nodeSelector"] = {"kubernetes.io/hostname": node}
    metadata = {"name": name, "labels": {"app": name, **(labels or {})}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": defaults | spec}


def workload(kind: str, template: Object, **spec: Any) -> Object:
    """A Deployment, DaemonSet or StatefulSet of pods like `template`, under its name."""
    name, labels = template["metadata"]["name"], template["metadata"]["labels"]
    pods = {"metadata": {"labels": labels}, "spec": template["spec"]}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": pods, **spec}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def service(name: str, app: str, port: int, node_port: int | None = None, **spec: Any) -> Object:
    """A Service in front of the pods called `app`."""
    service_port = {"port": port, "targetPort": CONTAINER_PORT}
    if node_port:
        service_port["nodePort"] = node_port
        spec = {"type": "NodePort", **spec}
    spec = {"selector": {"app": app}, "ports": [service_port], **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}
