"""The page's Trace view in Chromium."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from deploy.drifting import HOSTILE_NAME

pytestmark = pytest.mark.xdist_group("drifting")

BLOCKED = {
    "apiVersion": "portdrift.dev/v1",
    "generatedAt": "2026-01-01T00:00:00Z",
    "node": "n1",
    "verdict": "Blocked",
    "conclusion": f"n1:53/UDP is dropped by a firewall rule after it is translated to shop/{HOSTILE_NAME}",
    "hops": [
        {"step": "address", "state": "ok", "detail": "10.77.0.11 is on eth0"},
        {"step": "route", "state": "unknown", "detail": f"a policy rule is not understood: {'x' * 120}"},
        {
            "step": "firewall",
            "state": "broken",
            "detail": f"filter/FORWARD: --comment {HOSTILE_NAME} -j DROP",
        },
    ],
    "remedy": f"# Delete the rule, as root on n1:\niptables-nft -D FORWARD --comment '{HOSTILE_NAME}' -j DROP",
    "notChecked": [f"a cloud's firewall {HOSTILE_NAME}"],
}


@pytest.fixture
def asked(page):
    """Answers every trace with BLOCKED, and lists what was asked."""
    asked = []

    def answer(route):
        url = urlsplit(route.request.url)
        asked.append((url.path, url.query))
        route.fulfill(json=BLOCKED)

    page.route(lambda url: urlsplit(url).path.startswith("/trace/"), answer)
    return asked


def test_the_form_lives_in_the_url_and_the_answer_stays_text_on_a_phone(page, asked):
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto("/?view=trace")
    expect(page.locator(".empty h2")).to_have_text("Why does this port not answer?")
    for label, value in ("Port", "53/UDP"), ("Node", "n1"), ("Client", "192.0.2.7"):
        page.get_by_label(label, exact=True).fill(value)
    page.get_by_role("button", name="Apply").click()

    expect(page.locator(".trace h2")).to_have_text(BLOCKED["conclusion"])
    assert urlsplit(page.url).query == "view=trace&port=53%2FUDP&node=n1&client=192.0.2.7"
    assert asked == [("/trace/n1/53%2FUDP", "client=192.0.2.7")]
    expect(page.locator(".hops .badge")).to_have_text(["ok", "unknown", "broken"])
    expect(page.locator(".hops p")).to_have_text([hop["detail"] for hop in BLOCKED["hops"]])
    expect(page.locator(".trace ul li")).to_have_text(BLOCKED["notChecked"])
    assert page.locator("body script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    # Over plain HTTP there is no clipboard, so Copy selects the text.
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Selected")).to_be_visible()
    assert page.evaluate("getSelection().toString()") == BLOCKED["remedy"]


def test_an_open_tab_does_not_trace_again(page, asked):
    page.clock.install()
    page.goto("/?view=trace&node=n1&port=53")
    page.locator(".trace").wait_for()
    with page.expect_response(lambda response: "/drift" in response.url):
        page.clock.fast_forward(11_000)
    expect(page.locator(".trace")).to_be_visible()
    assert len(asked) == 1


def test_a_finding_about_ipv6_is_traced_over_ipv6(page, drifting, asked):
    drift = drifting.drift(kind="LeakedMapping")
    drift["findings"][0]["port"]["address"] = "::"
    page.route(lambda url: "kind=LeakedMapping" in url and "/drift" in url, lambda route: route.fulfill(json=drift))
    page.goto("/?kind=LeakedMapping")
    page.get_by_role("link", name="Trace n1:9000/TCP").click()
    page.locator(".trace").wait_for()
    assert asked == [("/trace/n1/9000%2FTCP", "client=2001%3Adb8%3A%3A1")]


def test_a_finding_leads_to_its_trace(page, drifting):
    page.goto("/?kind=LeakedMapping")
    page.get_by_role("link", name="Trace n1:9000/TCP").click()
    trace = drifting.document("/trace/n1/9000")
    expect(page.locator(".trace.critical h2")).to_have_text(trace["conclusion"])
    expect(page.locator(".hops .badge")).to_have_text([hop["state"] for hop in trace["hops"]])


@pytest.mark.parametrize(("query", "word"), [("node=n9&port=80", "n9"), ("node=n1&port=http", "port")])
def test_an_unknown_node_and_a_bad_port_are_told(page, query, word):
    page.goto(f"/?view=trace&{query}")
    expect(page.get_by_role("alert")).to_contain_text(word)
    expect(page.get_by_role("alert")).not_to_contain_text("no document")
    expect(page.locator("#content")).to_be_empty()
