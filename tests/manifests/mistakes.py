"""Makes a manifest from a seed: valid objects, with what people do to them when they type, paste and save."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import yaml

from harness.api import Object

VALID = yaml.safe_load((Path(__file__).parent / "valid.yaml").read_text())

# Each is written into the file as it stands here.
NUMBERS = ["0", "1", "2", "-1", "80.0", "1.5", "0644", "644", "0x50", "0o17", "08", "1_000", "1e3", "+5", "65536"]
NUMBERS += ["99999999999", '"80"', "8080/TCP", "10s", "50%", "1:30", ".inf", "!!int '7'"]
BOOLEANS = ["yes", "no", "on", "Off", "y", "N", "True", "FALSE", "tRue", '"true"', "1"]
WORDS = ['""', "no", "80", "1.10", "'80'", "2027-01-31", "My_App", "web-", "a b", "a.b", "a/b", "/a", "../a", "é"]
WORDS += ["x" * 64, "!!str 5", "a: b", "a #b", '"a"#b', "*", "@a", "{{ .Values.name }}", "${NAME}", "$(NAME)", "a?b"]
WORDS += [
    r'"it\'s"',
    r'"a\/b"',
    r'"C:\dir"',
    "'open",
    "1GB",
    "1.5Gi",
    "500M",
    "0.5",
    "1 Gi",
    "110%",
    "0%",
    "10.0.0.256",
]
WORDS += ["Always", "Never", "None", "Exists", "Recreate", "OnDelete", "ClusterIP", "LoadBalancer", "UDP", "Local"]
ANYTHING = ["", "~", "null", "[]", "{}", "[a]", "{a: b}", "[~]"]
API_VERSIONS = ["v1", "apps/v1", "app/v1", "apps/v1beta1", "extensions/v1beta1", "batch/v1beta1", "example.com/v1"]


@dataclass(frozen=True)
class Manifest:
    content: bytes
    # kubectl can only create such an object, and cannot apply it.
    has_generated_name: bool
    objects: int
    mistakes: list[str]


def copy(value: Any) -> Any:
    return json.loads(json.dumps(value))


def pod_spec(random: Random, kind: str) -> Object:
    parts = copy(VALID["pod"])
    spec: Object = parts["required"]
    for option in random.sample(parts["containerOptions"], random.randint(0, 3)):
        spec["containers"][0] |= option
    for option in random.sample(parts["options"], random.randint(0, 2)):
        spec |= option
    if random.random() < 0.3:
        spec["volumes"] = [random.choice(parts["volumes"])]
        spec["containers"][0]["volumeMounts"] = [{"name": "data", "mountPath": "/data", "subPath": "app"}]
    return spec | ({"restartPolicy": "Never"} if kind.endswith("Job") else {})


def valid_object(random: Random, name: Object) -> Object:
    base = random.choice(VALID["objects"])
    filled = json.loads(json.dumps(base).replace('"POD"', json.dumps(pod_spec(random, base["kind"]))))
    metadata = name | {"labels": {"app": "web"}, "annotations": {"example.com/owner": "shop"}}
    return {"apiVersion": base["apiVersion"], "kind": base["kind"], "metadata": metadata} | dict(filled)


def places(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each map or list, with each of its keys or indexes."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def misspell(random: Random, word: str) -> str:
    at = random.randrange(max(len(word), 1))
    swapped = word[:at] + word[at + 1 : at + 2] + word[at : at + 1] + word[at + 2 :]
    return random.choice(
        [word.lower(), word.upper(), word.capitalize(), word + "s", word[:at] + word[at + 1 :], swapped]
    )


def change_a_field(random: Random, target: Object, literals: list[str]) -> str:
    """A literal stands in the object as LITERAL0, LITERAL1 and so on, until the text has been written."""
    parent, key = random.choice(list(places(target)))
    value, action = parent[key], random.random()
    if action < 0.15:
        del parent[key]
        return f"drop {key}"
    if action < 0.25 and isinstance(key, str):
        parent[misspell(random, key)] = parent.pop(key)
        return f"misspell {key}"
    if action < 0.32:
        if isinstance(parent, list):
            parent.append(copy(value))
        else:
            parent[key] = value[0] if isinstance(value, list) and value else [value]
        return f"repeat, wrap or unwrap {key}"
    if action < 0.45 and isinstance(value, str) and not value.startswith("LITERAL"):
        parent[key] = random.choice(API_VERSIONS) if key == "apiVersion" else misspell(random, value)
        return f"{key}: {parent[key]}"
    fitting = {bool: BOOLEANS, int: NUMBERS, str: WORDS}.get(type(value), ANYTHING)
    literals.append(random.choice(fitting if random.random() < 0.8 else ANYTHING + NUMBERS + WORDS))
    parent[key] = f"LITERAL{len(literals) - 1}"
    return f"{key}: {literals[-1]}"


LINE_CHANGES: dict[str, Callable[[str], str]] = {
    "repeat": lambda line: f"{line}\n{line}",
    "repeat with another value first": lambda line: f"{line.partition(': ')[0].rstrip(':')}: other\n{line}",
    "indent by 1": lambda line: f" {line}",
    "indent by 2": lambda line: f"  {line}",
    "outdent by 1": lambda line: line.removeprefix(" "),
    "outdent by 2": lambda line: line.removeprefix("  "),
    "indent with a tab": lambda line: re.sub("^ *", "\t", line),
    "indent with no-break spaces": lambda line: line.replace("  ", "\u00a0\u00a0", 1),
    "add a dash": lambda line: re.sub(r"^( *)  (?=\w)", r"\1- ", line),
    "drop the dash": lambda line: line.replace("- ", "  ", 1),
    "drop the space after the colon": lambda line: line.replace(": ", ":", 1),
    "put a tab after the colon": lambda line: line.replace(": ", ":\t", 1),
    "comment out": lambda line: f"#{line}",
    "add a comment": lambda line: f"{line} # größer: als",
    "add trailing spaces": lambda line: f"{line}  \t",
    "add a comma": lambda line: f"{line},",
    "add a line with a tab": lambda line: f"{line}\n\t",
    "add an empty line": lambda line: f"{line}\n",
    "add an anchor": lambda line: line.replace(": ", ": &anchor ", 1),
    "use a merge key": lambda line: re.sub(r"^( +)(\w+: \w+)$", r"\1<<: {\2}", line),
    "use curly quotes": lambda line: re.sub(r": (\w+)$", r": “\1”", line),
}
ENCODINGS: dict[str, Callable[[str], bytes]] = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "Latin-1": lambda text: f"{text}# größer\n".encode("latin-1", "replace"),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "a colour code": lambda text: f"{text}\x1b[0m".encode(),
}
SEPARATORS = ["---\n"] * 6 + ["--- # next\n", "---\n# Source: empty.yaml\n---\n", "...\n---\n", "----\n", "--- \n", ""]


def write(random: Random, documents: list[Object]) -> str:
    style = random.random()
    if style < 0.15:
        texts = [json.dumps(each, indent=random.choice([None, 2, "\t"])) + "\n" for each in documents]
        return random.choice(["", "---\n"]).join(texts)
    flow = None if style < 0.4 else False
    texts = [yaml.safe_dump(each, sort_keys=False, default_flow_style=flow, width=200) for each in documents]
    return random.choice(["", "", "---\n", "# The shop\n\n"]) + random.choice(SEPARATORS).join(texts)


def manifest(seed: int) -> Manifest:
    random, mistakes = Random(seed), []
    literals: list[str] = []
    is_generated = random.random() < 0.08
    names = [{"generateName": "web-"} if is_generated else {"name": f"web-{index}"} for index in range(2)]
    documents = [valid_object(random, name) for name in names[: random.choice([1, 1, 2])]]
    objects = len(documents)
    if random.random() < 0.12:
        documents = [{"apiVersion": "v1", "kind": "List", "items": documents if random.random() < 0.9 else []}]
    for _ in range(random.choice([0, 1, 1, 1, 1, 2])):
        mistakes.append(change_a_field(random, random.choice(documents), literals))

    text = re.sub(r'"?LITERAL(\d)"?', lambda match: literals[int(match[1])], write(random, documents))
    if random.random() < (0.2 if mistakes else 0.9):
        lines, change = text.splitlines(), random.choice(list(LINE_CHANGES))
        at = random.randrange(len(lines))
        mistakes.append(f"{change}: line {at + 1}")
        text = "\n".join([*lines[:at], LINE_CHANGES[change](lines[at]), *lines[at + 1 :], ""])
    if random.random() < 0.2:
        mistakes.append(random.choice(list(ENCODINGS)))
        return Manifest(ENCODINGS[mistakes[-1]](text), is_generated, objects, mistakes)
    return Manifest(text.encode(), is_generated, objects, mistakes)
