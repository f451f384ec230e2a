use portdrift_model::why::{Filter::*, Verdict};
use serde_json::{Value, json};

use crate::world::*;

fn requiring(key: &str, operator: &str, value: &str) -> Value {
    let terms = json!([{"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]}]);
    json!({"spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}}})
}

#[test]
fn every_reason_is_told_though_the_scheduler_gives_one() {
    let small = node("n1").with(json!({"status": {"allocatable": {"pods": "1"}}}));
    let waiting =
        refused("new", 0, "0/1 nodes are available: 1 Too many pods.").with(requiring("disktype", "In", "ssd"));
    let why = World::of([small, pod("filler", 0), waiting]).why("new");
    let reasons = &why.nodes[0].reasons;
    assert_eq!(
        (why.verdict, reasons.iter().map(|it| it.filter).collect::<Vec<_>>()),
        (Verdict::SchedulerRight, vec![NodeAffinity, NodeResourcesFit])
    );
    assert!(reasons[1].detail.ends_with("shop/filler") && why.advice[0].starts_with("No node meets disktype In [ssd]"));
}

#[test]
fn not_in_is_explained_only_where_the_label_is_empty() {
    let advice = |value: &str| {
        let master = node("n1").with(json!({"metadata": {"labels": {"node-role.kubernetes.io/master": value}}}));
        World::of([master, pod("web", 0).with(requiring("node-role.kubernetes.io/master", "NotIn", "true"))])
            .why("web")
            .advice
    };
    assert!(advice("")[0].contains("DoesNotExist"));
    assert_eq!(advice("false"), [""; 0]);
}

#[test]
fn a_deprecated_label_is_told_only_when_no_node_has_it() {
    const OLD: &str = "failure-domain.beta.kubernetes.io/zone";
    let names_successor = |labels: Value| {
        let world = World::of([
            node("n1").with(json!({"metadata": {"labels": labels}})),
            pod("web", 0).with(requiring(OLD, "In", "a")),
        ]);
        world.why("web").advice.iter().any(|line| line.contains("topology.kubernetes.io/zone"))
    };
    assert!(names_successor(json!({})) && !names_successor(json!({OLD: "b"})));
}

#[test]
fn a_thousand_nodes_with_the_same_reason_are_one_group() {
    let tainted = (2..=1000).map(|index| {
        node(&format!("n{index}")).with(json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}))
    });
    let why = World::of(tainted.chain([pod("web", 0)])).why("web");
    assert_eq!(why.groups.iter().map(|group| (group.count, group.nodes.len())).collect::<Vec<_>>(), [(999, 5), (1, 1)]);
}

#[test]
fn a_gate_does_not_change_where_the_pod_fits() {
    let gated = pod("web", 0).with(
        json!({"spec": {"nodeName": "", "schedulingGates": [{"name": "quota"}]}, "status": {"phase": "Pending"}}),
    );
    let why = World::of([gated]).why("web");
    assert_eq!((why.verdict, why.nodes[0].fits, why.gates), (Verdict::Gated, true, vec!["quota".to_owned()]));
}

#[test]
fn no_command_overwrites_a_label_or_forges_one_that_kubernetes_owns() {
    let offers_label = |key: &str| {
        let labelled = node("n1").with(json!({"metadata": {"labels": {"disk": "hdd"}}}));
        let waiting = refused("new", 0, "0/1 nodes are available: 1 node(s) didn't match node selector.");
        World::of([labelled, waiting.with(requiring(key, "In", "a"))])
            .why("new")
            .advice
            .join(" ")
            .contains("kubectl label")
    };
    assert_eq!(
        ["gpu", "disk", "kubernetes.io/arch", "beta.kubernetes.io/os"].map(offers_label),
        [true, false, false, false]
    );
}
