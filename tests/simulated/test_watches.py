"""Lists and watches that fail or crawl."""

import time

import pytest

from harness.wait import throughout, until

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("simulated")]


@pytest.mark.parametrize("code", [410, 500])
def test_each_pod_watch_ends_in_an_error_event(lab, nodes, start_controller, code):
    nodes.add(1)
    controller = start_controller().await_ready()
    assert controller.gaps(None) == {}

    began = time.time()
    lab.lossy_fault(f"fail-watches?pods={code}")
    throughout(15, controller.drift)

    calls = [request.path for request in lab.requests(began) if request.path.startswith("/api/v1/pods?")]
    watches = [path for path in calls if "watch=true" in path]
    assert len(calls) - len(watches) <= 8, "it lists less and less often"
    assert 0 < len(watches) <= 8
    assert "api" in controller.gaps(None)

    lab.lossy_fault("reset")
    until(lambda: controller.gaps(None) == {}, "the gap to close", within=120)


def test_each_page_of_a_list_takes_21_seconds(lab, nodes, start_controller):
    nodes.add(1)
    lab.lossy_fault("slow-lists?pods=21")

    controller = start_controller().await_ready(within=75)

    controller.await_full_coverage()
