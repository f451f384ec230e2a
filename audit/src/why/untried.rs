//! A pod with no node that the scheduler has not refused: it is new, gated, or the scheduler has failed.

use jiff::SignedDuration;
use portdrift_cluster::{Cluster, Pod};
use portdrift_model::why::Verdict;
use portdrift_scheduling::Placement;

use super::{
    advice::{changes, ineffective_exclusions},
    conclusion::{Conclusion, advice_lines, conclude, of_unmodelled, open_nodes},
    inputs::Inputs,
};
use crate::{
    remedy::{Remedy, command},
    words::some_of,
};

/// A working scheduler tries a new pod within seconds.
const USUAL_WAIT: SignedDuration = SignedDuration::from_secs(60);

/// Where the pod would fit. This is all that can be said of a manifest.
pub(super) fn of_placement(cluster: &Cluster, pod: &Pod, fits: &Placement<'_>) -> Conclusion {
    let (verdict, outlook, mut advice) = match open_nodes(fits) {
        Some(open) => {
            let mut traps = fits.iter().filter(|fit| fit.fits()).map(|fit| ineffective_exclusions(pod, fit.node));
            (Verdict::Fits, format!("fits on {open}"), traps.find(|traps| !traps.is_empty()).unwrap_or_default())
        }
        None if cluster.hidden_nodes().is_some() => {
            (Verdict::NotChecked, "needs a node, and the nodes could not be read".to_owned(), Vec::new())
        }
        None => (Verdict::FitsNowhere, "fits on no node".to_owned(), changes(cluster, pod, fits)),
    };
    let other_scheduler = cluster.other_scheduler(pod);
    advice.extend(other_scheduler.map(|name| format!("Only the scheduler {name} will place it. Check that it runs.")));
    if pod.requirements.gates.is_empty() {
        return of_unmodelled(cluster, pod, fits)
            .unwrap_or_else(|| conclude(verdict, format!("{pod} {outlook}."), advice));
    }
    let gates = some_of(&pod.requirements.gates);
    let text = format!("{pod} is held back by the scheduling gate {gates}. Once that is removed, it {outlook}.");
    conclude(Verdict::Gated, text, advice)
}

/// No scheduler has written a verdict on the pod, long after it should have.
pub(super) fn is_overdue(inputs: Inputs<'_>, pod: &Pod) -> bool {
    !pod.is_tried && pod.requirements.gates.is_empty() && inputs.now.duration_since(pod.since) > USUAL_WAIT
}

pub(super) fn of_untried(inputs: Inputs<'_>, pod: &Pod, fits: &Placement<'_>) -> Conclusion {
    let cluster = inputs.cluster;
    let missed = inputs.audit.accusations(&pod.workload).find(|it| it.pod == Some(pod.reference()) && !pod.is_tried);
    if let Some(finding) = missed {
        return conclude(Verdict::SchedulerWrong, format!("{}.", finding.summary), advice_lines(&finding.remedy));
    }
    let mut conclusion = of_placement(cluster, pod, fits);
    if is_overdue(inputs, pod) {
        let waited = inputs.since(pod.since);
        conclusion.text = format!("No scheduler has placed or refused this pod in {waited}. {}", conclusion.text);
        if pod.requirements.has_volumes || pod.requirements.has_device_claims {
            let claims = command(["kubectl", "-n", pod.namespace(), "describe", "pvc"]);
            conclusion
                .advice
                .push(format!("The scheduler waits silently while a volume or device is prepared: {claims}"));
        } else if cluster.other_scheduler(pod).is_none() {
            conclusion
                .advice
                .push("A working scheduler answers within seconds. Check that kube-scheduler runs.".to_owned());
        }
    }
    conclusion
}

/// `None` unless the scheduler's lease has expired.
pub(super) fn of_dead_scheduler(inputs: Inputs<'_>, pod: &Pod, fits: &Placement<'_>) -> Option<Conclusion> {
    let cluster = inputs.cluster;
    let expiry = cluster.scheduler_lease_expiry.filter(|_| cluster.scheduler_is_down(inputs.now))?;
    // A scheduler that now runs without leader election leaves its old lease behind.
    let has_worked_since = cluster.scheduler_trail.newest_tried(i32::MAX).is_some_and(|tried| tried > expiry);
    // While the API server is away, the lease is not read, and the scheduler cannot renew it.
    let follows_outage = cluster.last_outage.is_some_and(|outage| inputs.now.duration_since(outage) < USUAL_WAIT);
    if has_worked_since
        || cluster.outage.is_some()
        || follows_outage
        || cluster.other_scheduler(pod).is_some()
        || !pod.requirements.gates.is_empty()
    {
        return None;
    }
    let text = format!("{pod} has no node, because the scheduler is not running: its lease has expired.");
    let lease = command(["kubectl", "-n", cluster.scheduler_namespace(), "get", "lease", "kube-scheduler"]);
    let mut advice = vec![
        format!("Find out why kube-scheduler stopped. Its lease names the machine on which it last ran: {lease}"),
        "On a managed cluster, ask the provider.".to_owned(),
    ];
    if open_nodes(fits).is_none() {
        advice
            .extend(changes(cluster, pod, fits).iter().map(|change| format!("The pod also fits on no node. {change}")));
    }
    Some(conclude(Verdict::SchedulerDown, text, advice))
}

/// `None` unless the scheduler's last attempt ended with an error.
pub(super) fn of_scheduler_error(pod: &Pod) -> Option<Conclusion> {
    let error = pod.trouble()?.scheduler_error.as_deref()?.trim_end_matches('.');
    let step = match error.to_lowercase() {
        error if error.contains("bind") => "chose a node for it, and could not bind it there",
        _ => "failed when it tried to place it",
    };
    let retry = "Remove the cause that the error names. The scheduler then tries again by itself, within 5 minutes.";
    let recreate =
        Remedy::default().say("If the pod still waits after that, the scheduler has dropped it. Replace it:");
    let advice = [retry.to_owned()].into_iter().chain(advice_lines(&recreate.recreate(pod).text()));
    Some(conclude(
        Verdict::SchedulerError,
        format!("{pod} has no node. The scheduler {step}: {error}."),
        advice.collect(),
    ))
}
