"""A node on which no sandbox starts."""

import secrets

from harness.manifests import pod
from harness.portdrift import apply_remedy, text_of
from harness.trace import planted
from harness.wait import until

LEASES = "/var/lib/cni/networks/lab"
DEAD = "dead"


def lease(node, address, sandbox, written="1 hour ago"):
    node.shell(rf"printf '{sandbox}\r\neth0' >{LEASES}/{address}; touch -d '{written}' {LEASES}/{address}")


def leases(node, prefix):
    return {name for name in node.run("ls", LEASES).stdout.split() if name.startswith(prefix)}


def test_every_address_is_leased_to_a_dead_sandbox(shop, spare, port, portdrift):
    """harvester/harvester#7471"""
    running = shop.start(pod("running", spare.name))["status"]["podIP"]
    live_sandbox = spare.run("head", "-n1", f"{LEASES}/{running}").stdout.strip()
    prefix = running.rsplit(".", 1)[0] + "."
    fill = rf"""
        for host in $(seq 2 254); do
            [ -e {LEASES}/{prefix}$host ] || printf '{DEAD}%060x\r\neth0' $host >{LEASES}/{prefix}$host
        done
        touch -d '1 hour ago' {LEASES}/{prefix}*
    """
    reused, starting, held = sorted({f"{prefix}{host}" for host in range(251, 255)} - {running})[:3]
    undo = f"ip netns del forgotten; grep -l ^{DEAD} {LEASES}/* | xargs -r rm; rm -f {LEASES}/{reused}"
    with planted(spare, fill, undo):
        shop.create(pod("web", spare.name, port))

        def quotes_the_error():
            finding = portdrift.finds("LeakedAddress", node=spare.name, severity="critical")
            return "no IP addresses available" in text_of(finding) and finding

        finding = until(quotes_the_error, "the finding to quote the kubelet")
        assert (spare.who_answers(port), finding["pod"]["name"]) == (None, "web")
        assert "252 address leases" in finding["summary"]
        portdrift.stays_quiet(portdrift.grace + 3, node=spare.name, kind="PodNetworkBroken")

        # Three of these leases come into use before the fix runs.
        lease(spare, reused, live_sandbox)
        lease(spare, starting, DEAD + secrets.token_hex(30), written="now")
        spare.shell(f"ip netns add forgotten; ip -n forgotten address add {held}/32 dev lo")
        apply_remedy(spare, finding)

        kept = leases(spare, prefix)
        assert {running, reused, starting, held} <= kept and len(kept) <= 5
        until(lambda: spare.who_answers(port) == "web", "the waiting pod to start")
    portdrift.clears(finding, within=90)


def test_the_bridge_keeps_an_old_range(shop, spare, port, portdrift):
    """flannel-io/flannel#844"""
    gateway = shop.start(pod("first", spare.name))["status"]["podIP"].rsplit(".", 1)[0] + ".1/24"
    shop.delete_pod("first")
    old = "10.79.0.1/24"
    fault = f"ip address del {gateway} dev cni0; ip address add {old} dev cni0"
    with planted(spare, fault, f"ip address del {old} dev cni0; ip address add {gateway} dev cni0"):
        shop.create(pod("web", spare.name, port))

        finding = portdrift.finds("PodNetworkBroken", within=120, namespace=shop.name)
        assert f'"cni0" already has an IP address different from {gateway}' in finding["summary"]
        assert (spare.who_answers(port), finding["confidence"]) == (None, "confirmed")
        assert [each["id"] for each in portdrift.alarms(node=spare.name)] == [finding["id"]]

        apply_remedy(spare, finding)
        until(lambda: spare.who_answers(port) == "web", "the waiting pod to start")
    portdrift.clears(finding)
