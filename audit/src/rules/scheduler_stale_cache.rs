//! `SchedulerStaleCache`: the scheduler's refusal implies a pod or node that does not exist, or misses one.

use portdrift_cluster::{Query, object::ObjectKind};
use portdrift_model::{Kind, Severity, View, why::Filter};
use portdrift_scheduling::{Cause, Dispute, Judgement};

use super::stale_scheduler::{Case, check_refusals};
use crate::{
    coverage::unknown::{Checked, Unknown, gap},
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    scheduler::probe::Ghost,
    scheduler::waiting::Waiting,
    words::{count, some_of},
};

pub(super) fn check(waiting: &Waiting<'_>, out: &mut RuleOutput) -> Checked {
    check_refusals(waiting, Filter::NodeResourcesFit, out, wrong_refusal)?;
    check_refusals(waiting, Filter::NodeResourcesFit, out, wrong_nodes)?;
    out.on_finding(&[&"nodes"], |_| shows_node_count(waiting));
    Ok(())
}

/// A refusal is disputed for one reason at a time.
fn shows_node_count(waiting: &Waiting<'_>) -> Checked {
    let is_miscounted = |judgement: &&Judgement<'_>| {
        matches!(judgement.dispute, Some((Dispute::Refuses { .. }, _)))
            && judgement.message.total != waiting.cluster.nodes.len()
    };
    let Some(judgement) = waiting.judgements.iter().find(is_miscounted) else { return Ok(()) };
    let reason = format!(
        "the scheduler's message about {} is wrong in other ways too, so its count of nodes cannot be checked",
        judgement.pod
    );
    Err(Unknown::unlisted(gap(None, "scheduler", &reason)))
}

fn wrong_refusal(case: &Case<'_>) -> Option<Candidate> {
    let (pod, open) = (case.judgement.pod, case.judgement.open_nodes().map(|it| it.name.as_str()).collect::<Vec<_>>());
    let proven = case.ghosts.iter().copied().find(|ghost| matches!(ghost, Ghost::Pod { .. }));
    let (counts_a_pod, api) = match &case.judgement.dispute {
        // A probe reads ports, resources and nodes. It cannot clear the scheduler of anything else.
        Some((Dispute::Refuses { cause: Cause::Insufficient(_), .. }, _)) if case.is_probed && proven.is_none() => {
            return None;
        }
        Some((Dispute::Refuses { cause, said, true_of }, _)) if *cause != Cause::Ports => {
            let (words, true_of) = (cause.words(), count(*true_of, "node"));
            (
                *cause > Cause::Ports,
                Some(format!("\"{words}\" is true for {true_of}, but the scheduler reports it for {said}")),
            )
        }
        _ => proven.map(|_| (true, None))?,
    };
    let ghost = if counts_a_pod { "counts a pod that is gone" } else { "has an outdated copy of a node" };
    let summary = format!("{pod} is Pending, and it fits on {}: the scheduler {ghost}", some_of(&open));
    let candidate = Candidate::new(Kind::SchedulerStaleCache, Severity::Critical, &[&pod.workload], summary)
        .group(format!("the scheduler's cache is stale: it {ghost}"));
    let candidate = if let [only] = open[..] { candidate.node(only) } else { candidate };
    Some(case.accuse(candidate, proven, |_| true).evidence(View::Api, api))
}

/// One wrong list of nodes shows in every waiting pod, and is one finding.
fn wrong_nodes(case: &Case<'_>) -> Option<Candidate> {
    let (cluster, pod) = (case.waiting.cluster, case.judgement.pod);
    let proven = case.ghosts.iter().copied().find(|it| matches!(it, Ghost::Nodes { .. } | Ghost::MissingNode { .. }));
    let (has_too_many, counts) = match (&case.judgement.dispute, proven) {
        (_, None) if case.is_probed => return None,
        (Some((Dispute::NodeCount { said, actual }, _)), _) => {
            (said > actual, format!(": it knows {said} where there are {actual}"))
        }
        (_, ghost) => (matches!(ghost?, Ghost::Nodes { .. }), String::new()),
    };
    let ghost = if has_too_many { "still counts a node that is gone" } else { "does not know one of the nodes" };
    let summary = format!("{pod} is Pending, and the scheduler {ghost}{counts}");
    let removed = (has_too_many && !cluster.removed_nodes.is_empty())
        .then(|| format!("; recently removed: {}", some_of(&cluster.removed_nodes)));
    let api = format!("the cluster has {}{}", count(cluster.nodes.len(), "node"), removed.unwrap_or_default());
    let candidate = Candidate::new(Kind::SchedulerStaleCache, Severity::Critical, &[&"nodes"], summary)
        .rests_on([Query::All(ObjectKind::Node)]);
    Some(case.accuse(candidate, proven, |_| false).evidence(View::Api, api))
}
