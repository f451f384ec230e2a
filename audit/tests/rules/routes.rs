//! The way between nodes. The reports are made up; `tests/networks` shows the same with real kernels.

use std::collections::BTreeMap;

use portdrift_model::{Confidence, Kind, Severity, Sketch, SketchKey};
use serde_json::{Value, json};

use crate::{objects::network::*, world::*};

/// The `changes` replace their objects from the start. A node that changed just now would get time to settle.
fn with(count: u32, changes: impl IntoIterator<Item = Value>) -> World {
    let named = |object: Value| (format!("{} {}", object["kind"], object["metadata"]["name"]), object);
    World::of(routed_cluster(count).chain(changes).map(named).collect::<BTreeMap<_, _>>().into_values())
}

/// A patch for a report in which the packet for the pods of `peer` is followed.
fn followed(peer: u32, outcome: Value) -> Value {
    json!({"status": {"peerRoutes": {"followed": [json!({"range": range_of(peer)}).with(outcome)]}}})
}

fn handed_to(peer: u32, gateway: &str, is_unanswered: bool) -> Value {
    let frame = json!({"link": "eth0", "gateway": gateway, "exit": "neighbour", "isUnanswered": is_unanswered});
    let flow = json!({"server": format!("{}:9", pod_address(peer, 2)), "protocol": "UDP"});
    followed(peer, json!({"crossing": {"flow": flow, "frame": frame}}))
}

/// A node with flannel's annotations and tunnel, whose entries for its peers follow `announced_mac`.
fn tunnelled(index: u32, count: u32, announced_mac: impl Fn(u32) -> String) -> [Value; 2] {
    let data = json!({"VNI": 1, "VtepMAC": announced_mac(index)}).to_string();
    let annotations =
        json!({"flannel.alpha.coreos.com/backend-data": data, "flannel.alpha.coreos.com/public-ip": address_of(index)});
    let macs: Sketch =
        (1..=count).filter(|it| *it != index).map(|peer| SketchKey::of(range_of(peer), announced_mac(peer))).collect();
    let links =
        json!([{"name": "eth0", "addresses": [address_of(index)]}, {"name": "flannel.1", "mac": mac_of(index)}]);
    let status = json!({"links": links, "peerRoutes": {"macs": macs}}).with(tunnel(index, json!({})));
    [
        routed_node(index).with(json!({"metadata": {"annotations": annotations}})),
        report_without(index, count, &[]).with(json!({"status": status})),
    ]
}

fn tunnel(index: u32, patch: Value) -> Value {
    let end = json!({"link": "flannel.1", "isUp": true, "mac": mac_of(index), "vni": 1, "port": 8472,
        "local": address_of(index), "address": pod_address(index, 0)});
    json!({"paths": {"podNetwork": {"tunnels": [end.with(patch)]}}})
}

fn flannel(count: u32) -> impl Iterator<Item = Value> {
    (1..=count).flat_map(move |index| tunnelled(index, count, mac_of))
}

#[test]
fn whole_routes_are_quiet_beside_routes_that_lead_to_no_pod() {
    let mut routes = routes_to(2..=60);
    (0..10).for_each(|third| routes.toggle(SketchKey::of(format!("192.168.{third}.0/24"), "10.0.9.9")));
    let world = with(60, [routed_report(1, &routes)]);
    assert_eq!(world.kinds(), []);
    assert_eq!(world.look_at(NOW).not_judged, []);
    assert_eq!(with(3, flannel(3)).kinds(), []);
}

#[test]
fn a_lost_route_is_suspected_until_its_packet_is_shown_to_die() {
    let lost = report_without(7, 60, &[33]);
    let finding = with(60, [lost.clone()]).only(Kind::RouteStale);
    assert_eq!((finding.node.as_deref(), finding.severity), (Some("n7"), Severity::Warning));
    assert!(finding.remedy.contains("ip route replace 10.64.33.0/24 via 10.0.0.33"), "{}", finding.remedy);
    let pods: Vec<_> = finding.affects.iter().filter_map(|victim| Some(victim.pod.as_ref()?.name.as_str())).collect();
    assert_eq!(pods, ["web7", "web33"]);

    let by_router = with(60, [lost.clone().with(handed_to(33, "10.0.9.9", false))]).only(Kind::RouteStale);
    assert_eq!((by_router.severity, by_router.confidence), (Severity::Warning, Confidence::Suspected));
    let dead = with(60, [lost.with(handed_to(33, "10.0.9.9", true))]).only(Kind::RouteStale);
    assert_eq!((dead.severity, &dead.id), (Severity::Critical, &finding.id));
}

#[test]
fn a_route_to_another_address_of_the_peer_is_in_order() {
    let addresses =
        json!([{"type": "InternalIP", "address": "10.0.0.2"}, {"type": "InternalIP", "address": "10.0.8.2"}]);
    let peer = routed_node(2).with(json!({"status": {"addresses": addresses}}));
    assert_eq!(with(3, [peer, report_without(1, 3, &[2]).with(handed_to(2, "10.0.8.2", false))]).kinds(), []);
}

#[test]
fn a_node_that_lacks_more_routes_than_a_sketch_holds_is_one_finding() {
    let finding = with(60, [routed_report(1, &Sketch::default())]).only(Kind::RouteStale);
    assert!(finding.summary.contains("and 54 more"), "{}", finding.summary);
}

#[test]
fn a_range_that_no_node_reaches_is_one_finding_on_its_own_node() {
    let lost = (1..=60).filter(|index| *index != 9).map(|index| report_without(index, 60, &[9]));
    let finding = with(60, lost).only(Kind::RouteStale);
    assert_eq!(finding.node.as_deref(), Some("n9"));
    assert!(finding.summary.starts_with("59 nodes"), "{}", finding.summary);
}

#[test]
fn a_few_nodes_that_missed_a_new_peer_are_blamed_and_not_that_peer() {
    let findings = with(60, [3, 4].map(|index| report_without(index, 60, &[9]))).findings_at(NOW);
    assert_eq!(findings.iter().map(|it| it.node.as_deref().unwrap()).collect::<Vec<_>>(), ["n3", "n4"]);
}

#[test]
fn a_cloud_that_routes_for_the_nodes_is_healthy_and_not_judged() {
    let world = with(3, (1..=3).map(|index| routed_report(index, &Sketch::default())));
    assert_eq!(world.kinds(), []);
    assert!(world.look_at(NOW).not_judged[0].what.contains("no node has a route of its own"));
}

#[test]
fn a_node_in_another_subnet_is_the_routers_to_reach() {
    let narrow = |index: u32| json!({"status": {"peerRoutes": {"subnets": [format!("{}/30", address_of(index))]}}});
    let near = (1..=3).map(|index| report_without(index, 4, &[4]).with(narrow(index)));
    assert_eq!(with(4, near.chain([report_without(4, 4, &[1, 2, 3]).with(narrow(4))])).kinds(), []);
}

#[test]
fn a_plugin_that_ignores_pod_cidrs_is_judged_by_its_own_blocks() {
    let block = |index: u32| format!("172.16.{index}.64/26");
    let objects = |lost: Option<(u32, u32)>| {
        (1..=3).flat_map(move |index| {
            let peers = (1..=3).filter(|peer| *peer != index && lost != Some((index, *peer)));
            let routes = peers.map(|peer| SketchKey::of(block(peer), address_of(peer))).collect();
            let own = json!({"status": {"paths": {"podNetwork": {"blocks": [block(index)]}}}});
            let pod = routed_pod(index).with(json!({"status": {"podIP": format!("172.16.{index}.70")}}));
            [pod, routed_report(index, &routes).with(own)]
        })
    };
    assert_eq!(with(3, objects(None)).kinds(), []);
    assert!(with(3, objects(Some((1, 2)))).only(Kind::RouteStale).summary.contains("172.16.2.64/26"));
}

#[test]
fn a_peer_that_is_new_or_not_ready_needs_no_route() {
    for (readiness, not_judged) in [(readiness("True", NOW - 20), 1), (readiness("Unknown", 0), 0)] {
        let world = with(3, [routed_node(2).with(readiness), report_without(1, 3, &[2])]);
        assert!(!world.kinds().contains(&Kind::RouteStale));
        assert_eq!(world.look_at(NOW).not_judged.len(), not_judged);
    }
}

#[test]
fn one_pod_cidr_on_two_nodes_is_one_finding_on_the_newer() {
    let twin =
        routed_node(2).with(json!({"metadata": {"creationTimestamp": at(50)}, "spec": {"podCIDRs": [range_of(1)]}}));
    let finding = with(3, [twin]).only(Kind::RouteStale);
    assert_eq!((finding.node.as_deref(), finding.severity), (Some("n2"), Severity::Critical));
    assert!(finding.summary.contains("n1, n2 have the pod range 10.64.1.0/24"), "{}", finding.summary);
}

#[test]
fn a_node_that_is_down_does_not_contest_the_range_of_its_successor() {
    let down = json!({"spec": {"podCIDRs": [range_of(1)]}, "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    let findings = with(3, [routed_node(2).with(down)]).findings_at(NOW);
    assert!(!findings.iter().any(|finding| finding.summary.contains("have the pod range")), "{findings:?}");
}

#[test]
fn pods_outside_the_range_that_peers_route_are_named() {
    let stray = routed_pod(2).with(json!({"status": {"podIP": "10.99.0.5"}}));
    assert_eq!(with(3, [stray]).only(Kind::RouteStale).pod.unwrap().name, "web2");
}

#[test]
fn a_wrong_annotation_that_all_believe_is_one_critical_finding_of_its_node() {
    let announced = |index| if index == 9 { mac_of(999) } else { mac_of(index) };
    let finding = with(60, (1..=60).flat_map(|index| tunnelled(index, 60, announced))).only(Kind::NodeAnnotationStale);
    assert_eq!((finding.node.as_deref(), finding.severity), (Some("n9"), Severity::Critical));
    assert!(finding.summary.contains("59 other nodes cannot reach the pods on n9"), "{}", finding.summary);
}

#[test]
fn a_wrong_annotation_that_nobody_follows_stays_a_warning() {
    let [node, _] = tunnelled(2, 3, |_| mac_of(999));
    let world = with(3, flannel(3).chain([node]));
    let findings = world.findings_at(NOW);
    let annotation = findings.iter().find(|it| it.kind == Kind::NodeAnnotationStale).unwrap();
    assert_eq!(annotation.severity, Severity::Warning);
}

#[test]
fn an_entry_with_a_peers_old_mac_address_is_that_nodes_fault() {
    let [_, stale] = tunnelled(1, 3, |index| if index == 3 { mac_of(999) } else { mac_of(index) });
    let finding = with(3, flannel(3).chain([stale])).only(Kind::RouteStale);
    assert_eq!(finding.node.as_deref(), Some("n1"));
    assert!(finding.remedy.contains(&format!("lladdr {} dev flannel.1", mac_of(3))), "{}", finding.remedy);
}

#[test]
fn a_tunnel_with_another_port_or_a_twins_address_is_named() {
    for (patch, words) in [
        (json!({"port": 4789}), "UDP port 4789"),
        (json!({"mac": mac_of(1)}), "tunnel MAC address"),
        (json!({"address": "10.64.9.0"}), "outside 10.64.3.0/24"),
    ] {
        let [_, report] = tunnelled(3, 3, mac_of);
        let world = with(3, flannel(3).chain([report.with(json!({"status": tunnel(3, patch)}))]));
        let findings = world.findings_at(NOW);
        let finding = findings.iter().find(|it| it.kind == Kind::RouteStale).unwrap();
        assert!(finding.node.as_deref() == Some("n3") && finding.summary.contains(words), "{finding:#?}");
    }
}

#[test]
fn routes_that_could_not_be_read_are_a_gap() {
    let unread = report_without(1, 3, &[2, 3]).with(json!({"status": {"peerRoutes": {"unread": "too many routes"}}}));
    let world = with(3, [unread]);
    assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec!["pod-network".to_owned()]));
}
