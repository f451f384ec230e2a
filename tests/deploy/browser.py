"""Debian's Chromium, run beside a lab's control plane, from where it reaches pods and nothing else."""

import json
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import Browser, Page, Route, sync_playwright

from harness.api import Object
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


def replay(page: Page, route: str, document_for: Callable[[dict[str, str]], Object]) -> None:
    """Answer `route` from the test. `document_for` takes the query's parameters."""

    def answer(request: Route) -> None:
        query = {key: value for key, [value] in parse_qs(urlsplit(request.request.url).query).items()}
        request.fulfill(content_type="application/json", body=json.dumps(document_for(query)))

    page.route(lambda url: f"{urlsplit(url).path}/".startswith(f"{route}/"), answer)
