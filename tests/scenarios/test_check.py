"""`check`, `scan` and `snapshot`, first with nothing installed and then with the chart."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.lab import running_lab
from harness.manifests import pod
from harness.portdrift import NAMESPACE, Portdrift, binary, cli, cli_json, identities
from harness.portmap import PortmapRules
from harness.wait import until

NO_CLUSTER = ("env", "-u", "KUBECONFIG", "-u", "KUBERNETES_SERVICE_HOST", "HOME=/nonexistent")
NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
CLEAN, DRIFT, COULD_NOT_RUN = 0, 1, 2


@pytest.fixture(scope="module")
def lab():
    with running_lab("check", nodes=1) as lab:
        shutil.copy(binary(), lab.state / "portdrift")  # where a user without rights can run it
        yield lab


@pytest.fixture(scope="module")
def installed(lab):
    return Portdrift(lab).install()


def alone(node, *args, user=()):
    return node.run(*NO_CLUSTER, *user, node.lab.state / "portdrift", *args, check=False)


def alarms(result):
    return [finding for finding in json.loads(result.stdout)["findings"] if finding["severity"] != "info"]


def test_scan_lists_listeners_with_owners_and_mappings_with_targets(shop, n1, port):
    web = shop.start(pod("web", "n1", port))
    with n1.serve("sshd", 22) as sshd:
        scan = json.loads(alone(n1, "scan", "-o", "json").stdout)
        table = alone(n1, "scan").stdout

    owners = [(each["process"]["name"], each["process"]["pid"]) for each in scan["listeners"] if "process" in each]
    assert ("sshd", sshd.pid) in owners
    assert f"{web['status']['podIP']}:80" in [mapping.get("target") for mapping in scan["mappings"]]
    assert [source for source in scan["sources"] if source["state"] == "failed"] == []
    assert "sshd" in table and str(port) in table


def test_with_no_cluster_check_audits_the_machine_and_says_what_it_could_not_see(shop, n1, port):
    shop.start(pod("balancer", "n1", port))
    clean = alone(n1, "check", "-o", "json")
    assert (clean.returncode, alarms(clean)) == (CLEAN, [])
    assert "api" in [gap["source"] for gap in json.loads(clean.stdout)["coverage"]["gaps"]]
    assert alone(n1, "check", "--require-coverage").returncode != CLEAN

    with n1.serve("nginx", port):
        assert n1.who_answers(port) == "balancer"
        drifted = alone(n1, "check", "-o", "json")

    assert drifted.returncode == DRIFT
    assert [(each["kind"], each["process"]) for each in alarms(drifted)] == [("ListenerShadowed", "nginx")]


def test_without_root_check_gives_what_it_can_and_names_what_needs_root(shop, n1, port):
    shop.start(pod("web", "n1", port))

    checked = alone(n1, "check", "-o", "json", user=NOBODY)
    scanned = alone(n1, "scan", "-o", "json", user=NOBODY)

    assert (checked.returncode, alarms(checked)) == (CLEAN, [])
    assert any("root" in gap["reason"] for gap in json.loads(checked.stdout)["coverage"]["gaps"])
    assert "10250" in json.dumps(json.loads(scanned.stdout)["listeners"]), "the kubelet's port needs no root"


def test_check_scans_this_machine_as_a_node_with_nothing_installed(lab, shop, n1, port):
    command = ("check", "--node", "n1", "--kubeconfig", lab.kubeconfig, "--grace", "2s", "-o", "json")
    shop.start(pod("web", "n1", port))
    assert alone(n1, *command).returncode == CLEAN

    PortmapRules.of(n1, port).remove()
    assert n1.who_answers(port) is None

    def drift():
        result = alone(n1, *command)
        return result if result.returncode == DRIFT else None

    [finding] = alarms(until(drift, "check to fail", within=30))
    assert (finding["kind"], finding["pod"]["name"]) == ("MissingMapping", "web")
    shop.delete_pod("web")


def test_check_refuses_to_scan_this_machine_as_another_node(lab, shop, n1, port):
    shop.start(pod("web", "n1", port))

    result = cli(lab.hub, "check", "--node", "n1", "--grace", "1s", "--no-cri", "--host-root", lab.state / "n1")

    assert (result.returncode, result.stdout) == (COULD_NOT_RUN, "")
    assert "n1" in result.stderr
    shop.delete_pod("web")


def test_with_the_chart_check_confirms_what_drift_shows_and_a_snapshot_suspects_it(
    lab, installed, shop, n1, port, tmp_path
):
    assert cli(lab.hub, "check", "--grace", "2s").returncode == CLEAN

    with n1.serve("nginx", port):
        shop.start(pod("balancer", "n1", port))
        served = installed.finds("ListenerShadowed", port=port)

        checked = cli(lab.hub, "check", "--grace", "2s", "-o", "json")
        (tmp_path / "snapshot").write_text(cli(lab.hub, "snapshot").stdout)

    assert checked.returncode == DRIFT
    assert [(each["id"], each["confidence"]) for each in alarms(checked)] == [(served["id"], "confirmed")]
    offline = cli_json(lab.hub, "check", "--from", tmp_path / "snapshot", "--grace", "2s")["findings"]
    assert (served["id"], "suspected") in [(each["id"], each["confidence"]) for each in offline]


def test_check_finds_a_fault_that_was_planted_this_second(lab, installed, shop, n1, port):
    uid = shop.start(pod("web", "n1", port))["metadata"]["uid"]
    rules = PortmapRules.of(n1, port)
    until(lambda: uid in json.dumps(lab.api.read("portreports", "n1")), "the report to list the pod")
    # The report that lists this daemon is new, so the agent's next scan is seconds away.
    with n1.serve("marker", 2222):
        until(lambda: "marker" in json.dumps(lab.api.read("portreports", "n1")), "a scan")
        rules.remove()

        result = cli(lab.hub, "check", "--grace", "1s", "-o", "json")

    assert [(each["kind"], each["confidence"]) for each in alarms(result)] == [("MissingMapping", "confirmed")]
    shop.delete_pod("web")


def test_an_agent_that_does_not_answer_is_a_gap_and_its_findings_are_not_seen(lab, installed, shop, n1, port):
    [agent] = installed.pods("agent")
    with n1.serve("nginx", port):
        shop.start(pod("balancer", "n1", port))
        finding = installed.finds("ListenerShadowed", port=port)
        until(lambda: finding["id"] in str(lab.api.items("configmaps", NAMESPACE)), "the finding to be saved")

        installed.signal(agent, "STOP")
        try:
            command = (lab.hub, "check", "--grace=1s", "--fail-on=never", "--require-coverage")
            with ThreadPoolExecutor() as commands:
                text, document = commands.submit(cli, *command), commands.submit(cli_json, *command)
        finally:
            installed.signal(agent, "CONT")

    summary = "1 finding: 1 critical. 1 not seen now. Ports read on 0 of 1 node; 1 not audited."
    assert (text.result().returncode, text.result().stdout.splitlines()[-1]) == (DRIFT, summary)
    drift = document.result()
    assert [(gap["node"], gap["source"]) for gap in drift["coverage"]["gaps"]] == [("n1", "agent")]
    assert identities(drift["findings"]) == identities([finding])
    assert drift["findings"][0]["notSeen"]["gap"] == drift["coverage"]["gaps"][0]
    installed.clears(finding, within=60)


@pytest.mark.full
def test_check_gives_a_force_deleted_pod_its_grace_period(lab, installed, shop, n1, port):
    slow = pod("slow", "n1", port, terminationGracePeriodSeconds=600)
    slow["spec"]["containers"][0]["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", "600"]}}}
    running = shop.start(slow)
    until(lambda: running["metadata"]["uid"] in json.dumps(lab.api.read("portreports", "n1")), "the report to list it")
    lab.api.delete("pods", "slow", shop.name)
    until(lambda: "sleep 600" in n1.run("ps", "-eo", "args").stdout, "the pod to begin to stop")

    lab.command("freeze", "n1/kubelet")  # or it would cut the grace period short
    try:
        shop.delete_pod("slow", force=True)
        result = cli(lab.hub, "check", "--grace", "2s", "-o", "json")
        assert n1.who_answers(port) == "slow"
        installed.signal(running, "KILL")
    finally:
        lab.command("thaw", "n1/kubelet")

    assert alarms(result) == []


def test_a_snapshot_does_not_take_a_pod_that_has_just_gone_for_an_orphan(lab, installed, shop, port, tmp_path):
    uid = shop.start(pod("brief", "n1", port))["metadata"]["uid"]
    until(lambda: uid in json.dumps(lab.api.read("portreports", "n1")), "the report to list the pod")
    [agent] = installed.pods("agent")
    path = tmp_path / "snapshot"

    # This stretches the moment between the pod's end and the agent's next scan.
    installed.signal(agent, "STOP")
    try:
        shop.delete_pod("brief")
        terminal = lab.hub.spawn("script", "-qfc", f"{binary()} snapshot >{path}", "/dev/null")
        until(lambda: "Checking again" in terminal.log.read_text(), "the first look to end")
    finally:
        installed.signal(agent, "CONT")
    until(lambda: path.read_text().endswith("\n}\n"), "the snapshot")

    def orphans():
        findings = cli_json(lab.hub, "check", "--from", path)["findings"]
        return [each for each in findings if each["kind"] == "OrphanSandbox" and "brief" in each["summary"]]

    assert orphans() == []
    path.write_text(json.dumps(json.loads(path.read_text()) | {"fleeting": []}))
    assert orphans(), "the first look alone shows one"
