"""The scenario of a frozen kube-proxy, which is the same in each of its modes."""

from collections.abc import Callable

from harness.lab import Host
from harness.manifests import pod, service
from harness.namespace import Namespace
from harness.portdrift import Portdrift, text_of
from harness.wait import until

MOVED, ADDED, DELETED, UNTOUCHED = 30180, 30181, 30182, 30183


def check_frozen_proxy(
    portdrift: Portdrift, shop: Namespace, node: Host, mode: str, signal: Callable[[str], object]
) -> None:
    """kubernetes/kubernetes#61005. `signal` sends STOP or CONT to the kube-proxy of `node`."""
    shop.start(pod("old", "n1"))
    shop.start(pod("new", "n1"))
    for name, port in ("moved", MOVED), ("deleted", DELETED), ("untouched", UNTOUCHED):
        shop.create(service(name, "old", 80, port))
        until(lambda: node.who_answers(port) == "old", f"the NodePort {port} to work")  # noqa: B023
    signal("STOP")
    try:
        shop.api.patch("services", "moved", {"spec": {"selector": {"app": "new"}}}, shop.name)
        shop.create(service("added", "new", 80, ADDED))
        shop.api.delete("services", "deleted", shop.name)
        assert [node.who_answers(port) for port in (MOVED, ADDED, DELETED)] == ["old", None, "old"]

        def names_all() -> str:
            text = text_of(portdrift.finds("ProxyStale", 180))
            assert all(str(port) in text for port in (MOVED, ADDED, DELETED)), text
            return text

        text = until(names_all, "the three NodePorts to be named", 240)
        [finding] = portdrift.alarms()
        assert finding["node"] == node.name and f"the {mode} rules" in text and str(UNTOUCHED) not in text
    finally:
        signal("CONT")
    until(lambda: node.who_answers(MOVED) == node.who_answers(ADDED) == "new", "kube-proxy to catch up")
    portdrift.clears(finding, 90)
    for name in "moved", "added", "untouched":
        shop.api.delete("services", name, shop.name)
