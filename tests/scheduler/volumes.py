"""Claims, and the volumes that are reserved for them."""

from harness.api import Api, Object
from scheduler.paper import ZONE

SIZE, ACCESS = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"], "storageClassName": ""}


def requiring(key: str, *values: str) -> Object:
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}
    return {"required": {"nodeSelectorTerms": [term]}}


def in_zones(*zones: str) -> Object:
    return requiring(ZONE, *zones)


def mounting(*claims: str) -> list[Object]:
    return [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]


def add_claim(api: Api, namespace: str, name: str, volume: str = "") -> Object:
    annotations = {"pv.kubernetes.io/bind-completed": "yes"} if volume else {}
    spec = ACCESS | {"resources": {"requests": SIZE}, "volumeName": volume}
    metadata = {"name": name, "annotations": annotations}
    return api.create(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}, namespace
    )


def add_volume(api: Api, namespace: str, name: str, labels: dict[str, str] | None = None, **spec: object) -> None:
    metadata = {"name": f"{namespace}-{name}", "labels": labels}
    spec |= ACCESS | {"capacity": SIZE, "hostPath": {"path": "/nowhere"}}
    spec["claimRef"] = {"namespace": namespace, "name": name}
    api.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})


def bind(api: Api, namespace: str, name: str) -> None:
    """Make the volume's claim, as the controller manager would leave it. For a lab in which that is stopped."""
    add_claim(api, namespace, name, f"{namespace}-{name}")
    api.patch("persistentvolumeclaims", f"{name}/status", {"status": {"phase": "Bound"}}, namespace)
