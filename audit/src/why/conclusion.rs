//! The one thing to say about a pod: the scheduler is right, or it is wrong.

use jiff::{SignedDuration, Timestamp};
use portdrift_model::why::Verdict;

use super::advice::{changes, ineffective_exclusions};
use crate::{
    cluster::{Cluster, Pod},
    probe::Ghost,
    rules::{confirmed_ghosts, restart_scheduler},
    scheduling::{Dispute, Fit, Judgement, Obstacle, Retry, SWEEP},
    words::{count, some_of},
};

/// The longest that the scheduler takes to retry a pod that it has woken.
const BACKOFF: SignedDuration = SignedDuration::from_secs(10);

pub(super) struct Conclusion {
    pub verdict: Verdict,
    pub text: String,
    pub advice: Vec<String>,
}

fn conclude(verdict: Verdict, text: String, advice: Vec<String>) -> Conclusion {
    Conclusion { verdict, text, advice }
}

fn open_nodes(fits: &[Fit<'_>]) -> Option<String> {
    Some(some_of(fits.iter().filter(|fit| fit.fits()).map(|fit| &fit.node.name))).filter(|names| !names.is_empty())
}

pub(super) fn of_bound(pod: &Pod, node: &str, fits: &[Fit<'_>]) -> Conclusion {
    let Some(fit) = fits.iter().find(|fit| fit.node.name == node) else {
        return conclude(Verdict::Bound, format!("{pod} is bound to {node}, which no longer exists."), Vec::new());
    };
    let standing = match fit.fits() {
        true => "which meets all that it requires".to_owned(),
        false => format!(
            "which would refuse it now ({}); filters apply only when a pod is placed",
            some_of(fit.obstacles.iter().map(Obstacle::filter))
        ),
    };
    conclude(Verdict::Bound, format!("{pod} is bound to {node}, {standing}."), ineffective_exclusions(pod, fit.node))
}

/// For a pod that the scheduler has not spoken on.
pub(super) fn of_untried(cluster: &Cluster, pod: &Pod, fits: &[Fit<'_>]) -> Conclusion {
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
        pod.needs
            .other_scheduler
            .iter()
            .map(|name| format!("Only the scheduler {name} will place it. Check that it runs.")),
    );
    match &pod.needs.gates[..] {
        [] => conclude(verdict, format!("{pod} {outlook}."), advice),
        gates => {
            let text = format!(
                "{pod} is held back by the scheduling gate {}. Once that is removed, it {outlook}.",
                some_of(gates)
            );
            conclude(Verdict::Gated, text, advice)
        }
    }
}

pub(super) fn of_refused(cluster: &Cluster, pod: &Pod, fits: &[Fit<'_>], now: Timestamp) -> Conclusion {
    let open = open_nodes(fits);
    let ghosts = confirmed_ghosts(cluster, pod, fits);
    let is_in_the_way = |ghost: &&&Ghost| match ghost {
        Ghost::Port { node, .. } | Ghost::Pod { node } => fits.iter().any(|fit| fit.fits() && fit.node.name == *node),
        Ghost::Nodes { .. } | Ghost::MissingNode { .. } => true,
    };
    let own_faults = || open.is_none().then(|| changes(cluster, pod, fits)).into_iter().flatten();
    let wrong = |evidence: String, ghost: Option<&Ghost>| {
        let remedy = restart_scheduler(ghost.and_then(Ghost::node).or(open.as_deref())).text();
        let mut advice: Vec<_> = remedy.lines().map(|line| line.trim_start_matches("# ").to_owned()).collect();
        advice.extend(own_faults().map(|change| format!("The pod also fits on no real node. {change}")));
        conclude(Verdict::SchedulerWrong, format!("The scheduler is wrong about {pod}: {evidence}."), advice)
    };
    if let Some(ghost) = ghosts.iter().flatten().find(is_in_the_way).filter(|_| pod.needs.other_scheduler.is_none()) {
        return wrong(format!("a probe shows that {}", ghost.describe()), Some(ghost));
    }

    let candidates =
        fits.iter().filter(|fit| !matches!(fit.obstacles.first(), Some(Obstacle::NotPinned))).cloned().collect();
    let dispute = Judgement::of(cluster, pod, candidates).and_then(|judgement| judgement.dispute);
    if let Some((dispute, retry)) = &dispute {
        let evidence = match dispute {
            Dispute::Refuses { cause, said, true_of } => format!(
                "it says \"{}\" of {}, which is true of {true_of}, and the pod fits on {}",
                cause.words(),
                count(*said, "node"),
                open.as_deref().unwrap_or_default()
            ),
            Dispute::NodeCount { said, actual } => {
                format!("it counts {} where there are {actual}", count(*said, "node"))
            }
        };
        let has_retried = match retry {
            Retry::Certain => now.duration_since(pod.since) >= BACKOFF,
            Retry::AtSweep(since) => since.is_some_and(|since| now.duration_since(since) >= SWEEP),
        };
        let doubt = match ghosts {
            _ if cluster.scheduler_is_down(now) => "Its lease has expired: see why it is not running.",
            Some(_) => {
                "A probe shows that its cache is right about nodes, ports and room. It tries again within 5 minutes."
            }
            None if has_retried => return wrong(evidence, None),
            None => "It may not have tried again yet, and does within 5 minutes. `why --probe` tells at once.",
        };
        let mut advice = vec![doubt.to_owned()];
        advice.extend(own_faults());
        return conclude(
            Verdict::MessageOld,
            format!("The scheduler's message about {pod} is out of date: {evidence}."),
            advice,
        );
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
