"""The fleet's NetworkPolicies: one for each workload, with two rules in each direction. No two are the same."""

from bench.controller import fleet

from harness.api import Object


def _app(number: int) -> tuple[str, Object]:
    """The namespace of a Deployment, and the selector of its pods."""
    group, slot = divmod(number, fleet.PODS_PER_NODE - fleet.HOST_PORTS)
    team, app = fleet.app_of(group * fleet.REPLICAS, fleet.HOST_PORTS + slot)
    return team, {"matchLabels": {"app": app}}


def _peer(team: str, pods: Object) -> Object:
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team}}, "podSelector": pods}


def policy(number: int) -> Object:
    team, pods = _app(number)
    http = [{"port": 8080, "protocol": "TCP"}]
    office = {"ipBlock": {"cidr": "192.0.2.0/24", "except": ["192.0.2.128/25"]}}
    name_servers = _peer("kube-system", {"matchLabels": {"k8s-app": "kube-dns"}})
    spec = {
        "podSelector": pods,
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [
            {"from": [_peer(*_app(number + 1)), _peer(*_app(number + 2))], "ports": http},
            {"from": [office], "ports": [{"port": "metrics", "protocol": "TCP"}]},
        ],
        "egress": [
            {"to": [_peer(*_app(max(number - 1, 0)))], "ports": http},
            {"to": [name_servers], "ports": [{"port": 53, "protocol": protocol} for protocol in ("UDP", "TCP")]},
        ],
    }
    metadata = {"name": f"policy-{number}", "namespace": team}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}
