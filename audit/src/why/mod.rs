//! Explains where a pod fits, and whether the scheduler is right about it.

mod advice;
mod conclusion;
mod describe;
mod document;
mod names;
mod nearest;
mod query;
mod waiting;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Template};
use portdrift_model::{PodRef, why::Why};
use portdrift_scheduling::Placer;

use self::document::document;
pub use self::{
    names::{near_pods, near_workloads},
    query::{PodQuery, workload_kind},
    waiting::waiting_pods,
};
use crate::AuditResult;

/// For a pod of the cluster. `None` when there is no such pod.
pub fn why(cluster: &Cluster, audit: &AuditResult, pod: &PodRef, now: Timestamp) -> Option<Why> {
    let pod = cluster.pod(pod, None)?;
    let fits = Placer::new(cluster, pod).all_nodes();
    let conclusion = conclusion::of(cluster, audit, pod, &fits, now);
    Some(document(cluster, audit, pod, &fits, conclusion, now))
}

/// For a manifest that has not been applied.
pub fn why_template(cluster: &Cluster, audit: &AuditResult, template: &Template, now: Timestamp) -> Why {
    let pod = &template.pod;
    let fits = Placer::new(cluster, pod).obeying_node_name().all_nodes();
    let mut conclusion = conclusion::of_untried(cluster, pod, &fits);
    let holders = || fits.iter().flat_map(|fit| &fit.failures).filter_map(|failure| failure.port_holder());
    let own = holders().filter(|(_, holder)| holder.workload == pod.workload).count();
    let places = fits.iter().filter(|fit| fit.fits()).count() + own;
    if !pod.requirements.ports.is_empty() && (1..template.replicas as usize).contains(&places) {
        let shortfall = format!(
            "A host port allows one replica on a node, so only {places} of the {} replicas can run.",
            template.replicas
        );
        conclusion.advice.push(shortfall);
    }
    if own > 0 {
        conclusion.advice.push(format!(
            "{} already runs and holds its own ports. An update needs its old pods to stop first.",
            pod.workload
        ));
    }
    let mut why = document(cluster, audit, pod, &fits, conclusion, now);
    why.not_checked.extend(template.unresolved.iter().cloned());
    why
}
