#!/usr/bin/env python3
"""Measure `check --from` on dumps of a large cluster, beside Python's json.load of the same file. Needs no root.

    PORTDRIFT_BIN=target/release/portdrift bench/dump.py [--nodes 500 5000] [--forms json yaml] [--no-baseline]

A node has 30 pods and a PortReport. The objects are those of the controller's replay, with the managedFields that
real ones have. One node has a fault, which every run must find. The baseline takes several GiB at 5,000 nodes.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
sys.path[:1] = [str(ROOT), str(ROOT / "tests")]

from bench.controller import fleet  # noqa: E402

from harness.api import Object  # noqa: E402

BINARY = Path(os.environ.get("PORTDRIFT_BIN", ROOT / "target/release/portdrift")).resolve()
BASELINE = (sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))")
MIB = 1 << 20


def field_set(value: object) -> Object:
    return {f"f:{key}": field_set(each) for key, each in value.items()} if isinstance(value, dict) else {}


def objects(nodes: int) -> Iterator[Object]:
    slots = range(fleet.PODS_PER_NODE)
    for index in range(nodes):
        yield fleet.node(index)
        yield fleet.report(index, [fleet.identity(index, slot, 0) for slot in slots], is_drifting=index == 0)
    yield from fleet.deployments(nodes)
    for index in range(nodes):
        for slot in slots:
            pod = fleet.pod(index, slot)
            managed = [{"manager": "kubelet", "fieldsType": "FieldsV1", "fieldsV1": field_set(pod)}]
            pod["metadata"] |= {"resourceVersion": "1", "creationTimestamp": fleet.LONG_AGO, "managedFields": managed}
            yield pod


def write_json(nodes: int, path: Path) -> None:
    with path.open("w") as out:
        out.write('{\n    "apiVersion": "v1",\n    "items": [')
        for position, item in enumerate(objects(nodes)):
            out.write(("," if position else "") + ("\n" + json.dumps(item, indent=4)).replace("\n", "\n        "))
        out.write('\n    ],\n    "kind": "List"\n}\n')


def write_yaml(nodes: int, path: Path) -> None:
    with path.open("w") as out:
        out.write("apiVersion: v1\nitems:\n")
        for item in objects(nodes):
            # The copy shares no value, which would become an anchor.
            yaml.dump([json.loads(json.dumps(item))], out, Dumper=yaml.CSafeDumper)
        out.write("kind: List\n")


def compress(plain: Path, path: Path) -> None:
    with plain.open("rb") as source, gzip.open(path, "wb", compresslevel=6) as out:
        shutil.copyfileobj(source, out)


@dataclass
class Usage:
    cpu_seconds: float
    peak_mib: float
    output: bytes

    def __str__(self) -> str:
        return f"{self.cpu_seconds:.2f} s of CPU, peak {self.peak_mib:,.0f} MiB"


def measure(*command: str | Path, status: int) -> Usage:
    """The peak is never under this script's own size, which a child starts with."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, ended, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(ended) == status, f"{command} ended with {os.waitstatus_to_exitcode(ended)}"
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)


def audit(path: Path, nodes: int) -> Usage:
    usage = measure(BINARY, "check", "--from", path, "-o", "json", status=1)
    drift = json.loads(usage.output)
    kinds = [finding["kind"] for finding in drift["findings"]]
    assert (drift["coverage"]["audited"], kinds) == (nodes, ["ListenerShadowed"]), (drift["coverage"], kinds)
    return usage


def measure_size(nodes: int, forms: list[str], has_baseline: bool, folder: Path) -> None:
    plain = folder / "json"
    write_json(nodes, plain)
    writers: dict[str, Callable[[Path], None]] = {
        "json": lambda _: None,
        "gzip": lambda path: compress(plain, path),
        "yaml": lambda path: write_yaml(nodes, path),
    }
    print(f"{nodes:,} nodes, {nodes * fleet.PODS_PER_NODE:,} pods", flush=True)
    for form in forms:
        writers[form](path := folder / form)
        usage = audit(path, nodes)
        rate = f"{usage.cpu_seconds / nodes * 1000:.2f} ms a node"
        print(f"  {form}, {path.stat().st_size / MIB:,.0f} MiB: {usage}, {rate}", flush=True)
    if has_baseline:
        print(f"  baseline, json.load alone: {measure(*BASELINE, plain, status=0)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--forms", nargs="+", choices=["json", "gzip", "yaml"], default=["json", "gzip"])
    parser.add_argument("--no-baseline", action="store_true")
    args = parser.parse_args()
    if not BINARY.is_file():
        sys.exit(f"{BINARY} does not exist: run `cargo build --release`, or set PORTDRIFT_BIN")
    for nodes in args.nodes:
        with tempfile.TemporaryDirectory() as folder:
            measure_size(nodes, args.forms, not args.no_baseline, Path(folder))
    print(f"(load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores)")


if __name__ == "__main__":
    main()
