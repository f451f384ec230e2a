"""The page's Trace view in Chromium."""

from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from deploy.drifting import HOSTILE_NAME
from harness.manifests import pod, service, workload
from harness.namespace import Namespace
from harness.trace import rule
from harness.wait import until

pytestmark = pytest.mark.xdist_group("drifting")

TELLER_TO_VAULT = "/trace?to=svc/vault&client=deploy/teller&namespace=bank"
PHONE = {"width": 375, "height": 667}
# It has every part that the page draws, and markup in each of them.
DOUBTFUL = {
    "apiVersion": "portdrift.dev/v1",
    "generatedAt": "2026-01-01T00:00:00Z",
    "node": "n1",
    "client": {"pod": {"namespace": "shop", "name": HOSTILE_NAME}, "node": "n1"},
    "target": {"name": HOSTILE_NAME, "address": "fd96::a", "port": {"number": 53, "protocol": "UDP"}},
    "verdict": "Unknown",
    "conclusion": f"{HOSTILE_NAME} cannot be checked",
    "hops": [
        {"node": "n1", "step": "dns", "state": "ok", "detail": HOSTILE_NAME},
        {"node": "n1", "step": "tunnel", "state": "ok", "detail": "x" * 120},
        {"node": HOSTILE_NAME, "step": "route", "state": "ok", "detail": "forwarded to cni0"},
        {"node": "n1", "step": "policy", "state": "ok", "detail": "an egress policy allows it"},
        {"node": HOSTILE_NAME, "step": "socket", "state": "ok", "detail": "it listens"},
        {"node": "n1", "step": "firewall", "state": "unknown", "detail": f"--comment {HOSTILE_NAME} -j DROP"},
    ],
    "endpoints": [
        {"name": HOSTILE_NAME, "address": f"[fd78::{host}]:53", "verdict": "Unknown", "cause": HOSTILE_NAME}
        for host in range(1, 101)
    ],
    "warnings": [f"large packets may not pass {HOSTILE_NAME}"],
    "groups": [
        {"nodes": ["n1"], "verdict": "Unknown", "conclusion": HOSTILE_NAME},
        {"nodes": ["n2", "n3"], "verdict": "Delivered", "conclusion": "it is delivered"},
    ],
    "remedy": f"# Delete the rule, as root on n1:\niptables-nft -D FORWARD --comment '{HOSTILE_NAME}' -j DROP",
    "notChecked": [f"a cloud's firewall {HOSTILE_NAME}", "which clients pass: name one with --client"],
}


def query_of(url):
    return {key: value for key, [value] in parse_qs(urlsplit(url).query).items()}


def states(marks):
    return [mark.get_attribute("aria-label") for mark in marks.get_by_role("img").all()]


@pytest.fixture
def asked(page):
    """Answers every trace with DOUBTFUL, and lists what was asked."""
    asked = []

    def answer(route):
        asked.append(query_of(route.request.url))
        route.fulfill(json=DOUBTFUL)

    page.route(lambda url: urlsplit(url).path == "/trace", answer)
    return asked


@pytest.fixture(scope="module")
def bank(drifting):
    """The Deployment `teller` on n1, and the Service `vault` with two pods on n2. Later tests see none of them."""
    lab = drifting.lab
    with Namespace(lab, "bank") as bank:
        bank.create(service("vault", "vault", 8200))
        for name in "vault-0", "vault-1":
            bank.create(pod(name, "n2", labels={"app": "vault"}))
        bank.start(workload("Deployment", pod("teller", "n1")))
        until(lambda: len(drifting.document(TELLER_TO_VAULT).get("endpoints", [])) == 2, "both endpoints")
        yield bank
        lab.api.delete("deployments", "teller", bank.name)
        for name in "vault-0", "vault-1":
            lab.api.delete("pods", name, bank.name)
    until(lambda: not lab.api.items("pods", bank.name), "the pods to go")


def test_names_are_completed_by_keyboard_and_the_link_gives_the_same_trace(page, bank):
    page.goto("/?view=trace")
    page.locator(".invitation").wait_for()
    page.keyboard.type("/tell")
    expect(page.get_by_role("option").first).to_contain_text("deploy/teller")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Tab")
    page.keyboard.type("svc/va")
    expect(page.get_by_role("option")).to_have_text(["svc/vault:8200bank"])
    for key in "ArrowDown", "Enter", "Enter":
        page.keyboard.press(key)

    expect(page.locator(".verdict b")).to_have_text("Delivered")
    expect(page.locator(".there .visit b")).to_have_text(["n1", "n2"])
    expect(page.locator(".cause")).to_have_count(0)

    # Over plain HTTP there is no clipboard, so the link is selected.
    page.get_by_role("button", name="Copy link").press("Enter")
    expect(page.get_by_role("button", name="Selected")).to_be_visible()
    link = page.evaluate("getSelection().toString()")
    assert query_of(link) == {"view": "trace", "client": "deploy/teller", "to": "svc/vault:8200", "namespace": "bank"}
    page.goto(link)
    expect(page.locator(".verdict b")).to_have_text("Delivered")


def test_a_rule_on_the_far_node_is_marked_with_its_fix_beside_it(page, drifting, bank):
    address = bank.api.read("pods", "vault-1", bank.name)["status"]["podIP"]
    with rule(drifting.lab.node("n2"), f"FORWARD -d {address} -j DROP"):
        trace = drifting.document(TELLER_TO_VAULT)
        page.goto(TELLER_TO_VAULT.replace("/trace?", "/?view=trace&"))
        expect(page.locator(".verdict b")).to_have_text("Blocked")

        expect(page.locator(".at-fault b")).to_have_text("n2")
        expect(page.locator(".at-fault li", has=page.get_by_role("img", name="broken"))).to_have_text("✕firewall")
        expect(page.locator(".at-fault + .cause")).to_contain_text(f"-d {address}/32 -j DROP")
        expect(page.locator(".cause .remedy pre")).to_have_text(trace["remedy"])
        expect(page.locator(".unreached")).to_contain_text("not reached")
        expect(page.locator(".endpoint b")).to_have_text(["bank/vault-1", "bank/vault-0"])
        assert states(page.locator(".endpoints")) == ["broken", "passes"]

        page.get_by_role("link", name="Trace directly").last.click()
        expect(page.locator(".verdict b")).to_have_text("Delivered")
        expect(page.locator(".trace h2")).to_contain_text("bank/vault-0")


def test_advice_names_the_client_field_and_not_the_flag(page, drifting):
    with rule(drifting.lab.node("n2"), "INPUT -p tcp --dport 9100 -s 198.51.100.0/24 -j DROP"):
        assert "--client" in drifting.get("/trace?to=n2:9100").text
        page.goto("/?view=trace&to=n2:9100")
        expect(page.locator("#content")).to_contain_text("in the Client field")
        expect(page.locator("#content")).not_to_contain_text("--client")


def test_a_client_stays_the_same_when_a_target_changes_the_namespace(page, bank):
    page.goto("/?view=trace&client=ds/cache&namespace=shop")
    page.get_by_label("Target").fill("vault")
    page.get_by_role("option", name="pod/vault-0:80").click()
    for label, value in ("Client", "ds/shop/cache"), ("Target", "pod/vault-0:80"), ("Namespace", "bank"):
        expect(page.get_by_label(label, exact=True)).to_have_value(value)


def test_a_misspelt_name_gets_the_nearest_and_the_form_opens_on_a_phone(page, bank):
    page.set_viewport_size(PHONE)
    page.goto("/?view=trace&to=svc/valut&namespace=bank")
    expect(page.get_by_role("alert")).to_contain_text("vault")
    expect(page.get_by_label("Target")).to_be_visible()
    expect(page.locator("#content")).to_be_empty()


def test_every_part_stays_text_and_fits_a_phone(page, asked):
    page.set_viewport_size(PHONE)
    page.goto("/?view=trace&to=dns:53/UDP")
    expect(page.locator(".trace h2")).to_have_text(DOUBTFUL["conclusion"])
    assert states(page.locator(".there")) == ["passes"] * 5
    expect(page.locator(".there .place")).to_have_text(["Name lookup", "Noden1", f"Node{HOSTILE_NAME}"])
    expect(page.locator(".back .cause h3")).to_contain_text("Unknown: firewall on n1, for the reply")
    assert sorted(page.locator(".hops p").all_inner_texts()) == sorted(hop["detail"] for hop in DOUBTFUL["hops"])
    expect(page.locator(".trace .notice")).to_contain_text(DOUBTFUL["warnings"])
    expect(page.locator(".row .what b")).to_contain_text(["Unknown from n1", "Delivered from n2, n3", "100 endpoints"])
    expect(page.locator(".not-checked li").last).to_have_text("which clients pass: name one in the Client field")
    assert page.locator("body script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    page.get_by_role("button", name="Copy", exact=True).click()
    expect(page.get_by_role("button", name="Selected")).to_be_visible()
    assert page.evaluate("getSelection().toString()") == DOUBTFUL["remedy"]


def test_an_open_tab_traces_again_only_when_asked(page, asked):
    page.clock.install()
    page.goto("/?view=trace&to=n1:53")
    page.locator(".trace").wait_for()
    with page.expect_response(lambda response: "/drift" in response.url):
        page.clock.fast_forward(11_000)
    expect(page.locator(".trace")).to_be_visible()
    assert len(asked) == 1
    page.get_by_role("button", name="Trace again").click()
    page.locator(".trace").wait_for()
    assert asked == [{"to": "n1:53"}] * 2


def test_a_link_of_the_last_release_still_works(page, asked):
    page.goto("/?view=trace&port=53%2FUDP&node=fd77::11&client=2001:db8::1")
    page.locator(".trace").wait_for()
    assert asked == [{"to": "[fd77::11]:53/UDP", "client": "2001:db8::1"}]
    expect(page.get_by_label("Target", exact=True)).to_have_value("[fd77::11]:53/UDP")


def test_a_finding_about_ipv6_is_traced_over_ipv6(page, drifting, asked):
    drift = drifting.drift(kind="LeakedMapping")
    drift["findings"][0]["port"]["address"] = "::"
    page.route(lambda url: "kind=LeakedMapping" in url and "/drift" in url, lambda route: route.fulfill(json=drift))
    page.goto("/?kind=LeakedMapping")
    page.get_by_role("link", name="Trace n1:9000/TCP").click()
    page.locator(".trace").wait_for()
    assert asked == [{"to": "n1:9000", "client": "2001:db8::1"}]


def test_a_finding_leads_to_its_trace(page, drifting):
    trace = drifting.document("/trace/n1/9000")
    page.goto("/?kind=LeakedMapping")
    page.get_by_role("link", name="Trace n1:9000/TCP").click()
    expect(page.locator(".trace.critical h2")).to_have_text(trace["conclusion"])
    expect(page.locator(".hops p")).to_have_text([hop["detail"] for hop in trace["hops"]])


@pytest.mark.parametrize(("query", "word"), [("node=n9&port=80", "n9"), ("to=n1:70000", "70000")])
def test_an_unknown_node_and_a_bad_port_are_told(page, query, word):
    page.goto(f"/?view=trace&{query}")
    expect(page.get_by_role("alert")).to_contain_text(word)
    expect(page.get_by_role("alert")).not_to_contain_text("no document")
    expect(page.locator("#content")).to_be_empty()
