//! Both iptables back ends.

use std::thread;

use portdrift_model::{Delivery, Hook, Port, Scan, SourceName, SourceState};

use crate::node::{BACK_ENDS, Node, PORTMAP_ENTRY, describe, ip, load_nat, portmap, remove, sh};

/// Runs `test` on a new node for each back end, with the name of its IPv4 program.
fn on_both(test: impl Fn(&mut Node, &str)) {
    for back_end in BACK_ENDS {
        println!("back end: {back_end}");
        test(&mut Node::new(), &format!("iptables-{back_end}"));
    }
}

fn web() -> String {
    PORTMAP_ENTRY.to_owned() + &portmap("a", "tcp", 80, None, "10.1.0.2:8080")
}

const WEB: &str = "80/TCP * > 10.1.0.2:8080 pod pods a P0 O0";

#[test]
#[ignore = "needs root: run tests/run"]
fn portmaps_rules_are_those_that_iptables_save_prints_in_their_order() {
    on_both(|node, iptables| {
        let rules = [
            web(),
            portmap("b", "tcp", 80, None, "10.1.0.3:8080"),
            portmap("c", "udp", 80, Some(ip("10.9.0.2")), "10.1.0.4:53"),
            portmap("d", "sctp", 81, None, "10.1.0.5:81"),
            portmap("e", "tcp", 82, Some(ip("127.0.0.2")), "10.1.0.6:82"),
            portmap("f", "tcp", 83, Some(ip("192.0.2.1")), "10.1.0.7:83"),
        ];
        load_nat(iptables, &rules.concat());
        let ip6tables = iptables.replace("ip", "ip6");
        load_nat(&ip6tables, &(PORTMAP_ENTRY.to_owned() + &portmap("a", "tcp", 80, None, "[fd01::2]:8080")));
        let expected = [
            WEB,
            "80/TCP * > 10.1.0.3:8080 pod pods b P1 O1",
            "80/TCP :: > [fd01::2]:8080 pod pods a P0 O0",
            "80/UDP 10.9.0.2 > 10.1.0.4:53 pod pods c P0 O0",
            "81/SCTP * > 10.1.0.5:81 pod pods d P0 O0",
            "82/TCP 127.0.0.2 > 10.1.0.6:82 pod pods e O0",
            "83/TCP 192.0.2.1 > 10.1.0.7:83 pod pods f",
        ];
        assert_eq!(node.mappings(), expected);
        let saved = sh(&format!("{iptables}-save -t nat; {ip6tables}-save -t nat"));
        assert_eq!(saved.matches("-j DNAT").count(), expected.len());
    });
}

#[test]
#[ignore = "needs root: run tests/run"]
fn each_suggested_removal_deletes_its_own_rule_and_no_other() {
    on_both(|node, iptables| {
        let crio = r#"-m comment --comment "k8s_web_shop_1234_0 hostport 90""#;
        let rules = [
            web(),
            portmap("b", "sctp", 80, None, "10.1.0.3:80").replace("--dports 80", "--dports 80,81"),
            portmap("c", "udp", 82, None, "10.1.0.4:80").replace("-j CNI-DN", "! -d 192.0.2.0/24 -j CNI-DN"),
            format!("-A KUBE-HOSTPORTS {crio} -m tcp -p tcp --dport 90 -j KUBE-HP-A\n"),
            format!("-A KUBE-HP-A {crio} -m tcp -p tcp -j DNAT --to-destination 10.1.0.5:80\n"),
        ];
        load_nat(iptables, &rules.concat());
        load_nat(&iptables.replace("ip", "ip6"), &portmap("a", "tcp", 80, None, "[fd01::2]:8080"));
        let mut left = node.scan().mappings;
        assert_eq!(left.len(), 5);
        while let Some(mapping) = left.pop() {
            remove(&mapping);
            assert_eq!(node.scan().mappings, left);
        }
    });
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_rule_that_no_packet_reaches_has_no_place() {
    on_both(|node, iptables| {
        for (change, places) in [
            ("-F PREROUTING", " O0"),
            ("-I PREROUTING -i eth0 -j ACCEPT", " O0"),
            ("-I OUTPUT -o lo -m conntrack --ctstate NEW -g CNI-HOSTPORT-SETMARK", " P0"),
            ("-I CNI-HOSTPORT-DNAT -p tcp -m multiport --dports 22,70:90 -j RETURN", ""),
            ("-I CNI-HOSTPORT-DNAT -p tcp ! --dport 80 -j RETURN", " P0 O0"),
            ("-I CNI-HOSTPORT-DNAT -m conntrack --ctstate ESTABLISHED -j ACCEPT", " P0 O0"),
            ("-I CNI-HOSTPORT-DNAT -m iprange --dst-range 10.9.0.3-10.9.0.7 -j ACCEPT", " P0 O0"),
            ("-I CNI-HOSTPORT-DNAT -p tcp --syn -m addrtype ! --src-type LOCAL -j ACCEPT", " O0"),
        ] {
            load_nat(iptables, &web());
            sh(&format!("{iptables} -w -t nat {change}"));
            assert_eq!(node.mappings(), [WEB.replace(" P0 O0", places)], "{change}");
        }
    });
}

#[test]
#[ignore = "needs root: run tests/run"]
fn crio_and_kubenet_name_their_pods() {
    on_both(|node, iptables| {
        let rules = r#"-A PREROUTING -m addrtype --dst-type LOCAL -j KUBE-HOSTPORTS
            -A KUBE-HOSTPORTS -p tcp -m comment --comment "k8s_web_shop_12-34_0 hostport 90" --dport 90 -j KUBE-HP-A
            -A KUBE-HOSTPORTS -p udp -m comment --comment "dns_kube-system hostport 91" --dport 91 -j KUBE-HP-B
            -A KUBE-HP-A -p tcp -d 10.9.0.1 -j DNAT --to-destination 10.1.0.5:80
            -A KUBE-HP-B -p udp -j DNAT --to-destination 10.1.0.6:53"#;
        load_nat(iptables, rules);
        let expected =
            ["90/TCP 10.9.0.1 > 10.1.0.5:80 pod shop/web 12-34 P0", "91/UDP * > 10.1.0.6:53 pod kube-system/dns P0"];
        assert_eq!(node.mappings(), expected);
    });
}

#[test]
#[ignore = "needs root: run tests/run"]
fn crio_before_1_33_ends_the_name_with_an_underscore() {
    on_both(|node, iptables| {
        for (name, owner) in [("k8s_web_shop_12-34_0_", "pod shop/web 12-34"), ("k8s_web_shop_12-34_0_x", "KUBE-HP-A")]
        {
            let rules = format!(
                r#"-A PREROUTING -m addrtype --dst-type LOCAL -j KUBE-HOSTPORTS
                -A KUBE-HOSTPORTS -p tcp -m comment --comment "{name} hostport 90" --dport 90 -j KUBE-HP-A
                -A KUBE-HP-A -p tcp -j DNAT --to-destination 10.1.0.5:80"#
            );
            load_nat(iptables, &rules);
            assert_eq!(node.mappings(), [format!("90/TCP * > 10.1.0.5:80 {owner} P0")]);
        }
    });
}

#[test]
#[ignore = "needs root: run tests/run"]
fn kube_proxy_maps_only_local_addresses_and_its_endpoints_change_nothing() {
    on_both(|node, iptables| {
        let rules = include_str!("rules/kube-proxy.iptables").to_owned() + PORTMAP_ENTRY;
        load_nat(iptables, &(rules + &portmap("a", "tcp", 30080, None, "10.1.0.2:80")));
        let expected = [
            "22/TCP 10.9.0.1 external shop/web P0 O0",
            "30080/TCP * nodeport shop/web P0 O0",
            "30080/TCP * > 10.1.0.2:80 pod pods a P1 O1",
        ];
        assert_eq!(node.mappings(), expected);
        sh("sysctl -qw net.ipv4.ip_forward=1");
        let before = node.scan();
        sh(&format!("{iptables} -w -t nat -F KUBE-SVC-WEB"));
        sh(&format!("{iptables} -w -t nat -I KUBE-SERVICES -d 192.0.2.8 -p tcp --dport 22 -j KUBE-EXT-WEB"));
        assert_eq!(node.scan(), before);
    });
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_usual_neighbours_leave_nothing_undecoded() {
    on_both(|node, iptables| {
        sh("ip link add docker0 type bridge; ip addr add 172.17.0.1/16 dev docker0");
        sh("ipset create KUBE-CLUSTER-IP hash:ip,port");
        load_nat(
            iptables,
            &[include_str!("rules/ipvs.iptables"), include_str!("rules/neighbours.iptables"), &web()].concat(),
        );
        let expected = [
            WEB,
            "443/TCP 10.9.0.2 external  P0",
            "5000/TCP * !lo > 172.17.0.2:5000 Docker P0 O0",
            "30443/TCP * nodeport  P0",
            "61000/TCP * > 10.1.0.8:80 Antrea NodePortLocal P0",
        ];
        assert_eq!(node.mappings(), expected);
    });
}

#[test]
#[ignore = "needs root: run tests/run"]
fn what_is_not_understood_is_a_gap_for_the_ports_that_it_can_affect() {
    on_both(|node, iptables| {
        for (change, affects_others) in [
            ("-I PREROUTING -s 192.0.2.0/24 -j ACCEPT", false),
            ("-I CNI-HOSTPORT-DNAT -d 10.9.0.2 -j RETURN", false),
            ("-I PREROUTING -p tcp --dport 80 -m statistic --mode nth --every 2 --packet 0 -j REDIRECT", false),
            ("-I PREROUTING -p tcp --dport 80 -j NETMAP --to 10.2.0.0/24", false),
            ("-I PREROUTING -d 10.9.0.2 -j DNAT --to-destination 10.1.0.9", true),
        ] {
            load_nat(iptables, &web());
            sh(&format!("{iptables} -w -t nat {change}"));
            let scan = node.scan();
            assert!(!scan.knows_mappings(Port::tcp(80)), "{change}");
            assert_eq!(scan.knows_mappings(Port::tcp(81)), !affects_others, "{change}");
        }
    });
}

#[test]
#[ignore = "needs root: run tests/run"]
fn rules_in_both_back_ends_are_ambiguous() {
    let mut node = Node::new();
    load_nat("iptables-nft", &web());
    load_nat("iptables-legacy", &web().replace("10.1.0.2", "10.1.0.3"));
    let scan = node.scan();
    let Delivery::Ambiguous(both) = scan.deliver(Hook::Prerouting, ip("10.9.0.1"), Port::tcp(80)) else {
        panic!("{scan:?}")
    };
    let mut programs: Vec<_> = both.iter().map(|mapping| mapping.program()).collect();
    programs.sort_unstable();
    assert_eq!(programs, ["iptables-legacy", "iptables-nft"]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_new_address_is_followed_though_the_rules_are_unchanged() {
    on_both(|node, iptables| {
        load_nat(iptables, "-A PREROUTING -d 10.9.0.3 -p tcp --dport 80 -j REDIRECT --to-ports 81");
        assert_eq!(node.mappings(), [""; 0]);
        sh("ip addr add 10.9.0.3/24 dev eth0");
        assert_eq!(node.mappings(), ["80/TCP 10.9.0.3 > 10.9.0.3:81 PREROUTING P0"]);
    });
}

/// 60 hostPorts, whose sandboxes have names that start with `name`.
fn many_host_ports(name: &str) -> String {
    let rules = (0..60).map(|at| portmap(&format!("{name}{at}"), "tcp", 7000 + at, None, "10.1.0.2:80"));
    PORTMAP_ENTRY.to_owned() + &rules.collect::<String>()
}

/// Which of the two sets of rules a scan shows, after checking that it is all of one. `None` if the read failed.
#[track_caller]
fn version_in(scan: &Scan) -> Option<&'static str> {
    if [SourceName::IptablesNft, SourceName::IptablesLegacy].map(|name| scan.state(name)).contains(&SourceState::Failed)
    {
        return None;
    }
    let old = scan.mappings.iter().filter(|mapping| describe(mapping).contains("old")).count();
    assert!(scan.mappings.len() == 60 && [0, 60].contains(&old), "{old} of {}", scan.mappings.len());
    Some(if old == 60 { "old" } else { "newer" })
}

/// The scans that were made while `write` ran: at least one.
fn scans_during(node: &mut Node, write: impl FnOnce() + Send) -> Vec<Scan> {
    thread::scope(|scope| {
        let writer = scope.spawn(write);
        let mut scans = vec![node.scan()];
        while !writer.is_finished() {
            scans.push(node.scan());
        }
        scans
    })
}

#[test]
#[ignore = "needs root: run tests/run"]
fn rules_that_change_during_a_scan_are_seen_whole_or_not_at_all() {
    on_both(|node, iptables| {
        load_nat(iptables, &many_host_ports("old"));
        for burst in ["newer", "old"].repeat(20).chunks(5) {
            let write = || burst.iter().for_each(|name| load_nat(iptables, &many_host_ports(name)));
            // Whether one of these falls between two writes is up to the CPU scheduler, so each may fail.
            for scan in scans_during(node, write) {
                version_in(&scan);
            }
            assert_eq!(version_in(&node.scan()).as_ref(), burst.last(), "the first scan after the writes");
        }
    });
}

#[test]
#[ignore = "needs root: run tests/run"]
fn every_scan_succeeds_while_only_other_rules_change() {
    let mut node = Node::new();
    load_nat("iptables-nft", &(many_host_ports("old") + "-A KUBE-SEP-ONE -j RETURN\n"));
    sh("iptables-nft -A INPUT -j ACCEPT");
    let write = || {
        sh("for i in $(seq 150); do
            iptables-nft -A INPUT -s 192.0.2.$i -j DROP
            iptables-nft -t nat -R KUBE-SEP-ONE 1 -j DNAT --to-destination 10.1.0.$i
        done");
    };
    for scan in scans_during(&mut node, write) {
        assert_eq!(version_in(&scan), Some("old"), "{:?}", scan.sources);
    }
}
