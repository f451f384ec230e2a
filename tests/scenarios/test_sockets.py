"""Sockets that block a pod's port, or lose their traffic to a rule."""

import secrets
from pathlib import Path

import pytest

from harness.manifests import IMAGE, host_network_pod, pod, workload
from harness.portdrift import apply_remedy, text_of
from harness.wait import until

ONLY_BOUND = "held = socket.socket(); held.bind(('0.0.0.0', {port}))"
OUTGOING = (
    "server = socket.create_server(('127.0.0.1', 0));"
    "held = socket.create_connection(server.getsockname(), source_address=('127.0.0.1', {port}))"
)


def test_an_old_container_still_holds_the_port(lab, shop, n2, portdrift):
    """cri-o/cri-o#5929"""
    old = shop.start(host_network_pod("exporter", "n2", 9100))
    shop.delete_pod("exporter")
    container = secrets.token_hex(32)
    cgroup = f"/lab-{lab.name}-n2/lost/kubepods/besteffort/pod{old['metadata']['uid']}/{container}"
    ctr = ("ctr", "-n", "k8s.io")
    n2.run(*ctr, "run", "-d", "--net-host", "--cgroup", cgroup, IMAGE, container, "answer", "old", "tcp/0.0.0.0/9100")

    shop.start(host_network_pod("exporter", "n2", 9100))
    assert n2.who_answers(9100) == "old"

    finding = portdrift.finds("PortSquatted", port=9100)
    assert container[:12] in text_of(finding)

    n2.run(*ctr, "tasks", "delete", "--force", container)
    until(lambda: n2.who_answers(9100) == "exporter", "the pod to get its port")
    portdrift.clears(finding)


def test_a_host_process_is_named_with_its_unit(lab, shop, n2, port, portdrift, tmp_path):
    """The lab has no systemd, so this makes the cgroup that systemd would."""
    roots = (Path("/sys/fs/cgroup", hierarchy, f"lab-{lab.name}-n2") for hierarchy in ("pids", ""))
    unit = next(root for root in roots if root.exists()) / "system.slice/nginx.service"
    unit.mkdir(parents=True)
    program = tmp_path / "nginx"
    program.symlink_to(lab.state / "answer")
    # Like systemd, it joins the cgroup before it listens: the agent reads a socket's owner once.
    with n2.spawn("sh", "-c", f"echo $$ >{unit}/cgroup.procs; exec {program} nginx tcp/0.0.0.0/{port}") as nginx:
        until(lambda: n2.who_answers(port), "nginx to listen")
        shop.start(host_network_pod("ingress", "n2", port))
        assert n2.who_answers(port) == "nginx"

        finding = portdrift.finds("PortSquatted", port=port)

    assert f"nginx (pid {nginx.pid}, nginx.service)" in finding["summary"]
    assert "systemctl stop nginx.service" in finding["remedy"]


@pytest.mark.parametrize("holder", [ONLY_BOUND, OUTGOING], ids=["only-bound", "outgoing-connection"])
def test_a_socket_that_does_not_listen_blocks_the_port(shop, n2, port, portdrift, holder):
    script = f"import signal, socket; {holder.format(port=port)}; print('held', flush=True); signal.pause()"
    with n2.spawn("/usr/bin/python3", "-c", script) as squatter:
        until(squatter.log.read_text, "the port to be held")
        shop.start(host_network_pod("ingress", "n2", port))
        assert n2.who_answers(port) is None

        finding = portdrift.finds("PortSquatted", port=port)
        assert finding["process"] == "python3"
        apply_remedy(n2, finding)

    # The closed connection keeps the port for a minute, so there the pod gets it late.
    portdrift.clears(finding)


def test_a_listener_of_the_other_protocol_squats_nothing(shop, n2, port, portdrift):
    with n2.serve("syslogd", port, "UDP"):
        shop.start(host_network_pod("ingress", "n2", port))
        assert (n2.who_answers(port), n2.who_answers(port, "UDP")) == ("ingress", "syslogd")

        portdrift.stays_quiet(port=port)


def test_a_dual_stack_listener_is_shadowed_on_ipv4(shop, n2, port, portdrift):
    with n2.serve("nginx", port, address="::"):
        shop.start(pod("balancer", "n2", port, host_ip="0.0.0.0"))
        assert n2.who_answers(port) == "balancer"

        finding = portdrift.finds("ListenerShadowed", port=port)

    portdrift.clears(finding)


def test_a_host_port_on_another_address_shadows_nothing(shop, n2, port, portdrift):
    with n2.serve("postgres", port, address="127.0.0.1"):
        shop.start(pod("web", "n2", port, host_ip=n2.address))
        assert (n2.who_answers(port), n2.network.who_answers("127.0.0.1", port)) == ("web", "postgres")

        portdrift.stays_quiet(port=port)


def test_node_local_dns_beside_systemd_resolved(shop, n2, portdrift):
    n2.shell("ip link add nodelocaldns up type bridge; ip addr add 169.254.20.10/32 dev nodelocaldns")
    with n2.serve("systemd-resolve", 53, "UDP", "127.0.0.53"):
        shop.start(host_network_pod("node-local-dns", "n2", 53, protocol="UDP", address="169.254.20.10"))
        assert n2.network.who_answers("169.254.20.10", 53, "UDP") == "node-local-dns"

        portdrift.stays_quiet(port=53)
        shop.delete_pod("node-local-dns")


def test_an_undeclared_port_is_one_finding_for_the_workload(shop, n1, n2, port, portdrift):
    shared = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1", "n2"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [shared]}}}
    shop.create(workload("DaemonSet", host_network_pod("exporter", None, port, declared=False, affinity=affinity)))
    until(lambda: n1.who_answers(port) and n2.who_answers(port), "both exporters")

    portdrift.finds("UndeclaredPort", port=port)
    portdrift.stays_quiet(port=port)
    assert len(portdrift.findings(port=port)) == 1


def test_a_declared_port_lies_in_the_ephemeral_range(shop, n2, portdrift):
    shop.start(host_network_pod("ingress", "n2", 44134))

    finding = portdrift.finds("EphemeralOverlap", port=44134)
    assert finding["severity"] == "info"
    assert "ip_local_reserved_ports" in finding["remedy"]

    n2.run("sysctl", "net.ipv4.ip_local_reserved_ports=45000")
    apply_remedy(n2, finding)
    assert n2.shell("sysctl -n net.ipv4.ip_local_reserved_ports").strip() == "44134,45000"
    portdrift.clears(finding)
