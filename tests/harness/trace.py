"""`portdrift trace`, and the steps that the scenarios about a packet's way have in common."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.api import Object
from harness.lab import Host
from harness.portdrift import cli

EXIT_STATUSES = {"Delivered": 0, "Blocked": 1, "Unknown": 2}


def trace(host: Host, *args: str | Path) -> Object:
    """Run on the hub, it asks the cluster. On a node it traces that machine."""
    result = cli(host, "trace", *args, "-o", "json")
    assert result.stdout, result.stderr
    document = dict(json.loads(result.stdout))
    assert result.returncode == EXIT_STATUSES[document["verdict"]], document
    return document


def broken_hop(document: Object) -> Object:
    assert document["verdict"] == "Blocked", json.dumps(document, indent=1)
    return dict(next(hop for hop in document["hops"] if hop["state"] == "broken"))


def assert_delivered(document: Object) -> None:
    assert document["verdict"] == "Delivered", json.dumps(document, indent=1)


@contextmanager
def planted(node: Host, fault: str, undo: str) -> Iterator[None]:
    """Run `fault` on the node, and `undo` on the way out. That may fail, as a remedy has often done it."""
    try:
        node.shell(fault)
        yield
    finally:
        node.run("bash", "-c", undo, check=False)


@contextmanager
def rule(node: Host, text: str, table: str = "filter") -> Iterator[None]:
    """An iptables rule at the head of its chain, such as `FORWARD -j DROP`."""
    with planted(node, f"iptables -w -t {table} -I {text}", f"iptables -w -t {table} -D {text}"):
        yield
