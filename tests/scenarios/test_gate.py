"""`check -f` predicts what manifests break. Each is then applied, and what follows must be the prediction."""

import json
from contextlib import contextmanager

import pytest

from harness.manifests import host_network_pod, pod, service, workload
from harness.namespace import is_ready
from harness.portdrift import binary
from harness.wait import until

full = pytest.mark.full
RECREATE = {"type": "Recreate"}


@pytest.fixture
def ask(lab, shop):
    def ask(command, *manifests):
        stream = "\n---\n".join(map(json.dumps, manifests))
        return lab.hub.run(binary(), command, "-n", shop.name, "-f", "-", "-o", "json", stdin=stream, check=False)

    return ask


@pytest.fixture
def predict(ask):
    def predict(*manifests):
        result = ask("check", *manifests)
        assert result.stdout, result.stderr
        findings = json.loads(result.stdout)["findings"]
        assert result.returncode == bool(findings)
        return findings

    return predict


@pytest.fixture
def apply(lab, shop):
    def apply(*manifests, check=True):
        stream = "\n".join(map(json.dumps, manifests))
        return lab.kubectl("-n", shop.name, "apply", "-f", "-", stdin=stream, check=check)

    return apply


@pytest.fixture
def comes_true(predict, apply, portdrift):
    def check(kind, port, *manifests):
        predicted = predict(*manifests)
        assert [(each["kind"], each["port"]["number"]) for each in predicted] == ([(kind, port)] if kind else [])

        apply(*manifests)

        if kind:
            found = portdrift.finds(kind, port=port)
            assert (portdrift.alarms(port=port), found["severity"]) == ([found], predicted[0]["severity"])
            assert predicted[0]["node"] in (None, found["node"])
        else:
            portdrift.stays_quiet(port=port)

    return check


@contextmanager
def daemon(node, port):
    """The gate asks for no scan, so the daemon must be in the node's report."""

    def is_reported():
        listeners = node.lab.api.read("portreports", node.name)["status"]["listeners"]
        return port in [each["port"]["number"] for each in listeners]

    with node.serve("nginx", port):
        until(is_reported, "the agent to see the daemon")
        yield


def next_version(manifest):
    changed = json.loads(json.dumps(manifest))
    changed["spec"]["template"]["spec"]["containers"][0]["env"].append({"name": "VERSION", "value": "2"})
    return changed


def test_a_host_port_over_a_daemon(n1, port, comes_true):
    with daemon(n1, port):
        comes_true("ListenerShadowed", port, workload("Deployment", pod("web", "n1", port), strategy=RECREATE))


@full
def test_a_host_network_pod_beside_a_daemon(n2, port, comes_true):
    with daemon(n2, port):
        comes_true("PortSquatted", port, workload("DaemonSet", host_network_pod("web", "n2", port)))


def test_two_daemon_sets_on_one_port(port, comes_true):
    comes_true("PortsExhausted", port, *(workload("DaemonSet", pod(name, "n2", port)) for name in ("first", "second")))


@full
def test_more_replicas_than_nodes(port, comes_true):
    comes_true("PortsExhausted", port, workload("Deployment", pod("web", "n2", port), replicas=2))


def test_an_unchanged_upgrade_passes_and_a_rollout_that_must_surge_stalls(shop, port, apply, predict, comes_true):
    web = workload("Deployment", pod("web", "n2", port))
    [first_install] = predict(web)
    assert first_install["kind"] == "RolloutDeadlock" and "every later upgrade" in first_install["summary"]
    apply(web)
    shop.ready_pod("web")
    assert predict(web) == []

    comes_true("RolloutDeadlock", port, next_version(web))


@full
def test_a_rollout_that_stops_the_old_pod_first(shop, port, apply, comes_true):
    web = workload("Deployment", pod("web", "n2", port), strategy=RECREATE)
    apply(web)
    old = shop.ready_pod("web")["metadata"]["name"]

    comes_true(None, port, next_version(web))

    until(lambda: [each["metadata"]["name"] != old and is_ready(each) for each in shop.pods("web")] == [True], "it")


@full
@pytest.mark.parametrize("how", [(), ("--server-side",)], ids=["client-side", "server-side"])
def test_a_manifest_that_drops_its_strategy_gets_the_default(lab, shop, port, predict, portdrift, how):
    def apply(manifest):
        lab.kubectl("-n", shop.name, "apply", *how, "-f", "-", stdin=json.dumps(manifest))

    apply(workload("Deployment", pod("web", "n2", port), strategy={"rollingUpdate": {"maxUnavailable": 1}}))
    shop.ready_pod("web")
    plain = next_version(workload("Deployment", pod("web", "n2", port)))

    assert [each["kind"] for each in predict(plain)] == ["RolloutDeadlock"]
    apply(plain)
    portdrift.finds("RolloutDeadlock", port=port)


@full
def test_a_daemon_set_that_runs_does_not_clash_with_itself(shop, port, apply, ask, comes_true):
    agent = workload("DaemonSet", pod("agent", "n2", port))
    apply(agent)
    shop.ready_pod("agent")

    assert json.loads(ask("why", next_version(agent)).stdout)["verdict"] == "Fits"
    comes_true(None, port, next_version(agent))


@full
def test_the_same_number_in_another_protocol_or_on_another_node(n1, port, comes_true):
    with daemon(n1, port):
        comes_true(None, port, pod("dns", "n1", port, protocol="UDP"), pod("web", "n2", port))


@full
def test_a_node_port_over_a_daemon(n1, node_port, comes_true):
    with daemon(n1, node_port):
        comes_true("ListenerShadowed", node_port, pod("web", "n2"), service("web", "web", 80, node_port))


@full
def test_a_node_port_over_a_host_port(shop, node_port, comes_true):
    shop.start(pod("game", "n1", node_port))
    comes_true("PortClaimedTwice", node_port, pod("web", "n2"), service("web", "web", 80, node_port))


@full
def test_a_host_ip_that_is_not_the_nodes(port, comes_true):
    comes_true("MissingMapping", port, pod("web", "n2", port, host_ip="10.77.0.250"))


@pytest.mark.parametrize(
    "mistake", [{"selector": {"app": "wbe"}}, pytest.param("htpp", marks=full), pytest.param(81, marks=full)]
)
def test_a_service_that_would_lose_its_endpoints(shop, n1, node_port, predict, apply, mistake):
    shop.start(pod("web", "n1"))
    live, changed = (service("web", "web", 80, node_port) for _ in range(2))
    if isinstance(mistake, dict):
        changed["spec"] |= mistake
    else:
        changed["spec"]["ports"][0]["targetPort"] = mistake
    apply(live)
    until(lambda: n1.who_answers(node_port) == "web", "the Service to answer")
    assert predict(live) == []

    assert [(each["kind"], each["port"]["number"]) for each in predict(changed)] == [("NothingListening", node_port)]

    apply(changed)
    until(lambda: n1.who_answers(node_port) is None, "the Service to stop answering")


def test_a_port_that_only_a_probe_names(shop, n2, port, predict, apply):
    agent = workload("DaemonSet", host_network_pod("agent", "n2", port, declared=False))
    agent["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": port}}

    with daemon(n2, port):
        assert [(each["kind"], each["process"]) for each in predict(agent)] == [("PortSquatted", "nginx")]
        apply(agent)
        shop.ready_pod("agent")
        assert n2.who_answers(port) == "nginx", "the pod looks ready, because the daemon answers its probe"

    until(lambda: n2.who_answers(port) not in (None, "nginx"), "the pod to get its port")
    assert predict(next_version(agent)) == []


@full
def test_two_workloads_need_a_port_that_one_names_only_in_a_probe(shop, n2, port, predict, apply):
    exporter = workload("DaemonSet", host_network_pod("exporter", "n2", port))
    agent = workload("DaemonSet", host_network_pod("agent", "n2", port, declared=False))
    agent["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": port}}
    apply(exporter)
    holder = shop.ready_pod("exporter")["metadata"]["name"]
    assert predict(exporter) == []

    assert [(each["kind"], each["node"]) for each in predict(exporter, agent)] == [("PortClaimedTwice", "n2")]

    apply(exporter, agent)
    shop.ready_pod("agent")
    assert n2.who_answers(port) == holder, "the new pod looks ready, because the other one answers its probe"


@full
def test_a_stateful_set_drops_the_label_that_its_service_selects(shop, n1, node_port, predict, apply):
    def database(**labels):
        return workload("StatefulSet", pod("db", "n1", labels=labels), serviceName="db")

    apply(database(tier="data"), service("db", "db", 80, node_port, selector={"tier": "data"}))
    until(lambda: n1.who_answers(node_port) == "db-0", "the Service to answer")
    assert predict(next_version(database(tier="data"))) == []

    assert [(each["kind"], each["severity"]) for each in predict(database())] == [("NothingListening", "critical")]

    apply(database())
    shop.lab.kubectl("-n", shop.name, "rollout", "status", "statefulset/db", "--timeout=90s")
    assert n1.who_answers(node_port) is None


@full
def test_a_stateful_set_holds_a_pod_back_and_then_loses_it(shop, n1, node_port, predict, apply):
    def database(tier):
        template = pod("db", "n1", labels={"tier": tier})
        return workload("StatefulSet", template, serviceName="db", replicas=1, updateStrategy={"type": "OnDelete"})

    first_pod = {"tier": "data", "statefulset.kubernetes.io/pod-name": "db-0"}
    apply(database("data"), service("db", "db", 80, node_port, selector=first_pod))
    until(lambda: n1.who_answers(node_port) == "db-0", "the Service to answer")

    held_back = database("store")
    assert ["once all pods of" in each["summary"] for each in predict(held_back)] == [True]
    apply(held_back)
    assert predict(held_back) == [] and n1.who_answers(node_port) == "db-0"

    held_back["spec"]["ordinals"] = {"start": 5}
    assert [each["kind"] for each in predict(held_back)] == ["NothingListening"]
    apply(held_back)
    until(lambda: n1.who_answers(node_port) is None, "the Service to stop answering")


def test_a_probe_of_the_kubelets_health_is_no_clash(shop, port, predict, apply):
    watcher = workload("DaemonSet", host_network_pod("watcher", "n2", port))
    watcher["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] = {
        "httpGet": {"host": "127.0.0.1", "port": 10248, "path": "/healthz"}
    }

    assert predict(watcher) == []
    apply(watcher)
    shop.ready_pod("watcher")


@full
def test_a_node_port_is_handed_over_only_in_order_and_a_cluster_ip_never(shop, node_port, predict, apply):
    apply(service("first", "web", 80, node_port))
    gives_up, takes = service("first", "web", 80, type="ClusterIP"), service("second", "web", 80, node_port)

    assert [each["kind"] for each in predict(takes, gives_up)] == ["PortClaimedTwice"]
    assert predict(gives_up, takes) == []
    assert "already allocated" in apply(takes, check=False).stderr
    apply(gives_up, takes)

    taken = shop.api.read("services", "first", shop.name)["spec"]["clusterIP"]
    third = service("third", "web", 81, clusterIP=taken)
    assert [each["kind"] for each in predict(third)] == ["PortClaimedTwice"]
    assert "already allocated" in apply(third, check=False).stderr


def test_a_node_port_in_use_is_refused(node_port, predict, apply):
    first, second = (service(name, "web", 80, node_port) for name in ("first", "second"))
    apply(first)
    assert predict(first) == []

    assert [each["kind"] for each in predict(second)] == ["PortClaimedTwice"]
    assert "provided port is already allocated" in apply(second, check=False).stderr


def test_the_kubelets_port_is_named_by_check_and_by_why(ask, predict):
    """It is not applied, as other scenarios need that kubelet."""
    manifest = workload("DaemonSet", pod("web", "n1", 10250))

    [finding] = predict(manifest)

    assert (finding["kind"], finding["process"]) == ("ListenerShadowed", "kubelet")
    assert finding["summary"] in json.loads(ask("why", manifest).stdout)["conclusion"]
