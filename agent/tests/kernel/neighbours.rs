//! The rules of Podman, OVN-Kubernetes and firewalld, which a healthy node may have and which must leave no gap.

use portdrift_model::Port;

use crate::{
    nftables::nft,
    node::{BACK_ENDS, Node, load_nat},
};

#[test]
#[ignore = "needs root: run tests/run"]
fn a_translation_in_an_inet_table_takes_only_its_own_family() {
    let mut node = Node::new();
    nft(include_str!("rules/netavark.nft"));
    assert_eq!(node.mappings(), ["8030/TCP * > 10.88.0.2:80 Podman P0 O0", "8031/UDP :: > [fd88::2]:53 Podman P0 O0"]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn ovns_maps_are_services() {
    let mut node = Node::new();
    nft(include_str!("rules/ovn-kubernetes.nft"));
    let expected = [
        "22/TCP 10.9.0.1 external  P0 O0",
        "443/TCP 10.9.0.2 external  P0",
        "30053/UDP :: nodeport  P0 O0",
        "30080/TCP * nodeport  P0",
        "30080/TCP * nodeport  P1 O0",
    ];
    assert_eq!(node.mappings(), expected);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_zone_for_some_clients_hides_only_the_ports_that_it_forwards_itself() {
    let mut node = Node::new();
    nft(include_str!("rules/firewalld-sources.nft"));
    let expected = ["8443/TCP * > 10.2.0.2:443 nat_PRE_public P0", "8444/TCP * > 10.2.0.3:443 nat_PRE_policy_any P0"];
    assert_eq!(node.mappings(), expected);
    nft("add rule inet firewalld nat_PRE_work tcp dport 22 dnat ip to 10.2.0.4\n");
    let scan = node.scan();
    assert_eq!([22, 8443].map(|port| scan.knows_mappings(Port::tcp(port))), [false, true]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn newer_firewalld_chooses_zones_in_dispatch_chains() {
    let mut node = Node::new();
    nft(include_str!("rules/firewalld-dispatch.nft"));
    let scan = node.scan();
    assert!(scan.knows_mappings(Port::tcp(8443)), "{:?}", scan.undecoded);
    assert_eq!(scan.mappings.iter().map(|mapping| mapping.port).collect::<Vec<_>>(), [Port::tcp(8443)]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_same_programs_leave_no_gap_in_iptables() {
    let rules = "-A PREROUTING -j OVN-KUBE-ETP
        -A PREROUTING -m addrtype --dst-type LOCAL -j NETAVARK-HOSTPORT-DNAT
        -A PREROUTING -j PREROUTING_ZONES
        -A OVN-KUBE-ETP -d 10.9.0.2 -p tcp --dport 443 -m statistic --mode random --probability 0.5 -j DNAT --to 10.1.0.2
        -A OVN-KUBE-ETP -p tcp -m addrtype --dst-type LOCAL --dport 30080 -j DNAT --to 169.254.0.3:30080
        -A NETAVARK-HOSTPORT-DNAT -p tcp --dport 8030 -j NETAVARK-DN-A
        -A NETAVARK-DN-A -p tcp --dport 8030 -j DNAT --to 10.88.0.2:80
        -A PREROUTING_ZONES -s 10.1.0.0/16 -g PRE_trusted
        -A PREROUTING_ZONES -g PRE_public
        -A PRE_public -p tcp --dport 8443 -j DNAT --to 10.2.0.2:443";
    let expected = [
        "443/TCP 10.9.0.2 external  P0",
        "8030/TCP * > 10.88.0.2:80 Podman P0",
        "8443/TCP * > 10.2.0.2:443 PRE_public P0",
        "30080/TCP * nodeport  P0",
    ];
    for back_end in BACK_ENDS {
        let mut node = Node::new();
        load_nat(&format!("iptables-{back_end}"), rules);
        assert_eq!(node.mappings(), expected, "{back_end}");
    }
}
