"""After the fact: `history` outlives the controller, and `diff` compares two snapshots."""

import pytest

from harness.manifests import pod
from harness.namespace import Namespace
from harness.portdrift import CONTROLLER_ON_N1, NAMESPACE, cli, cli_json
from harness.wait import until

pytestmark = pytest.mark.full
PORT = 8443


def snapshot(lab, path):
    path.write_text(cli(lab.hub, "snapshot").stdout)
    return path


def story(history):
    holders = {(each["holder"]["name"], each["node"], each["since"], each["until"]) for each in history["holders"]}
    return holders, [(each["id"], each["resolvedAt"]) for each in history["findings"]]


def test_history_survives_a_restart_a_new_leader_and_an_upgrade(lab, n2, portdrift, tmp_path):
    shop, before = Namespace(lab, "shop"), snapshot(lab, tmp_path / "before.json")
    with n2.serve("nginx", PORT):
        shop.start(pod("web", "n2", PORT))
        finding = portdrift.finds("ListenerShadowed", port=PORT)
        during = snapshot(lab, tmp_path / "during.json")
        shop.delete_pod("web")
        portdrift.clears(finding)

    def ended():
        holders, findings = story(cli_json(lab.hub, "history", str(PORT), "--since=1h"))
        assert {(name, node, bool(until)) for name, node, _, until in holders} == {
            ("nginx", "n2", True),
            ("shop/web", "n2", True),
        }
        assert [id for id, _ in findings] == [finding["id"]]
        return holders, findings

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
