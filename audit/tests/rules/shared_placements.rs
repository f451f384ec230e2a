//! Waiting pods that share a placement are judged as if each were tried on every node.

use std::collections::BTreeSet;

use portdrift_cluster::Pod;
use portdrift_model::Finding;
use portdrift_scheduling::{Fit, HeldBy, Placement, Placements, Placer};
use serde_json::{Value, json};

use crate::world::*;

const NODES: u16 = 6;

fn asking(port: u16, millicores: u32) -> Value {
    let container = json!({"ports": [{"containerPort": 80, "hostPort": port}], "resources": {"requests": {"cpu": format!("{millicores}m")}}});
    json!({"spec": {"containers": [container]}})
}

fn random_owner(random: &mut fastrand::Rng, name: &str) -> Value {
    owned_by(["Deployment", "Job", "StatefulSet"][random.usize(..3)], name, ["old", "new"][random.usize(..2)])
}

/// Nodes with 2 CPUs, of which most have a holder of the port 80, and all a pod that takes some of their CPU.
fn random_nodes(random: &mut fastrand::Rng) -> Vec<Value> {
    let mut objects = Vec::new();
    for index in 1..=NODES {
        let name = format!("n{index}");
        let here = || json!({"spec": {"nodeName": name}});
        objects.push(node(&name).with(json!({"spec": {"unschedulable": random.u8(..12) == 0}})));
        let neighbour = pod(&format!("other-{index}"), 0).with(asking(0, random.u32(..1200)));
        objects.push(neighbour.with(here()).with(addressed(100 + index)));
        let workload = format!("app-{}", random.u8(..20));
        let deadline = (random.u8(..12) == 0).then(|| at(NOW + random.i64(-100..100)));
        let holder = pod(&format!("holder-{index}"), 80).with(asking(80, random.u32(..500))).with(here());
        let holder = holder.with(addressed(index)).with(random_owner(random, &workload));
        objects
            .extend((random.u8(..20) > 0).then(|| holder.with(json!({"metadata": {"deletionTimestamp": deadline}}))));
    }
    objects
}

fn random_waiting_pods(random: &mut fastrand::Rng) -> Vec<Value> {
    let message = format!("0/{NODES} nodes are available: {NODES} {NO_PORTS}.");
    let waiting = |index| {
        let pod = refused(&format!("waiting-{index}"), 80, &message).with(asking(80, random.u32(1..1200)));
        pod.with(random_owner(random, &format!("app-{index}")))
    };
    (0..20).map(waiting).collect()
}

#[test]
fn a_shared_placement_has_the_verdicts_and_the_holders_of_a_pods_own() {
    let mut tries = 0;
    for seed in 0..20 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let world = World::of([random_nodes(random), random_waiting_pods(random)].concat());
        let placements = Placements::new(&world.cluster);
        for pod in world.cluster.pods.unbound() {
            let (shared, own) =
                (placements.of(pod), Placement::new(&world.cluster, Placer::new(&world.cluster, pod).candidates()));
            let causes = |fit: &Fit<'_>| fit.failures.iter().map(|failure| failure.cause()).collect::<Vec<_>>();
            assert!(shared.iter().map(causes).eq(own.iter().map(causes)), "seed {seed}: {pod}");
            assert_eq!(shared.holders.nodes, own.holders.nodes, "seed {seed}: {pod}");

            type Test<'a> = &'a dyn Fn(&Pod) -> bool;
            let sorts: [(_, Test<'_>); 3] = [
                (HeldBy::Workload(&pod.workload), &|holder| holder.workload == pod.workload),
                (HeldBy::Job, &|holder| holder.workload.kind == "Job"),
                (HeldBy::TerminatingPod, &|holder| holder.deadline.is_some()),
            ];
            for (sort, is_of_sort) in sorts {
                let searched = own.iter().filter(|fit| fit.holders().any(|(_, holder)| is_of_sort(holder)));
                let names = searched.map(|fit| &fit.node.name);
                assert!(shared.held_by(sort).map(|fit| &fit.node.name).eq(names), "seed {seed}: {pod}, {sort:?}");
            }
        }
        tries += placements.tries();
    }
    assert!(tries < 20 * 20 * usize::from(NODES) * 4 / 5, "too few placements were shared: {tries} tries");
}

#[test]
fn many_waiting_pods_have_the_findings_that_each_has_alone() {
    let mut kinds = BTreeSet::new();
    for seed in 0..10 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (nodes, waiting) = (random_nodes(random), random_waiting_pods(random));
        let findings_with = |pods: &[Value]| {
            let findings = World::of([&nodes, pods].concat()).findings_at(NOW).into_iter();
            findings.filter(|finding| finding.pod.as_ref().is_some_and(|pod| pod.name.starts_with("waiting")))
        };
        let by_id = |mut findings: Vec<Finding>| {
            findings.sort_by(|a, b| a.id.cmp(&b.id));
            findings
        };
        let together = by_id(findings_with(&waiting).collect());
        assert_eq!(together, by_id(waiting.chunks(1).flat_map(findings_with).collect()), "seed {seed}");
        kinds.extend(together.iter().map(|finding| finding.kind));
    }
    assert!(kinds.len() >= 2, "{kinds:?}");
}
