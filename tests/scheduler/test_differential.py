"""Random pods and clusters go before the real kube-scheduler and `portdrift why`. The two must agree."""

import json
import os
import time
from collections import Counter

import pytest

from harness.lab import running_lab
from harness.portdrift import cli
from scheduler.comparison import Case, scheduler_tally
from scheduler.oracle import consulting
from scheduler.random_cluster import GPU, RandomCluster

PODS_PER_CLUSTER = 40
FIRST_SEED = int(os.environ.get("DIFFERENTIAL_SEED", 1))
REASONS = [
    "were unschedulable",
    "untolerated taint(s)",
    "node affinity/selector",
    "requested pod ports",
    "Too many pods",
    "Insufficient cpu",
    "Insufficient memory",
    "Insufficient ephemeral-storage",
    f"Insufficient {GPU}",
    "spread constraints",
    "spread constraints (missing required label)",
    "match pod affinity rules",
    "match pod anti-affinity rules",
    "existing pods anti-affinity rules",
    "no available volume zone",
]
# Hiding one of these from portdrift stands for a model that ignores it.
COMMON_FIELDS = ["taints", "hostPort", "podAntiAffinity", "volumes"]
RARE_FIELDS = [
    *("unschedulable", "tolerations", "nodeSelector", "matchFields", "hostIP", "protocol", "initContainers"),
    *("restartPolicy", "overhead", "minDomains", "nodeAffinityPolicy", "nodeTaintsPolicy", "podAffinity"),
    *("namespaces", "namespaceSelector", "deletionTimestamp", "phase", "nominatedNodeName", "priority"),
]
# Before 1.33 the API server drops a resize's status.
if int(os.environ.get("K8S", "1.34").split(".")[1]) >= 33:
    RARE_FIELDS += ["containerStatuses", "allocatedResources"]


@pytest.fixture(scope="module")
def cases(request, tmp_path_factory):
    pods = int(os.environ.get("DIFFERENTIAL_PODS", 2000 if request.config.getoption("--full") else 320))
    folder, cases = tmp_path_factory.mktemp("snapshots"), []
    with running_lab("differential", nodes=0) as lab, consulting(lab) as oracle:
        for seed in range(FIRST_SEED, FIRST_SEED - (-pods // PODS_PER_CLUSTER)):
            cluster = RandomCluster(seed)
            oracle.build(cluster)
            # Nothing tells when the scheduler's watches have caught up.
            time.sleep(1)
            asked = [cluster.pod(f"pod-{index}") for index in range(PODS_PER_CLUSTER)]
            messages = oracle.ask(asked)
            snapshot, taken = folder / f"{seed}.json", cli(lab.hub, "snapshot")
            assert taken.returncode == 0, taken.stderr
            snapshot.write_text(taken.stdout)
            cases += [Case(seed, pod, snapshot, message) for pod, message in zip(asked, messages, strict=True)]
    return cases


def test_the_model_agrees_with_the_scheduler(cases):
    disagreements = list(filter(None, (case.disagreement() for case in cases)))
    assert not disagreements, f"{len(disagreements)} of {len(cases)} pods:\n" + "\n".join(disagreements)


def test_the_pods_meet_every_reason_and_many_fit(cases):
    tallies = [scheduler_tally(case.message) for case in cases]
    counts = sum((tally.reasons for tally in tallies), Counter())
    fitting = [tally.fits for tally in tallies if tally.fits]
    print(f"{len(cases)} pods; {len(fitting)} fit, on {sum(map(len, fitting))} nodes; refusals: {counts}")

    assert [reason for reason in REASONS if not any(said.endswith(reason) for said in counts)] == []
    assert len(cases) / 4 < len(fitting) < len(cases) * 3 / 4


@pytest.mark.parametrize("field", [*COMMON_FIELDS, *(pytest.param(f, marks=pytest.mark.full) for f in RARE_FIELDS)])
def test_a_model_that_ignored_a_field_would_be_caught(cases, field, tmp_path):
    def without_field(entries):
        return {key: value for key, value in entries.items() if key != field}

    def is_caught(case):
        blinded = tmp_path / case.snapshot.name
        if not blinded.exists():
            blinded.write_text(json.dumps(json.loads(case.snapshot.read_text(), object_hook=without_field)))
        return case.disagreement(blinded) and not case.disagreement()

    assert any(map(is_caught, cases))
