//! What the two findings against the scheduler share: when to accuse it, and what to do about it.

use jiff::Timestamp;
use portdrift_model::{Confidence, View};

use crate::{
    Proof, Suspicion,
    cluster::{Cluster, Pod},
    probe::Ghost,
    remedy::{Remedy, command, say},
    scheduling::{Fit, Judgement, Obstacle, Retry, SWEEP, may_be_reserved},
};

/// What probes found that the cluster still contradicts. `None` when the pod has not been probed since its refusal.
pub(crate) fn confirmed_ghosts<'a>(cluster: &'a Cluster, pod: &Pod, fits: &[Fit<'_>]) -> Option<Vec<&'a Ghost>> {
    let result = cluster
        .probes
        .get(&pod.workload)
        .filter(|result| pod.refusal().is_none_or(|refusal| refusal.at <= result.at))?;
    // A real pod may have arrived while the probes ran.
    let lacks = |node: &str, obstacle: fn(&Obstacle<'_>) -> bool| {
        fits.iter().any(|fit| fit.node.name == node && !fit.obstacles.iter().any(obstacle))
    };
    let stands = |ghost: &&Ghost| match ghost {
        Ghost::Port { node, .. } => {
            lacks(node, |obstacle| matches!(obstacle, Obstacle::Port { .. })) && !may_be_reserved(cluster, pod, true)
        }
        Ghost::Pod { node } => {
            lacks(node, |obstacle| matches!(obstacle, Obstacle::Resource { .. }))
                && !may_be_reserved(cluster, pod, false)
        }
        Ghost::MissingNode { node } => cluster.nodes.contains_key(node),
        // So may a node, and a creation time is cut to the second.
        Ghost::Nodes { .. } => {
            cluster.last_removal <= result.at
                && cluster.nodes.values().all(|node| result.at.duration_since(node.created).as_secs() >= 1)
        }
    };
    Some(result.ghosts.iter().filter(stands).collect())
}

/// Completes an accusation. `proven` is the ghost that a probe found, if any.
pub(super) fn accuse(
    cluster: &Cluster,
    suspicion: Suspicion,
    judgement: &Judgement<'_>,
    retry: Retry,
    proven: Option<&Ghost>,
) -> Suspicion {
    let mut suspicion = suspicion
        .hurting(Some(judgement.pod))
        .proof(Proof::Probe)
        .but(View::Scheduler, judgement.refusal.first_sentence().to_owned())
        .seen(View::Api, cluster.doubt_about_pods())
        .remedy(restart_scheduler(
            proven.and_then(Ghost::node).or(judgement.open_nodes().next().map(|node| node.name.as_str())),
        ));
    suspicion.witnesses = judgement.open_nodes().take(3).map(|node| node.name.clone()).collect();
    match (proven, retry) {
        (Some(ghost), _) => {
            suspicion.finding.confidence = Confidence::Confirmed;
            suspicion.finding.node = ghost.node().map(str::to_owned);
            suspicion.but(View::Scheduler, format!("a probe shows that {}", ghost.describe()))
        }
        (None, Retry::Certain) => suspicion,
        (None, Retry::AtSweep(since)) => {
            Suspicion { began: since.map(|since| since.max(judgement.pod.since)), patience: SWEEP, ..suspicion }
        }
    }
}

/// A scheduler that is down has not tried again, whatever has happened.
pub(super) fn can_be_accused(cluster: &Cluster, now: Timestamp) -> bool {
    !cluster.scheduler_is_down(now)
}

pub(crate) fn restart_scheduler(stale_node: Option<&str>) -> Remedy {
    let meanwhile = stale_node.map(|node| format!(" Until then add a node, or replace {node} with one of a new name."));
    say("Restart the active kube-scheduler, which rebuilds its cache. Its lease names the machine:")
        .run(command(["kubectl", "-n", "kube-system", "get", "lease", "kube-scheduler", "-o", "jsonpath={.spec.holderIdentity}"]))
        .say("Deleting a static pod's mirror restarts nothing. There, run: crictl stop $(crictl ps -q --name kube-scheduler)")
        .say(format!("On a managed cluster, ask the provider to restart it.{}", meanwhile.unwrap_or_default()))
}
