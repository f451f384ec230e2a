"""What network plugins and installers wrote on a Node, against the machine."""

import json

from harness.portdrift import text_of
from harness.wait import until

LINKS = {"tunl0": "10.79.0.1", "vxlan.calico": "10.79.0.2", "cilium_host": "10.79.0.3", "flannel.1": "10.79.0.4"}
VTEP_MAC = "02:00:00:00:00:01"


def annotations(address, address6, links, mac, socket):
    return {
        "projectcalico.org/IPv4Address": f"{address}/24",
        "projectcalico.org/IPv6Address": f"{address6}/64",
        "projectcalico.org/IPv4IPIPTunnelAddr": links["tunl0"],
        "projectcalico.org/IPv4VXLANTunnelAddr": links["vxlan.calico"],
        "flannel.alpha.coreos.com/backend-data": json.dumps({"VNI": 1, "VtepMAC": mac}),
        "flannel.alpha.coreos.com/public-ip": address,
        "kubeadm.alpha.kubernetes.io/cri-socket": socket,
        "alpha.kubernetes.io/provided-node-ip": f"{address},{address6}",
        "k3s.io/internal-ip": f"{address},{address6}",
        "network.cilium.io/ipv4-cilium-host": links["cilium_host"],
        "k8s.ovn.org/node-primary-ifaddr": json.dumps({"ipv4": f"{address}/24"}),
    }


def annotate(node, values):
    node.lab.api.patch("nodes", node.name, {"metadata": {"annotations": values}})


def test_each_annotation_is_quiet_when_true_and_found_when_stale(spare, portdrift):
    for vni, (link, address) in enumerate(LINKS.items(), 1):
        spare.shell(f"ip link add {link} type vxlan id {vni} dstport 8472; ip addr add {address}/32 dev {link}")
    spare.shell(f"ip link set flannel.1 address {VTEP_MAC}")
    true = annotations(spare.address, spare.address6, LINKS, VTEP_MAC, "unix:///var/run/containerd/containerd.sock")
    elsewhere = dict.fromkeys(LINKS, "10.79.9.9")
    stale = annotations("10.77.0.99", "fd77::99", elsewhere, "02:00:00:00:00:99", "/var/run/dockershim.sock")

    def reported():
        text = "\n".join(map(text_of, portdrift.findings(node=spare.name, kind="NodeAnnotationStale")))
        return {key for key in true if key in text}

    def all_are_reported():
        # A kubelet without a cloud provider removes `provided-node-ip` whenever it writes the node's status.
        annotate(spare, stale)
        assert set(stale) - reported() == set()
        return True

    try:
        annotate(spare, true)
        # A node with a cilium_host link is expected to have Cilium's agent too.
        portdrift.stays_quiet(despite="cilium", node=spare.name, kind="NodeAnnotationStale")

        until(all_are_reported, "every stale annotation", within=60)

        # Behind NAT, flannel is told to publish an address that the node does not have.
        public_ip = "flannel.alpha.coreos.com/public-ip"
        annotate(spare, true | {public_ip: "192.0.2.7", f"{public_ip}-overwrite": "192.0.2.7"})
        until(lambda: not reported(), "the findings to leave", within=30)
    finally:
        annotate(spare, dict.fromkeys(true))
        spare.shell("; ".join(f"ip link del {link}" for link in LINKS))


def test_the_nodes_internal_ip_has_left_the_machine(lab, spare, portdrift):
    def internal_ips():
        return [each["address"] for each in lab.api.read("nodes", spare.name)["status"]["addresses"]]

    lease, kubelet = spare.address.replace(".0.1", ".0.11"), f"{spare.name}/kubelet"
    spare.shell(f"ip addr add {lease}/32 dev eth0")
    lab.command("restart", kubelet, f"--node-ip={lease}")
    try:
        until(lambda: lease in internal_ips(), "the kubelet to publish the address")

        spare.shell(f"ip addr del {lease}/32 dev eth0")
        assert lab.hub.network.who_answers(lease, 10250) is None

        def complaints():
            findings = portdrift.findings(node=spare.name, kind="NodeAnnotationStale")
            return [finding for finding in findings if "InternalIP" in text_of(finding) and lease in text_of(finding)]

        [finding] = until(complaints, "a finding about the InternalIP", within=60)
    finally:
        lab.command("restart", kubelet)
    portdrift.clears(finding)
