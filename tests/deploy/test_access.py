"""Who may read the port map. The lab's network enforces no NetworkPolicy, so each refusal is the controller's own."""

import json
import re
import secrets

import pytest

from deploy.chart import CHART, set_json
from harness.lab import running_lab
from harness.manifests import IMAGE, pod
from harness.namespace import Namespace, is_ready
from harness.portdrift import HTTP_PORT, METRICS_PORT, NAMESPACE, Portdrift, cli_json
from harness.wait import until

SECRET_PORT = 18443
ROUTES = [
    "/",
    "/drift",
    "/ports",
    "/names",
    "/history",
    "/why",
    "/why/shop/web",
    f"/trace/n1/{SECRET_PORT}",
    "/openapi.json",
]
# The pods that ask, by name: their namespace, and whether they use the host's network.
CALLERS = {
    "neighbour": (NAMESPACE, False),
    "on-host": (NAMESPACE, True),
    "dashboard": ("ops", False),
    "backup": ("ops", False),
    "stranger": ("shop", False),
}


@pytest.fixture(scope="module")
def lab():
    """Has the chart's own default for httpFrom, and a finding."""
    with running_lab("access", nodes=1, DUAL_STACK="1") as lab:
        Namespace(lab, "ops")
        Namespace(lab, "shop").create(pod("web", "n1", SECRET_PORT))
        lab.node("n1").serve("vault", SECRET_PORT)
        deploy(lab, {})
        for name, (namespace, on_host) in CALLERS.items():
            idle = pod(name, containers=[{"name": "app", "image": IMAGE}], hostNetwork=on_host)
            lab.api.create(idle, namespace)
        for name, (namespace, _) in CALLERS.items():
            until(lambda: is_ready(lab.api.read("pods", name, namespace)), f"{name} to run")  # noqa: B023
        yield lab


def deploy(lab, values):
    lab.command("load")
    flags = set_json({"image.tag": "lab", "controller.grace": "5s"} | values)
    lab.hub.run(
        "helm", "upgrade", "--install", "portdrift", CHART, "-n", NAMESPACE, "--create-namespace", "--wait", *flags
    )
    until(lambda: len(Portdrift(lab).pods("controller")) == 1, "the old controller to go")


def addresses(lab):
    """The controller's, IPv4 first."""
    return [each["ip"] for each in Portdrift(lab).pods("controller")[0]["status"]["podIPs"]]


def ask(lab, caller, path="/ports", address=None, port=HTTP_PORT, header="Accept: */*"):
    """The status and the body that a pod gets."""
    address = address or addresses(lab)[0]
    url = f"http://{f'[{address}]' if ':' in address else address}:{port}{path}"
    wget = ("wget", "-qSO-", "--header", header, url)
    result = lab.kubectl("-n", CALLERS[caller][0], "exec", caller, "--", *wget, check=False)
    status = re.search(r"HTTP/1\.1 (\d+)", result.stderr)
    assert status, result.stderr
    return int(status[1]), result.stdout


def admitted(lab):
    """The pods that get the ports. All others must get a 403, and both families must agree."""
    statuses = {name: {ask(lab, name, address=each)[0] for each in addresses(lab)} for name in CALLERS}
    assert all(each in ({200}, {403}) for each in statuses.values()), statuses
    return {name for name in CALLERS if statuses[name] == {200}}


def test_by_default_only_the_pods_of_its_own_namespace_read_the_ports(lab):
    until(lambda: str(SECRET_PORT) in ask(lab, "neighbour")[1], "the neighbour to see the port")
    assert admitted(lab) == {"neighbour"}

    service = lab.api.read("services", "portdrift", NAMESPACE)["spec"]["clusterIP"]
    until(lambda: ask(lab, "neighbour", address=service)[0] == 200, "the Service to work")
    assert ask(lab, "stranger", address=service)[0] == 403


def test_every_route_refuses_and_names_the_value_to_set(lab):
    until(lambda: ask(lab, "neighbour")[0] == 200, "the neighbour to be known")
    documented = json.loads(ask(lab, "neighbour", "/openapi.json")[1])["paths"]
    assert {path.split("/")[1] for path in documented} <= {path.split("/")[1] for path in ROUTES}
    address = addresses(lab)[0]
    for path in ROUTES:
        reply = lab.hub.network.request(address, HTTP_PORT, path)
        assert reply.status == 403, path
        assert re.match(rf"{lab.hub.address} .* networkPolicy\.httpFrom", json.loads(reply.text)["error"])


def test_a_header_cannot_claim_another_address(lab):
    neighbour = lab.api.read("pods", "neighbour", NAMESPACE)["status"]["podIP"]
    for header in f"X-Forwarded-For: {neighbour}", "X-Real-IP: 127.0.0.1", "Forwarded: for=127.0.0.1":
        assert ask(lab, "stranger", header=header)[0] == 403


def test_metrics_and_health_checks_stay_open_and_name_no_port(lab):
    def metrics():
        text = ask(lab, "stranger", "/metrics", port=METRICS_PORT)[1]
        return 'portdrift_node_findings{kind="ListenerShadowed"' in text and text

    series = [line.rpartition(" ")[0] for line in until(metrics, "the finding to be counted").splitlines()]
    assert [each for each in series if re.search(rf'{SECRET_PORT}|vault|"web"|/web', each)] == []
    assert [ask(lab, "stranger", path, port=METRICS_PORT)[0] for path in ("/livez", "/readyz")] == [200, 200]
    assert {lab.hub.network.request(addresses(lab)[0], METRICS_PORT, path).status for path in ROUTES} == {404}


def test_port_forward_and_the_commands_work_for_someone_who_is_not_admitted(lab):
    with lab.hub.spawn("kubectl", "-n", NAMESPACE, "port-forward", "service/portdrift", str(HTTP_PORT)):
        until(lambda: "vault" in lab.hub.network.request("127.0.0.1", HTTP_PORT, "/ports").text, "the forwarded port")
    assert "vault" in json.dumps(cli_json(lab.hub, "ports", str(SECRET_PORT)))


def test_without_the_api_server_no_pod_is_taken_on_trust(lab):
    status = lab.api.read("pods", "neighbour", NAMESPACE)["status"]
    container = status["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    wget = ("wget", "-qO-", f"http://{addresses(lab)[0]}:{HTTP_PORT}/ports")

    def refusal():
        """`kubectl exec` needs the API server."""
        in_pod = ("ctr", "-n", "k8s.io", "tasks", "exec", f"--exec-id={secrets.token_hex(4)}", container)
        return lab.node("n1").run(*in_pod, *wget, check=False).stderr

    with lab.without_api_server():
        until(lambda: "503 Service Unavailable" in refusal(), "the controller to stop trusting its cache")
    until(lambda: ask(lab, "neighbour")[0] == 200, "the neighbour to be admitted again", within=180)


def test_selectors_and_blocks_admit_more_and_need_no_network_policy(lab):
    dashboards = {
        "namespaceSelector": {"matchLabels": {"role": "monitoring"}},
        "podSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["dashboard", "stranger"]}]},
    }
    machines = {"ipBlock": {"cidr": "10.77.0.0/24", "except": [f"{lab.hub.address}/32"]}}
    deploy(lab, {"networkPolicy.enabled": False, "networkPolicy.httpFrom": [dashboards, machines]})
    assert lab.kubectl("get", "networkpolicies", "-A", "-o", "name").stdout == ""
    assert admitted(lab) == set()

    lab.api.patch("namespaces", "ops", {"metadata": {"labels": {"role": "monitoring"}}})
    until(lambda: ask(lab, "dashboard")[0] == 200, "the namespace's new label to count")
    assert admitted(lab) == {"dashboard"}

    lab.api.patch("pods", "dashboard", {"metadata": {"labels": {"app": "retired"}}}, "ops")
    until(lambda: ask(lab, "dashboard")[0] == 403, "the pod's new label to count")

    address = addresses(lab)[0]
    assert lab.hub.network.request(address, HTTP_PORT, "/ports").status == 403
    n1 = lab.node("n1")
    assert n1.run("curl", "-fsS", "--interface", n1.address, f"http://{address}:{HTTP_PORT}/ports").stdout
