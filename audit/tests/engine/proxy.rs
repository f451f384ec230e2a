//! When kube-proxy is called stale, why, and how badly.

use portdrift_audit::engine::Mode;
use portdrift_model::{Finding, Frontend, Kind::*, Port, Severity::*};
use serde_json::{Value, json};

use crate::rig::*;

/// A turn, the grace period and a confirmation.
const IN_TIME: i64 = 120;

/// Only the leader gives the nodes their turns.
fn leading(objects: impl IntoIterator<Item = Value>) -> Rig {
    let mut rig = Rig::watching(objects);
    rig.engine.set_leader(true);
    rig
}

/// The Service web has the endpoint 5, and n1 has `scan`.
fn with_scan(scan: Value, more: impl IntoIterator<Item = Value>) -> Rig {
    leading([node_port_service(), slice_of(json!([endpoint(5)])), report(scan, &[])].into_iter().chain(more))
}

#[track_caller]
fn found(mut rig: Rig) -> Finding {
    rig.run(IN_TIME);
    rig.finds(ProxyStale)
}

fn proof(finding: &Finding) -> String {
    finding.evidence.iter().map(|it| it.detail.as_str()).collect::<Vec<_>>().join("; ")
}

fn sending(hosts: &[u8]) -> Value {
    proxy_sending("iptables", Some(hosts))
}

/// The rules change in the kernel, and no agent writes because of it.
fn set_rules(rig: &mut Rig, scan: Value) {
    rig.server.kernels.insert("n1".into(), report(scan, &[]));
}

fn running() -> Value {
    json!({"listeners": [listener("kube-proxy", 10_249)]})
}

#[test]
fn old_endpoints_and_a_missing_or_left_over_node_port_are_named() {
    let old = proof(&found(with_scan(sending(&[4]), [])));
    assert!(old.contains("shop/web should lead to 10.1.0.5:80") && old.contains("1 endpoint: 10.1.0.4:80"), "{old}");
    assert!(proof(&found(with_scan(proxy_with("iptables", None, &[5]), []))).contains("rules lack NodePort 30080/TCP"));
    let internal = node_port_service().with(json!({"spec": {"type": "ClusterIP", "ports": [{"port": 80}]}}));
    assert!(proof(&found(with_scan(sending(&[5]), [internal]))).contains("no Service has NodePort 30080/TCP"));
}

#[test]
fn a_cluster_ip_is_compared_by_its_own_policy() {
    let finding = found(with_scan(proxy_with("iptables", Some(&[5]), &[4]), []));
    assert!(proof(&finding).contains("send 10.96.0.9:80/TCP to 1 endpoint: 10.1.0.4:80"), "{finding:?}");
    assert_eq!(finding.affects[0].service.as_ref().unwrap().name, "web");

    let local_inside = || [node_port_service().with(json!({"spec": {"internalTrafficPolicy": "Local"}}))];
    with_scan(proxy_with("iptables", Some(&[5]), &[]), local_inside()).stays_quiet(IN_TIME);
    found(with_scan(sending(&[5]), local_inside()));
}

#[test]
fn rules_that_only_lack_a_new_endpoint_are_a_warning() {
    let severity = |hosts| found(with_scan(sending(hosts), [slice_of(json!([endpoint(5), endpoint(6)]))])).severity;
    assert_eq!([severity(&[5]), severity(&[4, 5])], [Warning, Critical]);
}

#[test]
fn a_node_port_that_came_and_went_between_two_turns_is_left_over() {
    let mut rig = leading([report(proxy_sending("iptables", None), &[])]);
    rig.put(node_port_service());
    rig.run(5);
    set_rules(&mut rig, sending(&[5]));
    rig.server.delete(&node_port_service());
    found(rig);
}

#[test]
fn while_a_service_changes_every_second_a_slow_proxy_is_quiet_and_a_frozen_one_is_found() {
    let kinds = |rules_at: fn(u8) -> u8| {
        let mut rig = with_scan(sending(&[5]), []);
        for second in 0..IN_TIME as u8 + 60 {
            rig.put(slice_of(json!([endpoint(6 + second)])));
            set_rules(&mut rig, sending(&[rules_at(second).max(5)]));
            rig.step();
        }
        rig.kinds()
    };
    assert_eq!(kinds(|second| (6 + second).saturating_sub(20)), []);
    // No one rule stays wrong for the grace period.
    assert_eq!(kinds(|second| (6 + second).saturating_sub(40)), []);
    assert_eq!(kinds(|_| 5), [ProxyStale]);
}

#[test]
fn a_command_waits_to_judge_a_service_that_keeps_changing() {
    let kinds = |is_frozen: bool| {
        let written = |second| json!({"metadata": {"managedFields": [{"time": at(second)}]}});
        let slice = slice_of(json!([endpoint(6)])).with(written(NOW - 2));
        let mut rig =
            Rig::new(settings(Mode::Command, GRACE), [node_port_service(), slice, report(sending(&[5]), &[])]);
        while rig.second == NOW || !rig.engine.is_settled(at(rig.second)) {
            let host = 6 + (rig.second - NOW) as u8 / 3;
            rig.put(slice_of(json!([endpoint(host)])).with(written(rig.second - 2)));
            set_rules(&mut rig, sending(&[if is_frozen { 5 } else { host - 1 }]));
            rig.step();
        }
        rig.kinds()
    };
    assert_eq!((kinds(true), kinds(false)), (vec![ProxyStale], vec![]));
}

#[test]
fn a_node_with_no_rules_is_named_unless_something_else_serves_it() {
    let finding = found(with_scan(running(), []));
    assert!(finding.severity == Critical && finding.summary.contains("no rules of kube-proxy"), "{finding:?}");

    let cilium = json!({"links": [{"name": "eth0", "addresses": ["10.0.0.1"]}, {"name": "cilium_host"}]});
    with_scan(running().with(cilium), []).stays_quiet(IN_TIME);
    with_scan(json!({}), []).stays_quiet(IN_TIME);
}

#[test]
fn a_node_that_has_just_come_up_has_time_to_start_kube_proxy() {
    let mut rig = with_scan(running(), [node("n1").with(readiness("True", NOW))]);
    rig.stays_quiet(85);
    rig.finds(ProxyStale);
}

#[test]
fn a_node_with_pods_needs_kube_proxy_if_its_peers_have_it() {
    let with_peer = |scan: Value| {
        let peer = report(scan, &[]).with(json!({"metadata": {"name": "n2"}}));
        with_scan(json!({"sandboxes": [sandbox("api")]}), [pod("api", 0), node("n2"), peer])
    };
    assert!(proof(&found(with_peer(sending(&[5])))).contains("most other nodes have its rules"));
    with_peer(json!({})).stays_quiet(IN_TIME);
}

#[test]
fn old_rules_in_another_back_end_are_named_whichever_is_read_first() {
    let in_both = |nft: &[u8], legacy: &[u8]| {
        let other = sending(legacy)["proxy"].clone().with(json!({"datapath": "iptables-legacy"}));
        found(with_scan(sending(nft).with(json!({"proxy": {"otherRules": [other]}})), []))
    };
    for (finding, old, in_use) in [(in_both(&[5], &[4]), "legacy", "nft"), (in_both(&[4], &[5]), "nft", "legacy")] {
        assert!(finding.severity == Critical && finding.summary.contains(&format!("left in iptables-{old}")));
        assert!(finding.remedy.contains(&format!("iptables-{old} -w -t nat -F KUBE-SERVICES")), "{}", finding.remedy);
        assert!(!finding.remedy.contains(&format!("iptables-{in_use}")));
    }
    let undecided = in_both(&[5], &[5]);
    assert!(undecided.severity == Warning && undecided.remedy.lines().all(|line| line.starts_with('#')));
}

#[test]
fn another_node_name_is_the_cause_only_of_rules_that_depend_on_the_node() {
    let named = |scan: Value| {
        let local = node_port_service().with(json!({"spec": {"externalTrafficPolicy": "Local"}}));
        let own = slice_of(json!([endpoint(5).with(json!({"nodeName": "n1"}))]));
        with_scan(scan.with(json!({"proxy": {"nodeName": "ip-10-0-0-1"}})), [local, own])
    };
    let finding = found(named(proxy_with("iptables", Some(&[]), &[5])));
    assert!(finding.summary.contains("\"ip-10-0-0-1\"") && finding.remedy.contains("--hostname-override=n1"));
    assert!(found(named(sending(&[4]))).remedy.contains("Restart kube-proxy"));
    named(sending(&[5])).stays_quiet(IN_TIME);
}

#[test]
fn a_fault_on_the_way_through_the_rules_is_as_severe_as_its_effect() {
    let with_fault = |effect: &str, is_foreign: bool| {
        let frontend = Frontend { port: Port::tcp(80), address: [10, 96, 0, 9].into() };
        let fault = json!({"effect": effect, "detail": "nat: why", "isForeign": is_foreign, "count": 1, "frontends": [frontend]});
        found(with_scan(sending(&[5]).with(json!({"proxy": {"faults": [fault]}})), []))
    };
    let (untranslated, hairpin) = (with_fault("untranslated", true), with_fault("noHairpin", false));
    assert_eq!((untranslated.severity, hairpin.severity), (Critical, Warning));
    assert!(untranslated.remedy.contains("a restart does not help") && hairpin.remedy.contains("Restart kube-proxy"));
    assert!(hairpin.summary.contains("Service shop/web") && proof(&hairpin).starts_with("nat: why"));
    let diverted = with_fault("diverted", true);
    assert!(diverted.severity == Warning && diverted.summary.starts_with("another program's rule on n1"));
    let (untracked, cache_gone) = (with_fault("untracked", true), with_fault("cacheGone", true));
    assert!(untracked.severity == Critical && untracked.remedy.contains("match only the addresses"));
    assert!(cache_gone.severity == Critical && cache_gone.remedy.contains("Start the cache's pod"));
    assert!(with_fault("cacheClosed", true).summary.ends_with("and its firewall stops them"));
}

#[test]
fn a_dormant_table_is_switched_on_and_not_restarted() {
    let frontend = Frontend { port: Port::tcp(80), address: [10, 96, 0, 9].into() };
    let fault = json!({"effect": "untranslated", "detail": "dormant", "count": 1, "frontends": [frontend]});
    let rules = json!({"proxy": {"datapath": "nftables", "dormant": ["IPv4"], "faults": [fault]}});
    let remedy = found(with_scan(sending(&[5]).with(rules), [])).remedy;
    assert!(remedy.contains("nft add table ip kube-proxy") && !remedy.contains("Restart"), "{remedy}");
}

#[test]
fn the_fix_is_for_the_fault_that_does_the_most_harm() {
    let frontend = Frontend { port: Port::tcp(80), address: [10, 96, 0, 9].into() };
    let fault = |effect, is_foreign| json!({"effect": effect, "detail": "nat: why", "isForeign": is_foreign, "count": 1, "frontends": [frontend]});
    let faults = json!({"proxy": {"faults": [fault("unmasqueraded", false), fault("diverted", true)]}});
    assert!(found(with_scan(sending(&[5]).with(faults), [])).remedy.contains("Restart kube-proxy"));
}

#[test]
fn an_old_agents_node_ports_are_compared_and_its_cluster_ips_are_not_judged() {
    let old =
        |host| with_scan(proxy_with("iptables", Some(&[host]), &[]).with(json!({"proxy": {"datapath": null}})), []);
    let mut healthy = old(5);
    healthy.stays_quiet(IN_TIME);
    let not_judged = healthy.result().not_judged;
    assert!(not_judged.iter().any(|it| it.what.contains("rules for cluster IPs")), "{not_judged:?}");
    found(old(4));
}

#[test]
fn a_udp_flow_is_stale_only_if_its_receiver_no_longer_serves() {
    let with_flow_to = |host: u8| {
        let ports = json!([{"name": "", "port": 80, "protocol": "UDP"}]);
        let service = node_port_service().with(json!({"spec": {"type": "ClusterIP", "ports": ports}}));
        let leaving = endpoint(6).with(json!({"conditions": {"ready": false, "serving": true, "terminating": true}}));
        let slice = slice_of(json!([endpoint(5), leaving])).with(json!({"ports": ports}));
        let frontend = Frontend { port: Port::udp(80), address: [10, 96, 0, 9].into() };
        let digest = frontend.digest(&[([10, 1, 0, 5], 80).into()].into());
        let flow = json!({"destination": "10.96.0.9", "receiver": format!("10.1.0.{host}:80"), "sender": "10.1.0.9:4000",
            "senders": 1, "idleSeconds": 1});
        let proxy = json!({"entries": [{"frontend": frontend, "digest": digest, "endpointCount": 1}],
            "strayFlows": [{"frontend": frontend, "flow": flow}]});
        with_scan(sending(&[]).with(json!({"proxy": proxy})), [service, slice])
    };
    with_flow_to(6).stays_quiet(IN_TIME);

    let mut rig = with_flow_to(4);
    let finding = rig.finds(StaleUdpFlow);
    assert!(finding.remedy.contains("--orig-dst 10.96.0.9 --orig-port-dst 80 --reply-src 10.1.0.4"));
    let unread = rig.server.kernels["n1"]
        .clone()
        .with(json!({"status": {"proxy": {"strayFlows": [], "flowsUnread": "denied"}}}));
    rig.put(unread);
    rig.run(MOMENT);
    assert!(rig.still(&finding).not_seen.is_some());
}
