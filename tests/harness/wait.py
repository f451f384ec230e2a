"""Waiting for a condition to come true, or to stay true."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
POLL_SECONDS = 0.5
_slowdown = 1.0


@contextmanager
def slower(factor: float) -> Iterator[None]:
    """Meanwhile, `until` waits that many times as long before it gives up."""
    global _slowdown
    _slowdown *= factor
    try:
        yield
    finally:
        _slowdown /= factor


def until(condition: Callable[[], T | None], what: str, within: float = 90) -> T:
    """Poll until `condition` gives something true, and return that. A failed assertion or connection is "not yet"."""
    within *= _slowdown
    deadline = time.monotonic() + within
    while True:
        # A look that began in time and ended late tells nothing of how things stand at the deadline.
        is_last_look = time.monotonic() >= deadline
        try:
            if value := condition():
                return value
            last = repr(value)
        except (AssertionError, OSError) as error:
            last = str(error)
        assert not is_last_look, f"waited {within:.0f} s for {what}; last saw: {last}"
        time.sleep(POLL_SECONDS)


def throughout(seconds: float, check: Callable[[], object]) -> None:
    """Run `check`, which asserts, again and again for `seconds`."""
    deadline = time.monotonic() + seconds
    check()
    while time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        check()
