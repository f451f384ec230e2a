"""The chart and the binary of the last release, for upgrades."""

import os
import subprocess
from pathlib import Path

from harness.lab import REPOSITORY, run

COMMIT = "34e88c2"
FOLDER = REPOSITORY / "target/lab/released"


def _source() -> Path:
    source = FOLDER / COMMIT
    if not source.exists():
        partial = FOLDER / "partial"
        partial.mkdir(parents=True, exist_ok=True)
        run(
            "git",
            "-c",
            f"safe.directory={REPOSITORY}",
            "-C",
            REPOSITORY,
            "archive",
            "-o",
            FOLDER / "source.tar",
            COMMIT,
        )
        run("tar", "-xf", FOLDER / "source.tar", "-C", partial)
        partial.rename(source)
    return source


def released_chart() -> Path:
    return _source() / "deploy/helm/portdrift"


def released_binary() -> Path:
    """RELEASED_BIN, or else a static debug build."""
    if given := os.environ.get("RELEASED_BIN"):
        return Path(given).resolve()
    host = run("rustc", "--print", "host-tuple").stdout.strip()
    build = ["cargo", "build", "--locked", "--bin=portdrift", f"--target={host}", f"--target-dir={FOLDER}/build"]
    settings = {"RUSTFLAGS": "-C target-feature=+crt-static", "CARGO_PROFILE_DEV_DEBUG": "false"}
    subprocess.run(build, cwd=_source(), env=os.environ | settings, check=True)
    return FOLDER / "build" / host / "debug/portdrift"
