"""The command line as a Unix tool, against a cluster with findings."""

import json
import os
import re
import shlex
import subprocess

import pytest

from deploy.accounts import kubeconfig_of
from deploy.drifting import HOSTILE_NAME
from harness.lab import LAB_SCRIPT, run
from harness.portdrift import binary, cli

pytestmark = pytest.mark.xdist_group("drifting")
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def test_it_is_a_kubectl_plugin(drifting, tmp_path):
    (tmp_path / "kubectl-portdrift").symlink_to(binary())
    answer = drifting.lab.hub.shell(f"PATH={tmp_path}:$PATH kubectl portdrift why sessions -n shop -o json")
    assert json.loads(answer)["verdict"] == "SchedulerRight"


def test_check_confirms_what_the_controller_found_in_plain_text_when_piped(drifting):
    result = cli(drifting.lab.hub, "check", "--grace=2s")
    assert result.returncode == 1
    assert "LeakedMapping" in result.stdout and "confirmed" in result.stdout and HOSTILE_NAME in result.stdout
    assert "\x1b" not in result.stdout + result.stderr


def test_colour_is_for_a_terminal_that_wants_it(drifting):
    def on_terminal(*settings):
        command = shlex.join(
            ["env", "-u", "NO_COLOR", "TERM=xterm", *settings, str(binary()), "why", "sessions", "-n", "shop"]
        )
        return drifting.lab.hub.run("script", "-qc", command, "/dev/null").stdout

    assert COLOUR.search(on_terminal())
    assert not COLOUR.search(on_terminal("NO_COLOR=1"))


@pytest.mark.parametrize("args", [["ports"], ["snapshot"], ["ports", "-o", "json"], ["completions", "bash"]])
def test_a_closed_pipe_is_no_error(drifting, args):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        env = os.environ | {"LAB_NAME": drifting.lab.name}
        result = subprocess.run(
            [LAB_SCRIPT, "hub", binary(), *args], stdout=closed, stderr=subprocess.PIPE, env=env, check=False
        )
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_refusal_names_the_missing_permission(drifting):
    nobody = kubeconfig_of(drifting.lab, "shop", "default")
    result = cli(drifting.lab.hub, "check", "--kubeconfig", nobody)
    assert result.returncode == 2
    assert any(f"list {resource}" in result.stderr for resource in ("nodes", "pods")), result.stderr


def test_completions_and_examples():
    script = run(binary(), "completions", "bash").stdout
    offer = "COMP_WORDS=(portdrift sn); COMP_CWORD=1; _portdrift portdrift sn portdrift; echo ${COMPREPLY[*]}"
    assert run("bash", stdin=f"{script}\n{offer}").stdout == "snapshot\n"
    assert "Examples:" in run(binary(), "--help").stdout
