use portdrift_audit::{Cluster, Survey, object::Object};
use serde_json::json;

use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_000_000 + second).unwrap()
}

fn node(name: &str) -> Scope {
    Scope::Node(name.into())
}

/// A real suspicion: a node whose `ttl` does not fit the cluster's size.
fn suspicion() -> Vec<Suspicion> {
    let object = json!({"metadata": {"name": "n1", "annotations": {"node.alpha.kubernetes.io/ttl": "300"}}});
    let mut cluster = Cluster::new(at(0));
    cluster.apply(Object::parse("Node".parse().unwrap(), object).unwrap(), at(0));
    Survey::of(&cluster, at(0)).suspicions.into_values().collect()
}

fn ids() -> Vec<String> {
    vec![suspicion()[0].finding.id.clone()]
}

fn published() -> Tracker {
    let mut tracker = Tracker::new(SignedDuration::from_secs(30), BTreeMap::new());
    tracker.observe(&node("n1"), suspicion(), |_| false, at(0));
    assert_eq!(shown(&mut tracker, 60), []);
    tracker.prove(&ids(), at(30));
    tracker
}

fn shown(tracker: &mut Tracker, second: i64) -> Vec<Timestamp> {
    tracker.advance(at(second));
    tracker.findings().map(|finding| finding.since).collect()
}

#[test]
fn a_suspicion_that_went_and_came_back_during_its_proof_starts_over() {
    let mut tracker = Tracker::new(SignedDuration::from_secs(30), BTreeMap::new());
    tracker.observe(&node("n1"), suspicion(), |_| false, at(0));
    tracker.observe(&node("n1"), vec![], |_| false, at(31));
    tracker.observe(&node("n1"), suspicion(), |_| false, at(32));
    tracker.prove(&ids(), at(30));
    assert_eq!(shown(&mut tracker, 33), []);
}

#[test]
fn one_odd_scan_does_not_resolve_a_finding_and_a_repair_does() {
    let mut tracker = published();
    tracker.observe(&node("n1"), vec![], |_| false, at(40));
    assert_eq!(shown(&mut tracker, 44), [at(0)]);
    tracker.observe(&node("n1"), suspicion(), |_| false, at(45));
    assert_eq!(shown(&mut tracker, 60), [at(0)]);
    tracker.observe(&node("n1"), vec![], |_| false, at(70));
    assert_eq!(shown(&mut tracker, 76), []);
    assert_eq!(tracker.resolved().map(|finding| finding.resolved_at).collect::<Vec<_>>(), [Some(at(76))]);
    assert_eq!(tracker.scopes().count(), 0);
}

#[test]
fn a_blind_node_hides_its_finding_without_resolving_it() {
    let mut tracker = published();
    tracker.observe(&node("n1"), vec![], |_| true, at(40));
    assert_eq!((shown(&mut tracker, 70), tracker.resolved().count()), (vec![], 0));
    tracker.observe(&node("n1"), suspicion(), |_| false, at(500));
    assert_eq!(shown(&mut tracker, 500), [at(0)]);
}

#[test]
fn a_cause_seen_on_two_nodes_is_one_finding_until_both_are_clear() {
    let mut tracker = published();
    tracker.observe(&node("n2"), suspicion(), |_| false, at(40));
    assert_eq!(tracker.observe(&node("n1"), vec![], |_| false, at(50)), [node("n2")]);
    assert_eq!(shown(&mut tracker, 90), [at(0)]);
    tracker.observe(&node("n2"), vec![], |_| false, at(90));
    assert_eq!(shown(&mut tracker, 100), []);
}

#[test]
fn an_inherited_finding_returns_at_once_with_its_since() {
    let mut tracker = Tracker::new(SignedDuration::from_secs(30), [(ids().remove(0), at(-900))].into());
    assert!(tracker.awaits_inherited());
    tracker.observe(&node("n1"), suspicion(), |_| false, at(0));
    assert_eq!((shown(&mut tracker, 0), tracker.awaits_inherited()), (vec![at(-900)], false));
}
