"""The history's page says when portdrift was blind."""

import pytest
from playwright.sync_api import expect

from deploy.browser import replay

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
