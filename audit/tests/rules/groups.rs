use std::collections::BTreeSet;

use portdrift_audit::DriftQuery;
use portdrift_model::{Kind::*, drift::Drift};
use serde_json::{Value, json};

use crate::world::*;

fn document(world: &World, query: DriftQuery) -> Drift {
    world.look_at(NOW).document(&query, at(NOW))
}

/// Five pods on `node`, and a report without a rule.
fn flushed(node: &str) -> Vec<Value> {
    let names: Vec<_> = (0..5).map(|index| format!("{node}-web{index}")).collect();
    let pods = (9000..).zip(&names).map(|(port, name)| {
        pod(name, port)
            .with(addressed(port + 100 * u16::from(node == "n2")))
            .with(owned_by("Deployment", name, "a"))
            .with(json!({"spec": {"nodeName": node}}))
    });
    let report = report(json!({"sandboxes": names.iter().map(|name| sandbox(name)).collect::<Vec<_>>()}), &[]);
    pods.chain([crate::world::node(node), report.with(json!({"metadata": {"name": node}}))]).collect()
}

#[test]
fn one_flush_is_one_group_that_keeps_every_finding() {
    let drift = document(&World::of(flushed("n1")), DriftQuery::default());
    let [group] = &drift.groups[..] else { panic!("{:?}", drift.groups) };
    assert_eq!((group.findings, group.pods, group.nodes), (5, 5, 1));
    assert!(group.summary.contains("flushed the NAT table (5 findings, 5 pods)"), "{}", group.summary);
    assert!(drift.findings.iter().all(|finding| finding.kind == MissingMapping && finding.group == group.id));
    assert_eq!(drift.findings.iter().map(|finding| &finding.id).collect::<BTreeSet<_>>().len(), 5);
    assert_eq!((group.remedy.matches("delete pod").count(), group.remedy.matches("firewalld").count()), (5, 1));
}

#[test]
fn two_flushes_are_two_groups_and_can_be_paged_as_such() {
    let world = World::of([flushed("n1"), flushed("n2")].concat());
    let second = document(&world, DriftQuery { collapse: true, offset: 1, limit: Some(1), ..DriftQuery::default() });
    assert_eq!((second.total, second.findings.len(), second.groups[0].findings, second.next), (2, 1, 5, None));
    let members = document(&world, DriftQuery { groups: vec![second.groups[0].id.clone()], ..DriftQuery::default() });
    assert!(members.total == 5 && members.findings.iter().all(|finding| finding.node.as_deref() == Some("n2")));
}

#[test]
fn a_daemon_set_that_waits_everywhere_is_counted_and_names_no_single_node() {
    let waiting_on = |nodes: &[&str]| {
        let objects = (1..).zip(nodes).flat_map(|(number, name)| {
            let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}]);
            let pinned = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
            let message = format!("0/{} nodes are available: 1 {NO_PORTS}.", nodes.len());
            let holder = pod(&format!("first-{name}"), 9100).with(addressed(number)).with(json!({"spec": {"nodeName": name}}));
            let waiting = refused(&format!("second-{name}"), 9100, &message).with(json!({"spec": {"affinity": pinned}}));
            [node(name), holder.with(owned_by("DaemonSet", "first", "a")), waiting.with(owned_by("DaemonSet", "second", "a"))]
        });
        document(&World::of(objects), DriftQuery::default())
    };
    let (one, three) = (waiting_on(&["n1"]), waiting_on(&["n1", "n2", "n3"]));
    assert_eq!((one.findings[0].node.as_deref(), one.groups.len()), (Some("n1"), 0));
    assert_eq!((three.total, &three.findings[0].id, &three.findings[0].node), (1, &one.findings[0].id, &None));
    assert!(three.groups[0].summary.ends_with("(3 pods, 3 nodes)"), "{:?}", three.groups);
}
