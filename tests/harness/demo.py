"""The story that tests/demo tells."""

import os

from harness.lab import Lab
from harness.manifests import host_network_pod, pod, workload
from harness.namespace import Namespace
from harness.portdrift import Portdrift, cli
from harness.portmap import PortmapRules


def say(text: str) -> None:
    print(text, flush=True)


def main() -> None:
    lab = Lab(os.environ["LAB_NAME"])
    n1, n2, shop = lab.node("n1"), lab.node("n2"), Namespace(lab, "shop")
    say("\nInstalling the chart, with a grace period of 5 s.")
    lab.restart_scheduler(lossy=True)
    portdrift = Portdrift(lab).install()

    say("\n1. The scheduler misses a pod's deletion during a rollout.")
    template = pod("web", "n1", 8080, labels={"lab/lose-delete": ""})
    shop.start(workload("Deployment", template, strategy={"type": "Recreate"}))
    shop.roll("deployments", "web")
    say(f"   It says: {shop.refusal('web').partition('. ')[0]}")
    say(f"   n1:8080 is answered by {n1.who_answers(8080) or 'nobody'}.")

    say("\n2. A deleted pod's NAT rule stays behind, and a new pod takes the port.")
    shop.start(pod("old-checkout", "n2", 9000))
    rules = PortmapRules.of(n2, 9000)
    shop.delete_pod("old-checkout")
    rules.leak()
    shop.start(pod("checkout", "n2", 9000))
    say(f"   checkout is Ready, and n2:9000 is answered by {n2.who_answers(9000) or 'nobody'}.")

    say("\n3. A host daemon holds the port of a hostNetwork pod.")
    n2.serve("haproxy", 8443)
    shop.start(host_network_pod("ingress", "n2", 8443))
    say(f"   ingress is Ready, and n2:8443 is answered by {n2.who_answers(8443)}.")

    for kind in ("SchedulerStalePorts", "LeakedMapping", "PortSquatted"):
        portdrift.finds(kind)
    say("\n$ portdrift check --grace 5s")
    result = cli(lab.hub, "check", "--grace", "5s")
    say(result.stdout)
    assert result.returncode == 1, result.stderr


if __name__ == "__main__":
    main()
