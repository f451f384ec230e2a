//! Rules that keep a pod's connections to a cluster IP from NAT, and near misses.

use portdrift_model::{
    Family, Port,
    ProxyFaultEffect::{self, *},
};
use serde_json::json;

use crate::{
    node::{BACK_ENDS, Node, feed, ip, listen, load_nat, sh, table_text},
    pod::Pod,
};

const OF_PORT: &str = "-A PREROUTING -p tcp --dport 80 -j NOTRACK\n";

/// It has the cluster IPs 10.96.0.7:80 and 10.96.0.1:443.
fn node_with_pod() -> (Node, Pod) {
    let made = (Node::new(), Pod::new());
    load_nat("iptables-nft", include_str!("rules/services.iptables"));
    made
}

/// Each fault's effect, and how many cluster IPs it hurts.
fn faults(node: &mut Node, pod: &Pod) -> Vec<(ProxyFaultEffect, u32)> {
    let mut scan = node.scan();
    let addresses = [pod.address(Family::IPv4, 2)];
    let sandbox = json!({"id": "a", "namespace": "shop", "name": "client", "uid": "a", "addresses": addresses});
    scan.sandboxes = vec![serde_json::from_value(sandbox).unwrap()];
    let proxy = node.read_proxy(&scan);
    assert_eq!(proxy.unread, None);
    proxy.rules.faults.iter().map(|fault| (fault.effect, fault.count)).collect()
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_rule_counts_only_if_it_surely_takes_the_pods_packets() {
    for back_end in BACK_ENDS {
        let (mut node, pod) = node_with_pod();
        let mut with = |rules: &str| {
            feed(&format!("iptables-{back_end}-restore --wait"), &table_text("raw", rules));
            faults(&mut node, &pod)
        };
        for harmful in ["", "-i cni0", "! -i lo", "-d 10.96.0.0/16", "--sport 1024:65535"] {
            let rule = format!("-A PREROUTING -p tcp --dport 80 {harmful} -j NOTRACK\n");
            assert_eq!(with(&rule), [(Untracked, 1)], "{rule}");
        }
        assert_eq!(with("-A PREROUTING -j MY-RAW\n-A MY-RAW -p tcp -j CT --notrack\n"), [(Untracked, 2)]);
        for harmless in ["-p udp --dport 80", "-p tcp --dport 81", "-d 10.9.0.1", "-i eth0", "-s 10.9.0.0/24"] {
            assert_eq!(with(&format!("-A PREROUTING {harmless} -j NOTRACK\n")), [], "{harmless}");
        }
        for sparing in ["-i cni0 -j ACCEPT", "-d 10.96.0.7 -j CT"] {
            assert_eq!(with(&format!("-A PREROUTING {sparing}\n{OF_PORT}")), [], "{sparing}");
        }
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_rule_in_a_native_table_counts_too() {
    let (mut node, pod) = node_with_pod();
    feed(
        "nft -f -",
        "table inet tuning { chain early { type filter hook prerouting priority raw; tcp dport 80 notrack; }; }",
    );
    assert_eq!(faults(&mut node, &pod), [(Untracked, 1)]);
    sh("nft insert rule inet tuning early ip daddr 10.96.0.7 ct zone set 0");
    assert_eq!(faults(&mut node, &pod), []);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_cache_on_the_node_is_a_fault_only_if_pods_do_not_get_to_it() {
    let (mut node, pod) = node_with_pod();
    sh("ip link add cache up type bridge; ip address add 10.96.0.7/32 dev cache");
    assert_eq!(faults(&mut node, &pod), [], "kube-proxy's rules take the packets");
    sh(&format!("iptables-nft -t raw {OF_PORT}"));
    assert_eq!(faults(&mut node, &pod), [(CacheGone, 1)]);
    let _cache = listen(Port::tcp(80), ip("10.96.0.7"), false).unwrap();
    assert_eq!(faults(&mut node, &pod), []);
    sh("iptables-nft -P INPUT DROP");
    assert_eq!(faults(&mut node, &pod), [(CacheClosed, 1)]);
    sh("iptables-nft -A INPUT -d 10.96.0.7 -p tcp --dport 80 -j ACCEPT");
    assert_eq!(faults(&mut node, &pod), []);
}
