"""Watches that stop with no error. Each becomes a gap, and the controller and the agent recover by themselves."""

import itertools
import secrets
import time

import pytest

from harness.manifests import pod
from harness.portdrift import binary, cli
from harness.wait import throughout, until
from scheduler import paper
from simulated.nodes import pod_status, sandbox_of
from simulated.outages import back_up_etcd, open_connections_dropped, raise_revision, restore_etcd

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("simulated")]
# What the docs promise.
IN_TIME = 60
KINDS = 10
# More than the control plane writes by itself during a test.
MANY_WRITES = 1500


@pytest.fixture
def start_agent(lab):
    """A real agent, which reads the hub as the node `real`."""
    started = []

    def start(kubeconfig):
        paper.add_nodes(lab.api, paper.node("real"))
        started.append(lab.hub.spawn(binary(), "agent", "--node=real", "--no-cri", f"--kubeconfig={kubeconfig}"))
        until(lambda: lab.api.read("portreports", "real").get("status"), "the agent's first report")
        answers_a_request(lab)
        return started[-1]

    yield start
    for agent in started:
        agent.stop()
        print(agent.log.read_text()[-2000:])


def answers_a_request(lab, within=IN_TIME):
    request = {"spec": {"scanRequest": {"nonce": secrets.token_hex(8)}}}
    asked = lab.api.patch("portreports", "real", request)["metadata"]["generation"]
    until(lambda: lab.api.read("portreports", "real")["status"]["observedGeneration"] == asked, "an answer", within)


def has_api_gap(controller, words=""):
    gaps = controller.drift()["coverage"]["gaps"]
    return any(gap["source"] == "api" and words in gap["reason"] for gap in gaps)


def recovers(controller):
    until(lambda: not has_api_gap(controller), "the gap to close", IN_TIME)


def test_a_quiet_cluster_stays_live_for_one_request_a_second(lab, nodes, start_controller):
    nodes.add(1)
    controller = start_controller().await_ready()
    began = time.time()

    def has_no_gap():
        assert controller.gaps(None) == {}

    throughout(70, has_no_gap)

    paths = [each.path for each in lab.requests(began)]
    assert not [path for path in paths if "limit=" in path], "nothing is listed again"
    # Each kind may open one watch more, for the short one at its start.
    assert 0 < sum("watch=true" in path for path in paths) <= KINDS * ((time.time() - began) // 20 + 2)


@pytest.mark.parametrize("has_caught_up", [False, True], ids=["behind", "caught-up"])
def test_etcd_is_restored(lab, nodes, start_controller, has_caught_up):
    [node] = nodes.add(1)
    controller = start_controller().await_ready()
    back_up_etcd(lab)
    raise_revision(lab, MANY_WRITES)
    lab.api.patch("nodes", node, {"metadata": {"labels": {"after": "backup"}}})
    lab.api.create(pod("undone", schedulerName="none"), "default")
    until(lambda: controller.get("/why/default/undone").status == 200, "the controller to see the pod")

    # The controller gets through again only when the new history is written.
    lab.command("stop", "lossy-watch")
    try:
        restore_etcd(lab)
        nodes.plant_stale_annotation(node)
        raise_revision(lab, 2 * MANY_WRITES if has_caught_up else 0)
        assert has_api_gap(controller)
    finally:
        lab.start_lossy_watch()

    with nodes.answering():
        finding = controller.finds("NodeAnnotationStale", IN_TIME, node=node)
    recovers(controller)
    assert controller.get("/why/default/undone").status == 404
    assert [each["id"] for each in controller.alarms()] == [finding["id"]]


def test_an_agent_answers_after_its_generation_has_gone_back(lab, start_agent):
    start_agent(lab.kubeconfig)
    back_up_etcd(lab)
    raise_revision(lab, MANY_WRITES)
    for _ in range(3):
        answers_a_request(lab)

    restore_etcd(lab)

    # The first answer may be luck: the agent reads its report when its watch breaks.
    answers_a_request(lab)
    throughout(15, lambda: answers_a_request(lab, within=20))


def test_the_packets_of_the_controllers_connections_are_dropped(nodes, start_controller):
    [node] = nodes.add(1)
    controller = start_controller(direct=True).await_ready()
    with open_connections_dropped(controller.process), nodes.answering():
        nodes.plant_stale_annotation(node)

        until(lambda: has_api_gap(controller, "each Node"), "a gap for the silent watch", IN_TIME)
        controller.finds("NodeAnnotationStale", IN_TIME, node=node)
        recovers(controller)


def test_the_packets_of_an_agents_connections_are_dropped(lab, start_agent):
    with open_connections_dropped(start_agent(lab.kubeconfig)):
        answers_a_request(lab)


def test_every_watch_is_answered_with_429(lab, nodes, start_controller):
    nodes.add(1)
    controller = start_controller().await_ready()

    lab.lossy_fault("refuse-watches?10")
    began = time.time()

    def has_gap():
        assert has_api_gap(controller, "429")

    until(lambda: has_api_gap(controller, "429"), "a gap", IN_TIME)
    throughout(30, has_gap)
    assert_spaced(lab.requests(began), "/api/v1/nodes?", 10)
    lab.lossy_fault("reset")
    recovers(controller)
    assert not [each for each in lab.requests(began) if "limit=" in each.path], "a busy server gets no new list"


def test_an_agent_whose_watch_is_refused_waits_as_it_is_told_and_still_answers(lab, start_agent):
    start_agent(lab.state / "lossy-admin.conf")

    lab.lossy_fault("refuse-watches?25")
    began = time.time()

    throughout(60, lambda: answers_a_request(lab, within=20))
    assert_spaced(lab.requests(began), "/apis/portdrift.dev/v1/portreports?", 25)


def assert_spaced(requests, collection, seconds):
    times = [each.time for each in requests if each.path.startswith(collection) and "watch=true" in each.path]
    pauses = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert pauses and min(pauses) >= seconds


def test_a_pod_that_no_watch_has_shown_is_deleted_between_the_scan_and_the_reread(lab, nodes, start_controller):
    [node] = nodes.add(1)
    controller = start_controller().await_ready()
    lab.lossy_fault("mute?pods")
    created = lab.api.create(pod("web", nodeName=node), "default")
    lab.api.patch("pods", "web/status", {"status": pod_status(True)}, "default")
    nodes.report(node, sandboxes=[*lab.api.read("portreports", node)["status"]["sandboxes"], sandbox_of(created)])

    def is_asked():
        return lab.api.read("portreports", node)["metadata"]["generation"] > 1

    until(lambda: is_asked() or controller.get("/why/default/web").status == 200, "the controller to look closer")
    if is_asked():
        # The scan has seen the sandbox, and the pod is gone by the time that its answer arrives.
        lab.api.delete("pods", "web", "default", force=True)

    def has_no_orphan():
        assert controller.findings(kind="OrphanSandbox") == []

    with nodes.answering():
        throughout(10, has_no_orphan)


def test_the_api_server_is_frozen(lab, nodes, start_controller):
    nodes.add(1)
    controller = start_controller(direct=True).await_ready()
    lab.command("freeze", "apiserver")
    try:
        until(lambda: has_api_gap(controller, "the audit is paused"), "the audit to pause", 30)
        checked = cli(lab.hub, "check")
        assert (checked.returncode, checked.stdout) == (2, "") and "no answer within 20 s" in checked.stderr
    finally:
        lab.command("thaw", "apiserver")
    recovers(controller)


def test_a_command_waits_out_a_busy_server_and_names_one_that_stays_busy(lab, nodes):
    nodes.add(1)
    through_proxy = f"--kubeconfig={lab.state}/lossy-admin.conf"
    lab.lossy_fault("throttle?3")
    assert cli(lab.hub, "ports", through_proxy).returncode == 0

    lab.lossy_fault("throttle?60")
    refused = cli(lab.hub, "ports", through_proxy, "--request-timeout=5")
    assert (refused.returncode, refused.stdout) == (2, "") and "too busy (429" in refused.stderr
