"""Faults on the way from a node's port to its pod, beside those of drifting.py."""

from harness.lab import Lab
from harness.manifests import pod
from harness.namespace import Namespace
from harness.wait import until

# Each finding's kind and port.
BROKEN_PATHS = {"PortBlocked": 7001, "NothingListening": 7002, "TrafficCaptured": 7003}


def plant_broken_paths(lab: Lab, shop: Namespace) -> None:
    n1, n2 = lab.node("n1"), lab.node("n2")
    walled = shop.start(pod("walled", "n1", 7001))["status"]["podIP"]
    n1.run("iptables", "-w", "-I", "FORWARD", "-d", walled, "-j", "DROP")

    local = pod("local", "n1", 7002)
    local["spec"]["containers"][0]["command"] = ["answer", "local", "tcp/127.0.0.1/80"]
    shop.start(local)

    taker = shop.start(pod("taker", "n2", 7003))["status"]["podIP"]

    def sandboxes() -> list[str]:
        reported = lab.api.read("portreports", "n2")["status"]["sandboxes"]
        return [each["id"] for each in reported if taker in each.get("addresses", [])]

    [sandbox] = until(sandboxes, "the report to list the pod")
    table = f"""table ip cni_hostport {{
        chain hostports {{ tcp dport 7003 dnat to {taker}:80 comment "{sandbox}"; }}
        chain prerouting {{ type nat hook prerouting priority -100; jump hostports; }}
    }}"""
    n2.run("nft", table)
