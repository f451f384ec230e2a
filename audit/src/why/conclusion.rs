//! The one thing to say about a pod: the scheduler is right, or it is wrong.

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Pod};
use portdrift_model::{Finding, why::Verdict};
use portdrift_scheduling::{
    Dispute, FilterFailure, Fit, Judgement, Placement, Placements, Retry, device_class_resource, unmodelled,
};

use super::{
    advice::{changes, ineffective_exclusions},
    bound,
};
use crate::{
    AuditResult,
    rules::restart_scheduler,
    scheduler::ghosts::ProbeReading,
    words::{count, some_of},
};

pub(super) struct Conclusion {
    pub verdict: Verdict,
    pub text: String,
    pub advice: Vec<String>,
}

fn conclude(verdict: Verdict, text: String, advice: Vec<String>) -> Conclusion {
    Conclusion { verdict, text, advice }
}

pub(super) fn of<'a>(
    placements: &Placements<'a>,
    audit: &AuditResult,
    pod: &'a Pod,
    fits: &Placement<'_>,
    now: Timestamp,
) -> Conclusion {
    let missed = || audit.accusations(&pod.workload).find(|it| it.pod == Some(pod.reference()) && !pod.is_tried);
    match (&pod.node, pod.refusal()) {
        (Some(node), _) => of_bound(audit, pod, node, fits),
        (None, Some(_)) => of_refused(placements, audit, pod, fits, now),
        (None, None) => match missed() {
            Some(finding) => {
                conclude(Verdict::SchedulerWrong, format!("{}.", finding.summary), advice_lines(&finding.remedy))
            }
            None => of_untried(placements.cluster, pod, fits),
        },
    }
}

fn advice_lines(remedy: &str) -> Vec<String> {
    remedy.lines().map(|line| line.trim_start_matches("# ").to_owned()).collect()
}

fn open_nodes(fits: &[Fit<'_>]) -> Option<String> {
    Some(some_of(fits.iter().filter(|fit| fit.fits()).map(|fit| &fit.node.name))).filter(|names| !names.is_empty())
}

/// For a pod that may fit, where the model cannot tell.
fn of_unmodelled(cluster: &Cluster, pod: &Pod, fits: &Placement<'_>) -> Option<Conclusion> {
    let text = match open_nodes(fits) {
        Some(open) => {
            let what = unmodelled(cluster, pod, fits).into_iter().next()?;
            format!("{pod} may fit on {open}, but portdrift cannot check {what}.")
        }
        None => {
            let name = device_class_resource(cluster, pod, fits)?;
            format!("{pod} fits only if a DeviceClass serves {name}. See `kubectl get deviceclasses,resourceslices`.")
        }
    };
    let said = pod.refusal().map(|refusal| format!("Go by the scheduler's own words: {}", refusal.first_sentence()));
    Some(conclude(Verdict::NotChecked, text, said.into_iter().collect()))
}

fn of_bound(audit: &AuditResult, pod: &Pod, node: &str, fits: &[Fit<'_>]) -> Conclusion {
    let Some(fit) = fits.iter().find(|fit| fit.node.name == node) else {
        return conclude(Verdict::Bound, format!("{pod} is bound to {node}, which no longer exists."), Vec::new());
    };
    if let Some(finding) = bound::worst_harm(audit, pod) {
        return conclude(Verdict::Bound, format!("{pod} is bound to {node}, but {}.", finding.summary), Vec::new());
    }
    if let Some((trouble, advice)) = bound::trouble(pod) {
        let advice = [advice].into_iter().chain(ineffective_exclusions(pod, fit.node));
        return conclude(Verdict::Bound, format!("{pod} is bound to {node}, but {trouble}."), advice.collect());
    }
    let outlook = match fit.fits() {
        true => "which meets all that it requires".to_owned(),
        false => format!(
            "which would refuse it now ({}); filters apply only when a pod is placed",
            some_of(fit.failures.iter().map(FilterFailure::filter))
        ),
    };
    conclude(Verdict::Bound, format!("{pod} is bound to {node}, {outlook}."), ineffective_exclusions(pod, fit.node))
}

/// For a pod that the scheduler has not spoken on.
pub(super) fn of_untried(cluster: &Cluster, pod: &Pod, fits: &Placement<'_>) -> Conclusion {
    let (verdict, outlook, mut advice) = match open_nodes(fits) {
        Some(open) => {
            let traps = fits.iter().filter(|fit| fit.fits()).map(|fit| ineffective_exclusions(pod, fit.node));
            (
                Verdict::Fits,
                format!("fits on {open}"),
                traps.into_iter().find(|traps| !traps.is_empty()).unwrap_or_default(),
            )
        }
        None => (Verdict::FitsNowhere, "fits on no node".to_owned(), changes(cluster, pod, fits)),
    };
    advice.extend(
        cluster
            .other_scheduler(pod)
            .map(|name| format!("Only the scheduler {name} will place it. Check that it runs.")),
    );
    match &pod.requirements.gates[..] {
        [] => {
            of_unmodelled(cluster, pod, fits).unwrap_or_else(|| conclude(verdict, format!("{pod} {outlook}."), advice))
        }
        gates => {
            let text = format!(
                "{pod} is held back by the scheduling gate {}. Once that is removed, it {outlook}.",
                some_of(gates)
            );
            conclude(Verdict::Gated, text, advice)
        }
    }
}

/// Only the engine's findings call the scheduler wrong, so this cannot disagree with `/drift`.
fn of_refused<'a>(
    placements: &Placements<'a>,
    audit: &AuditResult,
    pod: &'a Pod,
    fits: &Placement<'_>,
    now: Timestamp,
) -> Conclusion {
    let (cluster, open) = (placements.cluster, open_nodes(fits));
    let probe = ProbeReading::of(cluster, &audit.probes, pod, fits);
    let ghost = probe.as_ref().and_then(|probe| probe.blocking(fits).next());
    let dispute = Judgement::of(placements, pod).and_then(|judgement| judgement.dispute);
    let evidence = ghost.map(|ghost| format!("a probe shows that {}", ghost.describe()));
    let evidence = evidence.or_else(|| dispute.as_ref().map(|(dispute, _)| describe_dispute(dispute, open.as_deref())));
    let own_faults = || open.is_none().then(|| changes(cluster, pod, fits)).into_iter().flatten();

    // Another pod of the same workload may be refused rightly.
    let is_about_pod = |finding: &&Finding| evidence.is_some() || finding.pod == Some(pod.reference());
    if let Some(finding) = audit.accusations(&pod.workload).find(is_about_pod) {
        let remedy = restart_scheduler(cluster, finding.node.as_deref().or(open.as_deref())).text();
        let not_seen = finding.not_seen.iter().map(|it| format!("This cannot be seen now: {}.", it.gap.reason));
        let mut advice: Vec<_> = not_seen.collect();
        advice.extend(advice_lines(&remedy));
        advice.extend(own_faults().map(|change| format!("The pod also fits on no real node. {change}")));
        let evidence = evidence.as_ref().filter(|_| finding.not_seen.is_none()).unwrap_or(&finding.summary);
        return conclude(Verdict::SchedulerWrong, format!("The scheduler is wrong about {pod}: {evidence}."), advice);
    }
    if let (Some(evidence), Some((_, retry))) = (evidence, dispute) {
        let doubt = match (probe, retry) {
            _ if cluster.scheduler_is_down(now) => "Its lease has expired: find out why it is not running.",
            _ if ghost.is_some() => "portdrift is reading the cluster again to confirm this. Ask again in a moment.",
            (Some(probe), _) if probe.doubts.is_empty() => {
                "A probe shows that its cache is right about nodes, ports and resources. It tries again within 5 minutes."
            }
            (_, Retry::Soon) => {
                "It may not have tried again yet, and does within 10 seconds. If the pod still waits in a minute, ask again."
            }
            (_, Retry::AtSweep(_)) => {
                "It may not have tried again yet, and does within 5 minutes. `why --probe` finds out at once."
            }
        };
        let advice = [doubt.to_owned()].into_iter().chain(own_faults()).collect();
        return conclude(
            Verdict::MessageOld,
            format!("The scheduler's message about {pod} is out of date: {evidence}."),
            advice,
        );
    }
    if let Some(conclusion) = of_unmodelled(cluster, pod, fits).filter(|_| pod.nominated().is_none()) {
        return conclusion;
    }
    match (open, pod.nominated()) {
        (_, Some(node)) => {
            let text = format!(
                "The scheduler is right: {pod} is nominated for {node}, and waits for the pods that it preempted to go."
            );
            conclude(Verdict::SchedulerRight, text, Vec::new())
        }
        (None, _) => conclude(
            Verdict::SchedulerRight,
            format!("The scheduler is right: {pod} fits on no node."),
            changes(cluster, pod, fits),
        ),
        (Some(open), _) => {
            let said = pod.refusal().map(|refusal| refusal.first_sentence()).unwrap_or_default();
            let text = format!(
                "{pod} passes every modelled filter on {open}, and is refused for something that is not checked here."
            );
            conclude(Verdict::NotChecked, text, vec![format!("Go by the scheduler's own words: {said}")])
        }
    }
}

fn describe_dispute(dispute: &Dispute, open: Option<&str>) -> String {
    match dispute {
        Dispute::Refuses { cause, said, true_of } => {
            let truth = match true_of {
                0 => "but that is true of none".to_owned(),
                _ => format!("but that is true of only {true_of}"),
            };
            let (said, open) = (count(*said, "node"), open.unwrap_or_default());
            format!("it says \"{}\" of {said}, {truth}, and the pod fits on {open}", cause.words())
        }
        Dispute::NodeCount { said, actual } => format!("it counts {} where there are {actual}", count(*said, "node")),
    }
}
