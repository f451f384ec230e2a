"""A small client for a lab's API server. Polling with kubectl would cost more CPU than the cluster."""

import json
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from harness.network import Network

Object = dict[str, Any]
HUB_ADDRESS = "10.77.0.1"
GROUPS = {
    "daemonsets": "apis/apps/v1",
    "deployments": "apis/apps/v1",
    "replicasets": "apis/apps/v1",
    "statefulsets": "apis/apps/v1",
    "endpointslices": "apis/discovery.k8s.io/v1",
    "jobs": "apis/batch/v1",
    "leases": "apis/coordination.k8s.io/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "portreports": "apis/portdrift.dev/v1",
}


class ApiError(AssertionError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class Api:
    """The cluster admin's view. Resources are plural and lower-case; `name` may end in `/status`."""

    def __init__(self, network: Network, state: Path) -> None:
        self.network = network
        self.tls = ssl.create_default_context(cafile=state / "ca.crt")
        self.tls.load_cert_chain(state / "admin.crt", state / "admin.key")

    def call(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> Object:
        payload = None if body is None else json.dumps(body)
        reply = self.network.request(HUB_ADDRESS, 6443, path, method, payload, {"Content-Type": content_type}, self.tls)
        if reply.status >= 300:
            raise ApiError(reply.status, f"{method} {path}: {reply.text}")
        return dict(json.loads(reply.text))

    def create(self, manifest: Object, namespace: str | None = None) -> Object:
        resource = _plural(manifest["kind"].lower())
        group = "api/v1" if manifest["apiVersion"] == "v1" else f"apis/{manifest['apiVersion']}"
        return self.call("POST", _path(resource, "", namespace, group), manifest)

    def get(self, resource: str, name: str, namespace: str | None = None) -> Object | None:
        try:
            return self.call("GET", _path(resource, name, namespace))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def read(self, resource: str, name: str, namespace: str | None = None) -> Object:
        """Like `get`, for an object that must exist."""
        return self.call("GET", _path(resource, name, namespace))

    def items(self, resource: str, namespace: str | None = None, labels: str = "", fields: str = "") -> list[Object]:
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        return list(self.call("GET", f"{_path(resource, '', namespace)}?{query}")["items"])

    def patch(self, resource: str, name: str, changes: Object, namespace: str | None = None) -> Object:
        return self.call("PATCH", _path(resource, name, namespace), changes, "application/merge-patch+json")

    def delete(self, resource: str, name: str = "", namespace: str | None = None, force: bool = False) -> None:
        """Delete one object, or with no name all of them. Does not wait."""
        options = {"propagationPolicy": "Background"} | ({"gracePeriodSeconds": 0} if force else {})
        self.call("DELETE", _path(resource, name, namespace), options)


def _plural(kind: str) -> str:
    if kind.endswith("y"):
        return kind[:-1] + "ies"
    return kind + ("es" if kind.endswith("s") else "s")


def _path(resource: str, name: str, namespace: str | None, group: str | None = None) -> str:
    scope = f"namespaces/{namespace}" if namespace else ""
    return "/" + "/".join(filter(None, [group or GROUPS.get(resource, "api/v1"), scope, resource, name]))
