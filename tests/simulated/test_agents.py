"""Agents that start, and reports that leave something out."""

import json

import pytest

from harness.manifests import pod
from harness.portdrift import NAMESPACE, cli, cli_json, identities
from harness.wait import throughout
from simulated.nodes import SOURCES, pod_status

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("simulated")]
LONGER_THAN_GRACE = 25


def raises_no_alarm(controller):
    def check():
        assert controller.alarms() == []

    throughout(LONGER_THAN_GRACE, check)


def test_an_agent_has_time_to_start_after_a_reboot(nodes, start_controller):
    [node] = nodes.add(1)
    controller = start_controller().await_ready()
    nodes.set_ready(node, False)
    nodes.set_agent(node, pod_status(False))
    throughout(2 * controller.grace, controller.drift)

    nodes.set_ready(node, True)

    raises_no_alarm(controller)
    assert "agent" in controller.gaps(node)


def test_a_new_agent_has_time_to_start_and_none_to_crash(nodes, start_controller):
    starting, crashing = nodes.add(2)
    for node in (starting, crashing):
        nodes.set_agent(node, pod_status(False))
    controller = start_controller().await_ready()

    raises_no_alarm(controller)

    nodes.set_agent(crashing, pod_status(False, "CrashLoopBackOff"))
    controller.finds("AgentSilent", within=20, node=crashing)


def test_a_finding_whose_port_is_cut_from_the_report_is_kept(nodes, start_controller):
    [node] = nodes.add(1)
    nodes.run_pod(pod("web", None, 8080, nodeName=node), pod_status(True))
    controller = start_controller().await_ready()
    with nodes.answering():
        finding = controller.finds("MissingMapping", port=8080)

        nodes.report(node, truncated=True, complete=[])

        gap = controller.loses_sight_of(finding)
        assert (gap["node"], gap["source"]) == (node, "report")
        throughout(15, lambda: controller.keeps(finding))
        assert controller.metrics()['portdrift_findings{kind="MissingMapping",severity="critical"}'] == 1

        nodes.report(node, truncated=False)
        assert identities([controller.finds("MissingMapping", port=8080)]) == identities([finding])


def test_a_node_that_is_deleted_ends_its_findings_and_says_so(lab, nodes, start_controller):
    [node] = nodes.add(1)
    nodes.plant_stale_annotation(node)
    controller = start_controller().await_ready()
    with nodes.answering():
        finding = controller.finds("NodeAnnotationStale", node=node)

    lab.api.delete("nodes", node)
    # As the garbage collectors would.
    lab.api.delete("portreports", node)
    lab.api.delete("pods", f"agent-{node}", NAMESPACE, force=True)

    controller.clears(finding)
    [resolved] = controller.drift()["resolved"]
    assert "deleted" in resolved.get("resolvedBecause", "")


def test_a_newer_agent_reports_a_source_that_this_release_does_not_know(nodes, start_controller):
    [node] = nodes.add(1)
    controller = start_controller().await_ready()

    nodes.report(node, sources=[*SOURCES, {"name": "ebpf", "state": "ok"}])
    nodes.plant_stale_annotation(node)

    with nodes.answering():
        controller.finds("NodeAnnotationStale", node=node)
    assert controller.gaps(node) == {}


def test_no_command_believes_an_agent_that_leaves_a_request_unanswered(lab, nodes, tmp_path):
    answering, frozen = nodes.add(2)
    for node in (answering, frozen):
        lab.api.patch("portreports", node, {"spec": {"scanRequest": {"nonce": "1"}}})
    nodes.report(answering, observedGeneration=2)
    snapshot = tmp_path / "snapshot.json"

    # The first command has to wait for the answer. The later ones see how old the request is.
    assert cli_json(lab.hub, "ports")["unreadNodes"] == [frozen]
    snapshot.write_text(cli(lab.hub, "snapshot").stdout)

    gaps = cli_json(lab.hub, "check", "--from", snapshot)["coverage"]["gaps"]
    assert [gap["node"] for gap in gaps if gap["source"] == "agent"] == [frozen]
    trace = json.loads(cli(lab.hub, "trace", f"{frozen}:22", "--from", snapshot, "-o", "json").stdout)
    assert trace["verdict"] == "Unknown" and "does not answer scan requests" in trace["conclusion"]
