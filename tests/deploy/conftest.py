from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from deploy.browser import chromium, page_url
from deploy.drifting import await_planted, plant
from harness.lab import running_lab
from harness.namespace import Namespace
from harness.portdrift import Portdrift

expect.set_options(timeout=20_000)


@pytest.fixture(scope="package")
def drifting():
    """Two controllers, the probe and the faults of drifting.py. Its users share an xdist group, and repair nothing."""
    with running_lab("drifting") as lab:
        portdrift = Portdrift(lab).install("--set=controller.replicas=2,probe.enabled=true")
        plant(lab, Namespace(lab, "shop"))
        await_planted(portdrift)
        yield portdrift


@pytest.fixture(scope="module")
def browser(drifting):
    with chromium(drifting.lab) as browser:
        yield browser


@pytest.fixture
def page(browser, drifting):
    """Any test fails on a script error, a breach of the content security policy or a request to another host."""
    with browser.new_context(base_url=page_url(drifting)) as context:
        page, errors, hosts = context.new_page(), [], set()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
        yield page
        assert (errors, len(hosts)) == ([], 1)
