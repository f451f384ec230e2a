//! Explains why a pod does not run or a workload lacks pods, and whether the scheduler is right about it.

mod advice;
mod bound;
mod conclusion;
mod describe;
mod document;
mod inputs;
mod judge;
mod nearest;
mod patches;
mod reads;
mod refused;
mod shortfall;
mod untried;
mod waiting;
mod without_nodes;

pub use self::{
    inputs::Inputs,
    reads::{pod_symptom_query, pods_that_wait, symptom_query},
    waiting::waiting_pods,
};
pub use crate::names::{near_pods, near_workloads};

use std::collections::HashMap;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Symptoms, Template};
use portdrift_model::{
    Finding, PodRef,
    why::{Verdict, Why},
};
use portdrift_scheduling::{Placement, Placements, Placer};

use self::{document::document, judge::judge};
pub use crate::scheduler::pod_query::{PodQuery, workload_kind};
use crate::{
    AuditResult,
    engine::Settings,
    gate::{self, Change},
    words::some_of,
};

/// For a pod of the cluster. `None` when there is no such pod.
pub fn why(inputs: Inputs<'_>, pod: &PodRef) -> Option<Why> {
    let cluster = inputs.cluster;
    let pod = cluster.pod(pod, None)?;
    let fits = Placement::new(cluster, Placer::new(cluster, pod).all_nodes());
    let conclusion = judge(inputs, &Placements::new(cluster), pod, &fits);
    Some(document(inputs, pod, &fits, conclusion))
}

/// For each workload of manifests that have not been applied. `cluster` is left as it would be afterwards.
pub fn why_manifests(
    cluster: &mut Cluster,
    audit: &AuditResult,
    change: &Change,
    settings: &Settings,
    now: Timestamp,
) -> Vec<Why> {
    let mut answers = HashMap::new();
    gate::apply(cluster, change, settings, now, |cluster, template, findings| {
        answers.insert(template.pod.workload.clone(), why_template(cluster, audit, template, findings, now));
    });
    change.templates.iter().filter_map(|template| answers.remove(&template.pod.workload)).collect()
}

fn why_template(
    cluster: &Cluster,
    audit: &AuditResult,
    template: &Template,
    findings: Vec<Finding>,
    now: Timestamp,
) -> Why {
    let pod = &template.pod;
    let fits = Placement::new(cluster, Placer::new(cluster, pod).obeying_node_name().all_nodes());
    let mut conclusion = untried::of_placement(cluster, pod, &fits);
    if let (Verdict::Fits, Some(worst)) =
        (conclusion.verdict, findings.iter().min_by_key(|it| std::cmp::Reverse(it.severity)))
    {
        let open = some_of(fits.open.iter().map(|node| &node.name));
        conclusion.text = format!("The scheduler would place {pod} on {open}, but {}.", worst.summary);
    }
    let inputs = Inputs { cluster, audit, symptoms: &Symptoms::default(), now };
    let mut why = Why { findings, ..document(inputs, pod, &fits, conclusion) };
    why.not_checked.extend(template.unresolved.iter().cloned());
    why
}
