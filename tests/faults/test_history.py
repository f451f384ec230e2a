"""After the fact: `history` outlives the controller and says when it was blind, and `diff` compares two snapshots."""

import json
import sys
import time
from datetime import datetime, timezone

import pytest

from harness.manifests import pod, service
from harness.namespace import Namespace
from harness.portdrift import CONTROLLER_ON_N1, NAMESPACE, cli, cli_json
from harness.wait import throughout, until

pytestmark = pytest.mark.full
PORT = 8443
# Holds 2,000 UDP sockets below the ephemeral range, and replaces 200 of them a second.
CHURN = """
import collections, itertools, resource, socket, time
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
held = collections.deque(maxlen=2000)
for port in itertools.cycle(range(11000, 29000)):
    held.append(socket.socket(type=socket.SOCK_DGRAM))
    held[-1].bind(("0.0.0.0", port))
    time.sleep(0.005)
"""


def snapshot(lab, path):
    path.write_text(cli(lab.hub, "snapshot").stdout)
    return path


def story(history):
    held = {(each["holder"]["name"], each["node"], each["since"], each["until"]) for each in history["holders"]}
    return held, [(each["id"], each["resolvedAt"]) for each in history["findings"]]


def now():
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def holder(portdrift, port):
    found = holders(portdrift, port)
    assert len(found) == 1, found
    return found[0]


def holders(portdrift, port):
    return portdrift.document(f"/history?port={port}")["holders"]


def blind_time(history, node, moment):
    """The blind time of `node`, or with None of the cluster, that includes `moment`."""
    times = [each for each in history["blindTimes"] if each["node"] == node]
    covering = [each for each in times if each["since"] <= moment <= (each["until"] or moment)]
    assert covering, f"not blind at {moment}: {history['blindTimes']}"
    return covering[0]


def await_sight(portdrift, seconds):
    """A blind time soon after another continues it, and the first one reaches back to before the record began."""
    until(lambda: not portdrift.document(f"/history?since={seconds}s")["blindTimes"], "no recent blind time", 240)


def test_history_survives_a_restart_a_new_leader_and_an_upgrade(lab, n2, portdrift, tmp_path):
    shop, before = Namespace(lab, "shop"), snapshot(lab, tmp_path / "before.json")
    with n2.serve("nginx", PORT):
        shop.start(pod("web", "n2", PORT))
        finding = portdrift.finds("ListenerShadowed", port=PORT)
        during = snapshot(lab, tmp_path / "during.json")
        shop.delete_pod("web")
        portdrift.clears(finding)

    def ended():
        held, findings = story(cli_json(lab.hub, "history", str(PORT), "--since=1h"))
        assert {(name, node, bool(until)) for name, node, _, until in held} == {
            ("nginx", "n2", True),
            ("shop/web", "n2", True),
        }
        assert [id for id, _ in findings] == [finding["id"]]
        return held, findings

    told = until(ended, "the saved history", 120)
    assert story(cli_json(lab.hub, "history", str(PORT), "--node=n1")) == (set(), [])

    def replace(pods):
        names = {each["metadata"]["name"] for each in pods}
        for name in names:
            lab.api.delete("pods", name, NAMESPACE)
        until(lambda: not names & {each["metadata"]["name"] for each in portdrift.pods("controller")}, "them to go")

    def leaders():
        holder = lab.api.read("leases", "portdrift", NAMESPACE)["spec"].get("holderIdentity", "")
        return [each for each in portdrift.pods("controller") if holder.startswith(each["metadata"]["name"])]

    for change in (
        lambda: replace(portdrift.pods("controller")),
        lambda: portdrift.install(*CONTROLLER_ON_N1, "--set=controller.replicas=2,controller.podAnnotations.v=two"),
        lambda: replace(until(leaders, "a leader")),
    ):
        change()
        assert story(until(lambda: portdrift.document(f"/history?port={PORT}"), "a controller")) == told
        assert ended() == told
        assert finding["id"] in [each["id"] for each in portdrift.drift()["resolved"]]
    assert finding["id"] in [each["id"] for each in cli_json(lab.hub, "check", "--grace=2s")["resolved"]]

    too_soon = cli_json(lab.hub, "diff", before, during, "--grace=1h")
    assert too_soon["findings"]["added"] == [] and finding["summary"] in str(too_soon["notCompared"])
    diff = cli_json(lab.hub, "diff", before, during, "--grace=2s")
    [change] = [each for each in diff["holders"] if each["port"]["number"] == PORT]
    assert (change["before"], {each["holder"]["name"] for each in change["after"]}) == ([], {"nginx", "shop/web"})
    assert [each["id"] for each in diff["findings"]["added"]] == [finding["id"]]
    assert cli(lab.hub, "diff", during, during).returncode == 0


def test_a_controller_that_was_down_leaves_a_blind_time(lab, n2, portdrift):
    def scale(replicas):
        lab.kubectl("-n", NAMESPACE, "scale", "deployment", "--all", f"--replicas={replicas}")

    await_sight(portdrift, 46)
    with n2.serve("before", 8501) as before:
        until(lambda: cli_json(lab.hub, "history", "8501")["holders"], "the holder to be saved")
        scale(0)
        until(lambda: not portdrift.pods("controller"), "the controller to go")
        time.sleep(35)
        stopped = now()
        before.stop()
    with n2.serve("after", 8502):
        started = now()
        time.sleep(35)
        while_down = cli_json(lab.hub, "history", "8502")
        scale(1)
        new = until(lambda: holder(portdrift, 8502), "the new holder")

    history = until(lambda: portdrift.document("/history?port=8501"), "a controller")
    blind, [gone] = blind_time(history, None, stopped), history["holders"]
    assert blind["until"] > started and blind_time(while_down, None, started)["until"] is None
    assert gone["lastSeen"] <= stopped < gone["until"]
    assert new["heldBefore"] and new["lastAbsent"] <= started < new["since"]
    until(lambda: "between" in cli(lab.hub, "history", "8501").stdout, "the command to give a range")
    assert "no controller was recording" in cli(lab.hub, "history", "8501").stdout


def test_a_frozen_runtime_ends_no_holder_and_invents_none(lab, n2, portdrift, tmp_path):
    with Namespace(lab) as shop:
        shop.start(pod("exporter", "n2", 9100))
        shop.start(pod("web", "n2", 9101))
        lab.command("freeze", "n2/kubelet")
        try:
            lab.api.delete("pods", "exporter", shop.name, force=True)
            until(lambda: "sandbox of" in str(holders(portdrift, 9100)), "only a sandbox to hold the port")
            before, told = snapshot(lab, tmp_path / "before.json"), story(portdrift.document("/history?port=9100-9101"))

            lab.command("freeze", "n2/containerd")
            until(lambda: portdrift.gaps("n2"), "a gap", 45)
            until(lambda: "runtime" in lab.api.read("portreports", "n2")["status"]["unread"], "the report to say so")
            frozen = now()
            lab.api.delete("pods", "web", shop.name, force=True)

            def is_unchanged():
                assert story(portdrift.document("/history?port=9100-9101"))[0] == told[0]

            throughout(20, is_unchanged)
            assert (n2.who_answers(9100), n2.who_answers(9101)) == ("exporter", "web")
            assert blind_time(portdrift.document("/history?node=n2"), "n2", frozen)["until"] is None
            diff = cli_json(lab.hub, "diff", before, snapshot(lab, tmp_path / "frozen.json"))
            assert [each for each in diff["holders"] if each["port"]["number"] in (9100, 9101)] == []
        finally:
            lab.command("thaw", "n2/containerd")
            lab.command("thaw", "n2/kubelet")
    until(lambda: blind_time(portdrift.document("/history?node=n2"), "n2", frozen)["until"], "the blind time to end")


def test_a_busy_node_does_not_push_another_out(lab, n2, portdrift):
    with lab.node("n1").serve("quiet", 8504):
        until(lambda: holder(portdrift, 8504), "the holder")
    ended = until(lambda: holder(portdrift, 8504)["until"], "the holder to end")

    with n2.spawn(sys.executable, "-c", CHURN):
        until(lambda: cli_json(lab.hub, "history", "--limit=1")["recordedSince"] > ended, "entries to be dropped", 240)

    for history in (
        portdrift.document("/history?node=n1&port=8504"),
        cli_json(lab.hub, "history", "8504", "--node=n1"),
    ):
        assert [each["until"] for each in history["holders"]] == [ended]
        assert history["recordedSince"] < ended


def test_packed_node_ports_come_back_from_the_api_server_and_a_snapshot(lab, n2, portdrift, tmp_path):
    with Namespace(lab) as shop:
        for number in range(30200, 30209):
            shop.create(service(f"idle-{number}", "nobody", 80, number))

        def packed():
            lab.api.patch("portreports", "n2", {"spec": {"scanRequest": {"nonce": now(), "ports": []}}})
            return lab.api.read("portreports", "n2")["status"].get("nodePorts")

        until(packed, "the NodePorts to be packed")
        coverage = cli_json(lab.hub, "check", "--from", snapshot(lab, tmp_path / "packed.json"))["coverage"]
        scan = json.loads(cli(n2, "scan", "-o", "json").stdout)
    assert coverage["audited"] == 2, coverage

    lab.api.create({"apiVersion": "portdrift.dev/v1", "kind": "PortReport", "metadata": {"name": "copy"}, "spec": {}})
    stored = lab.api.patch("portreports", "copy/status", {"status": scan})["status"]
    lab.api.delete("portreports", "copy")
    assert {key: stored.get(key) for key in scan} == scan


def test_a_frozen_api_server_is_a_blind_time(lab, n2, portdrift):
    await_sight(portdrift, 46 + 60)
    with lab.without_api_server("freeze"):
        started = now()
        daemon = n2.serve("unseen", 8503)

        def says_so():
            history = portdrift.document("/history?port=8503")
            assert blind_time(history, None, started)["until"] is None
            return history

        history = until(says_so, "a blind time that lasts", 60)
        assert (history["holders"], history["unreadNodes"]) == ([], ["n1", "n2"])
    with daemon:
        new = until(lambda: holder(portdrift, 8503), "the holder", 120)
    assert new["heldBefore"] and new["lastAbsent"] <= started
