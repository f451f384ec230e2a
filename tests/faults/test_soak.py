"""Rollouts, force deletes and jobs raise no false finding and leak nothing. --soak-minutes sets the length."""

import contextlib
import itertools
import time

import pytest

from harness.api import ApiError
from harness.manifests import host_network_pod, pod, workload
from harness.wait import until

pytestmark = pytest.mark.full
MEMORY_SLACK_KIB, DESCRIPTOR_SLACK = 4096, 8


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
