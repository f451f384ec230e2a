"""Builders for what a pod asks of a node."""

from harness.api import Object

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def node_affinity(key: str, operator: str, *values: str) -> Object:
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}


def near(app: str, topology_key: str) -> Object:
    return {"podAffinity": {REQUIRED: [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology_key}]}}


def away_from(app: str, topology_key: str) -> Object:
    return {"podAntiAffinity": near(app, topology_key)["podAffinity"]}


def requesting(pod: Object, **amounts: str) -> Object:
    pod["spec"]["containers"][0]["resources"] = {"requests": amounts}
    return pod
