//! The node that would take a pod after the smallest change.

use std::{cmp::Reverse, collections::BTreeSet};

use portdrift_cluster::Pod;
use portdrift_scheduling::{FilterFailure, Fit};

use super::describe::{gist, headline};

/// `None` in a cluster without nodes.
pub(super) fn nearest<'f, 'a>(pod: &Pod, fits: &'f [Fit<'a>]) -> Option<&'f Fit<'a>> {
    let free = |failure: &FilterFailure<'_>| match failure {
        FilterFailure::Resource { used, allocatable, .. } => Some(allocatable.saturating_sub(*used)),
        _ => None,
    };
    fits.iter().min_by_key(|fit| {
        let cost: usize = obstacles(fit).map(|failure| cost(pod, failure)).sum();
        (cost, Reverse(fit.failures.iter().find_map(free)))
    })
}

/// What keeps the pod from the nearest node, in words that other pods share.
pub(super) fn present_cause(pod: &Pod, fits: &[Fit<'_>]) -> String {
    let Some(fit) = nearest(pod, fits) else { return "the cluster has no nodes".to_owned() };
    let mut headlines: Vec<_> = obstacles(fit).map(|failure| headline(failure, fit.node)).collect();
    headlines.dedup();
    headlines.join(", and ")
}

/// Whether another failure of the node says the same: a cordon has its taint, and anti-affinity is often mutual.
pub(super) fn is_repeat(fit: &Fit<'_>, failure: &FilterFailure<'_>) -> bool {
    let FilterFailure::Repelled { term: theirs, other: repeller } = failure else { return fit.follows_cordon(failure) };
    fit.failures.iter().any(|earlier| {
        matches!(earlier, FilterFailure::Avoids { term, other }
            if term.topology_key == theirs.topology_key && other.workload == repeller.workload)
    })
}

/// One failure for each change that the node needs.
pub(super) fn obstacles<'f, 'a>(fit: &'f Fit<'a>) -> impl Iterator<Item = &'f FilterFailure<'a>> {
    let mut seen = BTreeSet::new();
    fit.failures.iter().filter(move |it| !is_repeat(fit, it) && seen.insert(gist(it, fit.node)))
}

pub(super) fn is_sibling(other: &Pod, pod: &Pod) -> bool {
    other.workload == pod.workload && other.deadline.is_none()
}

/// How unwilling an operator is to make the change. To undo an outage is cheap, and to undo an intent is not.
fn cost(pod: &Pod, failure: &FilterFailure<'_>) -> usize {
    match failure {
        FilterFailure::NotPinned | FilterFailure::OtherNodeNamed(_) => 1000,
        FilterFailure::Volume { .. } => 60,
        FilterFailure::Selector(_) => 40,
        FilterFailure::Taint(taint) if taint.key.starts_with("node-role.kubernetes.io/") => 20,
        FilterFailure::Resource { wanted, allocatable, .. } if wanted > allocatable => 12,
        FilterFailure::Port { holder: other, .. }
        | FilterFailure::Avoids { other, .. }
        | FilterFailure::Repelled { other, .. } => match other.deadline {
            Some(_) => 0,
            None if is_sibling(other, pod) => 9,
            None => 5,
        },
        FilterFailure::Taint(taint) if taint.key.starts_with("node.kubernetes.io/") => 2,
        FilterFailure::Taint(_) => 4,
        FilterFailure::Cordoned => 1,
        _ => 3,
    }
}
