"""Audits of files: a snapshot, and what people attach to bug reports."""

import json

import pytest
import yaml

from deploy.drifting import PLANTED, SECRET
from harness.lab import REPOSITORY, run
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
    texts = {form: drifting.lab.kubectl("get", "nodes,pods", "-A", "-o", form).stdout for form in ("json", "yaml")}
    return texts | {"documents": yaml.safe_dump_all(json.loads(texts["json"])["items"])}


def test_a_snapshot_holds_no_environment_command_or_secret(snapshot, dumps):
    assert dumps["json"].count(SECRET) == 4
    assert "checkout" in snapshot.read_text()
    assert SECRET not in snapshot.read_text()


def test_a_snapshot_gives_the_clusters_answers(drifting, snapshot):
    assert kinds("--from", snapshot, "--grace=0s") == set(PLANTED)
    ports = json.loads(offline("ports", "6379", "--from", snapshot, "-o", "json").stdout)
    assert ports["ports"] == drifting.document("/ports?port=6379")["ports"]


def test_fail_on_and_an_ignore_file_decide_the_exit_status(snapshot, tmp_path):
    check = ("check", "--from", snapshot, "--grace=0s")
    accepted = tmp_path / "ignore.yaml"
    accepted.write_text("ignore:\n- {ports: 8443-9100, reason: being migrated}\n")
    assert offline(*check, "--fail-on=critical").returncode == 1
    assert offline(*check, "--fail-on=critical", "--ignore-file", accepted).returncode == 0
    assert offline(*check, "--fail-on=warning", "--ignore-file", accepted).returncode == 1
    assert "being migrated" in offline(*check, "--ignore-file", accepted, "--show-ignored").stdout


@pytest.mark.parametrize(("rule", "named"), [("kind: LeakedMaping", "LeakedMaping"), ("namepsace: shop", "namepsace")])
def test_a_misspelt_ignore_file_is_an_error_that_names_the_word(snapshot, tmp_path, rule, named):
    (tmp_path / "ignore.yaml").write_text(f"ignore:\n- {{{rule}, reason: x}}\n")
    result = offline("check", "--from", snapshot, "--ignore-file", tmp_path / "ignore.yaml")
    assert result.returncode == 2
    assert named in result.stderr and "ignore.yaml" in result.stderr


@pytest.mark.parametrize("form", ["json", "yaml", "documents"])
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")]
)
def test_a_dump_gives_the_same_verdict_however_it_was_saved(drifting, dumps, tmp_path, form, encoding, newline):
    (tmp_path / "dump").write_text(dumps[form], encoding=encoding, newline=newline)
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


def assert_says_what_to_supply(path):
    result = offline("check", "--from", path)
    assert result.returncode == 2, result.stdout
    assert path.name in result.stderr and "kubectl get" in result.stderr


@pytest.mark.parametrize("form", ["json", "yaml"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.9])
def test_a_cut_off_dump_is_an_error(dumps, tmp_path, form, kept):
    # Cut between lines, YAML still parses.
    lines = dumps[form].splitlines(keepends=True)
    (tmp_path / "cut.txt").write_text("".join(lines[: int(len(lines) * kept)]))
    assert_says_what_to_supply(tmp_path / "cut.txt")


@pytest.mark.parametrize("command", ["describe nodes", "describe pods -A", "get nodes,pods -A"])
def test_text_for_people_is_an_error(drifting, tmp_path, command):
    (tmp_path / "text.txt").write_text(drifting.lab.kubectl(*command.split()).stdout)
    assert_says_what_to_supply(tmp_path / "text.txt")


def test_a_file_beyond_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("w") as sparse:
        sparse.truncate(2**40)
    result = offline("check", "--from", tmp_path / "huge.json")
    assert result.returncode == 2
    assert "limit" in result.stderr


def test_the_shipped_snapshot_shows_its_findings():
    assert kinds("--from", REPOSITORY / "examples/lab-snapshot.json") == {*PLANTED, "SchedulerStalePorts"}
