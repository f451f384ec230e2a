"""The page as someone on call uses it: from an alert's link, on a phone, on a line that drops."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from deploy.browser import replay

pytestmark = pytest.mark.xdist_group("drifting")
ALERT = "/?kind=LeakedMapping&node=n1"


def test_an_alerts_link_tells_a_fault_that_ended_from_a_node_that_is_not_read(page, drifting):
    drift = drifting.drift(kind="LeakedMapping")
    ended = drift["findings"].pop() | {"resolvedAt": drift["generatedAt"]}
    drift |= {"total": 0, "resolved": [ended]}
    replay(page, "/drift", lambda _: drift)
    page.goto(ALERT)
    expect(page.locator("#content")).to_contain_text("Resolved at")
    expect(page.locator(".views")).to_be_visible()
    expect(page.locator(".remedy")).to_have_count(0)

    gap = {"node": "n1", "source": "agent", "reason": "the agent is not ready"}
    drift |= {"resolved": [], "coverage": {"nodes": 2, "audited": 1, "readInFull": 1, "gaps": [gap], "totalGaps": 1}}
    page.reload()
    expect(page.locator("#content")).to_contain_text("n1 is not audited")


@pytest.mark.parametrize("path", ["/", ALERT])
def test_a_fault_that_is_too_new_to_confirm_is_neither_health_nor_a_repair(page, drifting, path):
    drift = drifting.drift(kind="LeakedMapping")
    earlier = drift["findings"].pop() | {"resolvedAt": drift["generatedAt"]}
    new = earlier | {"summary": "it has just come back", "resolvedAt": None}
    drift |= {"total": 0, "ignored": 0, "unconfirmed": 1, "unconfirmedFindings": [new], "resolved": [earlier]}
    replay(page, "/drift", lambda _: drift)
    page.goto(path)

    expect(page.locator("#content")).to_contain_text("1 possible finding too new to confirm")
    expect(page.locator(".too-new li")).to_have_text(["LeakedMapping on n1: it has just come back"])
    expect(page.locator("#content")).not_to_contain_text("Resolved at")
    expect(page.locator("#content .ok")).to_have_count(0)


def test_no_drift_says_what_was_checked_and_what_is_never_read(page, drifting):
    drift = drifting.drift(port=1)
    drift["coverage"] |= {
        "checked": [{"what": "routes", "nodes": 2}],
        "notJudged": [{"what": "a tc filter", "nodes": 1}],
    }
    replay(page, "/drift", lambda _: drift)
    page.goto("/")

    expect(page.locator(".empty.ok p")).to_have_text(
        "Checked on 2 nodes: ports, the routes between nodes. portdrift does not read: a tc filter on 1 node."
    )


def test_a_node_that_is_read_in_part_is_not_green(page, drifting):
    gap = {"node": "n1", "source": "runtime", "reason": "the runtime does not answer"}
    drift = drifting.drift() | {"coverage": {"nodes": 2, "audited": 2, "readInFull": 1, "gaps": [gap], "totalGaps": 1}}
    replay(page, "/drift", lambda _: drift)
    page.goto("/")

    expect(page.locator("#audited")).to_have_text("1 / 2 nodes read in full")
    expect(page.locator("#audited")).to_have_class("warning")


def test_a_finding_lists_each_of_its_victims(page, drifting):
    drift = drifting.drift(kind="LeakedMapping")
    [finding] = drift["findings"]
    finding["affects"].append({"node": "n1", "service": {"namespace": "pay", "name": "billing"}, "severity": "warning"})
    replay(page, "/drift", lambda _: drift)
    page.goto(ALERT)

    expect(page.locator(".victims li")).to_have_text(["shop/checkout, 9000/TCP on n1", "Service pay/billing on n1"])


@pytest.mark.parametrize("query", ["", "&namespace=shop", "&pod=sess"])
def test_why_lists_the_pods_that_wait(page, query):
    page.goto(f"/?view=why{query}")

    expect(page.locator(".row", has_text="shop/sessions")).to_contain_text("6379")


def test_whys_command_can_be_copied_and_a_bound_pod_shows_its_finding(page, drifting):
    page.goto("/?view=why&pod=shop/checkout")
    expect(page.locator("#content .row", has_text="LeakedMapping")).to_be_visible()

    why = drifting.document("/why/shop/sessions") | {"advice": ["Uncordon it: kubectl uncordon n1"]}
    replay(page, "/why", lambda _: why)
    page.goto("/?view=why&pod=shop/sessions")
    expect(page.locator(".remedy", has=page.get_by_role("button", name="Copy"))).to_contain_text("kubectl uncordon n1")


def test_ports_marks_drift_a_leak_and_what_is_not_read(page, drifting):
    page.goto("/?view=ports&port=9000")
    expect(page.locator(".row.critical")).to_contain_text("LeakedMapping")
    expect(page.locator("#content")).not_to_contain_text("nobody")

    ports = drifting.document("/ports?port=6379")
    for holder in ports["ports"][0]["holders"]:
        holder |= {"runtime": [], "unread": ["runtime"]}
    replay(page, "/ports", lambda _: ports)
    page.goto("/?view=ports&port=6379")
    expect(page.locator(".view.runtime").first).to_contain_text("Not read")


def test_ports_can_show_only_what_is_exposed(page):
    page.goto("/?view=ports&port=10248-10250")
    expect(page.locator(".row .port")).to_have_text(["10248/TCP", "10249/TCP", "10250/TCP"])

    page.get_by_label("Exposed only").check()
    expect(page.locator(".row .port")).to_have_text(["10250/TCP"])


def test_history_shows_a_holder_that_has_gone(page):
    page.goto("/?view=history&port=9000")

    expect(page.locator("tr", has_text="shop/checkout-old").first).not_to_contain_text("still held")
    expect(page.locator("tr", has=page.get_by_text("shop/checkout", exact=True))).to_contain_text("still held")


@pytest.mark.parametrize("view", ["coverage", "ports", "history", "findings"])
def test_a_node_that_does_not_exist_never_looks_healthy(page, view):
    page.goto(f"/?view={view}&node=n9")

    expect(page.locator("#content")).to_contain_text(re.compile("no node.*n9", re.I))
    expect(page.locator("#content .ok")).to_have_count(0)


def test_two_nodes_can_be_asked_for(page):
    page.goto("/?view=coverage&node=n1,n2")
    expect(page.locator(".empty")).to_contain_text("n1, n2")

    page.goto("/?view=ports&node=n1,n2&port=6379")
    expect(page.locator(".row .when").first).to_have_text("2 nodes")


def test_the_offline_warning_stays_in_sight(page):
    page.set_viewport_size({"width": 900, "height": 400})
    page.goto("/?view=ports")
    page.locator(".row").last.scroll_into_view_if_needed()

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_be_in_viewport()
    page.keyboard.press("5")
    expect(page.locator("nav [aria-current]")).to_have_text("Coverage")
    expect(page.get_by_role("alert")).to_be_in_viewport()


def test_a_phone_shows_the_finding_of_an_alert(page):
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto(ALERT)

    expect(page.locator(".row .what")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_back_returns_to_the_same_place_and_a_menu_is_one_step(page):
    page.set_viewport_size({"width": 900, "height": 400})
    page.goto("/")
    row = page.locator(".row", has_text="PortsExhausted")
    row.locator("summary").click()
    link = row.get_by_role("link", name="shop/sessions")
    link.scroll_into_view_if_needed()
    link.click()
    page.locator(".card h2").wait_for()
    page.go_back()
    expect(link).to_be_in_viewport()

    page.goto("/")
    page.locator("option", has_text="LeakedMapping").wait_for(state="attached")
    for _ in range(3):
        page.get_by_label("Kind").press("ArrowDown")
    assert "kind=" in page.url
    page.go_back()
    assert urlsplit(page.url).query == ""


@pytest.mark.parametrize("kinds", ["LeakedMapping", "LeakedMapping,PortSquatted"])
def test_apply_keeps_a_kind_that_the_menu_lacks(page, kinds):
    page.route("**/openapi.json", lambda request: request.abort(), times=1)
    page.goto(f"/?kind={kinds}")
    expect(page.locator(".row")).to_have_count(len(kinds.split(",")))

    page.get_by_role("button", name="Apply").click()

    assert parse_qs(urlsplit(page.url).query) == {"kind": [kinds]}


def test_resolved_says_when_only_the_filter_matches_none(page):
    page.goto("/?view=resolved&port=1")

    expect(page.locator(".empty h2")).to_have_text("No resolved finding matches")


def test_the_schema_says_what_a_port_looks_like(drifting):
    parameters = drifting.document("/openapi.json")["paths"]["/drift"]["get"]["parameters"]

    assert "pattern" in str(next(each for each in parameters if each["name"] == "port"))
