//! Explains where a pod fits, and whether the scheduler is right about it.

mod advice;
mod bound;
mod conclusion;
mod describe;
mod document;
mod nearest;
mod patches;
mod waiting;

pub use self::waiting::waiting_pods;
pub use crate::names::{near_pods, near_workloads};

use std::collections::HashMap;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Template};
use portdrift_model::{
    Finding, PodRef,
    why::{Verdict, Why},
};
use portdrift_scheduling::{Placement, Placements, Placer};

use self::document::document;
pub use crate::scheduler::pod_query::{PodQuery, workload_kind};
use crate::{
    AuditResult,
    engine::Settings,
    gate::{self, Change},
    words::some_of,
};

/// For a pod of the cluster. `None` when there is no such pod.
pub fn why(cluster: &Cluster, audit: &AuditResult, pod: &PodRef, now: Timestamp) -> Option<Why> {
    let pod = cluster.pod(pod, None)?;
    let fits = Placement::new(cluster, Placer::new(cluster, pod).all_nodes());
    let conclusion = conclusion::of(&Placements::new(cluster), audit, pod, &fits, now);
    Some(document(cluster, audit, pod, &fits, conclusion, now))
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
    let mut conclusion = conclusion::of_untried(cluster, pod, &fits);
    if let (Verdict::Fits, Some(worst)) =
        (conclusion.verdict, findings.iter().min_by_key(|it| std::cmp::Reverse(it.severity)))
    {
        let open = some_of(fits.open.iter().map(|node| &node.name));
        conclusion.text = format!("The scheduler would place {pod} on {open}, but {}.", worst.summary);
    }
    let mut why = Why { findings, ..document(cluster, audit, pod, &fits, conclusion, now) };
    why.not_checked.extend(template.unresolved.iter().cloned());
    why
}
