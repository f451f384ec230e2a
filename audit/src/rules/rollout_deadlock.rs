//! `RolloutDeadlock`: a rollout waits for a port that only its own old pod can free.
//!
//! The old pod may not stop before a new one is ready, and no new one can start while the old one has the port.

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{Kind, Severity, View};

use super::ports_exhausted::{really_blocked, waiting_for_port};
use crate::{
    Suspicion,
    cluster::{Cluster, HostPort, Pod, WorkloadName},
    remedy::{on_workload, say},
    scheduling::{Fit, Judgement},
    words::some_of,
};

pub(crate) fn is_predecessor(old: &Pod, new: &Pod) -> bool {
    old.workload == new.workload && old.revision() != new.revision()
}

/// The ports and old pods that `pod` waits for, where its workload will not stop them first.
pub(crate) fn deadlocked<'a>(cluster: &Cluster, pod: &Pod, fits: &[Fit<'a>]) -> Vec<(&'a HostPort, &'a Pod)> {
    // A dump of pods alone does not give the strategy, but a surge that has stalled speaks for itself.
    let rolls = matches!(pod.workload.kind.as_str(), "Deployment" | "DaemonSet");
    if !rolls || cluster.rollouts.get(&pod.workload).is_some_and(|rollout| !rollout.surges_first) {
        return Vec::new();
    }
    let is_old = |holder: &Pod| is_predecessor(holder, pod) && holder.deadline.is_none();
    fits.iter().filter(|fit| fit.is_freed_by(is_old)).filter_map(|fit| fit.holders().next()).collect()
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

pub(super) fn check(cluster: &Cluster, judgement: &Judgement<'_>, now: Timestamp) -> Option<Suspicion> {
    let pod = judgement.pod;
    let waits_for = deadlocked(cluster, pod, &judgement.fits);
    let &(wanted, holder) =
        waits_for.first().filter(|_| really_blocked(judgement) && !is_moving(cluster, pod, &judgement.fits, now))?;
    let summary = format!(
        "the rollout of {} cannot go on: {pod} needs {wanted}, which its old pod {holder} keeps until a new one is ready",
        pod.workload
    );
    let holders = some_of(
        waits_for.iter().map(|(_, holder)| format!("{holder} on {}", holder.node.as_deref().unwrap_or_default())),
    );
    let rollout = cluster.rollouts.get(&pod.workload);
    let suspicion = Suspicion::new(Kind::RolloutDeadlock, Severity::Warning, &[&pod.workload], summary);
    let mut suspicion = waiting_for_port(suspicion, judgement, &waits_for)
        .seen(View::Api, format!("old pods hold {wanted}: {holders}"))
        .remedy(
            say("Let the rollout stop an old pod first. The port is then down on each node in turn:")
                .run(stop_old_pods_first(&pod.workload)),
        );
    if let Some(rollout) = rollout {
        suspicion = suspicion.but(View::Api, "its maxUnavailable comes to 0, so no old pod stops first".to_owned());
        // A new pod that is ready does not count as available yet, and when it became so is not known.
        if rollout.min_ready_seconds > 0 {
            suspicion.began = None;
            suspicion.patience += SignedDuration::from_secs(i64::from(rollout.min_ready_seconds) + 30);
        }
    }
    Some(suspicion)
}
