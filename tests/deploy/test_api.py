"""The controller's HTTP routes, and what it shows through kubectl."""

import json
import re

import jsonschema
import pytest

from deploy.chart import CHART
from deploy.drifting import PLANTED
from harness.portdrift import HTTP_PORT, METRICS_PORT, NAMESPACE
from harness.wait import until

pytestmark = pytest.mark.xdist_group("drifting")


@pytest.mark.parametrize(
    ("route", "url", "status"),
    [
        ("/drift", "/drift", 200),
        ("/drift", "/drift?limit=many", 400),
        ("/ports", "/ports", 200),
        ("/ports", "/ports?port=6379", 200),
        ("/names", "/names?namespace=shop", 200),
        ("/names", "/names?kind=Secret", 400),
        ("/why/{namespace}/{pod}", "/why/shop/sessions", 200),
        ("/why/{namespace}/{pod}", "/why/shop/checkout", 200),
        ("/why/{namespace}/{pod}", "/why/shop/nobody", 404),
    ],
)
def test_a_response_is_as_openapi_describes_it(drifting, route, url, status):
    openapi, reply = drifting.document("/openapi.json"), drifting.get(url)
    assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json")
    schema = openapi["paths"][route]["get"]["responses"][str(status)]["content"]["application/json"]["schema"]
    validator = jsonschema.Draft202012Validator(schema | {"components": openapi["components"]})
    validator.validate(json.loads(reply.text))
    assert not validator.is_valid({})


def test_the_chart_knows_the_kinds_that_the_binary_has(drifting):
    kinds = [each["const"] for each in drifting.document("/openapi.json")["components"]["schemas"]["Kind"]["oneOf"]]
    rule = json.loads((CHART / "values.schema.json").read_text())["definitions"]["ignoreRule"]
    assert sorted(re.findall(r"\w+", rule["properties"]["kind"]["pattern"])) == sorted(kinds)


@pytest.mark.parametrize(
    ("url", "named"),
    [
        ("/drift?kind=LeakedMaping", "kind"),
        ("/drift?severity=grave", "severity"),
        ("/drift?port=70000", "port"),
        ("/drift?limit=5001", "limit"),
        ("/drift?offset=-1", "offset"),
        ("/drift?ignored=perhaps", "ignored"),
        ("/drift?nodes=n1", "nodes"),
        ("/ports?port=http", "port"),
        ("/ports?format=xlsx", "format"),
        ("/history?format=csv&list=gaps", "list"),
        ("/drift?format=csv&limit=5", "limit"),
    ],
)
def test_a_bad_parameter_is_a_400_that_names_it(drifting, url, named):
    reply = drifting.get(url)
    assert reply.status == 400
    assert named in json.loads(reply.text)["error"]


def test_pages_add_up_to_the_whole_list_worst_first(drifting):
    paged, offset = [], 0
    while offset is not None:
        page = drifting.drift(limit=2, offset=offset)
        paged, offset = paged + page["findings"], page["next"]
    assert [each["id"] for each in paged] == [each["id"] for each in drifting.findings()]
    severities = [each["severity"] for each in paged]
    assert severities == sorted(severities, key=["critical", "warning", "info"].index)
    assert len(set(severities)) == 3


def test_the_server_limits_size_and_time(drifting):
    network, address = drifting.lab.hub.network, drifting.pods("controller")[0]["status"]["podIP"]
    with network.open_socket(address) as unfinished:
        unfinished.connect((address, HTTP_PORT))
        unfinished.sendall(b"GET /drift HTTP/1.1\r\n")
        assert network.request(address, HTTP_PORT, "/drift", headers={"Cookie": "x" * 70_000}).status == 431
        assert network.request(address, HTTP_PORT, "/drift", "POST").status == 405
        unfinished.settimeout(40)
        assert unfinished.recv(100)[:12] in (b"", b"HTTP/1.1 408")


def test_the_open_metrics_port_does_not_serve_the_map_of_ports(drifting):
    assert [drifting.get(path, METRICS_PORT).status for path in ("/drift", "/ports", "/metrics")] == [404, 404, 200]


def test_both_replicas_serve_and_only_the_leader_writes_events(drifting):
    lab = drifting.lab
    replicas = {pod["metadata"]["name"]: pod["status"]["podIP"] for pod in drifting.pods("controller")}
    assert len(replicas) == 2

    def ids(address):
        return {
            each["id"] for each in json.loads(lab.hub.network.request(address, HTTP_PORT, "/drift").text)["findings"]
        }

    until(
        lambda: all(ids(address) == {each["id"] for each in drifting.findings()} for address in replicas.values()),
        "the replicas to agree",
    )
    leader = lab.api.read("leases", "portdrift", NAMESPACE)["spec"]["holderIdentity"]
    for name, address in replicas.items():
        assert (
            f"portdrift_leader {int(name == leader)}\n"
            in lab.hub.network.request(address, METRICS_PORT, "/metrics").text
        )

    events = until(lambda: lab.api.items("events", fields="reason=LeakedMapping"), "an Event")
    assert [event["reportingInstance"] for event in events] == [leader]


@pytest.mark.parametrize(("pod", "kind"), [("checkout", "LeakedMapping"), ("metrics", "PortSquatted")])
def test_a_finding_shows_once_in_kubectl_describe(drifting, pod, kind):
    def lines():
        return re.findall(rf"Warning +{kind} .*", drifting.lab.kubectl("-n", "shop", "describe", "pod", pod).stdout)

    [line] = until(lines, f"an Event on {pod}")
    assert str(PLANTED[kind]) in line


def test_kubectl_get_portreports_has_useful_columns(drifting):
    heading, n1, _ = (line.split() for line in drifting.lab.kubectl("get", "portreports").stdout.splitlines())
    assert heading == ["NAME", "LISTENERS", "MAPPINGS", "RUNTIME", "UNREAD", "TRUNCATED", "WRITTEN"]
    assert (n1[0], n1[3]) == ("n1", "containerd")
    assert int(n1[1]) > 0 and int(n1[2]) >= 4
