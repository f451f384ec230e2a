"""Two controllers side by side."""

import time

import pytest

from harness.portdrift import NAMESPACE, identities
from harness.wait import throughout, until
from simulated.nodes import pod_status

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("simulated")]


def test_a_new_replica_serves_every_finding_as_soon_as_it_is_ready(lab, nodes, start_controller):
    names = nodes.add(20)
    for name in names:
        nodes.plant_stale_annotation(name)
    old = start_controller().await_ready()
    with nodes.answering():
        until(lambda: len(old.alarms()) == len(names), "a finding on every node")
        findings = old.alarms()

        def are_saved():
            saved = str(lab.api.items("configmaps", NAMESPACE))
            return all(finding["id"] in saved for finding in findings)

        until(are_saved, "the findings to be saved")

        # An upgrade rolls the agents together with the controllers.
        for name in names[1:]:
            nodes.set_agent(name, pod_status(False))
        new = start_controller().await_ready()

        def serves_them_all():
            served = new.alarms(kind="NodeAnnotationStale")
            assert len(served) == len(findings)
            assert identities(served) == identities(findings)

        throughout(10, serves_them_all)


def test_a_leader_whose_calls_hang_steps_down_before_another_leads(lab, nodes, start_controller):
    nodes.add(1)
    old = start_controller().await_ready()
    until(old.leads, "the first controller to lead")
    new = start_controller(direct=True).await_ready()
    assert not new.leads()

    began = time.monotonic()
    lab.lossy_fault("hang?leases=20")
    until(new.leads, "the second controller to take over")
    print(f"took over after {time.monotonic() - began:.0f} s")

    assert not old.leads(), "two leaders"
