"""Random clusters and pods. Values come from small pools, so that they collide often."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from harness.api import Object
from scheduler import paper, volumes
from scheduler.paper import HOSTNAME, ZONE
from scheduler.requirements import REQUIRED

T = TypeVar("T")
NAMESPACES = {"red": {"team": "a"}, "green": {"team": "a", "audited": ""}, "blue": {"team": "b"}}
PRIORITIES = {"low": -10, "high": 10}
RUNTIME_CLASS, OVERHEAD = "sandboxed", {"cpu": "750m", "memory": "600Mi"}
GPU, HUGE_PAGES = "example.com/gpu", "hugepages-2Mi"
NODE_LABELS = {ZONE: ["a", "b", "c"], "disk": ["ssd", "hdd", ""], "cores": ["2", "8", "16", "many"]}
POD_LABELS = {"app": ["web", "db", "cache"], "release": ["1", "2"]}
TOPOLOGY_KEYS = [HOSTNAME, ZONE, ZONE, "disk"]
TAINT_KEYS, TAINT_VALUES = ["dedicated", "spot"], ["", "x", "y"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
AMOUNTS = {
    "cpu": ["0", "100m", "250m", "0.5", "1", "1500m", "100500u"],
    "memory": ["64Mi", "0.5Gi", "1Gi", "1G", "2e9", "1073741825"],
    "ephemeral-storage": ["0", "1Gi", "6Gi"],
}

# Each namespace has these claims, whose volumes have these labels and this spec.
BOUND_CLAIMS: dict[str, tuple[dict[str, str], Object]] = {
    "anywhere": ({}, {}),
    "near": ({}, {"nodeAffinity": volumes.in_zones("a", "b")}),
    "fast": ({}, {"nodeAffinity": volumes.requiring("disk", "ssd")}),
    "zonal": ({ZONE: "a"}, {}),
    "regional": ({"failure-domain.beta.kubernetes.io/zone": "b__c"}, {}),
}
UNBOUND_CLAIM, MISSING_CLAIM = "unbound", "missing"


@dataclass
class Resident:
    """A pod that is there before the question is asked."""

    manifest: Object
    node: str
    state: str  # Running, Terminating, Succeeded, Failed or Nominated
    resize: Object  # the part of its status that shows a resize under way


class RandomCluster:
    """One cluster, and any number of pods for it. The seed decides all."""

    def __init__(self, seed: int) -> None:
        self.random, self.claims = random.Random(seed), random.Random(-seed)
        names = [f"node-{index}" for index in range(self.random.randint(2, 9))]
        self.node_names = names
        self.nodes = [self._node(name) for name in names]
        states = ["Running"] * 6 + ["Terminating", "Terminating", "Nominated", "Nominated", "Succeeded", "Failed"]
        pods = [self._resident(f"resident-{index}") for index in range(self.random.randint(len(names), 4 * len(names)))]
        self.residents = [Resident(pod, self._one(names), self._one(states), self._resize(pod)) for pod in pods]

    def pod(self, name: str) -> Object:
        # Only a node's first failure is counted, so early filters must often be absent for late ones to show.
        spec = self._sometimes(
            nodeSelector=(0.12, lambda: self._labels(NODE_LABELS, 0.4)),
            tolerations=(0.6, lambda: self._several(self._toleration, 3)),
            topologySpreadConstraints=(0.35, self._spread),
        )
        spec["affinity"] = self._sometimes(
            nodeAffinity=(0.25, self._node_affinity),
            podAffinity=(0.25, self._pod_terms),
            podAntiAffinity=(0.25, self._pod_terms),
        )
        if self.claims.random() < 0.2:
            pool = [*BOUND_CLAIMS, *BOUND_CLAIMS, UNBOUND_CLAIM, MISSING_CLAIM]
            spec["volumes"] = volumes.mounting(*dict.fromkeys(self.claims.sample(pool, self.claims.randint(1, 2))))
        return self._pod(name, spec)

    def _resident(self, name: str) -> Object:
        affinity = self._sometimes(podAntiAffinity=(0.12, self._pod_terms), podAffinity=(0.1, self._pod_terms))
        return self._pod(name, {"affinity": affinity})

    def _resize(self, pod: Object) -> Object:
        def status(container: Object) -> Object:
            in_force, allocated = ({"cpu": self._one(["50m", "1", "3"])} for _ in range(2))
            resources = {"resources": {"requests": in_force}, "allocatedResources": allocated}
            return {"name": container["name"], "image": "none"} | resources

        if self._chance(0.7):
            return {}
        sidecars = [container for container in pod["spec"]["initContainers"] if "restartPolicy" in container]
        reason = self._one(["Infeasible", "Deferred"])
        return {
            "containerStatuses": [status(container) for container in pod["spec"]["containers"]],
            "initContainerStatuses": [status(container) for container in sidecars],
            "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
        }

    def _one(self, options: Sequence[T]) -> T:
        return self.random.choice(options)

    def _chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def _some(self, options: Sequence[T], most: int = 2) -> list[T]:
        return self.random.sample(options, self.random.randint(1, min(most, len(options))))

    def _several(self, make: Callable[[], T], most: int = 2) -> list[T]:
        return [make() for _ in range(self._one([1, *range(1, most + 1)]))]

    def _sometimes(self, **fields: tuple[float, Callable[[], object]]) -> Object:
        return {name: make() for name, (probability, make) in fields.items() if self._chance(probability)}

    def _labels(self, pool: dict[str, list[str]], probability: float) -> dict[str, str]:
        return {key: self._one(values) for key, values in pool.items() if self._chance(probability)}

    def _node(self, name: str) -> Object:
        resources = {
            "cpu": self._one(["2", "3500m", "8", "16"]),
            "memory": self._one(["3Gi", "8G", "32Gi"]),
            "ephemeral-storage": self._one(["10Gi", "50Gi", "50Gi"]),
            "pods": self._one(["2", "4", "110", "110", "110", "110"]),
        }
        resources |= self._labels({GPU: ["0", "2", "4"], HUGE_PAGES: ["8Mi"]}, 0.75)
        spec = self._sometimes(unschedulable=(0.07, lambda: True), taints=(0.22, self._taints))
        return paper.node(name, self._labels(NODE_LABELS, 0.88), resources, **spec)

    def _taints(self) -> list[Object]:
        keys = self._some(TAINT_KEYS)
        return [{"key": key, "value": self._one(TAINT_VALUES), "effect": self._one(EFFECTS)} for key in keys]

    def _toleration(self) -> Object:
        key = self._one([*TAINT_KEYS, *TAINT_KEYS, "node.kubernetes.io/unschedulable", ""])
        toleration = {"key": key, "effect": self._one(["", "", *EFFECTS])}
        if not key or self._chance(0.5):
            return toleration | {"operator": "Exists"}
        return toleration | {"operator": self._one(["", "Equal"]), "value": self._one(TAINT_VALUES)}

    def _pod(self, name: str, spec: Object) -> Object:
        host_network = self._chance(0.12)
        # The API refuses a pod that declares one host port twice.
        free = [(8080, "TCP"), (8080, "UDP"), (8080, "SCTP"), (9090, "TCP")]
        self.random.shuffle(free)

        def container(name: str) -> Object:
            ports = [self._port(*free.pop(), host_network) for _ in range(2) if free and self._chance(0.25)]
            return {"name": name, "image": "none", "ports": ports, "resources": self._resources()}

        spec["containers"] = [container(f"app-{index}") for index in range(self._one([1, 1, 2]))]
        spec["initContainers"] = [
            container(f"init-{index}") | self._sometimes(restartPolicy=(0.5, lambda: "Always"))
            for index in range(self._one([0, 0, 0, 1, 2, 3]))
        ]
        spec |= self._sometimes(
            runtimeClassName=(0.12, lambda: RUNTIME_CLASS),
            priorityClassName=(0.4, lambda: self._one(list(PRIORITIES))),
        )
        if self._chance(0.15):
            # The API refuses a pod whose containers ask for more than it does.
            for each in spec["containers"] + spec["initContainers"]:
                each["resources"] = self._one([{}, {"requests": {"cpu": "100m"}}])
            amounts = {"cpu": self._one(["500m", "2", "3"])} | self._labels({"memory": ["1Gi", "4Gi"]}, 0.5)
            spec["resources"] = {self._one(["requests", "requests", "limits"]): amounts}
        spec |= {"hostNetwork": host_network, "automountServiceAccountToken": False}
        namespace = self._one(["red", "red", *NAMESPACES])
        metadata = {"name": name, "namespace": namespace, "labels": self._labels(POD_LABELS, 0.9)}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def _port(self, number: int, protocol: str, host_network: bool) -> Object:
        port: Object = {"containerPort": number, "protocol": protocol}
        port["hostIP"] = self._one(["", "", "0.0.0.0", "127.0.0.1", "10.0.0.1", "::"])
        return port | ({"hostPort": number} if self._chance(0.3 if host_network else 0.85) else {})

    def _resources(self) -> Object:
        amounts = self._labels(AMOUNTS, 0.3)
        resources: Object = {"requests": {}, "limits": {}}
        resources[self._one(["requests", "requests", "limits"])] = amounts
        if self._chance(0.06):
            resources["limits"][GPU] = self._one(["1", "2"])
        if "memory" in amounts and self._chance(0.1):
            resources["limits"][HUGE_PAGES] = "6Mi"
        return resources

    def _requirement(self, pool: dict[str, list[str]]) -> Object:
        key, operator = self._one(list(pool)), self._one(["In", "In", "NotIn", "Exists", "DoesNotExist"])
        if key == "cores" and self._chance(0.6):
            return {"key": key, "operator": self._one(["Gt", "Lt"]), "values": [self._one(["2", "8", "10"])]}
        return {"key": key, "operator": operator, "values": self._some(pool[key]) if "In" in operator else []}

    def _node_affinity(self) -> Object:
        def name_field() -> Object:
            name = self._one([*self.node_names, "no-such-node"])
            return {"key": "metadata.name", "operator": self._one(["In", "In", "In", "NotIn"]), "values": [name]}

        def term() -> Object:
            return self._sometimes(
                matchExpressions=(0.75, lambda: self._several(lambda: self._requirement(NODE_LABELS))),
                matchFields=(0.35, lambda: self._several(name_field)),
            )

        return {REQUIRED: {"nodeSelectorTerms": self._several(term, 3)}}

    def _selector(self, pool: dict[str, list[str]]) -> Object:
        if self._chance(0.08):
            return {}
        if self._chance(0.6):
            key = self._one(list(pool))
            return {"matchLabels": {key: self._one(pool[key])}}
        return {"matchExpressions": self._several(lambda: self._requirement(pool))}

    def _pod_selection(self, *narrowing_fields: str) -> Object:
        if self._chance(0.04):
            return {}
        # The API refuses a key that is in both the selector and a list of label keys.
        if self._chance(0.25):
            selector = self._selector({"app": POD_LABELS["app"]})
            return {"labelSelector": selector, self._one(narrowing_fields): ["release"]}
        return {"labelSelector": self._selector(POD_LABELS)}

    def _pod_terms(self) -> Object:
        def term() -> Object:
            scope = self._sometimes(
                namespaces=(0.25, lambda: self._some(list(NAMESPACES))),
                namespaceSelector=(0.35, lambda: self._selector({"team": ["a", "b"], "audited": [""]})),
            )
            selection = self._pod_selection("matchLabelKeys", "mismatchLabelKeys")
            return {"topologyKey": self._one(TOPOLOGY_KEYS)} | selection | scope

        return {REQUIRED: self._several(term)}

    def _spread(self) -> list[Object]:
        def constraint(key: str) -> Object:
            options = self._sometimes(
                nodeAffinityPolicy=(0.5, lambda: self._one(["Honor", "Ignore", "Ignore"])),
                nodeTaintsPolicy=(0.5, lambda: self._one(["Honor", "Honor", "Ignore"])),
                minDomains=(0.3, lambda: self._one([2, 4, 10])),
            )
            is_hard = "minDomains" in options or self._chance(0.85)
            options["whenUnsatisfiable"] = "DoNotSchedule" if is_hard else "ScheduleAnyway"
            options |= self._pod_selection("matchLabelKeys")
            return {"topologyKey": key, "maxSkew": self._one([1, 1, 1, 2])} | options

        return [constraint(key) for key in dict.fromkeys(self._several(lambda: self._one(TOPOLOGY_KEYS)))]
