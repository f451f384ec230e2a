//! A pod that the scheduler has refused: the scheduler is right, or it is wrong.

use portdrift_cluster::Pod;
use portdrift_model::{Finding, why::Verdict};
use portdrift_scheduling::{Dispute, Judgement, Placement, Placements, Retry};

use super::{
    advice::changes,
    conclusion::{Conclusion, advice_lines, conclude, of_unmodelled, open_nodes},
    inputs::Inputs,
    nearest::present_cause,
    without_nodes::explain_refusal,
};
use crate::{rules::restart_scheduler, scheduler::ghosts::ProbeReading, words::count};

pub(super) fn of_refused<'a>(
    inputs: Inputs<'_>,
    placements: &Placements<'a>,
    pod: &'a Pod,
    fits: &Placement<'_>,
) -> Conclusion {
    let cluster = inputs.cluster;
    if cluster.hidden_nodes().is_some() {
        let text = match pod.nominated() {
            Some(node) => format!("{pod} is nominated for {node}, and waits for the pods that it preempted to stop."),
            None => format!("The scheduler finds no node for {pod}."),
        };
        return conclude(Verdict::NotChecked, text, explain_refusal(cluster, pod));
    }
    if let Some(conclusion) = of_disputed(inputs, placements, pod, fits) {
        return conclusion;
    }
    if let Some(node) = pod.nominated() {
        let text = format!(
            "The scheduler is right: {pod} is nominated for {node}, and waits for the pods that it preempted to stop."
        );
        return conclude(Verdict::SchedulerRight, text, Vec::new());
    }
    of_unmodelled(cluster, pod, fits).unwrap_or_else(|| match open_nodes(fits) {
        None => {
            let text = format!("The scheduler is right: {pod} fits on no node.");
            conclude(Verdict::SchedulerRight, text, changes(cluster, pod, fits))
        }
        Some(open) => {
            let text = format!("The scheduler refuses {pod} for a reason that portdrift does not check. It passes all other filters on {open}.");
            conclude(Verdict::NotChecked, text, vec!["Rely on the scheduler's own message.".to_owned()])
        }
    })
}

/// `None` if nothing contradicts the refusal. Only the engine's findings call the scheduler wrong, so this cannot
/// disagree with `/drift`.
fn of_disputed<'a>(
    inputs: Inputs<'_>,
    placements: &Placements<'a>,
    pod: &'a Pod,
    fits: &Placement<'_>,
) -> Option<Conclusion> {
    let (cluster, open) = (inputs.cluster, open_nodes(fits));
    let probe = ProbeReading::of(cluster, &inputs.audit.probes, pod, fits);
    let ghost = probe.as_ref().and_then(|probe| probe.blocking(fits).next());
    let dispute = Judgement::of(placements, pod).and_then(|judgement| judgement.dispute);
    let evidence = ghost.map(|ghost| format!("a probe shows that {}", ghost.describe()));
    let evidence = evidence.or_else(|| dispute.as_ref().map(|(dispute, _)| describe_dispute(dispute, open.as_deref())));

    // Another pod of the same workload may be refused rightly.
    let is_about_pod = |finding: &&Finding| evidence.is_some() || finding.pod == Some(pod.reference());
    let mut conclusion = match inputs.audit.accusations(&pod.workload).find(is_about_pod) {
        Some(finding) => {
            let remedy = restart_scheduler(cluster, finding.node.as_deref().or(open.as_deref())).text();
            let text = match evidence.as_ref().filter(|_| finding.not_seen.is_none()) {
                Some(evidence) => format!("The scheduler is wrong about {pod}: {evidence}."),
                None => format!("The scheduler was wrong when this was last seen: {}.", finding.summary),
            };
            let not_seen = finding.not_seen.iter().map(|it| format!("That cannot be checked now: {}.", it.gap.reason));
            conclude(Verdict::SchedulerWrong, text, not_seen.chain(advice_lines(&remedy)).collect())
        }
        None => {
            let (evidence, (_, retry)) = evidence.zip(dispute)?;
            let is_cleared = probe.as_ref().is_some_and(|probe| probe.doubts.is_empty());
            let text = format!("The scheduler's message about {pod} is out of date: {evidence}.");
            conclude(Verdict::MessageOld, text, vec![what_happens_next(ghost.is_some(), is_cleared, retry).to_owned()])
        }
    };
    // A fresh scheduler would not place the pod either, so what is in its way now comes first.
    if open.is_none() {
        conclusion.text = format!("{pod} fits on no node now: {}. {}", present_cause(pod, fits), conclusion.text);
        conclusion.advice.splice(0..0, changes(cluster, pod, fits));
    }
    Some(conclusion)
}

fn what_happens_next(has_ghost: bool, is_cleared: bool, retry: Retry) -> &'static str {
    match retry {
        _ if has_ghost => "portdrift is reading the cluster again to confirm this. Ask again in a moment.",
        _ if is_cleared => {
            "A probe shows that its cache is right about nodes, ports and resources. The scheduler tries again within 5 minutes."
        }
        Retry::Soon => {
            "The scheduler should try again within 10 seconds. If the pod still waits in a minute, ask again."
        }
        Retry::AtSweep(_) => "The scheduler should try again within 5 minutes. `why --probe` checks its cache at once.",
    }
}

fn describe_dispute(dispute: &Dispute, open: Option<&str>) -> String {
    match dispute {
        Dispute::Refuses { cause, said, true_of } => {
            let truth = if *true_of == 0 { "none of them".to_owned() } else { format!("only {true_of}") };
            let (said, open) = (count(*said, "node"), open.unwrap_or_default());
            format!(
                "it reports \"{}\" for {said}, but that is true for {truth}, and the pod fits on {open}",
                cause.words()
            )
        }
        Dispute::NodeCount { said, actual } => {
            format!("it counts {}, but the cluster has {actual}", count(*said, "node"))
        }
    }
}
