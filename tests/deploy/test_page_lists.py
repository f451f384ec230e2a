"""The page's lists: saving them, and the filters that links and files keep."""

import csv
import io
import json
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from deploy.browser import replay
from harness.portdrift import cli
from harness.wait import until

pytestmark = pytest.mark.xdist_group("drifting")
PHONE = {"width": 375, "height": 667}


def save(page, extension):
    with page.expect_download() as started:
        page.get_by_role("link", name=f"Save as {extension.upper()}").click()
    assert started.value.suggested_filename.endswith(f".{extension}")
    return started.value.path().read_text()


def saved_rows(page):
    return list(csv.DictReader(io.StringIO(save(page, "csv"))))


def query_of(url):
    return {key: value for key, [value] in parse_qs(urlsplit(url).query).items()}


def test_the_exposed_ports_are_saved_as_the_command_writes_them_and_cells_stay_text(page, drifting):
    n2 = drifting.lab.node("n2")
    with n2.serve("=1+1", 4450), n2.serve("debugger", 4451, address="127.0.0.1"):
        until(lambda: drifting.document("/ports?port=4450-4451")["total"] == 2, "both listeners")
        page.goto("/?view=ports&port=4450-4451&node=n2&exposed=true")
        text, document = save(page, "csv"), json.loads(save(page, "json"))
        command = cli(drifting.lab.hub, "ports", "4450-4451", "--node=n2", "--exposed", "-o", "csv")

    assert text == command.stdout
    assert [row["holder"][:5] for row in csv.DictReader(io.StringIO(text))] == ["'=1+1"]
    assert [use["port"]["number"] for use in document["ports"]] == [4450]


@pytest.mark.parametrize(
    ("query", "column", "expected"),
    [
        ("kind=PortSquatted&node=n2", "pod", {"shop/metrics"}),
        ("view=why&pod=sess", "pods", {"shop/sessions"}),
        ("view=history&port=9000&namespace=shop", "holder", {"shop/checkout-old", "shop/checkout"}),
    ],
)
def test_a_list_is_saved_with_its_filters(page, query, column, expected):
    page.goto(f"/?{query}")

    assert {row[column] for row in saved_rows(page) if row[column]} == expected
    document = save(page, "json")
    assert all(name.removeprefix("shop/") in document for name in expected) and "gateway" not in document


@pytest.mark.parametrize(
    ("query", "header"),
    [
        ("view=resolved", "id,severity,kind,"),
        ("view=coverage", "node,source,note"),
        ("view=history&list=findings", "id,severity,kind,"),
        ("view=history&list=blindTimes", "node,since,until,note"),
    ],
)
def test_every_other_list_can_be_saved(page, query, header):
    page.goto(f"/?{query}")

    assert save(page, "csv").startswith(header)


def test_a_file_has_every_page(page, drifting):
    page.goto("/?severity=critical&offset=2")
    expect(page.locator(".row")).to_have_count(1)

    critical = [finding["id"] for finding in drifting.findings(severity="critical")]
    assert [row["id"].lstrip("'") for row in saved_rows(page) if row["id"]] == critical
    assert [finding["id"] for finding in json.loads(save(page, "json"))["findings"]] == critical


def test_the_link_to_a_groups_findings_keeps_the_filters(page, drifting):
    drift = drifting.drift(kind="LeakedMapping")
    group = drift["findings"][0]["group"]
    drift["groups"] = [{"id": group, "summary": "one flush", "findings": 5, "pods": 5, "nodes": 1, "remedy": "fix"}]
    replay(page, "/drift", lambda _: drift)
    page.goto("/?namespace=shop&node=n1")

    page.get_by_role("link", name="List all 5 findings").click()

    assert query_of(page.url) == {"namespace": "shop", "node": "n1", "group": group}


def test_another_view_keeps_the_filters_that_it_takes(page):
    page.goto("/?view=ports&port=9000-9100&node=n1&exposed=true")

    page.get_by_role("link", name="Findings", exact=True).click()
    expect(page.locator(".row .what b")).to_have_text(["LeakedMapping"])
    page.get_by_role("link", name="History", exact=True).click()
    page.get_by_role("link", name="9000/TCP").first.click()

    assert query_of(page.url) == {"view": "history", "port": "9000/TCP", "node": "n1"}


def test_exposed_only_hides_a_loopback_listener_that_shares_its_number(page, drifting):
    n1 = drifting.lab.node("n1")
    with n1.serve("public", 4452, address="10.77.0.11"), n1.serve("private", 4452, address="127.0.0.1"):
        until(lambda: "private" in (text := drifting.get("/ports?port=4452").text) and "public" in text, "both")
        page.goto("/?view=ports&port=4452")
        expect(page.locator("#content")).to_contain_text("private")

        page.get_by_label("Exposed only").check()

        expect(page.locator(".row .what b", has_text="host:")).to_have_text(["host: public"])
        expect(page.locator("#content")).not_to_contain_text("127.0.0.1")


@pytest.mark.parametrize("view", ["findings", "ports", "why", "resolved", "history"])
def test_a_misspelt_namespace_never_looks_healthy(page, view):
    page.goto(f"/?view={view}&namespace=shpo")

    expect(page.locator(".empty.warning h2")).to_have_text("There is no namespace shpo")
    assert saved_rows(page)[-1]["note"] == "there is no namespace shpo"


def test_a_namespace_without_findings_is_not_called_misspelt(page):
    page.goto("/?namespace=default")

    expect(page.locator(".empty h2")).to_contain_text("No finding matches")


@pytest.mark.parametrize("command", ["check", "ports"])
def test_a_command_refuses_a_misspelt_namespace(drifting, command):
    result = cli(drifting.lab.hub, command, "-n", "shpo")

    assert result.returncode == 2
    assert "there is no namespace shpo; did you mean shop?" in result.stderr


def test_a_fixed_finding_stays_in_sight_while_another_matches_the_link(page, drifting):
    drift = drifting.drift(kind="LeakedMapping")
    fixed = drift["findings"][0] | {"id": "fixed", "summary": "the other leak", "resolvedAt": drift["generatedAt"]}
    replay(page, "/drift", lambda _: drift | {"resolved": [fixed]})
    page.goto("/?kind=LeakedMapping&node=n1")

    expect(page.locator(".notice.resolved")).to_contain_text("LeakedMapping for 9000/TCP on n1")
    expect(page.locator(".notice.resolved")).to_be_in_viewport()
    expect(page.locator(".row .badge")).to_have_text(["critical", "resolved"])


def test_on_a_phone_the_slash_opens_the_form_and_an_error_keeps_it_open(page):
    page.set_viewport_size(PHONE)
    page.goto("/")
    expect(page.get_by_label("Port", exact=True)).to_be_hidden()

    page.keyboard.type("/http\n")
    expect(page.get_by_role("alert")).to_contain_text("port")
    expect(page.get_by_label("Port", exact=True)).to_be_visible()

    page.get_by_label("Port", exact=True).fill("9000")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".row .what b")).to_have_text(["LeakedMapping"])
    expect(page.get_by_label("Port", exact=True)).to_be_hidden()
