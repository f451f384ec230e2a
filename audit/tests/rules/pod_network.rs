//! What the cluster adds to an agent's account of its pods' connections. `tests/networks` has the agent's part.

use portdrift_model::{Kind, Severity};
use serde_json::{Value, json};

use crate::{objects::network::*, world::*};

fn with_network(patch: Value, more: impl IntoIterator<Item = Value>) -> World {
    let report = report_without(1, 3, &[]).with(json!({"status": {"paths": {"podNetwork": patch}}}));
    World::of(routed_cluster(3).chain([report]).chain(more))
}

fn fault(block: Value, flows: &[&str]) -> Value {
    json!({"faults": [{"block": block, "flows": flows, "pods": [pod_address(1, 5)], "peer": pod_address(2, 2)}]})
}

fn link_fault() -> Value {
    json!({"extent": "everyone", "cause": "link", "text": "ip link: veth1 is down", "undo": ["ip", "link", "set", "veth1", "up"]})
}

fn drop_rule(is_policy: bool) -> Value {
    let rule = json!({"datapath": "iptables-nft", "family": "ip", "table": "filter", "chain": "FORWARD",
        "owner": "administrator", "isPolicy": is_policy});
    json!({"extent": "everyone", "cause": "dropped", "text": "filter/FORWARD: DROP", "rule": rule})
}

fn isolation() -> Value {
    json!({"kind": "NetworkPolicy", "metadata": {"namespace": "shop", "name": "closed"}, "spec": {"podSelector": {}}})
}

#[test]
fn a_pod_that_is_cut_off_is_critical_unless_it_is_being_deleted() {
    let broken = || fault(link_fault(), &["fromNode"]);
    let finding = with_network(broken(), []).only(Kind::PodNetworkBroken);
    assert_eq!((finding.severity, finding.pod.unwrap().name.as_str()), (Severity::Critical, "web1"));
    assert!(finding.remedy.contains("ip link set veth1 up"));

    let leaving = routed_pod(1).with(json!({"metadata": {"deletionTimestamp": at(NOW + 20)}}));
    assert_eq!(with_network(broken(), [leaving]).kinds(), []);
}

#[test]
fn a_rule_that_stops_an_isolated_pod_is_taken_for_its_network_policy() {
    let stopped = |is_policy| fault(drop_rule(is_policy), &["fromPodElsewhere"]);
    assert_eq!(with_network(stopped(false), []).kinds(), [Kind::PodNetworkBroken]);
    assert_eq!(with_network(stopped(false), [isolation()]).kinds(), []);
    assert_eq!(with_network(stopped(true), [isolation()]).kinds(), [Kind::PodNetworkBroken]);
    let untracked = fault(drop_rule(false).with(json!({"cause": "untracked"})), &["toService"]);
    assert_eq!(with_network(untracked, [isolation()]).kinds(), [Kind::PodNetworkBroken], "no enforcer does that");
}

#[test]
fn a_rule_that_stops_only_what_is_no_pods_address_is_an_egress_firewall() {
    let mut stopped = fault(drop_rule(false), &["toPodElsewhere", "toOutside"]);
    stopped["faults"][0]["peer"] = json!("10.200.0.2");
    assert_eq!(with_network(stopped, []).kinds(), []);
}

#[test]
fn the_fix_of_a_policy_opens_the_way_out_only_if_that_policy_closes_it() {
    let remedy = |flows| with_network(fault(drop_rule(true), flows), []).only(Kind::PodNetworkBroken).remedy;
    let way_out = "-A FORWARD -s 10.64.1.0/24 -j ACCEPT";
    assert!(remedy(&["toPodHere", "toOutside"]).contains(way_out));
    let inside = remedy(&["toPodHere"]);
    assert!(!inside.contains(way_out) && inside.contains("-A FORWARD -s 10.64.1.0/24 -d 10.64.0.0/22 -j ACCEPT"));
}

#[test]
fn hairpin_mode_matters_only_to_a_pod_behind_a_service() {
    let hairpin = || fault(link_fault(), &["toItself"]);
    assert_eq!(with_network(hairpin(), []).kinds(), []);
    let spec = json!({"type": "ClusterIP", "selector": {"app": "web1"}, "ports": [{"port": 80}]});
    let finding =
        with_network(hairpin(), [node_port_service().with(json!({"spec": spec}))]).only(Kind::PodNetworkBroken);
    assert_eq!(finding.severity, Severity::Warning);
}

#[test]
fn a_lack_of_masquerading_is_a_fault_only_where_other_nodes_masquerade() {
    let unchanged = || json!({"egress": [{"family": "IPv4", "way": "unchanged"}]});
    assert!(with_network(unchanged(), []).only(Kind::PodNetworkBroken).summary.contains("no rule masquerades"));

    let like_it = |index| report_without(index, 3, &[]).with(json!({"status": {"paths": {"podNetwork": unchanged()}}}));
    assert_eq!(with_network(unchanged(), [2, 3].map(like_it)).kinds(), []);
    assert_eq!(with_network(json!({"egress": [{"family": "IPv4", "way": "filtered"}]}), []).kinds(), []);
}

#[test]
fn connections_that_were_not_followed_are_a_gap() {
    assert_eq!(with_network(json!({"unread": "too many paths"}), []).gap_sources(), ["pod-network"]);
}

#[test]
fn a_rule_for_one_port_is_a_warning_only_if_a_service_has_pods_there() {
    let closed = |number| {
        let mut stopped = fault(drop_rule(false), &["toPodElsewhere"]);
        stopped["faults"][0]["port"] = tcp(number);
        let service = node_port_service().with(json!({"spec": {"type": "ClusterIP", "ports": [{"port": 80}]}}));
        let findings = with_network(stopped, [service, slice_of(json!([endpoint(5)]))]).findings_at(NOW);
        findings.iter().find(|it| it.kind == Kind::PodNetworkBroken).map(|it| it.severity)
    };
    assert_eq!((closed(80), closed(443)), (Some(Severity::Warning), None));
}

#[test]
fn what_stops_only_the_nodes_own_connections_has_no_other_pod_as_its_victim() {
    let finding = with_network(fault(link_fault(), &["nodeToPodElsewhere"]), []).only(Kind::PodNetworkBroken);
    assert_eq!((finding.severity, finding.pod), (Severity::Warning, None));
    assert!(finding.summary.contains("itself and its hostNetwork pods fail"), "{}", finding.summary);

    let of_node = fault(drop_rule(false), &["fromNode", "nodeToService"]);
    assert_eq!(with_network(of_node, []).only(Kind::PodNetworkBroken).severity, Severity::Warning);

    let mut to_no_pod = fault(link_fault(), &["nodeToPodElsewhere"]);
    to_no_pod["faults"][0]["peer"] = json!("10.200.0.2");
    assert_eq!(with_network(to_no_pod, []).kinds(), []);
}

#[test]
fn a_tunnels_detour_is_a_fault_only_where_other_nodes_send_directly() {
    let underlay = |detour: Option<&str>| json!({"underlay": [{"family": "IPv4", "detour": detour}]});
    let beside = |detour| {
        let patch = json!({"status": {"paths": {"podNetwork": underlay(detour)}}});
        with_network(
            underlay(Some("10.0.0.254")),
            [2, 3].map(|index| report_without(index, 3, &[]).with(patch.clone())),
        )
    };
    let finding = beside(None).only(Kind::PodNetworkBroken);
    assert!(finding.summary.contains("may fail") && finding.summary.contains("via 10.0.0.254"), "{}", finding.summary);
    assert_eq!(beside(Some("10.0.0.254")).kinds(), []);
    assert_eq!(with_network(underlay(Some("10.0.0.254")), []).kinds(), [], "the others reach their peers by a router");
}

#[test]
fn a_pod_is_made_again_only_if_another_pod_of_its_node_works() {
    let remedy = |hurt: &[u32]| {
        let of_pod = |host: &u32| {
            let block = json!({"extent": "everyone", "cause": "noRoute", "text": format!("no route to pod {host}")});
            json!({"block": block, "flows": ["fromNode"], "pods": [pod_address(1, *host)]})
        };
        let addresses = json!({"podIP": pod_address(1, 6), "podIPs": [{"ip": pod_address(1, 6)}]});
        let other = routed_pod(1).with(json!({"metadata": {"name": "other", "uid": "other"}, "status": addresses}));
        let faults: Vec<_> = hurt.iter().map(of_pod).collect();
        let findings = with_network(json!({"faults": faults}), [other]).findings_at(NOW);
        findings.iter().find(|it| it.kind == Kind::PodNetworkBroken).unwrap().remedy.clone()
    };
    assert!(remedy(&[5]).contains("delete pod"));
    assert!(!remedy(&[5, 6]).contains("delete pod"));
}
