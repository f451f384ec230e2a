"""The page in Chromium, served by a controller that has findings."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from deploy.browser import replay
from deploy.drifting import HOSTILE_NAME
from harness.wait import until

pytestmark = pytest.mark.xdist_group("drifting")


def test_findings_stand_worst_first_with_the_disagreeing_view_marked(page, drifting):
    page.goto("/")
    expect(page.locator(".row .what b")).to_have_text([each["kind"] for each in drifting.findings()])
    expect(page.locator("#critical b")).to_have_text("3")
    page.goto("/?kind=LeakedMapping")
    expect(page.locator(".view")).to_have_count(4)
    expect(page.locator(".view.disagrees h4")).to_contain_text(["Kernel"])
    assert len({box.bounding_box()["y"] for box in page.locator(".view").all()}) == 1


def test_a_process_named_script_stays_text(page):
    for url in "/?kind=ListenerShadowed", "/?view=ports&port=8443":
        page.goto(url)
        expect(page.locator(".view.kernel", has_text=HOSTILE_NAME).first).to_be_visible()
        assert page.locator("body script").count() == 0


def test_filters_live_in_the_url(page):
    page.goto("/?severity=critical")
    expect(page.locator(".row")).to_have_count(3)
    page.get_by_label("Kind").select_option("PortSquatted")
    expect(page.locator(".row .what b")).to_have_text(["PortSquatted"])
    assert urlsplit(page.url).query == "kind=PortSquatted&severity=critical"
    page.go_back()
    expect(page.locator(".row")).to_have_count(3)
    expect(page.get_by_label("Kind")).to_have_value("")
    page.goto("/?port=http")
    expect(page.get_by_role("alert")).to_contain_text("port")


def test_it_works_by_keyboard(page):
    page.goto("/")
    second = page.locator(".row").nth(1)
    second.wait_for()
    for key in "j", "j", "j", "k", "Enter":
        page.keyboard.press(key)
    expect(second.locator(".remedy")).to_be_visible()
    page.keyboard.type("2/6379\n")
    expect(page.locator(".row .what b", has_text="cache")).to_be_visible()
    assert urlsplit(page.url).query == "view=ports&port=6379"


def test_it_follows_the_systems_theme_until_one_is_chosen(page):
    def is_dark():
        return page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    page.goto("/")
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_role("button", name="Theme").click()
    page.reload()
    assert not is_dark()


def test_a_stuck_pod_leads_to_its_why(page, drifting):
    page.goto("/?kind=PortsExhausted")
    page.get_by_role("link", name="shop/sessions").click()
    expect(page.locator(".card h2")).to_have_text(drifting.document("/why/shop/sessions")["conclusion"])
    expect(page.locator(".row")).to_contain_text(["didn't have free ports"])


def test_it_works_behind_kubectl_proxy_where_a_remedy_can_be_copied(page, drifting):
    with drifting.lab.hub.spawn("kubectl", "proxy", "--port=8001"):
        until(lambda: drifting.lab.hub.network.request("127.0.0.1", 8001, "/version"), "kubectl proxy")
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.goto("http://127.0.0.1:8001/api/v1/namespaces/portdrift/services/portdrift:http/proxy/?kind=LeakedMapping")
        page.get_by_role("button", name="Copy").click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == drifting.findings(kind="LeakedMapping")[0]["remedy"]
        page.get_by_role("link", name="Ports", exact=True).click()
        expect(page.locator(".port", has_text="9000/TCP").first).to_be_visible()


def test_a_refresh_keeps_the_readers_place_and_owns_up_to_a_silent_controller(page, drifting):
    drift = drifting.drift()
    replay(page, "/drift", lambda _: drift)
    page.clock.install()
    page.goto("/")
    last = page.locator(".row").last
    last.locator("summary").press("Enter")

    ended = drift["findings"].pop(0)
    drift["resolved"] = [ended | {"resolvedAt": drift["generatedAt"]}]
    page.clock.fast_forward(11_000)
    expect(page.locator(".row")).to_have_count(len(drift["findings"]))
    expect(last.locator("summary")).to_be_focused()
    expect(last.locator(".views")).to_be_visible()

    page.get_by_role("link", name="Resolved", exact=True).click()
    expect(page.locator(".views")).to_contain_text(ended["evidence"][0]["detail"])

    page.route("**/drift?*", lambda request: request.abort())
    page.clock.fast_forward(11_000)
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")


def test_no_findings_with_gaps_is_not_called_healthy(page, drifting):
    gap = {"node": "n2", "source": "runtime", "reason": "no CRI socket found"}
    drift = drifting.drift() | {"findings": [], "total": 0}
    drift["coverage"] |= {"gaps": [gap], "totalGaps": 1}
    replay(page, "/drift", lambda _: drift)
    page.goto("/")
    expect(page.locator(".empty h2")).to_have_text("No drift in what could be read")
    page.locator(".empty a").click()
    expect(page.locator(".row")).to_contain_text(gap["reason"])


def test_a_group_is_one_row_that_leads_to_its_findings(page, drifting):
    drift = drifting.drift(kind="LeakedMapping")
    [first] = drift["findings"]
    members = [first | {"id": str(index), "summary": f"member {index}"} for index in range(5)]
    group = {"id": first["group"], "summary": "one flush", "findings": 5, "pods": 5, "nodes": 1, "remedy": "fix all"}

    def document(query):
        listed = members[:1] if query.get("collapse") == "true" else members
        return drift | {"findings": listed, "total": len(listed), "groups": [group]}

    replay(page, "/drift", document)
    page.goto("/")
    expect(page.locator(".row .what p")).to_have_text(["one flush"])
    expect(page.locator(".remedy pre")).to_have_text("fix all")
    page.get_by_role("link", name="List all 5 findings").click()
    expect(page.locator(".row .what p")).to_have_text([each["summary"] for each in members])
    assert drifting.findings(group=first["group"], collapse="true") == [first], "the real route takes the same query"


def test_a_finding_that_is_not_seen_says_so_and_leads_to_its_gap(page, drifting):
    gap = {"node": "n1", "source": "agent", "reason": "the agent is not ready"}
    drift = drifting.drift(kind="LeakedMapping")
    drift["findings"][0]["notSeen"] = {"since": drift["generatedAt"], "gap": gap}
    drift["coverage"] |= {"gaps": [gap], "totalGaps": 1}
    replay(page, "/drift", lambda _: drift)
    page.goto("/")
    expect(page.locator(".row .when")).to_contain_text("not seen now")
    page.get_by_role("link", name="See the gap").click()
    expect(page.locator(".row .what p")).to_have_text([gap["reason"]])


def test_no_ignored_findings_is_not_called_healthy(page):
    page.goto("/")
    page.get_by_label("Ignored only").check()
    expect(page.locator(".empty h2")).to_have_text("No finding matches")


def test_5000_nodes_make_a_small_page(page, drifting):
    """The lab's real documents, multiplied. The count of elements stands for speed, and cannot flake."""
    nodes = [f"node-{index}" for index in range(5000)]
    drift, ports, why = (drifting.document(path) for path in ("/drift", "/ports?port=6379", "/why/shop/sessions"))
    findings = [drift["findings"][0] | {"id": node, "node": node} for node in nodes]
    gaps = [{"node": node, "source": "runtime", "reason": f"{node} timed out"} for node in nodes]
    holder = ports["ports"][0]["holders"][0]
    ports["ports"][0] |= {"holders": [holder | {"nodes": [node]} for node in nodes], "freeOn": nodes}
    why["nodes"] = [why["nodes"][0] | {"node": node} for node in nodes]
    why["groups"] = [why["groups"][0] | {"nodes": [node]} for node in nodes]

    def drift_page(query):
        window = slice(int(query.get("offset", 0)), int(query.get("offset", 0)) + int(query["limit"]))
        coverage = {"nodes": 5000, "audited": 5000, "readInFull": 0, "gaps": gaps[window], "totalGaps": 5000}
        return drift | {"findings": findings[window], "total": 5000, "coverage": coverage}

    replay(page, "/drift", drift_page)
    replay(page, "/ports", lambda _: ports)
    replay(page, "/why", lambda _: why)
    for query in "view=ports&port=6379", "view=why&pod=shop/sessions", "view=coverage", "":
        page.goto(f"/?{query}")
        # Handing the browser these documents takes long on a busy machine.
        expect(page.locator("#content")).to_contain_text("5,000", timeout=120_000)
        assert page.locator("*").count() < 2000, query
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".row").first).to_contain_text("node-50")
