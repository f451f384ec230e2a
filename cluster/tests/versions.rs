//! Watches, re-reads and relists write one cache side by side. The newer copy wins, whichever comes later.

#![allow(clippy::unwrap_used)]

use jiff::Timestamp;
use portdrift_cluster::{
    Cluster, Listing, Query,
    object::{Object, ObjectKind},
};
use serde_json::json;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// `old` and `new` are two pods of one name, as a StatefulSet makes them.
fn pod(uid: &str, node: &str, version: u64) -> Object {
    let name = if matches!(uid, "old" | "new") { "web-0" } else { uid };
    let metadata = json!({"namespace": "shop", "name": name, "uid": uid, "resourceVersion": version.to_string()});
    Object::parse(ObjectKind::Pod, json!({"metadata": metadata, "spec": {"nodeName": node}})).unwrap()
}

/// An object called n1, whose UID shows its version.
fn object(kind: ObjectKind, version: u64) -> Object {
    let metadata = json!({"name": "n1", "uid": format!("v{version}"), "resourceVersion": version.to_string()});
    Object::parse(kind, &json!({"metadata": metadata})).unwrap()
}

fn cluster(objects: impl IntoIterator<Item = Object>) -> Cluster {
    let mut cluster = Cluster::new(NOW);
    objects.into_iter().for_each(|object| cluster.apply(object, NOW));
    cluster
}

fn answer(cluster: &mut Cluster, mut listing: Listing, objects: Vec<Object>, version: Option<u64>) {
    objects.into_iter().for_each(|object| listing.add(cluster, object, NOW));
    listing.finish(cluster, version, NOW);
}

fn pods(cluster: &Cluster) -> Vec<String> {
    let mut pods: Vec<_> =
        cluster.pods.all().map(|it| format!("{} {}", it.uid, it.node.as_deref().unwrap_or("-"))).collect();
    pods.sort();
    pods
}

fn uid(cluster: &Cluster, kind: ObjectKind) -> Option<&str> {
    match kind {
        ObjectKind::Node => cluster.nodes.get("n1").map(|node| node.uid.as_str()),
        _ => cluster.reports.get("n1").map(|report| report.uid.as_str()),
    }
}

#[test]
fn a_relist_removes_a_pod_whose_name_lives_on_elsewhere() {
    let mut cluster = cluster([pod("old", "n1", 5)]);
    answer(&mut cluster, Listing::relist(ObjectKind::Pod), vec![pod("new", "n2", 9)], None);
    assert_eq!(pods(&cluster), ["new n2"]);
    assert!(cluster.pods.has_departed("old"));
}

#[test]
fn a_late_deletion_spares_the_next_pod_of_that_name() {
    let mut cluster = cluster([pod("old", "n1", 5), pod("new", "n1", 9)]);
    cluster.delete(pod("old", "n1", 7), NOW);
    assert_eq!(pods(&cluster), ["new n1"]);
}

#[test]
fn a_reread_removes_a_pod_whose_deletion_was_missed_and_spares_a_newer_one() {
    let after_an_empty_list = |version| {
        let mut cluster = cluster([pod("web", "n1", version)]);
        let listing = Listing::reread(&cluster, Query::PodsOn("n1".into()));
        answer(&mut cluster, listing, vec![], Some(50));
        // The watch is behind, and brings the pod once more.
        cluster.apply(pod("web", "n1", version), NOW);
        pods(&cluster).len()
    };
    assert_eq!((after_an_empty_list(49), after_an_empty_list(51)), (0, 1));
}

#[test]
fn a_slow_reread_undoes_nothing_that_the_watch_has_brought() {
    for kind in [ObjectKind::Node, ObjectKind::PortReport] {
        let race = |meanwhile: fn(&mut Cluster, Object, Timestamp), answered: Option<u64>| {
            let mut cluster = cluster([object(kind, 5)]);
            let listing = Listing::reread(&cluster, Query::object(kind, "", "n1"));
            meanwhile(&mut cluster, object(kind, 9), NOW);
            answer(&mut cluster, listing, Vec::from_iter(answered.map(|version| object(kind, version))), None);
            uid(&cluster, kind).map(str::to_owned).unwrap_or_default()
        };
        assert_eq!([race(Cluster::apply, Some(7)), race(Cluster::apply, Some(11))], ["v9", "v11"], "{kind}");
        assert_eq!([race(Cluster::delete, Some(7)), race(Cluster::delete, Some(11))], ["", "v11"], "{kind}");
        assert_eq!([race(Cluster::apply, None), race(|_, _, _| {}, None)], ["v9", ""], "{kind}");
    }
}

#[test]
fn a_relist_takes_versions_back_as_a_restored_etcd_does() {
    let mut cluster = cluster([object(ObjectKind::Node, 900), pod("web", "n1", 900), pod("gone", "n2", 901)]);
    cluster.delete(pod("gone", "n2", 902), NOW);
    answer(&mut cluster, Listing::relist(ObjectKind::Node), vec![object(ObjectKind::Node, 5)], None);
    answer(&mut cluster, Listing::relist(ObjectKind::Pod), vec![pod("web", "", 5), pod("gone", "n2", 4)], None);
    assert_eq!((uid(&cluster, ObjectKind::Node), pods(&cluster)), (Some("v5"), vec!["gone n2".into(), "web -".into()]));

    cluster.apply(object(ObjectKind::Node, 6), NOW);
    cluster.apply(pod("web", "n1", 7), NOW);
    assert_eq!(
        (uid(&cluster, ObjectKind::Node), pods(&cluster)),
        (Some("v6"), vec!["gone n2".into(), "web n1".into()])
    );
}

#[test]
fn a_slow_reread_does_not_unbind_a_pod() {
    let mut cluster = cluster([pod("web", "", 5)]);
    let listing = Listing::reread(&cluster, Query::object(ObjectKind::Pod, "shop", "web"));
    cluster.apply(pod("web", "n1", 9), NOW);
    answer(&mut cluster, listing, vec![pod("web", "", 5)], None);
    assert_eq!(pods(&cluster), ["web n1"]);
}

#[test]
fn a_slow_list_of_unbound_pods_unbinds_none_and_removes_those_that_are_gone() {
    let mut cluster = cluster([pod("web", "", 5), pod("gone", "", 6), pod("waits", "", 7), pod("runs", "n1", 4)]);
    let listing = Listing::reread(&cluster, Query::UnboundPods);
    [pod("web", "n1", 11), pod("quick", "n1", 12), pod("late", "", 13)]
        .into_iter()
        .for_each(|it| cluster.apply(it, NOW));
    answer(&mut cluster, listing, vec![pod("web", "", 5), pod("waits", "", 8), pod("quick", "", 9)], Some(10));
    let unbound: Vec<_> = cluster.pods.unbound().map(|pod| (&*pod.name, pod.version)).collect();
    assert_eq!((unbound, cluster.pods.on("n1").len()), (vec![("late", 13), ("waits", 8)], 3));
}

#[test]
fn after_a_restore_a_reread_wins_over_the_higher_versions_from_before() {
    let mut cluster = cluster([object(ObjectKind::Node, 900), pod("web", "n1", 900), pod("undone", "n1", 901)]);
    cluster.delete(pod("back", "n1", 902), NOW);
    let node = Listing::reread(&cluster, Query::object(ObjectKind::Node, "", "n1"));
    answer(&mut cluster, node, vec![object(ObjectKind::Node, 5)], None);
    let on_node = Listing::reread(&cluster, Query::PodsOn("n1".into()));
    answer(&mut cluster, on_node, vec![pod("web", "n1", 5), pod("back", "n1", 6)], Some(7));
    assert_eq!(uid(&cluster, ObjectKind::Node), Some("v5"));
    assert_eq!(pods(&cluster), ["back n1", "web n1"]);
    assert!(cluster.pods.all().all(|pod| pod.version < 900));
}

#[test]
fn only_a_relist_takes_the_newest_version_back() {
    let mut cluster = cluster([pod("web", "n1", 900), pod("other", "n1", 800)]);
    assert_eq!(cluster.newest_version(ObjectKind::Pod), 900);
    answer(&mut cluster, Listing::relist(ObjectKind::Pod), vec![pod("web", "n1", 5)], Some(7));
    assert_eq!(cluster.newest_version(ObjectKind::Pod), 7);
}
