"""hostPort rules that outlive their pod, or that traffic does not reach."""

import json

from harness.manifests import pod
from harness.portdrift import apply_remedy, text_of
from harness.portmap import PortmapRules, without_portmap
from harness.wait import throughout, until


def test_a_leaked_rule_that_hurts_nobody_is_a_warning(shop, n2, port, portdrift):
    shop.start(pod("old", "n2", port))
    rules = PortmapRules.of(n2, port)
    shop.delete_pod("old")
    rules.leak()

    finding = portdrift.finds("LeakedMapping", port=port)
    assert (finding["severity"], finding["pod"]) == ("warning", None)

    apply_remedy(n2, finding)
    portdrift.clears(finding)


def test_a_leaked_rule_delivers_to_a_stranger(shop, n2, port, portdrift):
    old = shop.start(pod("old", "n2", port))
    stranger = shop.start(pod("payroll", "n2"))
    rules = PortmapRules.of(n2, port)
    shop.delete_pod("old")

    # As if the address had been given out again.
    rules.retarget(old["status"]["podIP"], stranger["status"]["podIP"])
    rules.leak()
    assert n2.who_answers(port) == "payroll"

    finding = portdrift.finds("LeakedMapping", port=port)
    assert finding["severity"] == "critical"
    assert f"{shop.name}/payroll" in text_of(finding)

    apply_remedy(n2, finding)
    assert n2.who_answers(port) is None
    portdrift.clears(finding)


def test_only_the_ipv6_rule_leaks(lab, shop, n2, port, portdrift):
    shop.start(pod("old", "n2", port))
    rules = PortmapRules.of(n2, port, ipv6=True)
    shop.delete_pod("old")

    rules.leak()
    shop.start(pod("web", "n2", port))
    assert (n2.who_answers(port), lab.hub.network.who_answers(n2.address6, port)) == ("web", None)

    finding = portdrift.finds("LeakedMapping", port=port, severity="critical")
    assert finding["port"]["address"] == "::"

    apply_remedy(n2, finding)
    assert lab.hub.network.who_answers(n2.address6, port) == "web"
    portdrift.clears(finding)


def test_only_the_ipv6_rule_is_missing(lab, shop, n2, port, portdrift):
    shop.start(pod("web", "n2", port))
    rules = PortmapRules.of(n2, port, ipv6=True)

    rules.remove()
    assert (n2.who_answers(port), lab.hub.network.who_answers(n2.address6, port)) == ("web", None)

    finding = portdrift.finds("MissingMapping", port=port)

    rules.restore()
    portdrift.clears(finding)


def test_host_ports_on_one_address_are_quiet(lab, shop, n2, port, portdrift):
    shop.create(pod("four", "n2", port, protocol="UDP", host_ip="0.0.0.0"))
    shop.create(pod("six", "n2", port, host_ip=n2.address6))
    shop.create(pod("local", "n2", port, host_ip="127.0.0.1"))
    shop.create(pod("outer", "n2", port, host_ip=n2.address))
    for app in ("four", "six", "local", "outer"):
        shop.ready_pod(app)
    assert (n2.who_answers(port), n2.who_answers(port, "UDP")) == ("outer", "four")
    assert lab.hub.network.who_answers(n2.address6, port) == "six"
    assert n2.network.who_answers("127.0.0.1", port) == "local"

    portdrift.stays_quiet(port=port)


def test_an_earlier_rule_keeps_traffic_from_the_host_port(lab, shop, n2, port, portdrift):
    shop.start(pod("web", "n2", port))
    exemption = f"PREROUTING -p tcp --dport {port} -j ACCEPT"
    add, remove = (f"iptables -w -t nat {verb} {exemption}" for verb in ("-I", "-D"))
    if lab.setting("PORTMAP") == "nftables":
        # portmap rewrites its other chains whenever a pod starts.
        chain = "ip cni_hostport hostports"
        add = f"nft insert rule {chain} tcp dport {port} accept"
        remove = (
            f"nft delete rule {chain} handle $(nft -a list chain {chain} | sed -n 's/.* {port} accept # handle//p')"
        )

    n2.shell(add)
    assert n2.who_answers(port) is None

    finding = portdrift.finds("MissingMapping", port=port)

    n2.shell(remove)
    assert n2.who_answers(port) == "web"
    portdrift.clears(finding)


def test_a_firewall_reload_flushes_the_nat_table(shop, spare, port, portdrift):
    """kubernetes/kubernetes#93091"""
    ports = {"web": port, "api": port + 5000, "db": port + 10000}
    for app, number in ports.items():
        shop.create(pod(app, spare.name, number))
    for app in ports:
        shop.ready_pod(app)

    in_nftables = spare.lab.setting("PORTMAP") == "nftables"
    spare.shell("nft flush ruleset" if in_nftables else "iptables -w -t nat -F; iptables -w -t nat -X")
    # kube-proxy writes its rules again after a reload, and portmap does not.
    spare.lab.command("restart", f"{spare.name}/proxy")
    assert spare.who_answers(port) is None

    findings = [portdrift.finds("MissingMapping", port=number) for number in ports.values()]
    assert [finding["pod"]["name"] for finding in findings] == list(ports)
    assert all("flush" in text_of(finding) for finding in findings)
    [group] = [each for each in portdrift.drift(node=spare.name)["groups"] if each["id"] == findings[0]["group"]]
    assert (group["findings"], group["pods"], group["nodes"]) == (3, 3, 1)
    assert {finding["group"] for finding in findings} == {group["id"]}

    def events():
        missing = shop.api.items("events", fields="reason=MissingMapping")
        on_node = [each for each in missing if each["involvedObject"]["name"] == spare.name]
        return on_node + [each for each in missing if each["metadata"]["namespace"] == shop.name]

    def are_one():
        assert len(events()) == 1

    until(events, "an Event")
    throughout(3, are_one)

    for app in ports:
        shop.delete_pod(app)
    shop.start(pod("web", spare.name, port))
    assert spare.who_answers(port) == "web"
    for finding in findings:
        portdrift.clears(finding)


def test_portmap_is_not_in_the_cni_chain(shop, spare, port, portdrift):
    """kubernetes/kubernetes#23920"""
    with without_portmap(spare):
        shop.start(pod("web", spare.name, port))
        assert spare.who_answers(port) is None

        finding = portdrift.finds("MissingMapping", port=port)
        assert "portmap is not in" in finding["summary"]
        shop.delete_pod("web")

    shop.start(pod("web", spare.name, port))
    assert spare.who_answers(port) == "web"
    portdrift.clears(finding)


def test_a_rule_that_cannot_be_decoded_is_a_gap_and_no_finding(shop, spare, port, portdrift):
    web = shop.start(pod("web", spare.name, port))
    target = f"{web['status']['podIP']}:80"
    odd = f"PREROUTING -p tcp -m u32 --u32 '0>>22&0x3C@0&0xFFFF={port}' -j DNAT --to-destination {target}"
    spare.shell(f"iptables -w -t nat -I {odd}")
    try:
        PortmapRules.of(spare, port).remove()
        assert spare.who_answers(port) == "web"

        until(lambda: "u32" in str(portdrift.gaps(spare.name)), "a gap that names the match", within=30)
        [source] = portdrift.gaps(spare.name)
        portdrift.stays_quiet(despite=source, port=port)
        shop.delete_pod("web")
    finally:
        spare.shell(f"iptables -w -t nat -D {odd}")


def test_a_finding_that_an_undecoded_rule_hides_is_kept(shop, spare, port, portdrift):
    shop.start(pod("web", spare.name, port))
    rules = PortmapRules.of(spare, port)
    rules.remove()
    finding = portdrift.finds("MissingMapping", port=port)

    odd = "PREROUTING -p tcp -m u32 --u32 '0>>22&0x3C@0&0xFFFF=9' -j DNAT --to-destination 10.78.0.9:80"
    spare.shell(f"iptables -w -t nat -I {odd}")
    try:
        assert spare.who_answers(port) is None

        gap = portdrift.loses_sight_of(finding)
        assert gap["node"] == spare.name and "u32" in gap["reason"]
        throughout(8, lambda: portdrift.keeps(finding))
        rules.restore()
    finally:
        spare.shell(f"iptables -w -t nat -D {odd}")

    assert spare.who_answers(port) == "web"
    portdrift.clears(finding)


def test_a_static_pod_is_matched_with_its_mirror(shop, n2, port, portdrift):
    manifest, path = pod("static", None, port), f"/etc/kubernetes/manifests/{shop.name}.json"
    manifest["metadata"]["namespace"] = shop.name
    n2.run("tee", path, stdin=json.dumps(manifest))
    try:
        shop.ready_pod("static")
        assert n2.who_answers(port) == "static-n2"
        portdrift.stays_quiet(port=port)
        assert portdrift.findings(namespace=shop.name) == []

        PortmapRules.of(n2, port).remove()
        finding = portdrift.finds("MissingMapping", port=port)
        assert finding["pod"] == {"namespace": shop.name, "name": "static-n2"}
    finally:
        n2.run("rm", path)
    portdrift.clears(finding)
