"""An unmodified kube-proxy and kubelet each miss an event, and look healthy ever after."""

import json
from contextlib import contextmanager

import pytest

from harness.manifests import pod, service
from harness.namespace import Namespace
from harness.portdrift import apply_remedy, cli, cli_json, text_of
from harness.stale_proxy import check_frozen_proxy
from harness.trace import assert_delivered, broken_hop, trace
from harness.wait import until
from scheduler.stale import LOSE_ADD, LOSE_DELETE

# What the docs promise on the default settings.
IN_TIME = 180


@pytest.fixture
def shop(lab, portdrift):
    with Namespace(lab) as namespace:
        yield namespace
        lab.api.delete("pods", namespace=namespace.name)


@contextmanager
def behind_lossy_watch(lab, part, identity):
    """The restart at the end is the remedy."""
    lab.start_lossy_watch()
    lab.command("restart", part, f"--kubeconfig={lab.state}/lossy-{identity}.conf")
    try:
        yield
    finally:
        lab.command("restart", part)


def await_new_proxy(shop, node, node_port):
    """The rules of the last kube-proxy are still there, so only a new Service shows that this one watches."""
    shop.create(service(f"canary-{node_port}", "web", 80, node_port))
    until(lambda: node.who_answers(node_port) == "web", "kube-proxy to start")
    shop.api.delete("services", f"canary-{node_port}", shop.name)


def test_kube_proxy_misses_a_change_of_endpoints(lab, shop, n2, portdrift):
    """kubernetes/kubernetes#61005"""
    old = shop.start(pod("web", "n1"))
    shop.create(service("web", "web", 80, 30080))
    with behind_lossy_watch(lab, "n2/proxy", "proxy"):
        await_new_proxy(shop, n2, 30001)
        new = shop.start(pod("next", "n1"))
        # An EndpointSlice gets the labels of its Service.
        change = {"metadata": {"labels": LOSE_ADD}, "spec": {"selector": {"app": "next"}}}
        lab.api.patch("services", "web", change, shop.name)
        until(lambda: lab.node("n1").who_answers(30080) == "next", "the healthy kube-proxy to follow")
        assert n2.who_answers(30080) == "web"

        finding = portdrift.finds("ProxyStale", IN_TIME)
        assert (finding["node"], finding["severity"], portdrift.alarms()) == ("n2", "critical", [finding])
        for named in f"{shop.name}/web", old["status"]["podIP"], new["status"]["podIP"]:
            assert named in text_of(finding)
        assert broken_hop(trace(lab.hub, "n2:30080"))["step"] == "service"
        assert 0 <= portdrift.metrics()["portdrift_oldest_node_check_age_seconds"] < IN_TIME
        checked = cli_json(lab.hub, "check", "--grace=2s")["findings"]
        assert [each["id"] for each in checked if each["severity"] != "info"] == [finding["id"]]

    until(lambda: n2.who_answers(30080) == "next", "the new kube-proxy to write its rules")
    portdrift.clears(finding, 60)
    assert_delivered(trace(lab.hub, "n2:30080"))


def test_the_kubelet_misses_a_pod(lab, shop, n2, portdrift):
    with behind_lossy_watch(lab, "n2/kubelet", "n2"):
        shop.start(pod("canary", "n2"))
        slow = pod("slow", "n2", volumes=[{"name": "settings", "configMap": {"name": "missing"}}])
        slow["spec"]["containers"][0]["volumeMounts"] = [{"name": "settings", "mountPath": "/settings"}]
        shop.create(slow)
        shop.create(pod("web", None, 8080, labels=LOSE_ADD, nodeName="n2"))

        finding = portdrift.finds("KubeletStale", IN_TIME)
        assert (finding["node"], finding["pod"]["name"], n2.who_answers(8080)) == ("n2", "web", None)
        assert portdrift.alarms() == [finding], "a mount that takes long is no staleness"

    until(lambda: n2.who_answers(8080) == "web", "the new kubelet to start the pod")
    portdrift.clears(finding)


@pytest.mark.full
def test_the_kubelet_misses_that_its_pod_was_marked_not_ready(lab, shop, n2, portdrift):
    """kubernetes/kubernetes#92378"""
    with behind_lossy_watch(lab, "n2/kubelet", "n2"):
        shop.start(pod("web", "n2"))
        shop.create(pod("gated", "n2", readinessGates=[{"conditionType": "lab/never"}]))
        shop.create(service("web", "web", 80, 30082))
        until(lambda: n2.who_answers(30082) == "web", "the Service to work")

        # This is the write that the control plane makes for each pod of a silent node.
        lab.api.patch("pods", "web", {"metadata": {"labels": LOSE_ADD}}, shop.name)
        not_ready = json.dumps({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
        lab.kubectl("-n", shop.name, "patch", "pod", "web", "--subresource=status", "-p", not_ready)
        until(lambda: n2.who_answers(30082) is None, "the Service to drop the pod")

        finding = portdrift.finds("KubeletStale", IN_TIME)
        assert (finding["pod"]["name"], portdrift.alarms()) == ("web", [finding]), "a readiness gate is a reason"
        assert "probe" not in cli(lab.hub, "why", f"{shop.name}/web").stdout

    until(lambda: n2.who_answers(30082) == "web", "the new kubelet to correct the status")
    portdrift.clears(finding)


def test_a_static_pod_has_no_mirror(lab, n2, portdrift):
    static = pod("edge", None, 8443)
    static["metadata"]["namespace"] = "nowhere"
    n2.run("tee", "/etc/kubernetes/manifests/edge.json", stdin=json.dumps(static))
    try:
        until(lambda: n2.who_answers(8443), "the static pod to run")

        finding = portdrift.finds("MirrorPodMissing", port=8443)
        assert (finding["node"], portdrift.alarms()) == ("n2", [finding])
        assert "the namespace nowhere does not exist" in text_of(finding)

        apply_remedy(n2, finding)
        portdrift.clears(finding, 120)
    finally:
        n2.run("rm", "/etc/kubernetes/manifests/edge.json")


@pytest.mark.full
def test_kube_proxy_misses_a_deletion(lab, shop, n2, portdrift):
    shop.start(pod("web", "n1"))
    doomed = service("web", "web", 80, 30081)
    doomed["metadata"]["labels"] = LOSE_DELETE
    shop.create(doomed)
    with behind_lossy_watch(lab, "n2/proxy", "proxy"):
        await_new_proxy(shop, n2, 30002)
        lab.api.delete("services", "web", shop.name)
        until(lambda: lab.node("n1").who_answers(30081) is None, "the healthy kube-proxy to follow")

        finding = portdrift.finds("ProxyStale", IN_TIME)
        assert (finding["node"], portdrift.alarms()) == ("n2", [finding])
        assert "no Service has NodePort 30081/TCP" in text_of(finding)
    portdrift.clears(finding, 60)


@pytest.mark.full
@pytest.mark.parametrize("mode", ["iptables", "nftables"])
def test_a_frozen_kube_proxy(lab, shop, n2, portdrift, mode):
    def signal(name):
        lab.command({"STOP": "freeze", "CONT": "thaw"}[name], "n2/proxy")

    lab.command("stop", "n2/proxy")
    n2.run("kube-proxy", "--cleanup", check=False)
    lab.command("start", "n2/proxy", f"--proxy-mode={mode}")

    check_frozen_proxy(portdrift, shop, n2, mode, signal)
