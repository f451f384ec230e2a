"""A whole machine, with the programs that people run beside the kubelet, raises no alarm and has no gap."""

from unittest.mock import ANY

import pytest

from guest.containers import container, engine
from harness.guest import deploy
from harness.manifests import host_network_pod, pod, service
from harness.portdrift import cli_json
from harness.wait import until


def is_quiet_and_complete(portdrift):
    portdrift.stays_quiet()
    until(lambda: not portdrift.drift()["coverage"]["gaps"], "no gap", within=10)
    assert portdrift.drift()["coverage"] == {
        "nodes": 2,
        "audited": 2,
        "readInFull": 2,
        "gaps": [],
        "totalGaps": 0,
        "notJudged": [],
        "checked": ANY,
    }


def mappings(lab, port):
    reported = lab.api.read("portreports", "vm")["status"]["mappings"]
    return [each for each in reported if (each["port"]["number"], each["address"]) == (port, "0.0.0.0")]


def test_the_charts_defaults_under_apparmor_and_cgroup_v2(lab, shop, guest, port, portdrift):
    shop.create(host_network_pod("ingress", "vm", port + 1000))
    shop.start(pod("web", "vm", port))
    ingress = shop.ready_pod("ingress")
    shop.create(service("web", "web", 80, node_port=30080))
    assert (guest.who_answers(port), guest.who_answers(port + 1000)) == ("web", "ingress")
    until(lambda: guest.who_answers(30080) == "web", "the NodePort to work")
    assert guest.shell("stat -fc %T /sys/fs/cgroup") == "cgroup2fs\n"
    assert "(enforce)" in guest.shell("cat /proc/$(pgrep -n answer)/attr/current")

    is_quiet_and_complete(portdrift)

    listeners = lab.api.read("portreports", "vm")["status"]["listeners"]
    owners = {each["port"]["number"]: each.get("process", {}) for each in listeners}
    assert (owners[53]["unit"], owners[10250]["unit"]) == ("systemd-resolved.service", "kubelet.service")
    assert owners[port + 1000]["podUid"] == ingress["metadata"]["uid"]
    checked = cli_json(lab.hub, "check", "--grace", "2s")
    assert ([each for each in checked["findings"] if each["severity"] != "info"], checked["coverage"]["gaps"]) == (
        [],
        [],
    )


@pytest.mark.parametrize("name", ["docker", "podman"])
def test_a_containers_published_port_beside_a_host_port(lab, shop, guest, port, portdrift, name):
    shop.start(pod("web", "vm", port))
    with engine(guest, name), container(guest, name, "registry", f"--publish={port + 1000}:80"):
        assert (guest.who_answers(port), guest.who_answers(port + 1000)) == ("web", "registry")

        is_quiet_and_complete(portdrift)
        assert [each["origin"] for each in mappings(lab, port + 1000)] == [{"other": {"name": name.title()}}]


def test_firewalld_with_the_pod_network_trusted_and_a_forwarded_port(lab, shop, guest, port, portdrift):
    shop.start(pod("web", "vm", port))
    forwarded, inner = port + 1000, port + 2000
    zone = "/etc/firewalld/zones/public.xml"
    guest.write(zone, '<zone><service name="ssh"/><port port="10250" protocol="tcp"/><forward/></zone>')
    with guest.undoing(f"rm {zone}"), guest.unit("firewalld.service"), guest.serve("nginx", inner):
        until(lambda: guest.run("firewall-cmd", "--state"), "firewalld to start")
        guest.run("firewall-cmd", "--zone=trusted", "--add-source=10.78.0.0/16")
        guest.run("firewall-cmd", f"--add-forward-port=port={forwarded}:proto=tcp:toport={inner}")
        assert (guest.who_answers(port), guest.who_answers(forwarded), guest.who_answers(inner)) == (
            "web",
            "nginx",
            None,
        )

        is_quiet_and_complete(portdrift)
        assert [each["location"].split("/")[0] for each in mappings(lab, forwarded)] == ["firewalld"]


def test_ufw_that_lets_the_pods_traffic_through(shop, guest, port, portdrift):
    shop.start(pod("web", "vm", port))
    with guest.undoing("ufw --force reset; iptables -P FORWARD ACCEPT"), guest.serve("nginx", port + 1000):
        guest.shell("ufw allow 22,10250/tcp; ufw default allow routed; ufw --force enable")
        assert (guest.who_answers(port), guest.who_answers(port + 1000)) == ("web", None)

        is_quiet_and_complete(portdrift)


def test_apparmors_default_profile_is_a_gap_that_names_the_setting(lab, shop, guest, port, portdrift):
    shop.start(pod("web", "vm", port))
    try:
        # n1 has no AppArmor, and its kubelet would refuse the agent.
        confine = ("--set", "agent.appArmorProfile.type=RuntimeDefault,agent.nodeSelector.kubernetes\\.io/hostname=vm")
        deploy(lab, *confine)

        gaps = until(lambda: "runtime" in (gaps := portdrift.gaps("vm")) and gaps, "a gap for the runtime")
        assert all("agent.appArmorProfile.type" in reason and "k3s" not in reason for reason in gaps.values()), gaps
        assert portdrift.alarms() == []
    finally:
        deploy(lab)
        portdrift.await_full_coverage()


def test_a_host_port_beside_kube_proxy_in_ipvs_mode(shop, guest, port, portdrift):
    shop.start(pod("web", "vm", port))
    shop.create(service("web", "web", 80, node_port=30081))
    try:
        guest.set_proxy_mode("ipvs")
        until(lambda: ":30081 " in guest.shell("ipvsadm -Ln") and guest.who_answers(30081) == "web", "the NodePort")
        assert guest.who_answers(port) == "web"
        # A reading from the moment in which kube-proxy had no rules is a gap or a finding until the node's next turn.
        until(lambda: not (portdrift.gaps("vm") or portdrift.alarms()), "the node's next turn", within=30)

        is_quiet_and_complete(portdrift)
    finally:
        guest.set_proxy_mode("iptables")
