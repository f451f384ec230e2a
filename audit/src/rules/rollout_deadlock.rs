//! `RolloutDeadlock`: a rollout waits for a port that only its own old pod can free.
//!
//! The old pod may not stop before a new one is ready, and no new one can start while the old one has the port.

use jiff::SignedDuration;
use portdrift_cluster::{Query, object::ObjectKind};
use portdrift_model::{Kind, Severity, View};
use portdrift_scheduling::Judgement;

use super::{
    port_wait::{check_port_wait, waiting_for_port},
    rollout::{deadlocked, is_moving, last_progress, stop_old_pods_first},
};
use crate::{
    coverage::unknown::Checked, findings::candidate::Candidate, findings::output::RuleOutput, remedy::say,
    scheduler::waiting::Waiting, words::some_of,
};

pub(super) fn check(waiting: &Waiting<'_>, out: &mut RuleOutput) -> Checked {
    check_port_wait(waiting, out, deadlock)
}

fn deadlock(waiting: &Waiting<'_>, judgement: &Judgement<'_>) -> Option<Candidate> {
    let (cluster, pod, now) = (waiting.cluster, judgement.pod, waiting.now);
    let waits_for = deadlocked(cluster, pod, &judgement.fits);
    let &(wanted, holder) = waits_for.first().filter(|_| !is_moving(cluster, pod, &judgement.fits, now))?;
    let summary = format!(
        "the rollout of {} cannot continue: {pod} needs {wanted}, which its old pod {holder} keeps until a new one is ready",
        pod.workload
    );
    let holders = some_of(
        waits_for.iter().map(|(_, holder)| format!("{holder} on {}", holder.node.as_deref().unwrap_or_default())),
    );
    let rollout = cluster.rollouts.get(&pod.workload);
    let candidate = Candidate::new(Kind::RolloutDeadlock, Severity::Warning, &[&pod.workload], summary);
    let mut candidate = waiting_for_port(candidate, waiting, judgement, &waits_for)
        .evidence(View::Api, format!("old pods hold {wanted}: {holders}"))
        .remedy(
            say("Let the rollout stop an old pod first. The port will be down for a moment on each node, one node at a time:")
                .run(stop_old_pods_first(&pod.workload)),
        );
    if let Some(rollout) = rollout {
        let workload = &pod.workload;
        candidate = candidate
            .rests_on(
                workload.kind.parse().map(|kind: ObjectKind| Query::object(kind, &workload.namespace, &workload.name)),
            )
            .conflict(View::Api, "its maxUnavailable is 0 or rounds down to 0, so no old pod stops first".to_owned());
        // A new pod that is ready does not count as available yet.
        if rollout.min_ready_seconds > 0
            && let Some(progress) = last_progress(cluster, pod, &judgement.fits)
        {
            let available_after = SignedDuration::from_secs(i64::from(rollout.min_ready_seconds) + 30);
            let min_age = candidate.timing.min_age.max(available_after);
            candidate = candidate.not_before(Some(progress)).min_age(min_age);
        }
    }
    Some(candidate)
}
