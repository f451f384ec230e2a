//! `SchedulerStaleCache`: the scheduler has missed a pod's creation, and never tries it.
//!
//! Its queue serves pods by priority and then by age. So it has lost a pod that a newer one has overtaken.

use jiff::SignedDuration;
use portdrift_cluster::Pod;
use portdrift_model::{Kind, Severity, View};

use super::{stale_scheduler::restart_scheduler, waiting_victims::with_waiting_pods};
use crate::{
    coverage::unknown::{Checked, Unknown, gap},
    findings::candidate::{Candidate, Confirmation, Reach},
    findings::output::RuleOutput,
    remedy::say,
    scheduler::waiting::{Waiting, pod_query},
};

/// Creation times are cut to the second, and two API servers may hand pods over in another order.
const CLEARLY_NEWER: SignedDuration = SignedDuration::from_secs(2);
const MIN_AGE: SignedDuration = SignedDuration::from_secs(60);
/// With this many pods before it, a busy scheduler may be slow to write its verdicts.
const BUSY: (usize, SignedDuration) = (100, SignedDuration::from_mins(10));

pub(super) fn check(waiting: &Waiting<'_>, out: &mut RuleOutput) -> Checked {
    if let Some(pod) = waiting.untried.first() {
        out.on_finding(&[&pod.workload, &"untried"], |out| check_oldest(waiting, pod, out));
    }
    Ok(())
}

fn check_oldest(waiting: &Waiting<'_>, pod: &Pod, out: &mut RuleOutput) -> Checked {
    let cluster = waiting.cluster;
    let newest = cluster.scheduler_trail.newest_tried(pod.requirements.priority);
    let is_overtaken = newest.is_some_and(|newest| newest.duration_since(pod.since) >= CLEARLY_NEWER);
    if !is_overtaken || cluster.scheduler_is_down(waiting.now) {
        let reason = format!("the scheduler has not tried {pod}, and it has not been seen to try any newer pod");
        return Err(Unknown::passing(gap(None, "scheduler", &reason)));
    }
    let summary =
        format!("{pod} is Pending, and the scheduler has never tried it, because it missed the pod's creation");
    let remedy = say("Replace the pod, so that the scheduler is told about a new one:").recreate(pod);
    let mut candidate =
        Candidate::new(Kind::SchedulerStaleCache, Severity::Critical, &[&pod.workload, &"untried"], summary)
            .group("the scheduler's cache is stale: it is missing pods that are waiting".to_owned())
            .affected_pod(Some(pod))
            .min_age(if waiting.all_untried > BUSY.0 { BUSY.1 } else { MIN_AGE })
            .confirmed_by(Confirmation::Reread)
            .inferred()
            .rests_on([pod_query(pod)])
            .evidence(View::Api, format!("{pod} has no node, no scheduling gate and no PodScheduled condition"))
            .conflict(
                View::Scheduler,
                "the scheduler has already tried newer pods of the same or a lower priority".to_owned(),
            )
            .remedy(remedy.say("If more pods are missed:").then(restart_scheduler(cluster, None)));
    candidate.reach = Reach { pods: waiting.untried.len(), nodes: 0 };
    out.present(with_waiting_pods(candidate, waiting.untried.iter().copied(), []));
    Ok(())
}
