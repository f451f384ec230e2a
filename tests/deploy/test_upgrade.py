"""From the last release to this tree, with findings open and their alerts firing."""

import json
import time
from contextlib import suppress

import pytest

from deploy.chart import CHART
from deploy.drifting import PLANTED, await_planted, plant
from deploy.monitoring import monitoring
from deploy.release import released_binary, released_chart
from harness.lab import running_lab
from harness.namespace import Namespace, is_ready
from harness.portdrift import HTTP_PORT, NAMESPACE, SHORT_GRACE, Portdrift, identities
from harness.wait import throughout, until

pytestmark = pytest.mark.full
FIRING = {("LeakedMapping", "n1"), ("ListenerShadowed", "n1"), ("PortSquatted", "n2")}


def helm(lab, action, chart, tag, *flags):
    """Without --wait, which would never end while an old agent is held."""
    values = f"--set=image.tag={tag},image.pullPolicy=Never,controller.grace={SHORT_GRACE}s"
    lab.hub.run("helm", action, "portdrift", chart, "-n", NAMESPACE, values, *flags)


@pytest.fixture
def portdrift():
    binary = released_binary()
    with running_lab("upgrade") as lab:
        lab.command("load-binary", binary, "released")
        lab.command("load")
        helm(lab, "install", released_chart(), "released", "--create-namespace")
        portdrift = Portdrift(lab)
        portdrift.await_full_coverage()
        plant(lab, Namespace(lab, "shop"))
        await_planted(portdrift)
        yield portdrift


def tags(pods):
    return [each["spec"]["containers"][0]["image"].rpartition(":")[2] for each in pods if is_ready(each)]


def test_an_upgrade_loses_no_finding_and_resolves_no_alert(portdrift):
    lab, before = portdrift.lab, portdrift.findings()
    assert {finding["kind"] for finding in before} == set(PLANTED)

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
        return {(each["labels"]["kind"], each["labels"]["node"]): each["startsAt"] for each in critical}

    answered = set()
    with monitoring(lab, "https://docs.example/portdrift") as stack:
        stack.load_rules(released_chart())
        until(lambda: alerts().keys() == FIRING, "the alerts to fire", within=150)
        fired = alerts()

        helm(lab, "upgrade", CHART, "lab", "--set=agent.updateStrategy.type=OnDelete")
        stack.load_rules(CHART)
        watch_until(lambda: tags(portdrift.pods("controller")) == ["lab"], "the new controller alone")

        replace_agent("n1")
        throughout(40, nothing_changes)
        assert tags(portdrift.pods("agent", "n1") + portdrift.pods("agent", "n2")) == ["lab", "released"]
        portdrift.await_full_coverage()

        replace_agent("n2")
        throughout(30, nothing_changes)

        assert answered == {"released", "lab"}
        assert alerts() == fired
        assert len(stack.query('ALERTS{alertname="PortdriftCriticalDrift", alertstate="firing"}')) == len(FIRING)
    await_planted(portdrift)
