"""The chart and the binary of the last release, for upgrades. Run as a module, it builds the binary ahead of time."""

import os
import re
import subprocess
from pathlib import Path

from harness.lab import REPOSITORY, run

COMMIT = "4b38fd9"
FOLDER = REPOSITORY / "target/lab/released"


def _source() -> Path:
    source = FOLDER / COMMIT
    if not source.exists():
        partial, archive = FOLDER / "partial", FOLDER / "source.tar"
        partial.mkdir(parents=True, exist_ok=True)
        run("git", "-c", f"safe.directory={REPOSITORY}", "-C", REPOSITORY, "archive", "-o", archive, COMMIT)
        run("tar", "-xf", archive, "-C", partial)
        partial.rename(source)
    return source


def _version(workspace: Path) -> str:
    return str(re.findall(r'(?m)^version = "(.+)"', (workspace / "Cargo.toml").read_text())[0])


def _build() -> Path:
    """Builds as `tests/run` builds the Rust tests, and in the same folder, so that no dependency is compiled twice."""
    assert _version(_source()) != _version(REPOSITORY), "raise this tree's version, or cargo confuses the two builds"
    host = run("rustc", "--print", "host-tuple").stdout.strip()
    settings = {
        f"CARGO_TARGET_{host.upper().replace('-', '_')}_RUSTFLAGS": "-C target-feature=+crt-static",
        "CARGO_BUILD_BUILD_DIR": str(REPOSITORY / "target"),
        "CARGO_TARGET_DIR": str(FOLDER / "build"),
        "CARGO_INCREMENTAL": "0",
    }
    # With one small test among the targets, the dependencies get the features that they have under `cargo test`.
    build = ["cargo", "build", "--locked", "--workspace", "--bin=portdrift", "--test=crd", f"--target={host}"]
    subprocess.run(build, cwd=_source(), env=os.environ | settings, check=True)
    return FOLDER / "build" / host / "debug/portdrift"


def released_chart() -> Path:
    return _source() / "deploy/helm/portdrift"


def released_binary() -> Path:
    """RELEASED_BIN, or else a static debug build, which is kept."""
    if given := os.environ.get("RELEASED_BIN"):
        return Path(given).resolve()
    kept = FOLDER / f"portdrift-{COMMIT}"
    if not kept.exists():
        run("install", "--strip", _build(), FOLDER / "stripped")
        (FOLDER / "stripped").rename(kept)
    return kept


if __name__ == "__main__":
    print(f"The last release is {released_binary()}")
