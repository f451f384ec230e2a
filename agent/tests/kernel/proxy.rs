//! What the agent makes of kube-proxy's rules, whole and with each single thing wrong.

use std::collections::BTreeSet;

use portdrift_model::{Datapath, Family, Proxy, ProxyFaultEffect::*, ProxyRules, Scan};
use serde_json::json;

use crate::node::{BACK_ENDS, Node, load_nat, sh};

/// The Service web has the pod 10.1.0.5 on this node, and another elsewhere.
const RULES: &str = include_str!("rules/services.iptables");

fn read(node: &mut Node) -> Proxy {
    let near = json!({"id": "a", "namespace": "shop", "name": "near", "uid": "a", "addresses": ["10.1.0.5"]});
    let proxy = node.read_proxy(&Scan { sandboxes: vec![serde_json::from_value(near).unwrap()], ..Scan::default() });
    assert_eq!(proxy.unread, None);
    proxy
}

fn with_rules(node: &mut Node, iptables: &str, rules: &str) -> ProxyRules {
    load_nat(iptables, rules);
    read(node).rules
}

fn without(text: &str) -> String {
    RULES.lines().filter(|line| !line.contains(text)).map(|line| format!("{line}\n")).collect()
}

#[test]
#[ignore = "needs root: run tests/run"]
fn every_single_change_that_can_stop_a_connection_changes_the_reading() {
    for iptables in BACK_ENDS.map(|back_end| format!("iptables-{back_end}")) {
        let mut node = Node::new();
        let healthy = with_rules(&mut node, &iptables, RULES);
        let routes = healthy.entries.iter().map(|it| format!("{} {:?}", it.frontend, it.endpoints));
        let expected = [
            "10.96.0.7:80/TCP [10.1.0.5:80, 10.1.1.5:80]",
            "10.96.0.1:443/TCP [10.9.0.9:6443]",
            "NodePort 30080/TCP [10.1.0.5:80, 10.1.1.5:80]",
        ];
        assert_eq!((Vec::from_iter(routes), &healthy.faults[..]), (expected.map(String::from).into(), &[][..]));

        let mut changes: Vec<_> = RULES.lines().map(|rule| (rule.to_owned(), without(rule))).collect();
        for chain in BTreeSet::from_iter(RULES.lines().filter_map(|rule| rule.split(' ').nth(1))) {
            changes.push((format!("flush {chain}"), without(&format!("-A {chain} "))));
            changes.push((format!("bypass {chain}"), format!("-A {chain} -j ACCEPT\n{RULES}")));
        }
        changes.push(("another port".into(), RULES.replace("10.1.1.5:80", "10.1.1.5:81")));
        changes.retain(|(_, rules)| with_rules(&mut node, &iptables, rules) == healthy);
        let harmless = [
            // Without the first, all is masqueraded. The second matters only to a tunnel's outer packet.
            "-A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN",
            "-A KUBE-POSTROUTING -j MARK --set-xmark 0x4000/0x0",
            "-A KUBE-NODEPORTS -d 127.0.0.0/8 -p tcp -m comment --comment \"shop/web\" -m tcp --dport 30080 -j KUBE-EXT-WEB",
            // These endpoints send no packet through this node.
            "-A KUBE-SEP-API -s 10.9.0.9/32 -j KUBE-MARK-MASQ",
            "-A KUBE-SEP-FAR -s 10.1.1.5/32 -j KUBE-MARK-MASQ",
        ];
        assert_eq!(Vec::from_iter(changes.iter().map(|(name, _)| name)), harmless, "{iptables}");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_fault_names_its_effect_and_blames_another_program_only_for_a_rule_that_stands_first() {
    let mut node = Node::new();
    let mut worst = |rules: String| {
        let faults = with_rules(&mut node, "iptables-nft", &rules).faults;
        faults.first().map(|fault| (fault.effect, fault.is_foreign))
    };
    assert_eq!(worst(without("-A PREROUTING")), Some((Untranslated, false)));
    assert_eq!(worst(without("-A OUTPUT")), Some((UntranslatedFromNode, false)));
    assert_eq!(worst(without("-A KUBE-EXT-WEB -j KUBE-MARK-MASQ")), Some((Unmasqueraded, false)));
    assert_eq!(worst(without("-A KUBE-SVC-WEB ! -s")), Some((UnmasqueradedFromNode, false)));
    assert_eq!(worst(without("-A KUBE-SEP-NEAR -s")), Some((NoHairpin, false)));

    let accept = "-A POSTROUTING -d 10.1.0.0/16 -j ACCEPT\n";
    assert_eq!(worst(format!("{accept}{RULES}")), Some((Unmasqueraded, true)));
    assert_eq!(worst(without("-j MASQUERADE") + accept), Some((Unmasqueraded, false)));
    assert_eq!(worst(without("-A POSTROUTING") + accept), Some((Unmasqueraded, false)));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_rule_that_takes_a_cluster_ip_before_kube_proxy_is_quoted() {
    for iptables in BACK_ENDS.map(|back_end| format!("iptables-{back_end}")) {
        let mut node = Node::new();
        let mut faults = |rules: String| with_rules(&mut node, &iptables, &rules).faults;
        for (chain, target) in
            [("PREROUTING", "DNAT --to-destination 10.9.0.7"), ("OUTPUT", "REDIRECT --to-ports 3128")]
        {
            let rule = format!("-A {chain} -d 10.96.0.7 -p tcp -j {target}\n");
            let [fault] = &faults(format!("{rule}{RULES}"))[..] else { panic!("no single fault for {rule}") };
            let frontends = Vec::from_iter(fault.frontends.iter().map(ToString::to_string));
            assert_eq!((fault.effect, fault.is_foreign, frontends), (Diverted, true, vec!["10.96.0.7:80/TCP".into()]));
            assert!(fault.detail.contains(chain) && fault.detail.contains(target), "{}", fault.detail);
            assert_eq!(faults(format!("{RULES}{rule}")), [], "kube-proxy's rule comes first");
        }
        let of_node_port = "-A PREROUTING -p tcp --dport 30080 -j DNAT --to-destination 10.1.0.9\n";
        assert_eq!(faults(format!("{of_node_port}{RULES}")), []);
        for taking in ["-p tcp -j REDIRECT --to-ports 3128", "-j ACCEPT"] {
            let proxy = |spared| {
                format!("-A PREROUTING -j TCP-PROXY\n-A TCP-PROXY {spared} -j RETURN\n-A TCP-PROXY {taking}\n{RULES}")
            };
            assert_eq!(faults(proxy("-s 10.1.0.0/16")), [], "the pods are spared");
            assert_eq!(faults(proxy("-s 10.1.0.0/16 -p udp")).len(), 1);
        }
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_dormant_table_translates_nothing() {
    let mut node = Node::new();
    let healthy = with_rules(&mut node, "iptables-nft", RULES);
    sh("nft 'add table ip nat { flags dormant; }'");
    let ProxyRules { dormant, faults, .. } = read(&mut node).rules;
    assert_eq!((dormant, faults[0].effect, faults[0].count), (vec![Family::IPv4], Untranslated, 3));
    sh("nft add table ip nat");
    assert_eq!(read(&mut node).rules, healthy);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn other_settings_of_kube_proxy_and_other_programs_rules_are_no_fault() {
    let mut node = Node::new();
    let healthy = with_rules(&mut node, "iptables-nft", RULES);
    let on_one_address = RULES.replace("-m addrtype --dst-type LOCAL", "-d 10.9.0.2/32");
    let masquerades_for_it =
        without("-A KUBE-EXT-WEB -j KUBE-MARK-MASQ") + "-A POSTROUTING ! -s 10.1.0.0/16 -d 10.1.0.0/16 -j MASQUERADE\n";
    let spares_some_clients = format!("-A PREROUTING ! -i eth0 -j ACCEPT\n{RULES}");
    let has_no_cluster_range = without("! -s 10.1.0.0/16");
    for rules in [on_one_address, masquerades_for_it, spares_some_clients, has_no_cluster_range] {
        assert_eq!(with_rules(&mut node, "iptables-nft", &rules), healthy, "{rules}");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn rules_in_a_second_back_end_count_while_packets_get_to_them() {
    use Datapath::{IptablesLegacy, IptablesNft};
    for (old, in_use) in [(IptablesNft, IptablesLegacy), (IptablesLegacy, IptablesNft)] {
        let mut node = Node::new();
        load_nat("iptables-nft", RULES);
        load_nat("iptables-legacy", RULES);
        let mut back_ends = || {
            let proxy = read(&mut node);
            Vec::from_iter([proxy.rules].iter().chain(&proxy.other_rules).filter_map(|rules| rules.datapath))
        };
        assert_eq!(back_ends(), [IptablesNft, IptablesLegacy]);
        sh(&format!("{old} -w -t nat -F KUBE-SERVICES"));
        assert_eq!(back_ends(), [in_use]);
    }
}
