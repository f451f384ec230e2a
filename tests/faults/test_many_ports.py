"""No fault is missed for lack of room in a report. Each is planted on the last of a node's many ports."""

import json
import time

import pytest

from harness.lab import current_programs, running_lab
from harness.manifests import pod, service
from harness.namespace import Namespace
from harness.wait import throughout, until

pytestmark = pytest.mark.full
NODE_PORTS, HOST_PORTS, LEAKED_PORTS = range(30000, 32768), range(20000, 21000), range(22000, 24000)


@pytest.fixture(scope="module")
def lab():
    """portmap's iptables back end makes a call for each rule, and times out long before 1,000 ports."""
    with running_lab("many-ports", **current_programs("nftables")) as lab:
        yield lab


def report(lab):
    return lab.api.read("portreports", "n2")


def assert_read_in_full(portdrift):
    until(lambda: portdrift.gaps("n2") == {}, "n2 to have no gap")
    assert not report(portdrift.lab)["status"]["truncated"]


def assert_writes_only_answers(lab):
    writes = {}

    def note():
        stored = report(lab)
        writes.setdefault(stored["status"]["observedGeneration"], set()).add(stored["status"]["writtenAt"])

    throughout(30, note)
    assert sum(len(times) - 1 for times in writes.values()) <= 1, f"more than a heartbeat: {writes}"


@pytest.mark.parametrize("protocol", ["TCP", "UDP"])
def test_a_pod_with_1000_host_ports(lab, n2, portdrift, protocol):
    media, last = pod("media", "n2", protocol=protocol), HOST_PORTS[-1]
    ports = [{"containerPort": 80, "hostPort": port, "protocol": protocol} for port in HOST_PORTS]
    media["spec"]["containers"][0]["ports"] = ports
    with Namespace(lab) as shop:
        shop.start(media)
        with n2.serve("asterisk", last, protocol):
            assert n2.who_answers(last, protocol) == "media"

            finding = portdrift.finds("ListenerShadowed", port=last)
            assert portdrift.alarms() == [finding]
            assert_read_in_full(portdrift)
        portdrift.clears(finding)
        assert_writes_only_answers(lab)
        shop.delete_pod("media")


def test_2000_leaked_rules(n2, portdrift):
    with Namespace(portdrift.lab) as shop:
        shop.start(pod("web", "n2", 8080))
        rules = [":CNI-HOSTPORT-DNAT -", *(f":CNI-DN-{port:021x} -" for port in LEAKED_PORTS)]
        rules.append("-A PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT")
        for port in LEAKED_PORTS:
            comment = f'-m comment --comment "dnat name: \\"lab\\" id: \\"{port:064x}\\""'
            rules.append(f"-A CNI-HOSTPORT-DNAT -p tcp {comment} -m multiport --dports {port} -j CNI-DN-{port:021x}")
            rules.append(f"-A CNI-DN-{port:021x} -p tcp --dport {port} -j DNAT --to-destination 10.78.2.250:80")
        n2.run("iptables-restore", "--noflush", stdin="\n".join(["*nat", *rules, "COMMIT", ""]))

        portdrift.finds("LeakedMapping", 120, port=LEAKED_PORTS[-1])
        until(lambda: portdrift.drift(kind="LeakedMapping", limit=1)["total"] == len(LEAKED_PORTS), "every leak")
        assert_read_in_full(portdrift)

        n2.run("iptables", "-t", "nat", "-F", "CNI-HOSTPORT-DNAT")
        shop.delete_pod("web")
    until(lambda: portdrift.alarms(limit=1) == [], "the leaks to be resolved")


def test_all_node_ports(lab, n2, portdrift):
    shop, last = Namespace(lab), NODE_PORTS[-1]
    shop.start(pod("web", "n1"))
    time.sleep(portdrift.grace)
    before = len(json.dumps(report(lab), separators=(",", ":")))
    for first in range(0, len(NODE_PORTS), 100):
        ports = [{"name": f"p{n}", "port": n, "nodePort": n, "targetPort": 80} for n in NODE_PORTS[first : first + 100]]
        shop.create(service(f"web-{first}", "web", 80, type="NodePort", ports=ports))
    until(lambda: n2.who_answers(last) == "web", "the last NodePort to work", 300)

    def settled_report():
        """While kube-proxy is behind, the controller asks for lists of its rules, and the answers have them."""
        stored = report(lab)
        asked, answered = stored["spec"].get("scanRequest", {}).get("proxy") or {}, stored["status"]["proxy"]
        assert not asked.get("listedGroups") and not answered.get("listedGroups"), (asked, answered)
        return stored["status"]["mappingCount"] >= len(NODE_PORTS) and stored

    settled = until(settled_report, "a report of the settled NodePorts", 200)
    added = len(json.dumps(settled, separators=(",", ":"))) - before
    print(f"{len(NODE_PORTS)} NodePorts add {added} bytes")
    assert added <= 2048, json.dumps(settled)
    assert_writes_only_answers(lab)

    with n2.serve("nginx", last):
        finding = portdrift.finds("ListenerShadowed", port=last)
        assert portdrift.alarms() == [finding]
        assert_read_in_full(portdrift)
