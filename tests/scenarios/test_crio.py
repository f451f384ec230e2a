"""CRI-O writes hostPort rules itself. These need `crio`, `pinns` and `conmon` on the PATH."""

import re
import shutil

import pytest

from harness.lab import running_lab
from harness.manifests import host_network_pod, pod
from harness.portdrift import Portdrift, apply_remedy

pytestmark = [pytest.mark.full, pytest.mark.skipif(not shutil.which("crio"), reason="crio is not on the PATH")]


@pytest.fixture(scope="module", params=["nftables", "iptables"])
def lab(request):
    with running_lab(f"crio-{request.param}", nodes=1, RUNTIME="crio", PROGRAMS="current", DUAL_STACK="1") as lab:
        if request.param == "iptables":
            # From 1.33 on, it uses iptables only where nft does not work.
            lab.node("n1").run("ln", "-s", "/bin/false", "/run/bin/nft")
            lab.command("restart", "n1/crio")
        Portdrift(lab).install()
        yield lab


def rules_of(node, port):
    """Commands that remove the IPv4 rules of a hostPort, and that put them back."""
    saved = [rule for rule in node.shell("iptables-save -t nat").splitlines() if f' hostport {port}"' in rule]
    if saved:
        [jump] = [rule for rule in saved if rule.startswith("-A KUBE-HOSTPORTS")]
        chain = jump.split()[-1]
        rules = [f"-N {chain}", *(rule for rule in saved if rule.startswith(f"-A {chain} ")), jump]
        return f"iptables -w -t nat -D{jump[2:]}", "; ".join(f"iptables -w -t nat {rule}" for rule in rules)
    table = "ip crio-hostports hostports"
    [element] = re.findall(rf'tcp \. {port} comment "\w+" : [\d.]+ \. \d+', node.shell(f"nft list map {table}"))
    return f"nft 'delete element {table} {{ tcp . {port} }}'", f"nft 'add element {table} {{ {element} }}'"


def test_healthy_pods_are_quiet(lab, shop, n1, port, portdrift):
    shop.start(pod("web", "n1", port))
    shop.start(pod("dns", "n1", port, protocol="UDP", host_ip=n1.address))
    shop.start(host_network_pod("ingress", "n1", port + 1000))
    assert (n1.who_answers(port), n1.who_answers(port, "UDP"), n1.who_answers(port + 1000)) == ("web", "dns", "ingress")
    assert lab.hub.network.who_answers(n1.address6, port) == "web"

    portdrift.stays_quiet()

    report = lab.api.read("portreports", "n1")["status"]
    assert (report["runtime"]["name"], portdrift.gaps("n1")) == ("cri-o", {})
    [web] = [sandbox for sandbox in report["sandboxes"] if sandbox["name"] == "web"]
    assert [each["port"]["number"] for each in web["ports"]] == [port]


def test_a_rule_is_missing(shop, n1, port, portdrift):
    shop.start(pod("web", "n1", port))
    remove, _ = rules_of(n1, port)

    n1.shell(remove)
    assert n1.who_answers(port) is None

    finding = portdrift.finds("MissingMapping", port=port)
    apply_remedy(n1, finding)
    shop.start(pod("web", "n1", port))
    assert n1.who_answers(port) == "web"
    portdrift.clears(finding)


def test_a_rule_leaks(shop, n1, port, portdrift):
    shop.start(pod("old", "n1", port))
    _, put_back = rules_of(n1, port)
    shop.delete_pod("old")

    with n1.serve("nginx", port):
        n1.shell(put_back)
        assert n1.who_answers(port) is None

        finding = portdrift.finds("LeakedMapping", port=port)
        apply_remedy(n1, finding)
        assert n1.who_answers(port) == "nginx"
        portdrift.clears(finding)
