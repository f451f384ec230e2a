//! Native nftables tables, loaded as their programs write them.

use portdrift_model::{Delivery, Hook, Port, SourceName, SourceState};

use crate::node::{Node, PORTMAP_ENTRY, feed, ip, load_nat, portmap, remove};

pub const PORTMAP: &str = include_str!("rules/portmap.nft");
pub const CRIO: &str = include_str!("rules/crio.nft");

pub fn nft(script: &str) {
    feed("nft -f -", script);
}

/// An IPv4 table as its IPv6 twin.
pub fn for_ipv6(table: &str) -> String {
    table.replace(" ip ", " ip6 ").replace("ipv4_addr", "ipv6_addr")
}

fn load_host_ports() {
    nft(&[PORTMAP, &for_ipv6(PORTMAP), CRIO, &for_ipv6(CRIO)].concat());
    nft(r#"add rule ip cni_hostport hostports tcp dport 80 dnat to 10.1.0.2:8080 comment "a"
        add rule ip cni_hostport hostports ip daddr 10.9.0.2 tcp dport 80 dnat to 10.1.0.3:8080 comment "b"
        add rule ip6 cni_hostport hostip_hostports ip6 daddr fd09::1 sctp dport 81 dnat to [fd01::2]:81 comment "c"
        add element ip crio-hostports hostports { udp . 90 comment "HASH1" : 10.1.0.4 . 53 }
        add element ip crio-hostports hostipports { 10.9.0.1 . udp . 90 comment "HASH2" : 10.1.0.5 . 53 }
        add element ip6 crio-hostports hostipports { fd09::2 . tcp . 91 comment "HASH3" : fd01::3 . 80 }
        "#);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn portmaps_rules_and_crios_maps_are_host_ports() {
    let mut node = Node::new();
    load_host_ports();
    let expected = [
        "80/TCP * > 10.1.0.2:8080 pod a P0 O0",
        "80/TCP 10.9.0.2 > 10.1.0.3:8080 pod b P1 O1",
        "81/SCTP fd09::1 > [fd01::2]:81 pod c P0 O0",
        "90/UDP * > 10.1.0.4:53 pod HASH1 P1 O1",
        "90/UDP 10.9.0.1 > 10.1.0.5:53 pod HASH2 P0 O0",
        "91/TCP fd09::2 > [fd01::3]:80 pod HASH3 P0 O0",
    ];
    assert_eq!(node.mappings(), expected);
    assert_eq!(node.scan().state(SourceName::IptablesNft), SourceState::Absent);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn each_suggested_removal_deletes_its_own_rule_and_no_other() {
    let mut node = Node::new();
    load_host_ports();
    let targets = |node: &mut Node| node.scan().mappings.iter().map(|mapping| mapping.target).collect::<Vec<_>>();
    let mut left = node.scan().mappings;
    assert_eq!(left.len(), 6);
    while let Some(mapping) = left.pop() {
        remove(&mapping);
        assert_eq!(targets(&mut node), left.iter().map(|mapping| mapping.target).collect::<Vec<_>>());
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_dormant_table_takes_no_packet() {
    let mut node = Node::new();
    nft(&format!("{PORTMAP}add rule ip cni_hostport hostports tcp dport 80 dnat to 10.1.0.2:80 comment \"a\"\n"));
    nft("add table ip cni_hostport { flags dormant; }\n");
    assert_eq!(node.mappings(), ["80/TCP * > 10.1.0.2:80 pod a"]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn kube_proxy_maps_node_ports_and_local_external_ips() {
    let mut node = Node::new();
    let (rules, external) = (include_str!("rules/kube-proxy.nft"), "22/TCP 10.9.0.2 external shop/web-1 P0 O0");
    nft(rules);
    assert_eq!(node.mappings(), [external, "30080/TCP 10.9.0.1 nodeport shop/web-1 P0 O0"]);
    nft(&format!(
        "flush ruleset\n{}",
        rules.replace("ip daddr @nodeport-ips", "fib daddr type local ip daddr != 127.0.0.0/8")
    ));
    assert_eq!(node.mappings(), [external, "30080/TCP * !lo nodeport shop/web-1 P0 O0"]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn firewallds_forwarded_ports_come_after_those_of_a_lower_priority() {
    let mut node = Node::new();
    nft(include_str!("rules/firewalld.nft"));
    let redirected = [70, 75, 76].map(|port| format!("{port}/UDP :: > [::]:69 nat_PRE_public_allow P0"));
    assert_eq!(
        node.mappings(),
        [&redirected[..], &["8443/TCP * > 10.2.0.2:443 nat_PRE_public_allow P0".into()]].concat()
    );
    load_nat("iptables-nft", &(PORTMAP_ENTRY.to_owned() + &portmap("a", "tcp", 8443, None, "10.1.0.2:80")));
    let scan = node.scan();
    let Delivery::Mapped(first) = scan.deliver(Hook::Prerouting, ip("10.9.0.1"), Port::tcp(8443)) else {
        panic!("{scan:?}")
    };
    assert_eq!(first.location, "nat/CNI-HOSTPORT-DNAT");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_rule_that_is_not_understood_is_a_gap_for_its_port() {
    let mut node = Node::new();
    for rule in [
        "tcp dport 80 dnat to numgen inc mod 2 map { 0 : 10.1.0.2, 1 : 10.1.0.3 }",
        "tcp dport 80 dnat to jhash ip saddr mod 2 map { 0 : 10.1.0.2, 1 : 10.1.0.3 }",
        "tcp dport 80 meta mark 7 redirect to :81",
        "tcp dport 80 dnat to ip saddr",
        "tcp dport > 79 tcp dport < 81 drop",
        "ip saddr . tcp dport { 192.0.2.0/24 . 80 } reject",
    ] {
        nft(&format!(
            "flush ruleset\ntable ip nat {{\nchain in {{\ntype nat hook prerouting priority 0\n{rule}\n}}\n}}\n"
        ));
        let scan = node.scan();
        assert_eq!([80, 81].map(|port| scan.knows_mappings(Port::tcp(port))), [false, true], "{rule}: {scan:?}");
        assert_eq!((scan.mappings.len(), scan.state(SourceName::IptablesNft)), (0, SourceState::Absent));
    }
}
