"""What the releases offer through their controller and chart. Later releases may only add to it."""

import copy
import json
import re

import pytest
import yaml

from deploy.chart import CHART, only, render
from harness.lab import REPOSITORY
from harness.portdrift import HTTP_PORT, METRICS_PORT
from harness.wait import until

RELEASES = sorted(path for path in (REPOSITORY / "tests/released").iterdir() if path.is_dir())

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
in_lab = pytest.mark.xdist_group("drifting")


def recorded(release, name):
    return yaml.load((release / name).read_text(), yaml.CSafeLoader)


def widened(then, now):
    """A parameter's pattern may change, if it still takes all of its old examples."""
    examples = then.get("examples") if "pattern" in then and "pattern" in now else None
    return {"pattern"} if examples and all(re.search(now["pattern"], each) for each in examples) else set()


def lost(then, now, path=""):
    """The paths of what `then` has and `now` lacks. Lists may grow and be reordered, and prose may change."""
    if isinstance(then, dict) and isinstance(now, dict):
        is_prose = {key for key in ("description", "summary", "title") if isinstance(then.get(key), str)}
        return [
            each
            for key in then.keys() - is_prose - widened(then, now)
            for each in (lost(then[key], now[key], f"{path}/{key}") if key in now else [f"{path}/{key}"])
        ]
    if isinstance(then, list) and isinstance(now, list):
        # A field that gains a type, such as null, breaks its readers.
        if path.endswith("/type") and sorted(then) != sorted(now):
            return [path]
        return [f"{path}/{item}" for item in then if all(lost(item, other) for other in now)]
    return [] if then == now else [path]


def with_plain_enums(schema):
    """Gives enums one form. schemars picks `enum` or `oneOf` by whether the variants have doc comments."""
    if isinstance(schema, list):
        return [with_plain_enums(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    options = schema.get("oneOf", [])
    if options and all("const" in each or "enum" in each for each in options):
        return {"type": "string", "enum": [name for each in options for name in each.get("enum") or [each["const"]]]}
    return {key: with_plain_enums(value) for key, value in schema.items()}


def as_readers_see_it(openapi):
    """Puts each named schema in the place of its references, so that a field may move to a larger type."""

    def expand(node, within):
        if isinstance(node, list):
            return [expand(each, within) for each in node]
        if not isinstance(node, dict):
            return node
        node = {key: expand(value, within) for key, value in node.items()}
        if "$ref" in node and node["$ref"] not in within:
            reference = node.pop("$ref")
            node |= expand(openapi["components"]["schemas"][reference.rpartition("/")[2]], [*within, reference])
        # A field that every answer has never takes its default.
        for name in node.get("required", []) if "properties" in node else []:
            node["properties"][name].pop("default", None)
        return node

    return with_plain_enums(expand(openapi | {"info": {}}, []))


def test_a_field_may_move_to_a_type_that_has_all_of_the_old_one():
    then = recorded(RELEASES[0], "openapi.json")
    changed = copy.deepcopy(then)
    schemas = changed["components"]["schemas"]
    schemas["Ended"] = copy.deepcopy(schemas["Finding"])
    schemas["Drift"]["properties"]["resolved"]["items"]["$ref"] = "#/components/schemas/Ended"
    assert lost(as_readers_see_it(then), as_readers_see_it(changed)) == []
    del schemas["Ended"]["properties"]["remedy"]
    schemas["Ended"]["required"].remove("remedy")
    paths = lost(as_readers_see_it(then), as_readers_see_it(changed))
    assert "/components/schemas/Drift/properties/resolved/items/properties/remedy" in paths


def test_the_comparison_allows_additions_and_nothing_else():
    then = recorded(RELEASES[0], "openapi.json")
    changed = copy.deepcopy(then)
    finding = changed["components"]["schemas"]["Finding"]
    finding["properties"]["new"], finding["description"] = {"type": "string"}, "Other words."
    finding["required"].insert(0, "new")
    assert lost(then, changed) == []
    del finding["properties"]["summary"]
    finding["properties"]["id"]["type"] = "integer"
    finding["required"].remove("since")
    paths = sorted(path.removeprefix("/components/schemas/Finding/") for path in lost(then, changed))
    assert paths == ["properties/id/type", "properties/summary", "required/since"]


@in_lab
@each_release
def test_routes_parameters_and_fields_remain(drifting, release):
    documents = recorded(release, "openapi.json"), drifting.document("/openapi.json")
    then, now = map(as_readers_see_it, documents)
    assert lost(then, now) == []
    for route, operations in then["paths"].items():
        before, after = (
            {each["name"] for each in path["get"]["parameters"] if each.get("required")}
            for path in (operations, now["paths"][route])
        )
        assert after == before, f"{route} requires other parameters"


@in_lab
@pytest.mark.parametrize(
    ("port", "path"),
    [
        (HTTP_PORT, "/"),
        (HTTP_PORT, "/drift?node=n1&namespace=shop&kind=LeakedMapping&severity=critical&port=9000/TCP&ignored=false"),
        (HTTP_PORT, "/drift?limit=5000&offset=0"),
        (HTTP_PORT, "/ports?port=53/UDP"),
        (HTTP_PORT, "/ports?port=8000-9100&node=n1&namespace=shop&exposed=true&limit=10&offset=0"),
        (HTTP_PORT, "/drift?collapse=true&group=0123456789abcdef"),
        (HTTP_PORT, "/history?port=9000&node=n1&namespace=shop&since=2h&limit=10&offset=0"),
        (HTTP_PORT, "/trace/n1/53%2FUDP?client=192.0.2.7"),
        (HTTP_PORT, "/why?namespace=shop&name=sess"),
        (HTTP_PORT, "/why/shop/sessions"),
        (METRICS_PORT, "/livez"),
        (METRICS_PORT, "/readyz"),
    ],
)
def test_a_route_still_answers(drifting, port, path):
    assert drifting.get(path, port).status == 200


def metric_facts(text):
    """Each metric's type and labels, and the series of portdrift_findings, which exist even at zero."""
    facts = set(re.findall(r"^# TYPE (\w+) (\w+)$", text, re.MULTILINE))
    for name, labels in re.findall(r"^(\w+)\{(.*)\} ", text, re.MULTILINE):
        pairs = dict(re.findall(r'(\w+)="([^"]*)"', labels))
        facts |= {(name, "label", label) for label in pairs}
        if name == "portdrift_findings":
            facts.add((name, pairs.get("kind"), pairs.get("severity")))
    return facts


@in_lab
@each_release
def test_metrics_keep_their_names_types_and_labels(drifting, release):
    then = metric_facts((release / "metrics.txt").read_text())
    assert {("portdrift_leader", "gauge"), ("portdrift_node_findings", "label", "namespace")} <= then
    text = until(
        lambda: "portdrift_findings{" in (text := drifting.get("/metrics", METRICS_PORT).text) and text, "metrics"
    )
    assert then - metric_facts(text) == set()


def rule_names(rules_file):
    """Each alert with the severity that it is routed by, and each recorded series. None takes the finding's."""
    rules = [rule for group in rules_file["groups"] for rule in group["rules"]]
    return {(rule.get("alert") or rule["record"], rule.get("labels", {}).get("severity")) for rule in rules}


@each_release
def test_alerts_keep_their_names_and_severities(release):
    then = rule_names(recorded(release, "alerts.yaml"))
    assert {("PortdriftCriticalDrift", "critical"), ("kind:portdrift_findings:held", None)} <= then
    assert then - rule_names(only("PrometheusRule", render({"prometheusRule": {"enabled": True}}))["spec"]) == set()


def defaults(values, path=""):
    """Each value by its path. A list or an empty map is one value, as adding to it changes the default."""
    if not isinstance(values, dict) or not values:
        return {path: values}
    return {name: leaf for key, value in values.items() for name, leaf in defaults(value, f"{path}.{key}").items()}


@each_release
def test_chart_values_keep_their_defaults_or_have_an_upgrade_step(release):
    then, now = (
        defaults(recorded(release, "values.yaml")),
        defaults(yaml.safe_load((CHART / "values.yaml").read_text())),
    )
    changelog = (REPOSITORY / "CHANGELOG.md").read_text()
    for path in (path for path in then if now.get(path) != then[path]):
        assert f"| `{path[1:]}` is now `{now.get(path)}`" in changelog, f"{path} has changed with no upgrade step"


@each_release
def test_the_chart_accepts_the_released_values_and_ignore_rules(release):
    rules = json.loads(json.dumps(recorded(release, "ignore.yaml"), default=str))
    assert "The gossip port is known" in json.dumps(render(recorded(release, "values.yaml") | rules), default=str)


def test_the_chart_accepts_the_released_baseline():
    baseline = recorded(REPOSITORY / "tests/released/4b38fd9", "baseline.yaml")
    assert yaml.safe_load(only("ConfigMap", render(baseline))["data"]["baseline.yaml"]) == baseline
