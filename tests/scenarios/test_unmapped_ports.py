"""hostPorts that get no traffic for a reason that deleting the pod does not repair, and one that lacks a family."""

import json

import pytest

from deploy.accounts import kubeconfig_of
from harness.manifests import IMAGE, pod, workload
from harness.portdrift import apply_remedy, cli, cli_json
from harness.portmap import CNI_CONFIG, PortmapRules
from harness.trace import assert_delivered, broken_hop, trace
from harness.wait import until


def answers(node, port, app):
    return (node.who_answers(port) or "").startswith(app)


def trace_names_nat(node, subject, finding):
    hop = broken_hop(trace(node.lab.hub, subject))
    assert (hop["step"], hop["detail"]) == ("nat", finding["summary"])


def test_the_kubelet_maps_no_host_port_of_a_sidecar(shop, n2, port, portdrift):
    template = pod("web", "n2", port, terminationGracePeriodSeconds=0)
    [server] = template["spec"]["containers"]
    template["spec"]["initContainers"] = [server | {"name": "proxy", "restartPolicy": "Always"}]
    template["spec"]["containers"] = [{"name": "app", "image": IMAGE}]
    shop.start(workload("Deployment", template))
    assert n2.who_answers(port) is None

    finding = portdrift.finds("MissingMapping", port=port)
    assert "the sidecar proxy declares it" in finding["summary"]
    trace_names_nat(n2, f"n2:{port}", finding)

    apply_remedy(n2, finding)
    until(lambda: answers(n2, port, "web"), "the sidecar to get its traffic")
    portdrift.clears(finding)


def test_a_host_ip_is_another_nodes(shop, n1, n2, port, portdrift):
    shop.start(workload("DaemonSet", pod("web", "n2", port, host_ip=n1.address)))
    assert (n1.who_answers(port), n2.who_answers(port)) == (None, None)

    finding = portdrift.finds("MissingMapping", port=port)
    assert finding["summary"].endswith(f"its hostIP {n1.address} is not an address of n2")
    trace_names_nat(n2, f"n2:{port}", finding)

    apply_remedy(n2, finding)
    until(lambda: answers(n2, port, "web"), "the new pod to get its traffic")
    portdrift.clears(finding)


def test_only_the_ipv6_rule_is_gone(lab, shop, n2, port, portdrift):
    # The cause that is named depends on whether the node has other IPv6 rules. Those of other scenarios come and go.
    shop.start(pod("neighbour", "n2", port + 1000))
    shop.start(workload("DaemonSet", pod("web", "n2", port)))
    PortmapRules.of(n2, port, ipv6=True).remove()
    assert answers(n2, port, "web")
    assert lab.hub.network.who_answers(n2.address6, port) is None

    finding = portdrift.finds("MissingMapping", port=port)
    cause = "its rule was removed, while other hostPort rules remain"
    assert finding["summary"].endswith(f"gets no IPv6 traffic on {port}/TCP: {cause}")
    trace_names_nat(n2, f"[{n2.address6}]:{port}", finding)
    assert_delivered(trace(lab.hub, f"n2:{port}"))

    apply_remedy(n2, finding)
    until(lambda: lab.hub.network.who_answers(n2.address6, port), "the new pod to get IPv6 traffic")
    portdrift.clears(finding)


@pytest.fixture
def mark_chain(spare):
    """Sets the chain that portmap expects someone else to make, or with None lets portmap make its own."""
    original = spare.run("cat", CNI_CONFIG).stdout

    def use(chain):
        config = json.loads(original)
        config["plugins"][-1] |= {"backend": "iptables", "externalSetMarkChain": chain} if chain else {}
        spare.run("sh", "-c", f"cat >{CNI_CONFIG}.new && mv {CNI_CONFIG}.new {CNI_CONFIG}", stdin=json.dumps(config))

    yield use
    use(None)


def test_portmap_fails_the_sandbox(shop, spare, mark_chain, port, portdrift):
    """containernetworking/plugins#378. Beside it, a pod with a hostPort waits for a volume."""
    mark_chain("LAB-MARK-MASQ")
    slow = pod("slow", spare.name, port + 50, volumes=[{"name": "settings", "configMap": {"name": "none"}}])
    slow["spec"]["containers"][0]["volumeMounts"] = [{"name": "settings", "mountPath": "/settings"}]
    shop.create(slow)
    shop.create(pod("web", spare.name, port))

    finding = portdrift.finds("MissingMapping", within=120, port=port)
    assert spare.who_answers(port) is None
    assert finding["summary"].endswith("portmap is set to use the chain LAB-MARK-MASQ, which does not exist")
    assert "externalSetMarkChain" in finding["remedy"]
    trace_names_nat(spare, f"{spare.name}:{port}", finding)

    mark_chain(None)
    until(lambda: spare.who_answers(port) == "web", "the kubelet's next attempt")
    portdrift.clears(finding)
    assert shop.pods("slow")[0]["status"]["phase"] == "Pending"
    drift = portdrift.drift(port=port + 50)
    assert (drift["findings"], drift["resolved"]) == ([], [])


@pytest.mark.full
def test_a_failed_sandbox_with_no_controller_in_files_and_without_the_right(lab, shop, spare, port, portdrift):
    """portmap takes a hostIP that is no address for an IPv6 one, and ip6tables refuses it."""
    shop.create(workload("DaemonSet", pod("web", spare.name, port, host_ip="$(HOST_IP)")))
    finding = portdrift.finds("MissingMapping", within=120, port=port)
    assert finding["summary"].endswith('the hostIP "$(HOST_IP)" is not an IP address')

    def told(*args):
        drift = cli_json(lab.hub, "check", "--grace=2s", "-n", shop.name, *args)
        gaps = [gap["reason"] for gap in drift["coverage"]["gaps"] if f"{shop.name}/web" in gap["reason"]]
        return [each["id"] for each in drift["findings"] if "notSeen" not in each], gaps

    def file_of(text):
        (path := lab.state / f"{shop.name}.json").write_text(text)
        return f"--from={path}"

    def dump(kinds):
        return file_of(lab.kubectl("get", kinds, "-A", "-o", "json").stdout)

    # These may not read the controller's findings.
    def reader(name, resources):
        account = f"{shop.name}-{name}"
        lab.kubectl("create", "clusterrole", account, "--verb=list", f"--resource={resources}")
        lab.kubectl(
            "create", "clusterrolebinding", account, "--clusterrole", account, f"--serviceaccount={shop.name}:{name}"
        )
        lab.kubectl("-n", shop.name, "create", "serviceaccount", name)
        return f"--kubeconfig={kubeconfig_of(lab, shop.name, name)}"

    with_events, without = reader("events", "nodes,pods,portreports,events"), reader("pods", "nodes,pods,portreports")
    found = ([finding["id"]], [])
    assert told(with_events) == found
    assert told(file_of(cli(lab.hub, "snapshot", with_events).stdout)) == found
    assert told(dump("nodes,pods,events")) == found
    findings, [gap] = told(without)
    assert (findings, "permission to list events" in gap) == ([], True)
    assert told(file_of(cli(lab.hub, "snapshot", without).stdout)) == ([], [gap])
    findings, [gap] = told(dump("nodes,pods"))
    assert (findings, "the file has none" in gap) == ([], True)

    apply_remedy(spare, finding)
    until(lambda: answers(spare, port, "web"), "the new pod to get its traffic")
    portdrift.clears(finding)
    assert told(without) == ([], [])
    shop.api.delete("daemonsets", "web", shop.name)
