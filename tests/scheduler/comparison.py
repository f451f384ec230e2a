"""Holds the scheduler's message about a pod against `portdrift why`."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness.api import Object
from harness.lab import run
from harness.portdrift import binary
from scheduler.oracle import FITS

NOT_PINNED = "node(s) didn't satisfy plugin(s) [NodeAffinity]"
TAINTED = "node(s) had untolerated taint(s)"

# The scheduler says these before it looks at any node.
CLAIM_PROBLEM = re.compile(r'persistentvolumeclaim "\w+" not found|pod has unbound immediate PersistentVolumeClaims')


@dataclass
class Tally:
    fits: set[str]
    reasons: Counter[str]


@dataclass
class Case:
    """A pod, the cluster that it met, and what the scheduler said."""

    seed: int
    pod: Object
    snapshot: Path
    message: str

    def disagreement(self, snapshot: Path | None = None) -> str | None:
        name, namespace = self.pod["metadata"]["name"], self.pod["metadata"]["namespace"]
        command = ("why", name, "-n", namespace, "--from", snapshot or self.snapshot, "-o", "json")
        result = run(binary(), *command, check=False)
        assert result.stdout, result.stderr
        why = json.loads(result.stdout)
        theirs, ours = scheduler_tally(self.message), model_tally(why)
        # Before 1.32, and when the pod names no node that exists, nodes that it is not pinned to go uncounted.
        if NOT_PINNED not in theirs.reasons:
            del ours.reasons[NOT_PINNED]
        is_same = theirs == ours
        if problem := CLAIM_PROBLEM.search(self.message):
            is_same = all(problem[0] in (each["message"] for each in node["reasons"]) for node in why["nodes"])
        if is_same and why["verdict"] not in ("SchedulerWrong", "MessageOld"):
            return None
        return f"seed {self.seed}, {namespace}/{name}: {why['verdict']}\n  scheduler: {theirs}\n  portdrift: {ours}"


def scheduler_tally(message: str) -> Tally:
    """Read here afresh, so that a fault in portdrift's own parser cannot hide one in its model."""
    tally = Tally(set(), Counter())
    for item in message.partition(" nodes are available: ")[2].removesuffix(".").split(", "):
        if counted := re.fullmatch(r"(\d+) (.*)", item):
            count, reason = int(counted[1]), counted[2]
            if reason.startswith(FITS):
                tally.fits.add(reason.removeprefix(FITS))
            else:
                tally.reasons[TAINTED if "untolerated taint" in reason else reason] += count
    return tally


def model_tally(why: Object) -> Tally:
    """The scheduler reports a node's first reason, or all its shortages if that is one."""
    tally = Tally({node["node"] for node in why["nodes"] if node["fits"]}, Counter())
    for reasons in (node["reasons"] for node in why["nodes"] if node["reasons"]):
        shortages = [reason for reason in reasons if reason["filter"] == "NodeResourcesFit"]
        tally.reasons.update(reason["message"] for reason in (shortages if reasons[0] in shortages else reasons[:1]))
    return tally
