"""The real ufw, firewalld and Docker, and kube-proxy's IPVS mode, on a packet's way."""

from harness.manifests import pod, service
from harness.portdrift import apply_remedy
from harness.trace import assert_delivered, broken_hop, trace
from harness.wait import until

FIREWALLD_CONF = "/etc/firewalld/firewalld.conf"


def blocks_and_is_repaired(guest, port, portdrift, quoted, command):
    until(lambda: guest.who_answers(port) is None, "the firewall to close the port")
    finding = portdrift.finds("PortBlocked", port=port)
    hop = broken_hop(trace(guest.lab.hub, f"vm:{port}"))
    assert hop["step"] == "firewall" and quoted in hop["detail"], hop
    assert command in finding["remedy"]

    guest.shell(finding["remedy"])
    assert guest.who_answers(port) == "web"
    assert_delivered(trace(guest.lab.hub, f"vm:{port}"))
    portdrift.clears(finding)


def test_ufw_drops_routed_traffic_though_the_port_is_allowed(shop, guest, port, portdrift):
    shop.start(pod("web", "vm", port))
    exception = f"-p tcp -m conntrack --ctorigdst {guest.address} --ctorigdstport {port} -j ACCEPT"
    with guest.undoing(f"ufw --force reset; iptables -P FORWARD ACCEPT; iptables -D FORWARD {exception}"):
        guest.shell(f"ufw allow 22,10250,{port}/tcp; ufw --force enable")
        blocks_and_is_repaired(guest, port, portdrift, "-P FORWARD DROP", exception)


def test_firewalld_refuses_ports_that_it_did_not_forward_and_the_kubelets(shop, guest, port, portdrift):
    shop.start(pod("web", "vm", port))
    strict = f"sed -i 's/^StrictForwardPorts=.*/StrictForwardPorts=yes/' {FIREWALLD_CONF}"
    with guest.undoing(f"{strict.replace('yes', 'no')}; rm -f /etc/firewalld/zones/*"):
        guest.shell(strict)
        with guest.unit("firewalld"):
            kubelet = portdrift.finds("PortBlocked", port=10250)
            assert kubelet["severity"] == "critical" and "--zone=public --add-port=10250/tcp" in kubelet["remedy"]
            apply_remedy(guest, kubelet)
            guest.lab.kubectl("-n", shop.name, "logs", "web")
            portdrift.clears(kubelet)

            # The only switch opens every translated port, so it is explained and not run.
            assert guest.who_answers(port) is None
            finding = portdrift.finds("PortBlocked", port=port)
            assert "nft inet firewalld/" in broken_hop(trace(guest.lab.hub, f"vm:{port}"))["detail"]
            assert "StrictForwardPorts" in finding["remedy"]
            assert all(line.startswith("#") for line in finding["remedy"].splitlines())

            guest.shell(f"{strict.replace('yes', 'no')}; firewall-cmd --reload")
            assert guest.who_answers(port) == "web"
            portdrift.clears(finding)


def test_under_ipvs_a_host_port_in_another_table_takes_a_cluster_ip(shop, guest, port, portdrift):
    """kubernetes/kubernetes#66103. The second table is that of portmap's nftables back end, rebuilt."""
    with guest.undoing("nft delete table ip cni_hostport"):
        try:
            guest.set_proxy_mode("ipvs")
            shop.start(pod("dns", "n1"))
            cluster_ip = shop.create(service("dns", "dns", port))["spec"]["clusterIP"]
            taker = shop.start(pod("web", "vm", port))["status"]["podIP"]
            until(lambda: guest.who_answers_inside(cluster_ip, port) == "dns", "the Service to work")
            portdrift.stays_quiet(port=port)

            sandboxes = guest.lab.api.read("portreports", "vm")["status"]["sandboxes"]
            sandbox = next(each["id"] for each in sandboxes if taker in each.get("addresses", []))
            hooks = [
                f"chain {hook} {{ type nat hook {hook} priority -100; fib daddr type local jump hostports; }}"
                for hook in ("prerouting", "output")
            ]
            rules = f'chain hostports {{ tcp dport {port} dnat to {taker}:80 comment "{sandbox}"; }}'
            guest.run("nft", "-f", "-", stdin="\n".join(["table ip cni_hostport {", rules, *hooks, "}\n"]))
            assert guest.who_answers_inside(cluster_ip, port) == "web"

            finding = portdrift.finds("TrafficCaptured", port=port)
            assert finding["severity"] == "critical" and f"Service {shop.name}/dns" in finding["summary"]
        finally:
            guest.set_proxy_mode("iptables")
