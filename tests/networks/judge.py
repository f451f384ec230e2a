"""Applies mutations, and compares what `trace` says with what real connections do."""

import itertools
import json
import random
from collections import Counter
from dataclasses import dataclass, field
from typing import TextIO

from harness.api import Object
from harness.portdrift import binary
from harness.trace import EXIT_STATUSES
from networks.cluster import Cluster
from networks.connections import ENTRY_NODE, Connection
from networks.mutations import Mutation

# A handshake takes no process, so it is quick on a busy machine too. The second look outlasts one repeated SYN.
FIRST_LOOK_SECONDS, SECOND_LOOK_SECONDS = 0.2, 1.2
SHARE_WITHOUT_CLIENT = 0.2
# The share of the working connections that is traced, among those that pass by a change and those that do not.
SHARE_OF_TOUCHED, SHARE_OF_UNTOUCHED = 0.4, 0.05
RIGHT, CONTRADICTION, WRONG_STEP, UNKNOWN = "right", "contradiction", "wrong step", "unknown"


@dataclass(frozen=True)
class Case:
    mutations: tuple[Mutation, ...]
    connection: Connection
    works: bool
    trace: Object

    @property
    def broken_hop(self) -> Object | None:
        return next((hop for hop in self.trace["hops"] if hop["state"] == "broken"), None)

    @property
    def outcome(self) -> str:
        if self.trace["verdict"] == "Unknown":
            return UNKNOWN
        if self.works != (self.trace["verdict"] == "Delivered"):
            return CONTRADICTION
        return RIGHT if self.works or any(map(self._blames, self.mutations)) else WRONG_STEP

    def _blames(self, mutation: Mutation) -> bool:
        hop = self.broken_hop or {}
        return hop.get("step") in mutation.steps and hop.get("node", self.trace["node"]) in mutation.nodes

    def __str__(self) -> str:
        real = "works" if self.works else "is dead"
        said = f"{self.trace['verdict']}: {self.trace['conclusion']}"
        return f"{self.outcome}: {_name(self.mutations)} | {self.connection} {real} | {said}"

    def record(self) -> Object:
        return {
            "outcome": self.outcome,
            "mutation": _name(self.mutations),
            "connection": str(self.connection),
            "real": "works" if self.works else "dead",
            "verdict": self.trace["verdict"],
            "brokenHop": self.broken_hop,
            "conclusion": self.trace["conclusion"],
            "changes": [
                {
                    "in": each.stack.name,
                    "command": each.change.command,
                    "steps": sorted(each.steps),
                    "nodes": each.nodes,
                }
                for each in self.mutations
            ],
            "arguments": self.connection.trace_arguments(),
            "hops": self.trace["hops"],
        }


@dataclass
class Score:
    cases: list[Case] = field(default_factory=list)
    tried: int = 0
    # Why a mutation gave no case.
    left_out: Counter[str] = field(default_factory=Counter)

    def among(self, works: bool) -> Counter[str]:
        return Counter(case.outcome for case in self.cases if case.works == works)

    def listing(self, *outcomes: str) -> str:
        lines = [str(case) for case in self.cases if case.outcome in outcomes]
        return "\n".join([*lines[:20], *([f"and {len(lines) - 20} more"] if len(lines) > 20 else [])])

    def __str__(self) -> str:
        dead, working = self.among(works=False), self.among(works=True)
        return (
            f"{self.tried} tried, {self.left_out.total()} left out {dict(self.left_out) or ''}\n"
            f"  {dead.total()} dead: {dead[RIGHT]} Blocked at the changed step, {dead[WRONG_STEP]} Blocked elsewhere, "
            f"{dead[UNKNOWN]} Unknown, {dead[CONTRADICTION]} Delivered\n"
            f"  {working.total()} working: {working[RIGHT]} Delivered, {working[UNKNOWN]} Unknown, "
            f"{working[CONTRADICTION]} Blocked"
        )


def _name(mutations: tuple[Mutation, ...]) -> str:
    return " AND ".join(mutation.name for mutation in mutations) or "no change"


def shuffled(mutations: list[Mutation], seed: int) -> list[Mutation]:
    """The sorts take turns, so that a short sample has some of each."""
    chance = random.Random(seed)
    by_sort: dict[str, list[Mutation]] = {}
    for mutation in chance.sample(mutations, len(mutations)):
        by_sort.setdefault(mutation.change.sort, []).append(mutation)
    return [mutation for turn in itertools.zip_longest(*by_sort.values()) for mutation in turn if mutation]


class LeftOut(Exception):
    """There is no real result to compare a verdict with."""


class Judge:
    def __init__(self, cluster: Cluster, seed: int, log: TextIO) -> None:
        self.cluster, self.seed, self.log = cluster, seed, log

    def score(self, trials: list[tuple[Mutation, ...]]) -> Score:
        """Each trial is some mutations that are applied together."""
        score = Score(tried=len(trials))
        for trial in trials:
            try:
                cases = self._try(trial)
                score.cases += cases
                records = [case.record() for case in cases]
            except LeftOut as reason:
                score.left_out[reason.args[0]] += 1
                records = [{"outcome": "left out", "mutation": _name(trial), "reason": ": ".join(reason.args)}]
            self.log.writelines(json.dumps(record) + "\n" for record in records)
            self.log.flush()
        return score

    def _try(self, trial: tuple[Mutation, ...]) -> list[Case]:
        try:
            for mutation in trial:
                result = mutation.stack.run("sh", "-ec", mutation.change.command)
                if result.returncode != 0:
                    raise LeftOut("refused by the kernel", result.stderr.strip())
            return self._steady_cases(trial)
        finally:
            nodes = {mutation.stack.node for mutation in trial}
            self.cluster.restore([stack for stack in self.cluster.stacks if stack.node in nodes])

    def _steady_cases(self, trial: tuple[Mutation, ...]) -> list[Case]:
        """Real connections are made before and after the traces, and must end alike."""
        for first_look in (FIRST_LOOK_SECONDS, SECOND_LOOK_SECONDS):
            before = self.cluster.connect(first_look)
            cases = [Case(trial, each, before[each], self._trace(each)) for each in self._to_trace(trial, before)]
            if self.cluster.connect(SECOND_LOOK_SECONDS) == before:
                return cases
        raise LeftOut("not steady")

    def _to_trace(self, trial: tuple[Mutation, ...], works: dict[Connection, bool]) -> list[Connection]:
        """Those that are dead, and a share of the others."""
        if not trial:
            return self.cluster.connections
        chance = random.Random(f"{self.seed} {_name(trial)}")
        chosen = []
        for connection in self.cluster.connections:
            is_touched = any(_passes(connection, mutation) for mutation in trial)
            share = 1 if not works[connection] else SHARE_OF_TOUCHED if is_touched else SHARE_OF_UNTOUCHED
            share *= 1 if connection.names_client else SHARE_WITHOUT_CLIENT
            if chance.random() < share:
                chosen.append(connection)
        return chosen

    def _trace(self, connection: Connection) -> Object:
        arguments = ("trace", *connection.trace_arguments(), "-o", "json")
        result = self.cluster.hub.run(binary(), f"--kubeconfig={self.cluster.lab.kubeconfig}", *arguments)
        assert result.stdout, f"{arguments}: {result.stderr}"
        trace = dict(json.loads(result.stdout))
        assert result.returncode == EXIT_STATUSES[trace["verdict"]], trace
        return trace


def _passes(connection: Connection, mutation: Mutation) -> bool:
    namespaces = (ENTRY_NODE, connection.client, connection.target.node, connection.target.pod)
    return mutation.stack.name in namespaces and mutation.change.version in (None, connection.version)
