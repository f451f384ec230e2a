"""Churn in pods, Services and firewall rules raises no false finding and leaks nothing, with the probes on.

--soak-minutes sets the length.
"""

import contextlib
import itertools
import time

import pytest

from harness.api import ApiError
from harness.manifests import host_network_pod, pod, service, workload
from harness.portdrift import CONTROLLER_ON_N1, Portdrift
from harness.wait import until

pytestmark = pytest.mark.full
MEMORY_SLACK_KIB, DESCRIPTOR_SLACK = 4096, 8
# An allow-list, a rate limit and a drop of invalid packets: what is meant, and no finding.
FIREWALL = """
iptables -w -I FORWARD -m conntrack --ctstate INVALID -j DROP
iptables -w -I INPUT -p tcp --dport 9100 ! -s 10.77.0.0/24 -j DROP
iptables -w -I FORWARD -p udp -m limit --limit 1000/s -j ACCEPT
nft add table inet guard
nft add set inet guard banned '{ type ipv4_addr; flags timeout; }'
nft add chain inet guard in '{ type filter hook prerouting priority -150; }'
nft add rule inet guard in ip saddr @banned drop
"""


@pytest.fixture(scope="module")
def portdrift(lab):
    return Portdrift(lab).install(*CONTROLLER_ON_N1, "--set=probe.enabled=true")


def job(name, port):
    spec = pod(name, "n1", port, restartPolicy="Never")["spec"]
    spec["containers"][0]["command"] = ["sleep", "2"]
    spec = {"template": {"spec": spec}, "ttlSecondsAfterFinished": 10}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def footprints(lab):
    """Heap in KiB and open descriptors, for each portdrift process."""
    script = """for pid in $(pgrep -x portdrift -a | awk '$3 != "alive" {print $1}'); do
        echo $pid $(awk '/RssAnon/ {print $2}' /proc/$pid/status) $(ls /proc/$pid/fd | wc -l)
    done"""
    lines = [(node, line.split()) for node in ("n1", "n2") for line in lab.node(node).shell(script).splitlines()]
    return {(node, pid): (int(heap), int(descriptors)) for node, (pid, heap, descriptors) in lines}


def test_soak(lab, planted, pytestconfig):
    shop, seconds = planted.shop, 60 * pytestconfig.getoption("--soak-minutes")
    shop.start(workload("Deployment", pod("api", None, 9000)))
    shop.start(workload("Deployment", pod("dns", "n2", 9001, protocol="UDP"), strategy={"type": "Recreate"}))
    shop.start(workload("DaemonSet", host_network_pod("exporter", None, 9100)))
    shop.start(workload("Deployment", pod("cache", "n2", 9002)))

    shop.create(service("api", "api", 80, 30900))
    shop.create(service("cache", "cache", 80, 30902, externalTrafficPolicy="Local"))
    shop.create(service("switched", "api", 80, 30903, externalIPs=["10.77.0.200"]))
    lab.node("n2").shell(FIREWALL)

    def replace_service(turn):
        with contextlib.suppress(ApiError):  # the first time there is none
            lab.api.delete("services", "passing", shop.name)
        shop.create(service("passing", "api", 80, 31000 + turn % 50))

    def switch_service(turn):
        app = ("api", "cache", "nothing")[turn // len(changes) % 3]
        lab.api.patch("services", "switched", {"spec": {"selector": {"app": app}}}, shop.name)

    def force_delete(app):
        with contextlib.suppress(ApiError):  # it may be gone already
            for victim in shop.pods(app):
                lab.api.delete("pods", victim["metadata"]["name"], shop.name, force=True)

    changes = [
        lambda _: shop.roll("deployments", "api"),
        lambda _: shop.roll("daemonsets", "exporter"),
        lambda _: force_delete("cache"),
        lambda turn: shop.create(job(f"job-{turn}", 9003)),
        lambda _: shop.roll("deployments", "dns"),
        replace_service,
        switch_service,
        lambda turn: lab.node("n2").shell(f"nft add element inet guard banned '{{ 192.0.2.{turn % 250} timeout 1m }}'"),
    ]
    started, warm = time.monotonic(), None
    for turn, change in enumerate(itertools.cycle(changes)):
        change(turn)
        planted.stays_alone(3)
        elapsed = time.monotonic() - started
        if not warm and elapsed > seconds / 3:
            warm = footprints(lab)
        if elapsed > seconds:
            break

    until(lambda: lab.node("n2").who_answers(9002), "the last pod to serve")
    planted.recovers()
    final = footprints(lab)
    print(f"(heap KiB, descriptors) after a third: {warm}; at the end: {final}")
    assert len(final) == 3 and final.keys() == warm.keys(), "two agents and a controller, none restarted"
    for process, (heap, descriptors) in final.items():
        assert heap <= warm[process][0] + MEMORY_SLACK_KIB
        assert descriptors <= warm[process][1] + DESCRIPTOR_SLACK
