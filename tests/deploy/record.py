"""Records the README's example snapshot and picture from a lab with planted faults. tests/record runs this."""

from deploy.browser import chromium, page_url
from deploy.drifting import await_planted, plant
from harness.lab import REPOSITORY, Lab, running_lab
from harness.manifests import pod, service, workload
from harness.namespace import Namespace
from harness.portdrift import DEFAULT_GRACE, Portdrift, cli


def leave_a_ghost_port(lab: Lab, shop: Namespace) -> None:
    lab.restart_scheduler(lossy=True)
    template = pod("ingress", "n2", 8080, labels={"lab/lose-delete": "true"})
    shop.start(workload("Deployment", template, strategy={"type": "Recreate"}))
    shop.roll("deployments", "ingress")
    shop.refusal("ingress")


def mistype_a_selector(shop: Namespace) -> None:
    shop.start(workload("Deployment", pod("api", "n2")))
    shop.start(workload("Deployment", pod("web", "n1")))
    shop.create(service("api", "apii", 80))


def let_bridged_traffic_skip_nat(lab: Lab, shop: Namespace) -> None:
    shop.create(service("web", "web", 80))
    lab.node("n1").run("sysctl", "-w", "net.bridge.bridge-nf-call-iptables=0")


def record(lab: Lab) -> None:
    portdrift, shop = Portdrift(lab, DEFAULT_GRACE).install(), Namespace(lab, "shop")
    mistype_a_selector(shop)
    plant(lab, shop, shadowed="nginx")
    leave_a_ghost_port(lab, shop)
    await_planted(portdrift)
    let_bridged_traffic_skip_nat(lab, shop)
    for kind in "SchedulerStalePorts", "PodNetworkBroken":
        portdrift.finds(kind, within=180)

    snapshot = cli(lab.hub, "snapshot")
    snapshot.check_returncode()
    (REPOSITORY / "examples/lab-snapshot.json").write_text(snapshot.stdout)

    with chromium(lab) as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(page_url(portdrift))
        page.locator(".row[open] > summary").click()
        page.locator("summary", has_text="LeakedMapping").click()
        page.mouse.move(0, 0)
        page.screenshot(path=REPOSITORY / "docs/images/page.png", full_page=True)


if __name__ == "__main__":
    with running_lab("record") as running:
        record(running)
