"""The source files of a crate depend on each other in one direction only.

A file depends on the file that defines each item that it imports or names by path. `mod x;`, re-exports and inline
test modules are no dependencies.
"""

import graphlib
import re
from dataclasses import dataclass, field
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[1]
MEMBERS = re.findall(r'"(.+?)"', re.findall(r"(?ms)^members = \[(.*?)\]", (REPOSITORY / "Cargo.toml").read_text())[0])
TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | b?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])' | \w+ | :: | \S""",
    re.DOTALL | re.VERBOSE,
)
DEFINITIONS = {"const", "enum", "fn", "static", "struct", "trait", "type"}


@dataclass(eq=False)
class Module:
    file: Path
    parent: "Module | None"
    children: dict = field(default_factory=dict)
    defined: set = field(default_factory=set)
    # The path behind each name that a `use` brings in, and the paths before each `::*`.
    aliases: dict = field(default_factory=dict)
    globs: list = field(default_factory=list)
    # The paths that the module needs for its own code, and every word of that code.
    needed: list = field(default_factory=list)
    words: set = field(default_factory=set)


def tokens_of(file):
    return [match[0] for match in TOKEN.finditer(file.read_text()) if not match[0].startswith(("//", "/*"))]


def use_tree(tokens):
    """Each (name, path) of a `use` declaration."""
    prefixes, path, alias = [[]], [], None
    for before, token in zip(["use", *tokens], [*tokens, ","], strict=True):
        if token == "{":
            prefixes, path = [*prefixes, prefixes[-1] + path], []
        elif token in (",", "}"):
            if path:
                whole = prefixes[-1] + ([] if path == ["self"] else path)
                yield alias or whole[-1], whole
            prefixes, path, alias = prefixes[:-1] if token == "}" else prefixes, [], None
        elif before == "as":
            alias = token
        elif token not in ("::", "as"):
            path.append(token)


def closing_brace(tokens, opening):
    depth = 0
    for at in range(opening, len(tokens)):
        depth += {"{": 1, "}": -1}.get(tokens[at], 0)
        if depth == 0:
            return at
    raise AssertionError("a brace is not closed")


def parse(module, tokens, directory):
    """Fills in `module`, whose child modules have their files in `directory`."""
    at, start = 0, 0
    while at < len(tokens):
        token, head = tokens[at], tokens[start:at]
        if token == "use" and tokens[at + 1] != "<":
            end = tokens.index(";", at)
            for name, path in use_tree(tokens[at + 1 : end]):
                if name == "*":
                    module.globs.append(path[:-1])
                else:
                    module.aliases[name] = path
                if "pub" not in head:
                    module.needed.append(path)
            at = end
        elif token == "mod":
            at = parse_child(module, tokens, at, "".join(head), directory)
        elif tokens[at + 1 : at + 2] == ["::"] and tokens[at - 1] != "::":
            path = [token]
            while tokens[at + 1] == "::" and tokens[at + 2].isidentifier():
                at += 2
                path.append(tokens[at])
            module.needed.append(path)
        elif token in DEFINITIONS:
            module.defined.add(tokens[at + 1])
        module.words.add(token)
        if tokens[at] in (";", "{", "}"):
            start = at + 1
        at += 1
    return module


def parse_child(module, tokens, at, attributes, directory):
    """Reads the `mod` at `at`, and returns the position of its last token."""
    name = tokens[at + 1]
    if tokens[at + 2] == "{":
        end = closing_brace(tokens, at + 2)
        if "cfg(test)" not in attributes:
            module.children[name] = parse(Module(module.file, module), tokens[at + 3 : end], directory / name)
        return end
    files = [module.file.parent / path for path in re.findall(r'path="(.*?)"', attributes)]
    file = next(each for each in [*files, directory / f"{name}.rs", directory / name / "mod.rs"] if each.exists())
    module.children[name] = parse(Module(file, module), tokens_of(file), directory / name)
    return at + 2


def resolve(module, path, seen=frozenset()):
    """The module that `path` names, or the file that defines its item. None for what is not in this crate."""
    for position, name in enumerate(path):
        found = look_up(module, name, seen)
        if not isinstance(found, Module):
            # What a module of this crate has and no keyword defines was made by a macro.
            return found or (module.file if position else None)
        module = found
    return module


def look_up(module, name, seen):
    if name == "crate":
        return look_up(module.parent, name, seen) if module.parent else module
    if name in ("self", "super"):
        return module if name == "self" else module.parent
    if name in module.children:
        return module.children[name]
    if (module, name) in seen:
        return None
    seen |= {(module, name)}
    if name in module.aliases:
        return resolve(module, module.aliases[name], seen)
    if name in module.defined:
        return module.file
    sources = (resolve(module, path, seen) for path in module.globs)
    return next(filter(None, (look_up(each, name, seen) for each in sources if isinstance(each, Module))), None)


def dependencies(module, graph):
    """Adds to `graph` the files that `module` and its children depend on."""
    for path in module.needed:
        if path[-1] == "*" and isinstance(source := resolve(module, path[:-1]), Module):
            targets = [look_up(source, word, frozenset()) for word in module.words - module.defined]
        else:
            targets = [resolve(module, path)]
        graph.setdefault(module.file, set()).update(
            {each for each in targets if isinstance(each, Path)} - {module.file}
        )
    for child in module.children.values():
        dependencies(child, graph)
    return graph


def circle(source):
    """A circle among the files in `source`, as `a.rs -> b.rs -> a.rs`, or None."""
    roots = [file for file in (source / "lib.rs", source / "main.rs") if file.exists()]
    assert roots, f"{source} has no crate root"
    graph = {}
    for root in roots:
        dependencies(parse(Module(root, None), tokens_of(root), source), graph)
    try:
        graphlib.TopologicalSorter({file: sorted(graph[file]) for file in sorted(graph)}).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(str(file.relative_to(source)) for file in reversed(error.args[1]))
    return None


@pytest.mark.parametrize("crate", MEMBERS)
def test_no_files_of_a_crate_import_each_other_in_a_circle(crate):
    found = circle(REPOSITORY / crate / "src")
    assert not found, f"in {crate}/src, each of these imports the next: {found}"


@pytest.mark.parametrize(
    ("code", "is_circle"),
    [
        ("use crate::a::A;", True),
        ("use crate::{Renamed as Other, b::{self}};", True),
        ("use super::super::a::*; fn f(_: A) {}", True),
        ("use crate::*; fn f(_: Renamed) {}", True),
        ("use crate::a; fn f() { a::A::new(); }", True),
        ("fn f(_: crate::Renamed) {}", True),
        ("mod inline { use crate::Renamed; }", True),
        ("use std::a::A;", False),
        ("pub use crate::a::A;", False),
        ("pub(crate) use crate::a::A;", False),
        ('// use crate::a::A;\nconst TEXT: &str = "use crate::a::A;";', False),
        ("#[cfg(test)] mod tests { use crate::a::A; }", False),
    ],
)
def test_a_circle_is_found_however_it_is_written(tmp_path, code, is_circle):
    (tmp_path / "b").mkdir()
    (tmp_path / "lib.rs").write_text("mod a; mod b; pub use a::A as Renamed;")
    (tmp_path / "a.rs").write_text("use crate::b::C; pub struct A(C);")
    (tmp_path / "b/mod.rs").write_text("mod c; pub use self::c::C;")
    (tmp_path / "b/c.rs").write_text(f"pub struct C;\n{code}")
    assert circle(tmp_path) == ("a.rs -> b/c.rs -> a.rs" if is_circle else None)
