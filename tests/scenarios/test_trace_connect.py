"""`trace --connect`: a real handshake from the client's place, beside the trace."""

import secrets
from contextlib import contextmanager

from harness.manifests import IMAGE, pod, service
from harness.portdrift import NAMESPACE, binary, cli
from harness.trace import assert_delivered, broken_hop, planted, rule, trace
from harness.wait import until

RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def outcome(document):
    return document["verdict"], document["connect"]["result"], document["connect"].get("agreement")


def reason_for_no_handshake(document):
    assert document["connect"]["result"] == "NotTried", document
    assert document["verdict"] == document["connect"]["tracedVerdict"]
    return document["connect"]["details"][0]


def ephemeral_containers(shop, name):
    return shop.api.read("pods", name, shop.name)["spec"].get("ephemeralContainers", [])


def handshake_pods(lab, node):
    return lab.api.items("pods", NAMESPACE, "portdrift.dev/connect", f"spec.nodeName={node.name}")


def nft_drop(enter, family, hook, match):
    """The commands that make and delete a table with one rule."""
    table = f"{family} cloud_{secrets.token_hex(3)}"
    chain = f"chain drops {{ type filter hook {hook} priority 0; {match} drop; }}"
    return f"{enter} nft 'table {table} {{ {chain}; }}'", f"{enter} nft delete table {table}"


def cloud_firewall(lab, hook, match):
    """A drop on the hub's bridge, which no node can see."""
    return planted(lab.hub, *nft_drop("", "bridge", hook, match))


def pod_firewall(node, address):
    find = f"for ns in $(ls /run/netns); do ip -n $ns -o address | grep -F ' {address}/' >&2 && echo $ns; done; true"
    return planted(node, *nft_drop(f"ip netns exec {node.shell(find).strip()}", "inet", "input", "tcp dport 80"))


@contextmanager
def reader(lab):
    """A user with the controller's rights in the cluster, who may not create or change pods."""
    name = f"reader-{secrets.token_hex(3)}"
    lab.kubectl("create", "clusterrolebinding", name, "--clusterrole=portdrift-controller", f"--user={name}")
    try:
        until(lambda: lab.kubectl("auth", "can-i", "list", "nodes", f"--as={name}").stdout, "the rights to apply")
        yield f"--as={name}"
    finally:
        lab.kubectl("delete", "clusterrolebinding", name)


def test_a_drop_that_no_node_can_see_is_found_from_outside(lab, shop, n1, n2, node_port):
    address = shop.start(pod("web", "n2"))["status"]["podIP"]
    shop.create(service("web", "web", 80, node_port))
    until(lambda: n1.who_answers(node_port) == "web", "the NodePort to work")
    until(lambda: trace(lab.hub, f"n1:{node_port}")["verdict"] == "Delivered", "the trace to pass")

    healthy = trace(lab.hub, f"n1:{node_port}", "--connect")
    assert outcome(healthy) == ("Delivered", "Connected", "Agrees")
    assert healthy["connect"]["sentTo"] == f"{address}:80"

    for fault, points in [
        (cloud_firewall(lab, "output", f"tcp dport {node_port}"), ["this machine", "n1"]),
        (cloud_firewall(lab, "forward", f"ip daddr {address} tcp dport 80"), ["n1", "n2"]),
        (cloud_firewall(lab, "forward", f"ip saddr {address} tcp sport 80"), ["n2", "n1"]),
    ]:
        with fault:
            document = trace(lab.hub, f"n1:{node_port}", "--connect")
        assert outcome(document) == ("Blocked", "TimedOut", "Disagrees")
        assert document["connect"]["lostBetween"] == points, document
        assert broken_hop(document)["step"] == "conntrack"

    with rule(n2, f"FORWARD -d {address} -p tcp --dport 80 -j REJECT --reject-with tcp-reset"):
        document = trace(lab.hub, f"n1:{node_port}", "--connect")
    assert outcome(document) == ("Blocked", "Refused", "Agrees")
    assert broken_hop(document)["step"] == "firewall"


def test_a_restricted_pod_connects_through_an_ephemeral_container(lab, shop, n2):
    address = shop.start(pod("api", "n2"))["status"]["podIP"]
    shop.create(service("api", "api", 80))
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    lab.api.patch("namespaces", shop.name, {"metadata": {"labels": labels}})
    client = shop.start(pod("web", "n1", containers=[{"name": "app", "image": IMAGE, "securityContext": RESTRICTED}]))
    question = ("svc/api:80", "-n", shop.name, "--client", "pod/web")
    until(lambda: trace(lab.hub, *question)["verdict"] == "Delivered", "the trace to pass")

    with reader(lab) as as_reader:
        document = trace(lab.hub, *question, "--connect", as_reader)
    assert "permission to patch pods/ephemeralcontainers" in reason_for_no_handshake(document)
    assert document["hops"]
    assert ephemeral_containers(shop, "web") == []

    result = cli(lab.hub, "trace", *question, "--connect")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "cannot be removed" in result.stderr
    assert f"({client['status']['podIP']}:" in result.stdout
    assert "agrees with the trace" in result.stdout

    with pod_firewall(n2, address):
        document = trace(lab.hub, *question, "--connect")
    assert outcome(document) == ("Blocked", "TimedOut", "Disagrees")
    assert document["connect"]["lostBetween"] == ["n2", f"pod {shop.name}/api"], document
    names = [container["name"] for container in ephemeral_containers(shop, "web")]
    assert len(names) == 2
    assert any(name in document["connect"]["leftBehind"] for name in names)


def test_a_node_connects_through_a_pod_that_is_always_deleted(lab, shop, spare):
    address = shop.start(pod("api", "n2"))["status"]["podIP"]
    question = ("pod/api:80", "-n", shop.name, "--client", f"node/{spare.name}", "--connect")

    document = trace(lab.hub, *question)
    assert outcome(document) == ("Delivered", "Connected", "Agrees")
    assert document["connect"]["source"].startswith(f"{spare.address}:")
    assert handshake_pods(lab, spare) == []

    # Nothing listens for this registry on the node's loopback address.
    document = trace(lab.hub, *question, "--connect-image", "localhost/missing:lab")
    assert "ImagePull" in reason_for_no_handshake(document)
    assert_delivered(document)
    assert handshake_pods(lab, spare) == []

    with cloud_firewall(lab, "forward", f"ip daddr {address}"), lab.hub.spawn(binary(), "trace", *question) as command:
        until(lambda: handshake_pods(lab, spare), "the pod to be created")
        command.stop("INT")
        until(lambda: "interrupted" in command.log.read_text(), "the command to end")
    assert handshake_pods(lab, spare) == []
