"""The history's page: its rows, its table, and the times when portdrift was blind."""

import pytest
from playwright.sync_api import expect

from deploy.browser import replay
from harness.manifests import pod, workload
from harness.namespace import Namespace
from harness.wait import until

pytestmark = pytest.mark.xdist_group("drifting")


def test_an_empty_history_with_a_blind_time_does_not_look_whole(page, drifting):
    history = drifting.document("/history?port=1") | {"blindTimes": [], "totalBlindTimes": 0}
    replay(page, "/history", lambda _: history)
    page.goto("/?view=history&port=1")
    expect(page.locator("#content")).to_contain_text("Nothing is recorded")

    outage = {"node": None, "since": "2027-01-31T03:00:00Z", "until": None, "reason": "the API server does not answer"}
    history |= {"blindTimes": [outage], "totalBlindTimes": 1}
    page.reload()
    expect(page.locator("#content .notice")).to_contain_text("since 2027-01-31 03:00:00 UTC may be missing")
    expect(page.locator("table.blind")).to_contain_text("still blind")
    expect(page.locator("#content")).not_to_contain_text("Nothing is recorded")


def test_a_stateful_sets_pod_that_is_made_again_has_two_rows(page, drifting):
    with Namespace(drifting.lab) as store:
        first = store.start(workload("StatefulSet", pod("db", "n2", 5433, terminationGracePeriodSeconds=0)))
        until(lambda: drifting.document("/history?port=5433")["holders"], "the first pod's entry")
        store.api.delete("pods", "db-0", store.name)
        until(lambda: store.ready_pod("db")["metadata"]["uid"] != first["metadata"]["uid"], "the second pod")

        page.goto(f"/?view=history&port=5433&namespace={store.name}")
        # On a slow machine, the first pod's sandbox may outlive it for long enough to get a row too.
        rows = page.locator("tr", has_text="StatefulSet")
        expect(rows.locator("b")).to_have_text([f"{store.name}/db-0"] * 2)
        expect(rows.get_by_text("still held")).to_have_count(1)

        store.api.delete("statefulsets", "db", store.name)
        until(lambda: not store.pods("db"), "the pod to go")


def test_a_pod_that_could_not_bind_is_no_holder(page):
    page.goto("/?view=history&port=9100")

    expect(page.locator("tbody b")).to_have_text(["node_exporter"])


@pytest.mark.parametrize("width", [375, 1280])
def test_one_long_name_does_not_crush_the_table(page, drifting, width):
    history = drifting.document("/history?port=9000")
    history["holders"][0]["holder"]["name"] = "shop/" + "x" * 253
    replay(page, "/history", lambda _: history)
    page.set_viewport_size({"width": width, "height": 800})
    page.goto("/?view=history")

    for one_line in page.get_by_role("link", name="9000/TCP").first, page.locator(".moment").first:
        assert one_line.bounding_box()["height"] < 25
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_ended_findings_are_on_the_first_screen_beside_many_holders(page, drifting):
    history = drifting.document("/history?port=9000")
    ended = drifting.findings(kind="LeakedMapping")[0] | {"resolvedAt": history["generatedAt"]}
    history |= {"holders": history["holders"][:1] * 50, "totalHolders": 500, "findings": [ended], "totalFindings": 1}
    replay(page, "/history", lambda _: history)
    page.goto("/?view=history&node=n1")

    tab = page.get_by_role("link", name="Findings that ended 1")
    expect(tab).to_be_in_viewport()
    tab.click()
    expect(page.locator(".row", has_text="LeakedMapping")).to_be_in_viewport()
    expect(page.locator("[name=node]")).to_have_value("n1")


def test_since_takes_a_time_that_was_copied_from_the_page(page):
    page.goto("/?view=history&port=9000")
    old_pod = page.locator("tr", has_text="shop/checkout-old").first

    page.get_by_label("Since").fill(old_pod.locator(".moment").first.inner_text())
    page.keyboard.press("Enter")
    expect(old_pod).to_be_visible()

    page.get_by_label("Since").fill("2099-01-01 00:00:00 UTC")
    page.keyboard.press("Enter")
    expect(page.get_by_text("still held").first).to_be_visible()
    expect(old_pod).to_have_count(0)
