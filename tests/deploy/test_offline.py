"""Audits of files that a real cluster gave. cli/tests has the cases that need none."""

import json
import shutil

import pytest

from deploy.drifting import PLANTED, SECRET
from harness.lab import run
from harness.portdrift import binary, cli

pytestmark = pytest.mark.xdist_group("drifting")


def offline(*args):
    return run(binary(), *args, check=False, env={"KUBECONFIG": "/nonexistent"})


def kinds(*args):
    result = offline("check", "-o", "json", *args)
    assert result.returncode in (0, 1), result.stderr
    return {each["kind"] for each in json.loads(result.stdout)["findings"]}


@pytest.fixture(scope="module")
def snapshot(drifting, tmp_path_factory):
    path = tmp_path_factory.mktemp("offline") / "snapshot.json"
    path.write_text(cli(drifting.lab.hub, "snapshot").stdout)
    return path


@pytest.fixture(scope="module")
def dumps(drifting):
    return {form: drifting.lab.kubectl("get", "nodes,pods", "-A", "-o", form).stdout for form in ("json", "yaml")}


def test_a_snapshot_holds_no_environment_command_or_secret(snapshot, dumps):
    assert dumps["json"].count(SECRET) == 4
    assert "checkout" in snapshot.read_text()
    assert SECRET not in snapshot.read_text()


def test_a_snapshot_gives_the_clusters_answers(drifting, snapshot):
    assert kinds("--from", snapshot, "--grace=0s") == set(PLANTED)
    ports = json.loads(offline("ports", "6379", "--from", snapshot, "-o", "json").stdout)
    assert ports["ports"] == drifting.document("/ports?port=6379")["ports"]


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_a_dump_gives_the_clusters_verdict(drifting, dumps, tmp_path, form):
    (tmp_path / "dump").write_text(dumps[form])
    result = offline("why", "sessions", "-n", "shop", "--from", tmp_path / "dump", "-o", "json")
    assert result.stdout, result.stderr
    why, live = json.loads(result.stdout), drifting.document("/why/shop/sessions")
    assert why["verdict"] == "SchedulerRight"
    assert [node["reasons"] for node in why["nodes"]] == [node["reasons"] for node in live["nodes"]]


def test_a_dump_has_no_kernel_and_says_so(dumps, tmp_path):
    (tmp_path / "dump").write_text(dumps["yaml"])
    drift = json.loads(offline("check", "--from", tmp_path / "dump", "--grace=0s", "-o", "json").stdout)
    assert [(each["kind"], each["confidence"]) for each in drift["findings"]] == [("PortsExhausted", "suspected")]
    assert drift["coverage"]["audited"] == 0 and drift["coverage"]["gaps"]


def assert_whole(path):
    drift = json.loads(offline("check", "--from", path, "--grace=0s", "-o", "json").stdout)
    assert [each["kind"] for each in drift["findings"]] == ["PortsExhausted"]
    lacking = " ".join(gap["reason"] for gap in drift["coverage"]["gaps"])
    assert "no EndpointSlices" in lacking and "get pods" not in lacking and "get services" not in lacking


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_cluster_info_dump_opens_as_text_folder_and_archive(drifting, tmp_path, form):
    dump, text, folder = ("cluster-info", "dump", "-A", "-o", form), tmp_path / "dump.txt", tmp_path / "dump"
    text.write_text(drifting.lab.kubectl(*dump).stdout)
    assert "==== START logs for container" in text.read_text()
    drifting.lab.kubectl(*dump, f"--output-directory={folder}")
    archives = [shutil.make_archive(folder, packing, tmp_path, "dump") for packing in ("gztar", "zip")]
    for path in (text, folder, *archives):
        assert_whole(path)


def test_cluster_info_dump_of_some_namespaces_does_not_call_a_held_port_free(drifting, tmp_path):
    lab, text = drifting.lab, tmp_path / "dump.txt"
    text.write_text(lab.kubectl("cluster-info", "dump").stdout)
    waiting = tmp_path / "waiting.json"
    waiting.write_text(lab.kubectl("get", "pod", "sessions", "-n", "shop", "-o", "json").stdout)

    files = ("--from", text, "--from", waiting, "-o", "json")
    drift = json.loads(offline("check", "--grace=0s", *files).stdout)
    assert drift["findings"] == []
    assert any("kubectl get pods -A" in gap["reason"] for gap in drift["coverage"]["gaps"])
    assert json.loads(offline("why", "shop/sessions", *files).stdout)["verdict"] == "NotChecked"


@pytest.mark.parametrize("command", ["describe nodes", "describe pods -A", "get nodes,pods -A"])
def test_text_for_people_is_an_error(drifting, tmp_path, command):
    (tmp_path / "text.txt").write_text(drifting.lab.kubectl(*command.split()).stdout)
    result = offline("check", "--from", tmp_path / "text.txt")
    assert result.returncode == 2, result.stdout
    assert "text.txt" in result.stderr and "kubectl get" in result.stderr
    assert "kubectl describe" in result.stderr
