"""A controller outside the cluster, and what a process has used."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.api import Object
from harness.wait import until

FLAGS = ("controller", "--log-level=debug")


def memory_mib(pid: int, field: str = "VmHWM") -> float:
    """By default the peak of the resident set."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def cpu_seconds(pid: int) -> float:
    # This is the ID of another process's CPU clock, which is finer than the ticks in /proc.
    return time.clock_gettime(~pid << 3 | 2)


@dataclass
class Controller:
    pid: int
    log: Path
    get: Callable[[str], str]

    def drift(self) -> Object:
        return dict(json.loads(self.get("/drift?limit=1")))

    def await_audit(self, nodes: int, findings: int) -> None:
        """A controller that skipped its work would look cheap."""

        def is_right() -> bool:
            drift = self.drift()
            assert (drift.get("coverage", {}).get("audited"), drift.get("total")) == (nodes, findings), drift
            return True

        until(is_right, f"{nodes} audited nodes and {findings} findings", 900)

    def relist(self, expire_watches: Callable[[], object]) -> None:
        def lists() -> int:
            return len(re.findall(r"\blisted\b", self.log.read_text()))

        kinds = lists()
        expire_watches()
        until(lambda: lists() >= 2 * kinds > 0, "every kind to be listed again", 900)
