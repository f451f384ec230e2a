"""Hundreds of nodes need a scan at once."""

import collections
import itertools
import time

import pytest

from harness.manifests import host_network_pod
from harness.portdrift import ANSWER_TIME, cli_json
from harness.wait import until
from scheduler.paper import in_parallel
from simulated.controller import node_asked, scan_requests
from simulated.nodes import pod_status

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("simulated")]
CALLS_IN_FLIGHT = 40
# A pod that keeps failing is also a finding. The scan that confirms it goes first, and is not one of the routine ones.
GRACE_BEYOND_THE_TEST = 600


def crash_loop_on(nodes, names):
    """Only a scan can show a connection that blocks such a pod's port, so each of these nodes stays in doubt."""
    status = pod_status(False, "CrashLoopBackOff")
    in_parallel(
        lambda name: nodes.run_pod(host_network_pod(f"exporter-{name}", None, 9100, nodeName=name), status), names
    )


@pytest.mark.parametrize("count", [3, 300])
def test_check_waits_for_all_silent_agents_together(lab, nodes, count):
    names = nodes.add(count)

    began = time.time()
    coverage = cli_json(lab.hub, "check", "--kubeconfig", lab.state / "lossy-admin.conf")["coverage"]
    print(f"{count} silent agents: check took {time.time() - began:.0f} s")

    assert (coverage["nodes"], coverage["audited"]) == (count, 0)
    assert sorted((gap["node"], gap["source"]) for gap in coverage["gaps"]) == [(n, "agent") for n in sorted(names)]
    asked = scan_requests(lab, began)
    assert sorted(map(node_asked, asked)) == sorted(names), "each is asked once"
    assert asked[-1].time - asked[0].time < ANSWER_TIME, "no request waits for another to time out"


def test_with_300_nodes_in_doubt_each_is_asked_before_any_is_asked_twice(lab, nodes, start_controller):
    names = nodes.add(300)
    crash_loop_on(nodes, names)

    began = time.time()
    with nodes.answering():
        start_controller(grace=GRACE_BEYOND_THE_TEST).await_ready()
        until(lambda: set(map(node_asked, scan_requests(lab, began))) == set(names), "a request to each node", 120)

    asked = scan_requests(lab, began)
    order = list(map(node_asked, asked))
    asked = asked[: max(map(order.index, names)) + 1]
    seconds = asked[-1].time - asked[0].time
    print(f"{len(asked)} requests in {seconds:.0f} s")
    # Calls that are in flight together arrive in any order. The engine's own test holds the exact one.
    assert len(asked) - len(names) < CALLS_IN_FLIGHT
    assert len(asked) <= 10 * (seconds + 2), "at most 10 a second"


def test_a_node_whose_answers_change_nothing_is_asked_less_and_less_often(lab, nodes, start_controller):
    crash_loop_on(nodes, nodes.add(1))

    began = time.time()
    with nodes.answering():
        start_controller(grace=GRACE_BEYOND_THE_TEST).await_ready()
        # The first answer is news, as it has the inspection. The two after it are not.
        until(lambda: len(scan_requests(lab, began)) >= 4, "four requests", within=180)

    pauses = [later.time - earlier.time for earlier, later in itertools.pairwise(scan_requests(lab, began))]
    print(f"seconds between requests: {pauses}")
    assert pauses[0] > 9 and pauses[1] > 9 and pauses[2] > 19


def test_every_node_drifts_at_once(lab, nodes, start_controller):
    names = nodes.add(200)
    controller = start_controller().await_ready()

    began = time.time()
    with nodes.answering():
        for name in names:
            nodes.plant_stale_annotation(name)
        until(lambda: controller.drift(kind="NodeAnnotationStale")["total"] == 200, "a finding on every node", 300)

    per_second = collections.Counter(int(request.time) for request in lab.requests(began))
    print(f"requests in the busiest seconds: {per_second.most_common(3)}")
    assert max(per_second.values()) <= 100, "twice what kube-scheduler allows itself"
