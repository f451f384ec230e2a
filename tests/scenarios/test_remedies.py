"""A remedy acts only on the node, the process and the pod that it was printed for."""

from harness.manifests import host_network_pod, pod, workload
from harness.portdrift import REFUSAL, apply_remedy, run_remedy
from harness.portmap import PortmapRules
from harness.wait import until


def test_a_groups_fix_stops_only_the_holder_on_its_own_node(shop, n1, n2, port, portdrift):
    both = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1", "n2"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [both]}}}
    with n1.serve("legacy", port), n2.serve("legacy", port):
        shop.create(workload("DaemonSet", host_network_pod("edge", None, port, affinity=affinity)))
        for node in ("n1", "n2"):
            portdrift.finds("PortSquatted", node=node, port=port)
        [group] = portdrift.drift(kind="PortSquatted", port=port)["groups"]

        assert run_remedy(n2, group["remedy"]) == f"{REFUSAL}: this is not n1, or it has rebooted.\n"

        until(lambda: (n2.who_answers(port) or "").startswith("edge-"), "the pod on n2 to get its port")
        assert n1.who_answers(port) == "legacy"
        # Pasted again, it leaves alone whatever has the port or the pid by now.
        assert run_remedy(n2, group["remedy"]).count(REFUSAL) == 2
        assert n2.who_answers(port).startswith("edge-")


def test_a_pod_that_was_made_again_is_not_deleted(shop, n2, port, portdrift):
    shop.start(pod("web", "n2", port))
    PortmapRules.of(n2, port).remove()
    finding = portdrift.finds("MissingMapping", port=port)
    apply_remedy(n2, finding)
    shop.start(pod("web", "n2", port))

    assert REFUSAL in run_remedy(n2, finding["remedy"])

    assert n2.who_answers(port) == "web"
