use portdrift_cluster::{Unread, object::ObjectKind};
use portdrift_model::{Kind::*, Severity};
use serde_json::{Value, json};

use crate::world::*;

fn zoned(kubelet: &str) -> Value {
    let labels = json!({"topology.kubernetes.io/zone": "a"});
    node("n1").with(json!({"metadata": {"labels": labels}, "status": {"nodeInfo": {"kubeletVersion": kubelet}}}))
}

/// Every kube-proxy that may run beside this kubelet follows hints.
pub fn world(service: Value, endpoints: Value, scan: Value) -> World {
    settled([zoned("v1.36.0"), node_port_service().with(service), slice_of(endpoints)], scan)
}

fn is_doubted(objects: impl IntoIterator<Item = Value>, hosts: Option<&[u8]>) -> bool {
    settled(objects, proxy_sending("iptables", hosts)).gap_sources().contains(&"kube-proxy".to_owned())
}

/// The rules are read long after the last change in the API.
fn settled(objects: impl IntoIterator<Item = Value>, scan: Value) -> World {
    let mut world = World::watched_since(0, objects);
    world.apply(NOW - 90, report(json!({}), &[]));
    world.apply(NOW, report(scan, &[]).with(json!({"status": {"writtenAt": at(NOW), "proxy": {"readAt": at(NOW)}}})));
    world
}

/// Of the endpoints 5 and 6, the one choice that is not doubted.
#[track_caller]
fn right_choice(mode: &str, service: Value, first: Value, second: Value) -> &'static [u8] {
    let endpoints = json!([endpoint(5).with(first), endpoint(6).with(second)]);
    let is_quiet = |hosts: &&[u8]| {
        // The external policy does not bind the cluster IP.
        let of_cluster_ip = if service["spec"]["externalTrafficPolicy"] == "Local" { &[5, 6] } else { *hosts };
        !world(service.clone(), endpoints.clone(), proxy_with(mode, Some(hosts), of_cluster_ip))
            .gap_sources()
            .contains(&"kube-proxy".to_owned())
    };
    let quiet: Vec<&[u8]> = [&[][..], &[5], &[6], &[5, 6]].into_iter().filter(is_quiet).collect();
    assert_eq!(quiet.len(), 1, "{quiet:?}");
    quiet[0]
}

#[test]
fn with_no_fresh_scan_a_difference_is_a_gap_that_names_the_service() {
    let look = world(json!({}), json!([endpoint(5)]), proxy_sending("iptables", Some(&[4]))).look_at(NOW);
    assert!(look.findings.is_empty() && look.gaps[0].reason.contains("Service shop/web"), "{:?}", look.gaps);
}

#[test]
fn terminating_endpoints_are_used_only_when_none_is_ready() {
    let state = |ready, serving, terminating| json!({"conditions": {"ready": ready, "serving": serving, "terminating": terminating}});
    let choice = |first, second| right_choice("iptables", json!({}), first, second);
    assert_eq!(choice(json!({}), json!({})), [5, 6]);
    assert_eq!(choice(state(true, true, false), state(false, true, true)), [5]);
    assert_eq!(choice(state(false, false, false), state(false, true, true)), [6]);
    assert_eq!(choice(state(false, false, false), state(false, false, true)), [0; 0]);
}

#[test]
fn a_local_policy_keeps_traffic_on_the_node_unless_ipvs_has_no_endpoint_there() {
    let local = || json!({"spec": {"externalTrafficPolicy": "Local"}});
    assert_eq!(right_choice("nftables", local(), json!({"nodeName": "n1"}), json!({})), [5]);
    assert_eq!(right_choice("nftables", local(), json!({}), json!({})), [0; 0]);
    assert_eq!(right_choice("ipvs", local(), json!({}), json!({})), [5, 6]);
}

#[test]
fn hints_count_only_if_all_have_some_and_one_names_the_zone() {
    let zone = |name| json!({"hints": {"forZones": [{"name": name}]}});
    let choice = |first, second| right_choice("iptables", json!({}), first, second);
    assert_eq!(choice(zone("a"), zone("b")), [5]);
    assert_eq!(choice(zone("a"), json!({})), [5, 6]);
    assert_eq!(choice(zone("b"), zone("c")), [5, 6]);
}

#[test]
fn a_kube_proxy_that_is_three_releases_behind_its_kubelet_may_ignore_hints() {
    let zone = |name| json!({"hints": {"forZones": [{"name": name}]}});
    let slice = slice_of(json!([endpoint(5).with(zone("a")), endpoint(6).with(zone("b"))]));
    let doubts = |kubelet, hosts| is_doubted([zoned(kubelet), node_port_service(), slice.clone()], Some(hosts));
    assert_eq!([doubts("v1.33.0", &[5, 6]), doubts("v1.35.0", &[5, 6]), doubts("v1.33.0", &[5])], [false; 3]);
    assert_eq!([doubts("v1.36.0", &[5, 6]), doubts("v1.33.0", &[6])], [true; 2]);
}

#[test]
fn what_a_release_of_kube_proxy_leaves_out_is_right_either_way() {
    let label = |key: &str| json!({"metadata": {"labels": {key: ""}}});
    let first = || slice_of(json!([endpoint(5)]));
    let second = |patch| slice_of(json!([endpoint(6)])).with(json!({"metadata": {"name": "web-y"}})).with(patch);

    let headless = || [node_port_service().with(label("service.kubernetes.io/headless")), first()];
    assert_eq!([is_doubted(headless(), None), is_doubted(headless(), Some(&[5]))], [false; 2]);
    let foreign = || [node_port_service(), first(), second(label("service.kubernetes.io/service-proxy-name"))];
    assert_eq!([is_doubted(foreign(), Some(&[5])), is_doubted(foreign(), Some(&[5, 6]))], [false; 2]);

    let beside = |patch| is_doubted([node_port_service(), first(), second(patch)], Some(&[5]));
    assert_eq!([beside(json!({"addressType": "FQDN"})), beside(json!({}))], [false, true]);
}

#[test]
fn another_proxys_service_and_a_node_without_kube_proxy_are_not_stale() {
    let foreign = json!({"metadata": {"labels": {"service.kubernetes.io/service-proxy-name": "other"}}});
    for (service, scan) in [(foreign, proxy_sending("iptables", None)), (json!({}), json!({}))] {
        let world = world(service, json!([endpoint(5)]), scan);
        assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec![]));
    }
}

#[test]
fn rules_or_slices_that_cannot_be_read_are_a_gap() {
    let unread = world(json!({}), json!([endpoint(5)]), json!({"proxy": {"unread": "no access"}}));
    assert_eq!((unread.kinds(), unread.gap_sources()), (vec![], vec!["kube-proxy".to_owned()]));

    let mut forbidden = world(json!({}), json!([endpoint(5)]), proxy_sending("iptables", None));
    forbidden.cluster.set_unread(ObjectKind::EndpointSlice, Some(Unread::Missing("forbidden".into())));
    assert_eq!((forbidden.kinds(), forbidden.gap_sources()), (vec![], vec!["api".to_owned()]));
}

#[test]
fn a_node_port_without_endpoints_is_info_and_names_the_selector() {
    let finding = world(json!({}), json!([]), proxy_sending("iptables", Some(&[]))).only(NothingListening);
    assert_eq!(finding.severity, Severity::Info);
    assert!(finding.evidence.iter().any(|it| it.detail.contains("app=web, which matches no pod")));
}

#[test]
fn node_ports_in_the_ephemeral_range_are_one_finding_unless_they_are_reserved() {
    let kinds = |reserved: Value| {
        let pool = json!({"ephemeral": {"range": {"first": 1024, "last": 65535}, "reserved": reserved}});
        let mut world = world(json!({}), json!([endpoint(5)]), pool.clone());
        world.apply(NOW, node("n2"));
        world.apply(NOW, report(pool, &[]).with(json!({"metadata": {"name": "n2"}})));
        world.kinds()
    };
    assert_eq!(kinds(json!([])), [EphemeralOverlap]);
    assert_eq!(kinds(json!([{"first": 30000, "last": 32767}])), []);
}
