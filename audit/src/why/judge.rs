//! Chooses the conclusion by how far a pod has come.

use portdrift_cluster::{Pod, object::ObjectKind};
use portdrift_model::why::Verdict;
use portdrift_scheduling::{FilterFailure, Fit, Placement, Placements};

use super::{
    advice::ineffective_exclusions,
    bound::{self, Problem},
    conclusion::{Conclusion, conclude},
    inputs::Inputs,
    refused::of_refused,
    untried::{of_dead_scheduler, of_scheduler_error, of_untried},
};
use crate::words::some_of;

pub(super) fn judge<'a>(
    inputs: Inputs<'_>,
    placements: &Placements<'a>,
    pod: &'a Pod,
    fits: &Placement<'_>,
) -> Conclusion {
    if let Some(node) = &pod.node {
        return of_bound(inputs, pod, node, fits);
    }
    if pod.deadline.is_some() || !pod.is_active() {
        let text = format!("{pod} has ended or is being deleted, so the scheduler will not place it.");
        return conclude(Verdict::NotChecked, text, also(bound::finalizer_problem(pod).as_slice()).collect());
    }
    let failure = of_dead_scheduler(inputs, pod, fits).or_else(|| of_scheduler_error(pod));
    failure.unwrap_or_else(|| match pod.refusal() {
        Some(_) => of_refused(inputs, placements, pod, fits),
        None => of_untried(inputs, pod, fits),
    })
}

/// Further problems, as lines of advice.
fn also(problems: &[Problem]) -> impl Iterator<Item = String> {
    problems.iter().flat_map(|it| [format!("Also, {}.", it.text)].into_iter().chain(it.advice.clone()))
}

fn of_bound(inputs: Inputs<'_>, pod: &Pod, node: &str, fits: &[Fit<'_>]) -> Conclusion {
    let bound = |rest: String, advice| conclude(Verdict::Bound, format!("{pod} is bound to {node}, {rest}."), advice);
    let fit = fits.iter().find(|fit| fit.node.name == node);
    if fit.is_none() && inputs.cluster.missing(ObjectKind::Node).is_none() {
        return bound("which no longer exists".to_owned(), also(bound::finalizer_problem(pod).as_slice()).collect());
    }
    let problems = bound::problems(inputs, pod);
    let finding = bound::worst_harm(inputs.audit, pod);
    if let Some(finding) = finding.filter(|_| !problems.first().is_some_and(|problem| problem.is_cause)) {
        return bound(format!("but {}", finding.summary), Vec::new());
    }
    // A finding about the pod's sandbox has looked at the node, so its fix is better than general advice.
    if let Some((problem, finding)) = problems.first().filter(|problem| problem.is_of_sandbox()).zip(finding) {
        let advice = format!(
            "Follow the fix of the finding {} ({}), which `portdrift check` lists too.",
            finding.kind, finding.id
        );
        return bound(format!("but {}", problem.text), vec![advice]);
    }
    let traps = fit.map(|fit| ineffective_exclusions(pod, fit.node)).unwrap_or_default();
    match (problems.split_first(), fit) {
        (Some((first, others)), _) => {
            let advice = first.advice.iter().cloned().chain(also(others)).chain(traps);
            bound(format!("but {}", first.text), advice.collect())
        }
        (None, None) => bound("and is ready".to_owned(), traps),
        (None, Some(fit)) if fit.fits() => bound("which meets all its requirements".to_owned(), traps),
        (None, Some(fit)) => {
            let filters = some_of(fit.failures.iter().map(FilterFailure::filter));
            bound(
                format!("which would refuse it now ({filters}). The scheduler checks that only when it places a pod"),
                traps,
            )
        }
    }
}
