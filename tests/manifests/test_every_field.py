"""Each field of the valid objects is dropped or given a bad value in turn. The gate must agree with a dry run."""

import json
import re
from random import Random

import pytest

from harness.lab import run
from harness.portdrift import binary
from manifests.mistakes import copy, valid_object

pytestmark = [pytest.mark.xdist_group("manifests"), pytest.mark.full]

DROP = "(dropped)"
BAD_VALUES = {int: [0, -1, 644, 65536], bool: [True, False], str: ["", "a b", "My_App", "a.b", "/a"], dict: [{}]}
ONE_NODE = {"kind": "List", "items": [{"kind": "Node", "metadata": {"name": "n1"}}]}


def paths(value, above=()):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*above, key), value[key]
        yield from paths(value[key], (*above, key))


def changed(original, path, value):
    parent = result = copy(original)
    for key in path[:-1]:
        parent = parent[key]
    if value == DROP:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return result


def cases():
    """The pod spec is the same in every kind, so each of its fields is changed in only one of them."""
    random, seen = Random(1), set()
    for original in (valid_object(random, {"name": "web"}) for _ in range(2000)):
        kind = (original["kind"], original.get("spec", {}).get("type"))
        for path, value in paths(original):
            dotted = ".".join(map(str, path))
            field = dotted.partition("template.spec.")[2] or (dotted[5:] if kind[0] == "Pod" else (kind, dotted))
            # A dry run allocates no nodePort, so it takes any number.
            if field in seen or path[0] in ("apiVersion", "kind", "metadata") or path[-1] == "nodePort":
                continue
            seen.add(field)
            for bad in [DROP, *([[None], value + value[:1]] if isinstance(value, list) else BAD_VALUES[type(value)])]:
                yield f"{kind[0]} {dotted}: {bad!r}", changed(original, path, bad)


def test_the_gate_agrees_with_a_dry_run_on_every_field(lab, tmp_path, record_property):
    named = {f"case-{number}": case for number, case in enumerate(cases())}
    for name, (_, manifest) in named.items():
        manifest["metadata"]["name"] = name
    stream = "\n".join(json.dumps(manifest) for _, manifest in named.values())
    dry_run = lab.kubectl("apply", "--dry-run=server", "-f", "-", stdin=stream, check=False)
    taken = set(re.findall(r"/(case-\d+) created", dry_run.stdout))
    (dump := tmp_path / "dump.json").write_text(json.dumps(ONE_NODE))

    differences = []
    for name, (change, manifest) in named.items():
        gate = run(binary(), "check", "--from", dump, "-f", "-", stdin=json.dumps(manifest), check=False)
        if (gate.returncode in (0, 1)) != (name in taken):
            differences.append(f"{change}: {gate.stderr.strip() or re.findall(f'{name}[^0-9].*', dry_run.stderr)}")

    record_property("score", f"{len(named)} changed fields: {len(taken)} valid, {len(differences)} disagreements")
    assert not differences, "\n".join(differences)
    assert len(named) / 4 < len(taken) < len(named) * 3 / 4
