"""Real CoreDNS as the cluster's name server. It serves only the cluster's names, and forwards nothing."""

from harness.api import Object
from harness.lab import LAB_TOOLS, Lab
from harness.manifests import IMAGE
from harness.namespace import is_ready
from harness.wait import until

NAMESPACE, SERVICE, ADDRESS = "kube-system", "kube-dns", "10.96.0.10"
CLUSTER_ZONE = "cluster.local:53 {\n kubernetes cluster.local {\n  pods insecure\n  ttl 0\n }\n}\n"


def coredns(name: str, node: str, corefile: str = CLUSTER_ZONE, app: str = SERVICE, **spec: object) -> Object:
    """A pod that runs the lab's own copy of the program."""
    container = {
        "name": "coredns",
        "image": IMAGE,
        "command": ["sh", "-c", 'echo "$COREFILE" >/tmp/Corefile; exec /tools/coredns -conf /tmp/Corefile'],
        "env": [{"name": "COREFILE", "value": corefile}],
        "volumeMounts": [{"name": "tools", "mountPath": "/tools", "readOnly": True}],
    }
    spec = {
        "nodeName": node,
        "serviceAccountName": SERVICE,
        "dnsPolicy": "Default",
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "volumes": [{"name": "tools", "hostPath": {"path": str(LAB_TOOLS / "coredns/bin")}}],
        **spec,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"k8s-app": app}}, "spec": spec}


def start(lab: Lab, manifest: Object) -> None:
    name = lab.api.create(manifest, NAMESPACE)["metadata"]["name"]
    until(lambda: is_ready(lab.api.read("pods", name, NAMESPACE)), f"{name} to be ready")


def install(lab: Lab, node: str) -> None:
    """The Service that each kubelet of a lab names to its pods, with one server."""
    lab.kubectl("-n", NAMESPACE, "create", "serviceaccount", SERVICE)
    lab.kubectl(
        "create", "clusterrolebinding", SERVICE, "--clusterrole=view", f"--serviceaccount={NAMESPACE}:{SERVICE}"
    )
    ports = [{"name": name, "port": 53, "protocol": protocol} for name, protocol in (("dns", "UDP"), ("tcp", "TCP"))]
    spec = {"clusterIP": ADDRESS, "selector": {"k8s-app": SERVICE}, "ports": ports}
    lab.api.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": SERVICE}, "spec": spec}, NAMESPACE)
    start(lab, coredns("coredns", node))
