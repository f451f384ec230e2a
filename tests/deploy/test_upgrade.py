"""From the last release to this tree, with findings open, their alerts firing, and a history."""

import json
import time
from contextlib import suppress

import pytest

from deploy.broken_paths import BROKEN_PATHS, plant_broken_paths
from deploy.chart import CHART, set_json
from deploy.drifting import PLANTED, await_planted, plant
from deploy.monitoring import monitoring
from deploy.release import released_binary, released_chart
from harness.lab import running_lab
from harness.manifests import pod, service
from harness.namespace import Namespace, is_ready
from harness.portdrift import HTTP_PORT, NAMESPACE, SHORT_GRACE, Portdrift, cli_json, identities
from harness.wait import throughout, until

ENDED_PORT, NODE_PORTS = 7000, range(30100, 30120)
# Each alert's kind, node and namespace.
FIRING = {("LeakedMapping", "n1", "shop"), ("ListenerShadowed", "n1", None), ("PortSquatted", "n2", "shop")}
# The last release did not tell the namespace whose hostPort takes the daemon's traffic.
ADDED = {("ListenerShadowed", "n1", "shop")}


def helm(lab, action, chart, tag, *flags):
    """Without --wait, which would never end while an old agent is held."""
    lab.hub.run("helm", action, "portdrift", chart, "-n", NAMESPACE, f"--set=image.tag={tag}", *flags)


def leave_a_history(portdrift, shop):
    """A finding that has ended, and two holders that are gone."""
    shop.start(pod("retired", "n1", ENDED_PORT, terminationGracePeriodSeconds=0))
    with portdrift.lab.node("n1").serve("haproxy", ENDED_PORT):
        finding = portdrift.finds("ListenerShadowed", port=ENDED_PORT)
    portdrift.clears(finding)
    shop.delete_pod("retired")


@pytest.fixture
def portdrift():
    binary = released_binary()
    with running_lab("upgrade") as lab:
        lab.command("load-binary", binary, "released")
        lab.command("load")
        values = {
            "image.pullPolicy": "Never",
            "controller.grace": f"{SHORT_GRACE}s",
            "networkPolicy.httpFrom": [{"ipBlock": {"cidr": f"{lab.hub.address}/32"}}],
        }
        helm(lab, "install", released_chart(), "released", "--create-namespace", *set_json(values))
        portdrift, shop = Portdrift(lab), Namespace(lab, "shop")
        portdrift.await_full_coverage()
        plant(lab, shop)
        plant_broken_paths(lab, shop)
        # So many are packed in a report.
        ports = [{"name": f"p{n}", "port": n, "nodePort": n, "targetPort": 80} for n in NODE_PORTS]
        shop.create(service("many", "gateway", 80, type="NodePort", ports=ports))
        leave_a_history(portdrift, shop)
        await_all(portdrift)
        yield portdrift


def await_all(portdrift):
    await_planted(portdrift)
    for kind, port in BROKEN_PATHS.items():
        portdrift.finds(kind, within=120, port=port)


def entries(history):
    """What each entry says, without the words that a release may improve."""
    holders = {
        (each["node"], each["port"]["number"], each["holder"]["name"], each["since"], each["until"])
        for each in history["holders"]
    }
    return holders | {(each["id"], each["since"], each["resolvedAt"]) for each in history["findings"]}


def tags(pods):
    return [each["spec"]["containers"][0]["image"].rpartition(":")[2] for each in pods if is_ready(each)]


def test_an_upgrade_loses_no_finding_alert_or_history(portdrift):
    lab, before = portdrift.lab, portdrift.findings()
    assert {finding["kind"] for finding in before} == PLANTED.keys() | BROKEN_PATHS.keys()

    # The last release may have called its own agents silent while they started.
    resolved_before = identities(portdrift.drift()["resolved"])

    def nothing_changes():
        """Asks every ready controller, old or new."""
        with suppress(AssertionError):  # for a moment there may be none to scrape
            stack.discover()
        for controller in filter(is_ready, portdrift.pods("controller")):
            try:
                drift = json.loads(
                    lab.hub.network.request(controller["status"]["podIP"], HTTP_PORT, "/drift", timeout=3).text
                )
            except OSError:
                continue  # it has just been stopped
            assert identities(drift["findings"]) == identities(before), drift["findings"]
            assert identities(drift["resolved"]) <= resolved_before
            answered.update(tags([controller]))
        assert [alert for alert in stack.delivered if alert["status"] != "firing"] == []

    def watch_until(is_done, what):
        # `until` would take a failed assertion for "not yet".
        deadline = time.monotonic() + 180
        while not is_done():
            assert time.monotonic() < deadline, f"waited for {what}"
            throughout(1, nothing_changes)

    def replace_agent(node):
        [old] = portdrift.pods("agent", node)
        lab.api.delete("pods", old["metadata"]["name"], NAMESPACE)
        watch_until(lambda: tags(portdrift.pods("agent", node)) == ["lab"], f"the new agent of {node}")

    def alerts():
        critical = [each for each in stack.delivered if each["labels"]["alertname"] == "PortdriftCriticalDrift"]
        return {tuple(map(each["labels"].get, ("kind", "node", "namespace"))): each["startsAt"] for each in critical}

    answered = set()
    with monitoring(lab, "https://docs.example/portdrift") as stack:
        stack.load_rules(released_chart())
        until(lambda: alerts().keys() == FIRING, "the alerts to fire", within=150)
        fired = alerts()

        history = portdrift.document("/history")
        assert [each["port"]["number"] for each in history["findings"]].count(ENDED_PORT) == 1
        gone = {each["holder"]["name"] for each in history["holders"] if each["until"]}
        assert {"haproxy", "shop/retired"} <= gone
        assert lab.api.read("portreports", "n2")["status"]["nodePorts"]

        helm(lab, "upgrade", CHART, "lab", "--reset-then-reuse-values", "--set=agent.updateStrategy.type=OnDelete")
        stack.load_rules(CHART)
        watch_until(lambda: tags(portdrift.pods("controller")) == ["lab"], "the new controller alone")

        replace_agent("n1")
        throughout(40, nothing_changes)
        assert tags(portdrift.pods("agent", "n1") + portdrift.pods("agent", "n2")) == ["lab", "released"]
        portdrift.await_full_coverage()

        replace_agent("n2")
        throughout(30, nothing_changes)

        assert answered == {"released", "lab"}
        watch_until(lambda: alerts().keys() >= ADDED, "the alert of the new namespace")
        assert alerts().keys() == FIRING | ADDED and alerts().items() >= fired.items()
        assert len(stack.query('ALERTS{alertname="PortdriftCriticalDrift", alertstate="firing"}')) == len(
            FIRING | ADDED
        )
    await_all(portdrift)
    for kept in portdrift.document("/history"), cli_json(lab.hub, "history"):
        # The last release took a pod that could not bind its port for a holder. That entry stays, and ends.
        [(*squatted, _)] = entries(history) - entries(kept)
        assert squatted[:3] == ["n2", 9100, "shop/metrics"]
        assert any(list(each[:-1]) == squatted and each[-1] for each in entries(kept))
        assert kept["recordedSince"] == history["recordedSince"]
