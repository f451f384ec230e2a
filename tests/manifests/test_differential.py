"""`check -f` takes the manifests that kubectl and the API server take, and refuses those that they refuse."""

from collections import Counter

import pytest

from harness.portdrift import binary
from manifests.mistakes import manifest

pytestmark = pytest.mark.xdist_group("manifests")

# One shell runs all cases, because entering the lab costs more than a case.
JUDGE = """
for case in "$1"/*.*; do
  kubectl "${case##*.}" --dry-run=server -f "$case" >/dev/null 2>"$case-kubectl-error"
  echo -n "$? " >"$case-status"
  "$0" check -o json -f "$case" >/dev/null 2>"$case-gate-error"
  echo $? >>"$case-status"
done
"""
BATCH = 50


def outcome(lab, case, typed):
    """How the gate and kubectl agree on a case. It starts with DIFFERENT if they do not."""

    def read(part):
        return case.with_name(f"{case.name}-{part}").read_text(errors="replace").strip()

    kubectl, gate = map(int, read("status").split())
    assert gate in (0, 1, 2), read("gate-error")
    if (kubectl == 0) == (gate != 2):
        return "both take" if kubectl == 0 else "both refuse"
    if kubectl == 0:
        # A dry run allocates no nodePort, so it takes any number. And kubectl can drop text without a message.
        real = lab.kubectl(case.suffix[1:], "-f", case, "-o", "name", check=False)
        if applied := real.stdout.split():
            lab.kubectl("delete", "--wait=false", *applied)
        if real.returncode != 0:
            return "only a dry run takes"
        if len(applied) < typed.objects:
            return "kubectl drops an object and the gate refuses"
    kubectl, gate = (read(f"{judge}-error") or "takes it" for judge in ("kubectl", "gate"))
    return f"DIFFERENT: {case} {typed.mistakes}\n  kubectl: {kubectl}\n  gate: {gate}"


@pytest.mark.parametrize("count", [40, pytest.param(1000, marks=pytest.mark.full)])
def test_the_gate_agrees_with_a_dry_run(lab, count, tmp_path, pytestconfig, record_property):
    first, outcomes = pytestconfig.getoption("--seed") * 1_000_000, Counter()
    for start in range(first, first + count, BATCH):
        folder, cases = tmp_path / str(start), {}
        folder.mkdir()
        for seed in range(start, min(start + BATCH, first + count)):
            typed = manifest(seed)
            case = folder / f"{seed}.{'create' if typed.has_generated_name else 'apply'}"
            case.write_bytes(typed.content)
            cases[case] = typed
        lab.hub.run("bash", "-c", JUDGE, binary(), folder)
        outcomes.update(outcome(lab, case, typed) for case, typed in cases.items())

    record_property("score", f"{count} manifests: {dict(outcomes)}")
    assert [each for each in outcomes if each.startswith("DIFFERENT")] == []
    assert min(outcomes["both take"], outcomes["both refuse"]) >= count / 8, "the sample needs both sorts"
