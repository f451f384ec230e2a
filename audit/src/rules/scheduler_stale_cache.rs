//! `SchedulerStaleCache`: the scheduler's refusal implies a pod or node that does not exist, or misses one.

use jiff::Timestamp;
use portdrift_model::{Kind, Severity, View};

use super::stale_scheduler::{accuse, can_be_accused, confirmed_ghosts};
use crate::{
    Suspicion,
    cluster::Cluster,
    probe::Ghost,
    scheduling::{Cause, Dispute, Judgement},
    words::{count, some_of},
};

pub(super) fn check(cluster: &Cluster, judgement: &Judgement<'_>, now: Timestamp) -> Option<Suspicion> {
    let (dispute, retry) = judgement.dispute.as_ref().filter(|_| can_be_accused(cluster, now))?;
    let (pod, open) = (judgement.pod, judgement.open_nodes().map(|node| node.name.as_str()).collect::<Vec<_>>());
    let is_in_the_way = |ghost: &&Ghost| match ghost {
        Ghost::Port { .. } => false,
        Ghost::Pod { node } => open.contains(&node.as_str()),
        Ghost::Nodes { .. } | Ghost::MissingNode { .. } => true,
    };
    // A probe reads ports, room and nodes. It cannot clear the scheduler of anything else.
    let can_be_probed =
        matches!(dispute, Dispute::NodeCount { .. } | Dispute::Refuses { cause: Cause::Insufficient(_), .. });
    let proven =
        match confirmed_ghosts(cluster, pod, &judgement.fits).map(|ghosts| ghosts.into_iter().find(is_in_the_way)) {
            Some(None) if can_be_probed => return None,
            found => found.flatten(),
        };
    let new = |cause: &dyn std::fmt::Display, what: String| {
        Suspicion::new(Kind::SchedulerStaleCache, Severity::Critical, &[cause], format!("{pod} is Pending, and {what}"))
    };
    let (suspicion, api) = match dispute {
        Dispute::Refuses { cause: Cause::Ports, .. } => return None,
        Dispute::Refuses { cause, said, true_of } => {
            let ghost =
                if *cause > Cause::Ports { "counts a pod that is gone" } else { "holds an old state of a node" };
            let suspicion = new(&pod.workload, format!("it fits on {}: the scheduler {ghost}", some_of(&open)));
            let suspicion = if let [only] = open[..] { suspicion.node(only) } else { suspicion };
            (suspicion, format!("\"{}\" is true of {}, not of {said}", cause.words(), count(*true_of, "node")))
        }
        // One wrong list of nodes shows in every waiting pod, and is one cause.
        Dispute::NodeCount { said, actual } => {
            let ghost = if said > actual { "still counts a node that is gone" } else { "misses a node" };
            let suspicion = new(&"nodes", format!("the scheduler {ghost}: it knows {said} where there are {actual}"));
            let removed = (said > actual && !cluster.removed_nodes.is_empty())
                .then(|| format!("; lately removed: {}", some_of(&cluster.removed_nodes)));
            (suspicion, format!("the cluster has {}{}", count(*actual, "node"), removed.unwrap_or_default()))
        }
    };
    Some(accuse(cluster, suspicion, judgement, *retry, proven).seen(View::Api, api))
}
