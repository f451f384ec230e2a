"""A full conntrack table. Its limit belongs to the whole machine, so only the guest's may be filled."""

from harness.manifests import pod
from harness.portdrift import apply_remedy
from harness.trace import assert_delivered, broken_hop, trace
from harness.wait import throughout, until

LIMIT = "net.netfilter.nf_conntrack_max"
CONNECTIONS, CLIENT = 2000, "192.0.2.1"


def test_the_table_fills_up(lab, guest, shop, port, portdrift):
    def setting(name):
        return int(guest.run("sysctl", "-n", name).stdout)

    def reported():
        return lab.api.read("portreports", "vm")["status"].get("conntrackPressure")

    shop.start(pod("web", "vm", port))
    # The kernel never evicts an established connection to make room.
    entry = f"-I -p tcp -s {CLIENT} -d 192.0.2.2 --dport 80 --state ESTABLISHED -u SEEN_REPLY,ASSURED -t 3600 --sport"
    entries = "".join(f"{entry} {10000 + number}\n" for number in range(CONNECTIONS))

    with guest.undoing(f"sysctl -w {LIMIT}={setting(LIMIT)}; conntrack -D -s {CLIENT}"):
        guest.run("conntrack", "--load-file", "-", stdin=entries)
        assert reported() is None
        limit = setting("net.netfilter.nf_conntrack_count") * 100 // 94
        guest.run("sysctl", "-w", f"{LIMIT}={limit}")

        warning = portdrift.finds("ConntrackFull", node="vm")
        assert (warning["severity"], guest.who_answers(port)) == ("warning", "web")
        assert_delivered(trace(lab.hub, f"vm:{port}"))

        def keeps_its_level_while_connections_come():
            assert guest.who_answers(port) == "web"
            assert reported() == {"level": "nearlyFull", "limit": limit}

        throughout(10, keeps_its_level_while_connections_come)

        guest.run("sysctl", "-w", f"{LIMIT}={CONNECTIONS}")
        until(lambda: guest.who_answers(port) is None and reported()["level"] == "dropping", "a dropped connection")

        critical = portdrift.finds("ConntrackFull", node="vm", severity="critical")
        assert critical["id"] == warning["id"]
        assert {"namespace": shop.name, "name": "web"} in [each.get("pod") for each in critical["affects"]]
        assert guest.who_answers(port) is None
        assert broken_hop(trace(lab.hub, f"vm:{port}"))["step"] == "conntrack"

        apply_remedy(guest, critical)
        assert (setting(LIMIT), guest.who_answers(port)) == (2 * CONNECTIONS, "web")
        portdrift.clears(critical)
