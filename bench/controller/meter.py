"""A controller outside the cluster, and what a process has used."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.api import Object
from harness.lab import run
from harness.wait import until

FLAGS = ("controller", "--log-level=debug")


def memory_mib(pid: int, field: str = "VmHWM") -> float:
    """By default the peak of the resident set."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def cpu_seconds(pid: int) -> float:
    # This is the ID of another process's CPU clock, which is finer than the ticks in /proc.
    return time.clock_gettime(~pid << 3 | 2)


def curl(*args: str) -> str:
    return run("curl", "--silent", "--show-error", "--noproxy", "*", *args).stdout


def latencies_ms(url: str, requests: int, rate: str) -> list[float]:
    # curl repeats a request for each number in the fragment, and its clock is free of this process's threads.
    times = curl("--fail", "--rate", rate, "-o", "/dev/null", "-w", "%{time_total}\n", f"{url}#[1-{requests}]")
    return [1000 * float(line) for line in times.splitlines()]


@dataclass
class Controller:
    pid: int
    log: Path
    get: Callable[[str], str]
    # Set for a controller on this machine's loopback.
    address: str = ""
    metrics_address: str = ""

    def drift(self) -> Object:
        return dict(json.loads(self.get("/drift?limit=1")))

    def await_first_audit(self) -> None:
        until(lambda: "total" in self.drift(), "the first audit", 900)

    def assert_caches_stayed_live(self) -> None:
        lapses = re.findall(r".*the cache may be out of date.*", self.log.read_text())
        assert not lapses and self.drift()["coverage"]["totalGaps"] == 0, lapses or self.drift()["coverage"]

    def await_audit(self, nodes: int, findings: int) -> None:
        """A controller that skipped its work would look cheap."""

        def is_right() -> bool:
            drift = self.drift()
            assert (drift.get("coverage", {}).get("audited"), drift.get("total")) == (nodes, findings), drift
            return True

        until(is_right, f"{nodes} audited nodes and {findings} findings", 900)

    def relist(self, expire_watches: Callable[[], object]) -> None:
        def listed_kinds() -> list[str]:
            return re.findall(r"\blisted kind=(\w+)", self.log.read_text())

        before = listed_kinds()
        assert before, "the log names no list"
        expire_watches()
        until(lambda: set(listed_kinds()[len(before) :]) == set(before), "every kind to be listed again", 900)
