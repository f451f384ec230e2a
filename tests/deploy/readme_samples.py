"""Writes today's output into the README's `console` blocks. tests/record runs this, and cli/tests/readme.rs checks it.

A block has one command, and then its output. A block that ends in `...` keeps its length.
"""

import os
import re
import subprocess
from pathlib import Path

README = Path(__file__).resolve().parents[2] / "README.md"
SAMPLE = re.compile(r"(?m)^```console\n\$ portdrift (?P<arguments>.*)\n(?P<output>(?:.*\n)*?)```$")


def with_todays_output(sample: re.Match[str]) -> str:
    command = [os.environ["PORTDRIFT_BIN"], *sample["arguments"].split()]
    result = subprocess.run(command, cwd=README.parent, capture_output=True, text=True, check=False)
    assert result.stdout, result.stderr
    shown, lines = sample["output"].splitlines(), result.stdout.splitlines()
    if shown[-1:] == ["..."]:
        lines = [*lines[: len(shown) - 1], "..."]
    return "\n".join(["```console", f"$ portdrift {sample['arguments']}", *lines, "```"])


if __name__ == "__main__":
    README.write_text(SAMPLE.sub(with_todays_output, README.read_text()))
