"""Applies mutations, and compares the findings that nobody asked for with what real connections do."""

import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TextIO

from harness.api import Object
from harness.portdrift import binary
from harness.wait import until
from networks.cluster import Cluster
from networks.judge import FIRST_LOOK_SECONDS, SECOND_LOOK_SECONDS, LeftOut
from networks.mutations import Mutation
from simulated.controller import HubController

RAISED, MISSED, QUIET, FALSE_ALARM = "raised", "missed", "quiet", "false alarm"
# These kinds say that a node differs from the API, which is true even while no connection dies of it.
DIFFERENCES_FROM_THE_API = {"ProxyStale", "MissingMapping", "LeakedMapping", "RouteStale", "NodeAnnotationStale"}
# A node's turn comes once a minute. The grace period and a confirmation follow.
CONTROLLER_SECONDS = 90


class Observer(Protocol):
    def alarms(self, on_nodes: list[str]) -> list[Object]:
        """The findings above `info`. It may stop looking once it has one on any of those nodes."""

    def await_calm(self) -> None: ...


class Check:
    """The command, with no controller."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def alarms(self, on_nodes: list[str]) -> list[Object]:
        arguments = (f"--kubeconfig={self.cluster.lab.kubeconfig}", "check", "--grace=0s", "-o", "json")
        result = self.cluster.hub.run(binary(), *arguments)
        assert result.returncode in (0, 1), result.stderr
        return [finding for finding in json.loads(result.stdout)["findings"] if finding["severity"] != "info"]

    def await_calm(self) -> None:
        """Each run starts afresh."""


class Controller:
    """It runs on the hub, where no mutation reaches it. Nothing else asks the agents for scans."""

    def __init__(self, controller: HubController) -> None:
        self.controller = controller

    def alarms(self, on_nodes: list[str]) -> list[Object]:
        deadline = time.monotonic() + CONTROLLER_SECONDS
        while not any(map(_is_on(on_nodes), alarms := self.controller.alarms())) and time.monotonic() < deadline:
            time.sleep(1)
        return alarms

    def await_calm(self) -> None:
        def is_calm() -> bool:
            assert not (alarms := self.controller.alarms()), [finding["summary"] for finding in alarms]
            return True

        until(is_calm, "the findings to end after the repair", 2 * CONTROLLER_SECONDS)


def _is_on(nodes: list[str]) -> Callable[[Object], bool]:
    return lambda finding: finding["node"] in nodes


@dataclass(frozen=True)
class Case:
    mutation: Mutation
    dead: list[str]
    alarms: list[Object]

    @property
    def outcome(self) -> str:
        if self.dead:
            return RAISED if any(map(_is_on(self.mutation.nodes), self.alarms)) else MISSED
        critical = {finding["kind"] for finding in self.alarms if finding["severity"] == "critical"}
        return FALSE_ALARM if critical - DIFFERENCES_FROM_THE_API else QUIET

    def record(self) -> Object:
        said = [f"{each['severity']} {each['kind']} on {each['node']}: {each['summary']}" for each in self.alarms]
        return {"outcome": self.outcome, "mutation": self.mutation.name, "dead": self.dead, "findings": said}


@dataclass
class Score:
    cases: list[Case] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    def count(self, outcome: str) -> int:
        return sum(case.outcome == outcome for case in self.cases)

    def listing(self, outcome: str) -> str:
        return "\n".join(json.dumps(case.record()) for case in self.cases if case.outcome == outcome)

    def __str__(self) -> str:
        killing, harmless = self.count(RAISED) + self.count(MISSED), self.count(QUIET) + self.count(FALSE_ALARM)
        return (
            f"{killing} changes killed a connection, and {self.count(RAISED)} raised a finding on their node; "
            f"{harmless} killed none, and {self.count(FALSE_ALARM)} raised a false alarm; "
            f"{self.left_out.total()} left out"
        )


def score(cluster: Cluster, observer: Observer, mutations: list[Mutation], log: TextIO) -> Score:
    result = Score()
    for mutation in mutations:
        try:
            result.cases.append(_try(cluster, observer, mutation))
            print(json.dumps(result.cases[-1].record()), file=log, flush=True)
        except LeftOut as reason:
            result.left_out[reason.args[0]] += 1
    return result


def _try(cluster: Cluster, observer: Observer, mutation: Mutation) -> Case:
    """Real connections are made before and after the look, and must end alike."""
    try:
        if mutation.stack.run("sh", "-ec", mutation.change.command).returncode != 0:
            raise LeftOut("refused by the kernel")
        for first_look in (FIRST_LOOK_SECONDS, SECOND_LOOK_SECONDS):
            dead = cluster.dead_connections(first_look)
            alarms = observer.alarms(mutation.nodes)
            if cluster.dead_connections(SECOND_LOOK_SECONDS) == dead:
                return Case(mutation, dead, alarms)
        raise LeftOut("not steady")
    finally:
        cluster.restore([stack for stack in cluster.stacks if stack.node == mutation.stack.node])
        observer.await_calm()
