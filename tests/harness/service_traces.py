"""Traces to Services that hold in each of kube-proxy's modes. A real connection is the judge."""

from harness.api import Object
from harness.lab import Host
from harness.manifests import pod, service, workload
from harness.namespace import Namespace, is_ready
from harness.trace import assert_delivered, broken_hop, rule, trace
from harness.wait import until


def check_cluster_ips(shop: Namespace, node: Host, server_node: str) -> None:
    """The client `web` runs on `node`, and the three pods of `api` on `server_node`."""

    def traced(target: str, client: str = "pod/web") -> Object:
        return trace(node.lab.hub, target, "-n", shop.name, "--client", client)

    address = shop.create(service("api", "api", 8080))["spec"]["clusterIP"]
    own = shop.create(service("web", "web", 80, sessionAffinity="ClientIP"))["spec"]["clusterIP"]
    shop.start(pod("web", node.name))
    assert shop.who_answers("web", address, 8080) is None
    assert "app=api, which matches no pod" in broken_hop(traced("svc/api"))["detail"]

    shop.create(workload("Deployment", pod("api", server_node), replicas=3))
    until(lambda: sum(map(is_ready, shop.pods("api"))) == 3, "every endpoint to be ready")
    servers = {each["metadata"]["name"]: each["status"]["podIP"] for each in shop.pods("api")}
    until(lambda: len(traced("svc/api").get("endpoints", [])) == 3, "kube-proxy to have every endpoint")
    assert shop.who_answers("web", address, 8080) in servers
    assert node.run("bash", "-c", f"cat </dev/tcp/{address}/8080").stdout in servers
    for client in ("pod/web", f"node/{node.name}"):
        assert_delivered(traced(f"{address}:8080", client))

    assert shop.who_answers("web", own, 80) == "web"
    assert_delivered(traced("svc/web"))

    assert shop.who_answers("web", address, 80) is None
    assert "Connect to 8080" in traced("svc/api:80")["remedy"]

    dead, *_ = servers
    drop = f"-d {servers[dead]} -p tcp --dport 80 -j DROP"
    with rule(node, f"FORWARD {drop}"), rule(node, f"OUTPUT {drop}"):
        assert shop.who_answers("web", servers[dead], 80) is None
        document = traced("svc/api")
        assert "1 of 3 endpoints is dead" in document["conclusion"]
        verdicts = {each["name"].split("/")[1]: each["verdict"] for each in document["endpoints"]}
        assert verdicts == {name: "Blocked" if name == dead else "Delivered" for name in servers}
