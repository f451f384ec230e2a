"""Debian's Chromium, run beside a lab's control plane, from where it reaches pods and nothing else."""

import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

from harness.lab import Lab
from harness.portdrift import HTTP_PORT, Portdrift


@contextmanager
def chromium(lab: Lab) -> Iterator[Browser]:
    program = shutil.which("chromium")
    assert program, "install Chromium, or use tests/run"
    launcher = lab.state / "chromium"
    launcher.write_text(f'#!/bin/sh\nexec nsenter --net={lab.hub.network.namespace} {shlex.quote(program)} "$@"\n')
    launcher.chmod(0o755)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=launcher)


def page_url(portdrift: Portdrift) -> str:
    return f"http://{portdrift.pods('controller')[0]['status']['podIP']}:{HTTP_PORT}/"
