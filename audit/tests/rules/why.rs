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

fn untried(name: &str) -> Value {
    starting(name, 0).with(json!({"spec": {"nodeName": ""}, "status": {"startTime": null}}))
}

#[test]
fn a_dead_scheduler_is_the_cause_for_its_own_pods() {
    let verdict = |pods: Vec<Value>, lease_ends| {
        let mut world = World::of(pods);
        world.cluster.scheduler_lease_expiry = Some(at(lease_ends));
        world.why("web").verdict
    };
    assert_eq!(verdict(vec![untried("web")], NOW - 60), Verdict::SchedulerDown);
    assert_eq!(
        verdict(vec![refused("web", 80, "0/1 nodes are available: 1 Too many pods.")], NOW - 60),
        Verdict::SchedulerDown
    );
    assert_eq!(verdict(vec![untried("web")], NOW + 10), Verdict::Fits);
    assert_eq!(
        verdict(vec![untried("web").with(json!({"spec": {"schedulerName": "batch"}}))], NOW - 60),
        Verdict::Fits
    );

    let just_made = || json!({"metadata": {"creationTimestamp": at(NOW - 1)}});
    let tried_since = refused("new", 0, "0/1 nodes are available: 1 Too many pods.").with(just_made());
    assert_eq!(verdict(vec![untried("web").with(just_made()), tried_since], NOW - 60), Verdict::Fits);
}

#[test]
fn without_a_lease_a_long_silence_of_the_scheduler_is_named() {
    assert!(World::of([untried("web")]).why("web").conclusion.starts_with("No scheduler has placed or refused"));
    let new = untried("web").with(json!({"metadata": {"creationTimestamp": at(NOW - 1)}}));
    assert_eq!(World::of([new]).why("web").conclusion, "shop/web fits on n1.");
}

#[test]
fn a_failed_bind_is_quoted_with_a_way_out() {
    let error = "running Bind plugin \"DefaultBinder\": etcdserver: request timed out";
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "SchedulerError", "message": error});
    let why = World::of([untried("web").with(json!({"status": {"conditions": [condition]}}))]).why("web");
    assert_eq!((why.verdict, why.conclusion.contains(error)), (Verdict::SchedulerError, true));
    assert!(why.advice.join("\n").contains("delete pod web"));
}

#[test]
fn mutual_anti_affinity_is_one_cause() {
    let terms = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let apart = json!({"metadata": {"labels": {"app": "web"}},
        "spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}});
    let second = refused("second", 0, "0/1 nodes are available: 1 node(s) didn't match pod anti-affinity rules.");
    let world = World::of([pod("first", 0).with(apart.clone()), second.with(apart)]);
    let why = world.why("second");
    assert_eq!((why.advice.len(), why.groups[0].reasons.len()), (1, 1), "{why:?}");
    let waiting = portdrift_audit::why::waiting_pods(world.inputs(&world.look_at(NOW)), &Default::default());
    assert_eq!(waiting.causes[0].cause.matches("anti-affinity").count(), 1);
}

#[test]
fn the_scheduler_is_not_blamed_for_an_outage_of_the_api_server_or_for_a_deleted_pod() {
    let mut world = World::of([untried("web")]);
    world.cluster.scheduler_lease_expiry = Some(at(NOW - 60));
    world.cluster.last_outage = Some(at(NOW - 5));
    assert_ne!(world.why("web").verdict, Verdict::SchedulerDown);

    let deleted = untried("web").with(json!({"metadata": {"deletionTimestamp": at(5)}}));
    assert!(World::of([deleted]).why("web").conclusion.contains("is being deleted"));
}
