"""Datapaths whose programs the lab lacks, rebuilt from their source.

The pods and the kernel are real, and rules carry real traffic. Cilium is only its API.
"""

import base64
import hashlib
import json
from contextlib import contextmanager

import pytest

from harness.manifests import pod
from harness.portdrift import apply_remedy
from harness.portmap import PortmapRules, without_portmap
from harness.wait import until

ENTRY_CHAINS = """
    chain prerouting { type nat hook prerouting priority -100; fib daddr type local goto hostports; }
    chain output { type nat hook output priority -100; fib daddr type local goto hostports; }
"""


class PortmapNftables:
    setup = f"nft -f - <<END\ntable ip cni_hostport {{\nchain hostports {{ }}\n{ENTRY_CHAINS} }}\nEND"
    teardown = "nft delete table ip cni_hostport"

    @staticmethod
    def rule(port, pod, sandbox):
        dnat = f"tcp dport {port} dnat to {pod['status']['podIP']}:80"
        return f"""nft 'add rule ip cni_hostport hostports {dnat} comment "{sandbox}"'"""


class CrioNftables:
    setup = f"""nft -f - <<END
table ip crio-hostports {{
    map hostports {{ type inet_proto . inet_service : ipv4_addr . inet_service; }}
    map hostipports {{ type ipv4_addr . inet_proto . inet_service : ipv4_addr . inet_service; }}
    chain hostports {{
        dnat ip addr . port to ip daddr . meta l4proto . th dport map @hostipports
        dnat ip addr . port to meta l4proto . th dport map @hostports
    }}
    {ENTRY_CHAINS}
}}
END"""
    teardown = "nft delete table ip crio-hostports"

    @staticmethod
    def rule(port, pod, sandbox):
        digest = base64.b32encode(hashlib.sha256(sandbox.encode()).digest()).decode()[:16]
        element = f'tcp . {port} comment "{digest}" : {pod["status"]["podIP"]} . 80'
        return f"nft 'add element ip crio-hostports hostports {{ {element} }}'"


class CrioIptables:
    nat, entry = "iptables -w -t nat", "-m addrtype --dst-type LOCAL -j KUBE-HOSTPORTS"
    setup = f"{nat} -N KUBE-HOSTPORTS; {nat} -A PREROUTING {entry}; {nat} -A OUTPUT {entry}"
    teardown = f"{nat} -D PREROUTING {entry}; {nat} -D OUTPUT {entry}; {nat} -F KUBE-HOSTPORTS; {nat} -X KUBE-HOSTPORTS"

    @classmethod
    def rule(cls, port, pod, sandbox):
        chain = f"KUBE-HP-{sandbox[:16].upper()}"
        comment = "-m comment --comment 'k8s_{name}_{namespace}_{uid}_0 hostport {}'".format(port, **pod["metadata"])
        return f"""{cls.nat} -N {chain}
            {cls.nat} -A {chain} {comment} -p tcp -j DNAT --to-destination {pod["status"]["podIP"]}:80
            {cls.nat} -I KUBE-HOSTPORTS {comment} -p tcp --dport {port} -j {chain}"""


def sandbox_id(node, pod):
    labels = f'labels."io.kubernetes.pod.uid"=={pod["metadata"]["uid"]},labels."io.cri-containerd.kind"==sandbox'
    return node.run("ctr", "-n", "k8s.io", "containers", "list", "-q", labels).stdout.strip()


@pytest.mark.parametrize(
    "datapath",
    [PortmapNftables, *(pytest.param(each, marks=pytest.mark.full) for each in (CrioNftables, CrioIptables))],
)
def test_a_rule_is_quiet_while_its_pod_runs_and_a_leak_afterwards(shop, spare, port, portdrift, datapath):
    spare.shell(datapath.setup)
    try:
        with without_portmap(spare):
            web = shop.start(pod("web", spare.name, port, host_ip="0.0.0.0"))
            spare.shell(datapath.rule(port, web, sandbox_id(spare, web)))
            assert spare.who_answers(port) == "web"
            portdrift.stays_quiet(port=port)
            shop.delete_pod("web")

        finding = portdrift.finds("LeakedMapping", port=port)

        apply_remedy(spare, finding)
        portdrift.clears(finding)

        # Pasted later, it spares the rule of the port's next pod, even in a table that was made again.
        spare.shell(datapath.teardown)
        spare.shell(datapath.setup)
        with without_portmap(spare):
            later = shop.start(pod("later", spare.name, port, host_ip="0.0.0.0"))
            spare.shell(datapath.rule(port, later, sandbox_id(spare, later)))
            spare.run("sh", "-c", finding["remedy"], check=False)
            assert spare.who_answers(port) == "later"
            shop.delete_pod("later")
    finally:
        spare.shell(datapath.teardown)


@pytest.mark.full
def test_a_leak_in_iptables_and_the_new_pods_rule_in_nftables_share_a_priority(shop, spare, port, portdrift):
    if spare.lab.setting("PORTMAP") == "nftables":
        pytest.skip("the leak is to come from portmap's iptables back end")
    shop.start(pod("old", spare.name, port, host_ip="0.0.0.0"))
    rules = PortmapRules.of(spare, port)
    shop.delete_pod("old")
    spare.shell(PortmapNftables.setup)
    try:
        with without_portmap(spare):
            web = shop.start(pod("web", spare.name, port, host_ip="0.0.0.0"))
            spare.shell(PortmapNftables.rule(port, web, sandbox_id(spare, web)))
            rules.leak()
            assert spare.who_answers(port) == "web", "of two chains at one priority, the later comes first"

            finding = portdrift.finds("LeakedMapping", port=port)
            apply_remedy(spare, finding)
            portdrift.clears(finding)
            shop.delete_pod("web")
    finally:
        spare.shell(PortmapNftables.teardown)

    assert "ambiguous" in finding["summary"]
    assert finding["severity"] == "warning"


def test_dockers_published_port_is_listed_and_is_no_leak(shop, n2, port, portdrift):
    container = shop.start(pod("registry", "n2"))
    n2.shell(f"""
        iptables -w -t nat -N DOCKER
        iptables -w -t nat -A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER
        iptables -w -t nat -A DOCKER ! -i docker0 -p tcp --dport {port} -j DNAT --to {container["status"]["podIP"]}:80
    """)
    with n2.serve("docker-proxy", port):
        assert n2.who_answers(port) == "registry"

        portdrift.stays_quiet(port=port)
        assert container["status"]["podIP"] in json.dumps(portdrift.document(f"/ports?port={port}"))


CILIUM_API = """
import http.server, os, pathlib, socketserver

class Services(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = pathlib.Path("/run/cilium/services.json").read_bytes()
        self.send_response(200 if self.path == "/v1/service" else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_): pass

socketserver.UnixStreamServer("/run/cilium/cilium.sock", Services).serve_forever()
"""


@contextmanager
def cilium(node):
    """Serves GET /v1/service on the node. Gives a function that sets the hostPort entry to a pod's."""

    def publish(services):
        node.run("sh", "-c", "cd /run/cilium; cat >new && mv new services.json", stdin=json.dumps(services))

    def map_to(port, pod):
        metadata = pod["metadata"]
        name = f"{metadata['name']}:host-port:{port}:{metadata['uid']}"
        spec = {
            "id": 7,
            "frontend-address": {"ip": "0.0.0.0", "port": port, "protocol": "TCP", "scope": "external"},
            "backend-addresses": [{"ip": pod["status"]["podIP"], "port": 80, "protocol": "TCP", "state": "active"}],
            "flags": {"type": "HostPort", "name": name, "namespace": metadata["namespace"]},
        }
        publish([{"spec": spec, "status": {"realized": spec}}])

    node.shell("mkdir /run/cilium; ip link add cilium_host type bridge")
    publish([])
    try:
        with node.spawn("/usr/bin/python3", "-c", CILIUM_API) as agent, without_portmap(node):
            yield agent, map_to
    finally:
        node.shell("ip link del cilium_host; rm -r /run/cilium")


def test_a_cilium_entry_belongs_to_a_recreated_pods_old_uid(shop, spare, port, portdrift):
    """cilium/cilium#48455"""
    with cilium(spare) as (agent, map_to):
        map_to(port, shop.start(pod("web", spare.name, port, host_ip="0.0.0.0")))
        portdrift.stays_quiet(port=port)

        shop.delete_pod("web")
        recreated = shop.start(pod("web", spare.name, port, host_ip="0.0.0.0"))
        finding = portdrift.finds("LeakedMapping", port=port, severity="critical")
        assert finding["pod"]["name"] == "web"

        map_to(port, recreated)
        portdrift.clears(finding)

        agent.stop()
        until(lambda: "cilium" in portdrift.gaps(spare.name), "a gap for Cilium", within=30)
        portdrift.stays_quiet(despite="cilium", port=port)
        shop.delete_pod("web")
