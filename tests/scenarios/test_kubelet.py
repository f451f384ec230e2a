"""The kubelet and the runtime against the API."""

from contextlib import contextmanager

import pytest

from harness.manifests import pod
from harness.portdrift import cli, text_of
from harness.wait import throughout, until


@contextmanager
def hung_kubelet(node):
    node.lab.command("freeze", f"{node.name}/kubelet")
    try:
        yield
    finally:
        node.lab.command("thaw", f"{node.name}/kubelet")


def test_a_force_deleted_pod_runs_on_under_a_hung_kubelet(lab, shop, spare, port, portdrift):
    shop.start(pod("old", spare.name, port))

    with hung_kubelet(spare):
        shop.delete_pod("old", force=True)
        shop.create(pod("web", spare.name, port))
        assert spare.who_answers(port) == "old"

        orphan = portdrift.finds("OrphanSandbox", within=120, node=spare.name)
        assert orphan["severity"] == "critical", "its port is wanted"
        assert f"{shop.name}/old" in text_of(orphan)
        assert portdrift.alarms(node=spare.name) == [orphan], "one cause is one finding"

        silent = portdrift.finds("KubeletSilent", within=120, node=spare.name)
        assert silent["severity"] == "info"
        assert portdrift.findings(node=spare.name, kind="AgentSilent") == [], "the agent still answers"

        def is_still_shown():
            assert [each["id"] for each in portdrift.alarms(node=spare.name)] == [orphan["id"]]

        throughout(2 * portdrift.grace, is_still_shown)

    portdrift.clears(orphan, within=60)
    portdrift.clears(silent)


def test_a_force_deleted_pod_is_quiet_under_a_working_kubelet(shop, n2, port, portdrift):
    shop.start(pod("old", "n2", port))

    shop.delete_pod("old", force=True)
    portdrift.stays_quiet(port=port)

    assert n2.who_answers(port) is None
    assert [finding for finding in portdrift.findings(kind="OrphanSandbox") if shop.name in text_of(finding)] == []


def test_the_kubelet_refuses_a_pod_that_was_bound_by_hand(shop, port, portdrift):
    shop.start(pod("holder", "n2", port))
    shop.start(pod("harmless", None, port, protocol="UDP", nodeName="n2"))

    shop.create(pod("web", None, port, nodeName="n2"))
    until(lambda: shop.pods("web")[0]["status"].get("reason") == "NodePorts", "the kubelet to refuse the pod")

    finding = portdrift.finds("KubeletRejectedPod", namespace=shop.name)
    assert (finding["severity"], finding["pod"]["name"]) == ("warning", "web")
    assert portdrift.alarms(namespace=shop.name) == [finding]

    shop.delete_pod("web")
    portdrift.clears(finding)


def test_two_pods_hold_a_port_that_the_scheduler_takes_for_two(lab, shop, n2, port, portdrift):
    """`::` is a wildcard to the kernel, and just another address to the scheduler and the kubelet."""
    shop.start(pod("first", "n2", port, host_ip="::"))
    shop.start(pod("second", "n2", port, host_ip=n2.address6))
    assert lab.hub.network.who_answers(n2.address6, port) == "first"

    finding = portdrift.finds("PortClaimedTwice", port=port)
    assert finding["pod"]["name"] == "second"

    shop.delete_pod("first")
    assert lab.hub.network.who_answers(n2.address6, port) == "second"
    portdrift.clears(finding)


@pytest.mark.full
def test_why_gives_the_kubelets_reason_for_a_pod_that_does_not_run(lab, shop):
    no_image, no_settings = pod("no-image", "n2"), pod("no-settings", "n2")
    no_image["spec"]["containers"][0] |= {"image": "localhost/missing:1", "imagePullPolicy": "Never"}
    no_settings["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "settings"}}]

    def says(manifest, reason):
        name = shop.create(manifest)["metadata"]["name"]
        until(lambda: reason in cli(lab.hub, "why", f"{shop.name}/{name}").stdout, reason)

    says(no_image, "ErrImageNeverPull")
    says(no_settings, 'configmap "settings" not found')
