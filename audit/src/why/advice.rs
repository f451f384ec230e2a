//! What to change so that a pod fits, and which of its selectors do not say what was meant.

use std::collections::BTreeSet;

use super::describe::{gist, placed, selector};
use crate::{
    cluster::{Cluster, Node, Pod},
    object::{Operator, Quantity, Requirement},
    remedy::command,
    rules::rollout_deadlock::{deadlocked, stop_old_pods_first},
    scheduling::{Fit, Obstacle},
    words::some_of,
};

/// Labels that nodes no longer get, and what took their place.
const SUCCESSORS: &[(&str, &str)] = &[
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane"),
];

fn requirements(pod: &Pod) -> impl Iterator<Item = &Requirement> {
    pod.node_terms.iter().flatten().flat_map(|term| &term.match_expressions)
}

/// For a pod that fits nowhere: every change that the nearest node needs.
pub(super) fn changes(cluster: &Cluster, pod: &Pod, fits: &[Fit<'_>]) -> Vec<String> {
    if let Some((wanted, holder)) = deadlocked(cluster, pod, fits).first() {
        let fix = stop_old_pods_first(&pod.workload);
        return vec![format!(
            "The rollout is deadlocked: the old pod {} keeps {wanted} until a new one is ready. Let it stop first: {fix}",
            placed(holder)
        )];
    }
    // A node that the pod was meant for is nearer than one that it was meant to stay off.
    let distance = |fit: &&Fit<'_>| -> usize {
        let weight = |obstacle: &Obstacle<'_>| match obstacle {
            Obstacle::NotPinned | Obstacle::OtherNodeNamed(_) => 1000,
            Obstacle::Selector(_) | Obstacle::Taint(_) => 3,
            _ => 1,
        };
        fit.obstacles.iter().map(weight).sum()
    };
    let Some(nearest) = fits.iter().min_by_key(distance) else { return vec!["The cluster has no nodes.".to_owned()] };
    let mut seen = BTreeSet::new();
    let distinct = nearest.obstacles.iter().filter(|obstacle| seen.insert(gist(obstacle)));
    distinct.map(|obstacle| change(cluster, obstacle, nearest.node)).collect()
}

fn change(cluster: &Cluster, obstacle: &Obstacle<'_>, node: &Node) -> String {
    let name = &node.name;
    match obstacle {
        Obstacle::NotPinned | Obstacle::OtherNodeNamed(_) => {
            "The pod names a node that does not exist. Correct the name, or remove it.".to_owned()
        }
        Obstacle::Cordoned => format!("Uncordon the node: {}", command(["kubectl", "uncordon", name])),
        Obstacle::Taint(taint) if taint.key.starts_with("node.kubernetes.io/") => {
            format!("Mend {name}, which Kubernetes has tainted {taint}.")
        }
        Obstacle::Taint(taint) => format!("Tolerate {taint} in the pod, if it is meant to run on {name}."),
        Obstacle::Selector(failed) => {
            let unmet: Vec<_> = failed
                .iter()
                .filter(|wanted| !cluster.nodes.values().any(|node| wanted.matches(&node.labels)))
                .collect();
            match unmet.first().copied().or(failed.first()) {
                Some(wanted @ Requirement { operator: Operator::In, key, values }) if !values.is_empty() => {
                    let label =
                        command(["kubectl", "label", "--overwrite", "node", name, &format!("{key}={}", values[0])]);
                    let who =
                        if unmet.is_empty() { format!("{name} does not meet") } else { "No node meets".to_owned() };
                    format!("{who} {wanted}. Change the pod's requirement, or label a node: {label}")
                }
                _ => format!("Change the pod's node affinity, or the labels of {name}: it fails {}.", some_of(failed)),
            }
        }
        Obstacle::Port { wanted, holder } if holder.deadline.is_some() => {
            format!("Wait for {} to go, or see what keeps it: it holds {wanted}.", placed(holder))
        }
        Obstacle::Port { wanted, holder } => {
            format!("Free {wanted}, which {} holds, or give the pod another host port, or add a node.", placed(holder))
        }
        Obstacle::Resource { name: "pods", .. } => {
            format!("Free a pod slot on {name}, raise its kubelet's maxPods, or add a node.")
        }
        Obstacle::Resource { name: resource, allocatable: 0, .. } => {
            format!("{name} has no {resource}. Add a node that has, or check its device plugin.")
        }
        Obstacle::Resource { name: resource, used, allocatable, .. } => {
            let free = Quantity::text(resource, allocatable.saturating_sub(*used));
            format!("Request at most {free} of {resource}, make room on {name}, or add a node.")
        }
        Obstacle::SpreadLabel(constraint) => {
            format!("Give the nodes the label {}, or spread over a key that they have.", constraint.topology_key)
        }
        Obstacle::Skew { constraint, .. } => {
            format!(
                "Make room in the emptiest {}, raise maxSkew, or set whenUnsatisfiable: ScheduleAnyway.",
                constraint.topology_key
            )
        }
        Obstacle::NoPartner { term, .. } if node.label(&term.topology_key).is_none() => {
            format!("Give the nodes the label {}, or use a topologyKey that they have.", term.topology_key)
        }
        Obstacle::NoPartner { elsewhere: Some((other, _)), .. } => {
            format!("Make room beside {}, or make the affinity preferred.", placed(other))
        }
        Obstacle::NoPartner { term, .. } => format!(
            "Start a pod with {}, or correct the affinity's selector and namespaces.",
            selector(term.label_selector.as_ref())
        ),
        Obstacle::Avoids { term, other } | Obstacle::Repelled { term, other } => {
            format!(
                "Add a node in another {}, move {}, or make the anti-affinity preferred.",
                term.topology_key,
                placed(other)
            )
        }
    }
}

/// Keys that the pod uses, that no node has, and that have a successor.
pub(super) fn deprecated_labels(cluster: &Cluster, pod: &Pod) -> Vec<String> {
    let needs = &pod.needs;
    let topology = needs.affinity.iter().chain(&needs.anti_affinity).map(|term| &term.topology_key);
    let keys: BTreeSet<_> = (needs.node_selector.keys().chain(requirements(pod).map(|wanted| &wanted.key)))
        .chain(topology.chain(needs.spread.iter().map(|constraint| &constraint.topology_key)))
        .map(String::as_str)
        .collect();
    let is_dead = |old: &str| keys.contains(old) && !cluster.nodes.values().any(|node| node.labels.contains_key(old));
    let dead = SUCCESSORS.iter().filter(|(old, new)| is_dead(old) && !keys.contains(new));
    dead.map(|(old, new)| format!("No node has the deprecated label {old}. Its successor is {new}.")).collect()
}

/// `NotIn` terms that let the pod onto `node` only because the label there is empty, as role labels are.
pub(super) fn ineffective_exclusions(pod: &Pod, node: &Node) -> Vec<String> {
    let misses = |wanted: &&Requirement| {
        wanted.operator == Operator::NotIn && node.label(&wanted.key) == Some("") && wanted.accepts(Some(""))
    };
    let explain = |wanted: &Requirement| {
        let taint = command(["kubectl", "taint", "node", &node.name, &format!("{}:NoSchedule", wanted.key)]);
        format!(
            "{wanted} allows {}, because the label there has an empty value, which is not in the list. To keep the pod off \
             every node with that label, use the operator DoesNotExist, or a taint: {taint}",
            node.name
        )
    };
    requirements(pod).filter(misses).map(explain).collect()
}
