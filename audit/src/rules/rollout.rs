//! Where a workload's rollout stands.

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Pod, WorkloadName};
use portdrift_scheduling::{Fit, HeldBy, Holders, Placement, node_filters};

use crate::remedy::on_workload;

pub(crate) fn is_predecessor(old: &Pod, new: &Pod) -> bool {
    old.workload == new.workload && old.revision() != new.revision()
}

/// The ports and old pods that `pod` waits for, where its workload will not stop them first.
pub(crate) fn deadlocked<'a>(cluster: &Cluster, pod: &Pod, fits: &Placement<'a>) -> Holders<'a> {
    // A dump of pods alone does not give the strategy, but a surge that has stalled speaks for itself.
    let rolls = matches!(pod.workload.kind.as_str(), "Deployment" | "DaemonSet");
    if !rolls || cluster.rollouts.get(&pod.workload).is_some_and(|rollout| !rollout.surges_first) {
        return Holders::default();
    }
    let is_old = |holder: &Pod| is_predecessor(holder, pod) && holder.deadline.is_none();
    let freed = fits.held_by(HeldBy::Workload(&pod.workload)).filter(|fit| fit.is_freed_by(is_old));
    freed.filter_map(|fit| fit.holders().next()).collect()
}

/// Whether a pod of the same workload is starting or stopping, after which its controller takes another step.
pub(super) fn is_moving(cluster: &Cluster, pod: &Pod, fits: &[Fit<'_>], now: Timestamp) -> bool {
    let neighbours = fits.iter().flat_map(|fit| cluster.pods.active_on(&fit.node.name));
    let mut siblings = neighbours.filter(|other| other.workload == pod.workload);
    siblings.any(|other| {
        other.is_leaving(now) || (other.deadline.is_none() && !other.ready && other.revision() == pod.revision())
    })
}

pub(crate) fn stop_old_pods_first(workload: &WorkloadName) -> String {
    let field = if workload.kind == "DaemonSet" { "updateStrategy" } else { "strategy" };
    let patch = format!(r#"{{"spec":{{"{field}":{{"rollingUpdate":{{"maxSurge":0,"maxUnavailable":1}}}}}}}}"#);
    on_workload("patch", workload, &["-p", &patch])
}

/// When a pod of this revision last became ready. It counts as available only `minReadySeconds` later.
pub(super) fn last_progress(cluster: &Cluster, pod: &Pod, fits: &[Fit<'_>]) -> Option<Timestamp> {
    // A DaemonSet's pod is tried on one node only, and its siblings are on the others.
    let is_pinned = node_filters::pinned_nodes(pod).is_some();
    let near = fits.iter().flat_map(|fit| cluster.pods.active_on(&fit.node.name));
    let neighbours = near.chain(is_pinned.then(|| cluster.pods.all()).into_iter().flatten());
    let is_new = |other: &&Pod| other.workload == pod.workload && other.revision() == pod.revision() && other.ready;
    neighbours.filter(is_new).map(|other| other.ready_changed.max(other.since)).max()
}
