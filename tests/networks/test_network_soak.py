"""On each network, rollouts, Services, policies and nodes that join, reboot and leave raise nothing false.

--soak-minutes sets the length.
"""

import contextlib
import itertools
import json
import time

import pytest

from harness.api import ApiError
from harness.kube_router import KubeRouter
from harness.lab import running_lab
from harness.manifests import pod, service, workload
from harness.namespace import Namespace, is_ready
from harness.portdrift import DEFAULT_GRACE
from harness.wait import until
from simulated.controller import HubController

pytestmark = pytest.mark.full
PAUSE_SECONDS = 20
WITHOUT_CONTROLLER = ("--set", "controller.replicas=0")


def policy(turn):
    """Each one replaces the last. They isolate the pods in turn for ingress and for egress."""
    spec = {"podSelector": {"matchLabels": {"app": "cache"}}, "policyTypes": [("Ingress", "Egress")[turn % 2]]}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "closed"}, "spec": spec}


def test_soak(network, pytestconfig):
    with running_lab(f"soak-{network}", 3, NETWORK=network) as lab, Namespace(lab) as shop:
        lab.command("deploy", *WITHOUT_CONTROLLER)
        controller = HubController(lab, direct=True, grace=DEFAULT_GRACE).await_ready()
        shop.start(workload("Deployment", pod("api", "n1"), replicas=2))
        shop.start(workload("Deployment", pod("cache", "n2")))
        shop.start(workload("DaemonSet", pod("agent", None, 9000)))
        shop.create(service("api", "api", 80, 30900))
        shop.create(service("cache", "cache", 80))
        shop.create(service("agent", "agent", 80, internalTrafficPolicy="Local"))

        def replace(resource, manifest):
            with contextlib.suppress(ApiError):  # the first time there is none
                lab.api.delete(resource, manifest["metadata"]["name"], shop.name)
            shop.create(manifest)

        def enforce_new_policy(turn):
            replace("networkpolicies", policy(turn // len(changes)))
            enforcer.sync()

        changes = [
            lambda _: shop.roll("deployments", "api"),
            lambda _: lab.command("reboot", "n3"),
            lambda turn: replace("services", service("passing", "api", 80, 31000 + turn % 50)),
            enforce_new_policy,
            lambda turn: lab.api.patch("deployments", "api", {"spec": {"replicas": 1 + turn % 3}}, shop.name),
            lambda _: shop.roll("daemonsets", "agent"),
            lambda _: lab.command("leave", "n3"),
            lambda _: shop.roll("deployments", "api"),
            lambda _: lab.command("join", "n3"),
            lambda turn: replace("services", service("inner", "cache", 80 + turn)),
        ]
        deadline = time.monotonic() + 60 * pytestconfig.getoption("--soak-minutes")
        with KubeRouter(lab.node("n2"), shop) as enforcer:
            for turn, change in enumerate(itertools.cycle(changes)):
                change(turn)
                time.sleep(PAUSE_SECONDS)
                assert_nothing_was_raised(controller)
                if time.monotonic() > deadline and change is changes[-1]:
                    break

            # The quiet counts only if the nodes were read, and the network that was watched really works.
            controller.await_full_coverage()
            agents = until(lambda: len(ready := list(filter(is_ready, shop.pods("agent")))) == 3 and ready, "3 pods")
            client = shop.ready_pod("api")["metadata"]["name"]
            for agent in agents:
                assert shop.who_answers(client, agent["status"]["podIP"], 80) == agent["metadata"]["name"]
            lab.node("n1").run("sysctl", "-w", "net.ipv4.ip_forward=0")
            assert controller.finds("PodNetworkBroken", within=90, node="n1")
        print(f"{network}: {turn + 1} changes")


def assert_nothing_was_raised(controller):
    drift = controller.drift()
    alarms = [finding for finding in drift["findings"] + drift["resolved"] if finding["severity"] != "info"]
    assert not alarms, f"false alarm: {json.dumps(alarms, indent=1)}"
