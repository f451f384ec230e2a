//! The `VolumeBinding` and `VolumeZone` filters, for claims that are bound or that hold a pod back everywhere.

use portdrift_cluster::{
    Cluster, Node, Pod, Volume, VolumeClaim, ZONE_LABELS,
    object::{NodeTerm, ObjectKind, Requirement, key},
};
use portdrift_model::why::Filter;

use crate::{ClaimProblem, FilterFailure, message::UNBOUND_CLAIMS};

/// The state of a pod's claims.
#[derive(Default)]
pub(super) struct Volumes<'a> {
    problems: Vec<(&'a str, ClaimProblem<'a>)>,
    bound: Vec<(&'a str, &'a Volume)>,
}

/// StorageClasses are not read, so the scheduler's word decides whether a claim of one must be bound first.
pub(super) fn waits_for_binding(pod: &Pod) -> bool {
    pod.refusal().is_some_and(|refusal| refusal.message.contains(UNBOUND_CLAIMS))
}

fn unread(cluster: &Cluster) -> Option<&str> {
    cluster.missing(ObjectKind::PersistentVolumeClaim).or(cluster.missing(ObjectKind::PersistentVolume))
}

impl<'a> Volumes<'a> {
    pub fn new(cluster: &'a Cluster, pod: &'a Pod) -> Self {
        let mut volumes = Self::default();
        if cluster.missing(ObjectKind::PersistentVolumeClaim).is_some() {
            return volumes;
        }
        for name in pod.claims() {
            let problem = match cluster.claims.get(&key(pod.namespace(), name)) {
                None => ClaimProblem::Missing,
                Some(VolumeClaim::Terminating) => ClaimProblem::Terminating,
                Some(VolumeClaim::Lost(volume)) => ClaimProblem::Lost(volume),
                Some(VolumeClaim::Unbound(Some(_))) if !waits_for_binding(pod) => continue,
                Some(VolumeClaim::Unbound(class)) => ClaimProblem::Unbound(class.as_deref()),
                Some(VolumeClaim::Bound(volume)) => {
                    volumes.bound.extend(cluster.volumes.get(&**volume).map(|volume| (name.as_str(), volume)));
                    continue;
                }
            };
            volumes.problems.push((name, problem));
        }
        // The scheduler's order.
        let rank = |problem: &ClaimProblem<'_>| {
            (!matches!(problem, ClaimProblem::Missing), matches!(problem, ClaimProblem::Unbound(_)))
        };
        volumes.problems.sort_by_key(|(_, problem)| rank(problem));
        volumes
    }

    /// The scheduler gives one of these before it looks at any node.
    pub fn claim_failures(&self) -> impl Iterator<Item = FilterFailure<'a>> {
        self.problems.iter().map(|&(claim, problem)| FilterFailure::Claim { claim, problem })
    }

    pub fn failures(&self, node: &Node) -> impl Iterator<Item = FilterFailure<'a>> {
        let failing = move |filter: Filter, unmet: fn(&'a Volume, &Node) -> Option<Vec<&'a Requirement>>| {
            self.bound.iter().filter_map(move |&(claim, volume)| {
                Some(FilterFailure::Volume { filter, claim, failed: unmet(volume, node)? })
            })
        };
        failing(Filter::VolumeBinding, unmet_affinity).chain(failing(Filter::VolumeZone, unmet_zones))
    }
}

/// The scheduler shows a volume only the node's labels, so `matchFields` rules out no node.
fn unmet_affinity<'a>(volume: &'a Volume, node: &Node) -> Option<Vec<&'a Requirement>> {
    let mut failed = Vec::new();
    for term in volume.node_terms.as_deref()?.iter().filter(|term| **term != NodeTerm::default()) {
        let before = failed.len();
        failed.extend(term.match_expressions.iter().filter(|wanted| !wanted.matches(&node.labels)));
        if failed.len() == before {
            return None;
        }
    }
    Some(failed)
}

/// A node with no zone or region at all takes any volume.
fn unmet_zones<'a>(volume: &'a Volume, node: &Node) -> Option<Vec<&'a Requirement>> {
    let is_unmet = |wanted: &&Requirement| {
        let successor = ZONE_LABELS.iter().find(|(key, _)| *key == wanted.key).and_then(|(_, new)| node.label(new));
        !wanted.accepts(node.label(&wanted.key).or(successor))
    };
    let failed: Vec<_> = volume.zones.iter().filter(is_unmet).collect();
    (!failed.is_empty() && ZONE_LABELS.iter().any(|(key, _)| node.label(key).is_some())).then_some(failed)
}

/// What the model cannot say about the volumes of `pod`, in words.
pub fn unchecked_volumes(cluster: &Cluster, pod: &Pod) -> Vec<String> {
    if !pod.requirements.has_volumes {
        return Vec::new();
    }
    if let Some(reason) = unread(cluster) {
        return vec![format!("volumes: {reason}")];
    }
    let undecided = pod.claims().iter().filter_map(|name| match cluster.claims.get(&key(pod.namespace(), name))? {
        VolumeClaim::Unbound(Some(class)) if !waits_for_binding(pod) => Some(format!(
            "volumes: the claim {name} is not bound yet, and its StorageClass {class} decides where it can be"
        )),
        VolumeClaim::Bound(volume) if !cluster.volumes.contains_key(&**volume) => {
            Some(format!("volumes: the claim {name} is bound to {volume}, which was not found"))
        }
        _ => None,
    });
    undecided.chain(["volumes: attachment limits, ReadWriteOncePod, and those without a claim".to_owned()]).collect()
}
