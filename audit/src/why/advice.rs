//! What to change so that a pod fits, and which of its selectors do not say what was meant.

use std::collections::BTreeSet;

use portdrift_cluster::{
    Cluster, Node, Pod,
    object::{Operator, Quantity, Requirement},
};
use portdrift_scheduling::{ClaimProblem, FilterFailure, Placement};

use super::{
    describe::{placed, selector},
    nearest::{is_sibling, nearest, obstacles},
    patches::tolerate,
};
use crate::{
    remedy::command,
    rules::{deadlocked, stop_old_pods_first},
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

fn node_requirements(pod: &Pod) -> impl Iterator<Item = &Requirement> {
    pod.node_terms.iter().flatten().flat_map(|term| &term.match_expressions)
}

/// For a pod that fits nowhere: every change that the nearest node needs.
pub(super) fn changes(cluster: &Cluster, pod: &Pod, fits: &Placement<'_>) -> Vec<String> {
    if cluster.hidden_nodes().is_some() {
        return Vec::new();
    }
    if let Some((wanted, holder)) = deadlocked(cluster, pod, fits).first() {
        let fix = stop_old_pods_first(&pod.workload);
        return vec![format!(
            "The rollout is deadlocked: the old pod {} keeps {wanted} until a new one is ready. Let it stop first: {fix}",
            placed(holder)
        )];
    }
    let Some(nearest) = nearest(pod, fits) else { return vec!["The cluster has no nodes.".to_owned()] };
    // The successor is named already, and to put a dead label on a node would be the wrong fix.
    let dead = dead_labels(cluster, pod);
    let rests_on_dead_label = |failure: &&FilterFailure<'_>| {
        dead.iter().any(|(old, _)| match failure {
            FilterFailure::Selector(failed) => failed.iter().any(|wanted| wanted.key == *old),
            FilterFailure::SpreadLabel(constraint) => constraint.topology_key == *old,
            FilterFailure::NoPartner { term, .. } => term.topology_key == *old,
            _ => false,
        })
    };
    let needed = obstacles(nearest).filter(|it| !rests_on_dead_label(it));
    let mut changes: Vec<_> = needed.map(|failure| change(cluster, pod, failure, nearest.node)).collect();
    changes.dedup();
    changes
}

fn change(cluster: &Cluster, pod: &Pod, failure: &FilterFailure<'_>, node: &Node) -> String {
    let name = &node.name;
    match failure {
        FilterFailure::NotPinned | FilterFailure::OtherNodeNamed(_) => {
            "The pod names a node that does not exist. Correct the name, or remove it.".to_owned()
        }
        FilterFailure::Cordoned => format!(
            "{name} is cordoned. When its maintenance is done, uncordon it: {}",
            command(["kubectl", "uncordon", name])
        ),
        FilterFailure::Taint(taint) if taint.key.starts_with("node.kubernetes.io/") => {
            format!(
                "Kubernetes has put the taint {taint} on {name}. Fix the problem of that node, and the taint goes away."
            )
        }
        FilterFailure::Taint(taint) => {
            let patch = tolerate(pod, taint).map_or_else(|| ".".to_owned(), |patch| format!(": {patch}"));
            format!("If the pod is meant to run on {name}, add a toleration for {taint}{patch}")
        }
        FilterFailure::Claim { claim, problem } => change_claim(pod, claim, *problem),
        FilterFailure::Volume { claim, failed, .. } => format!(
            "The volume of the claim {claim} needs a node with {}. Add such a node, make room on one, or restore the data to a new claim.",
            some_of(failed)
        ),
        FilterFailure::Selector(failed) => change_selector(cluster, failed, node),
        FilterFailure::Port { wanted, holder } if holder.deadline.is_some() => {
            format!(
                "{} still holds {wanted}. Wait until it has stopped, or find out why it does not stop.",
                placed(holder)
            )
        }
        FilterFailure::Port { wanted, holder } if is_sibling(holder, pod) => {
            format!(
                "Each node can run only one pod of {}, because of its host port {wanted}. Add a node, lower the number of replicas, or use a Service instead.",
                pod.workload
            )
        }
        // Its pod would come back, and would be on a new node too.
        FilterFailure::Port { wanted, holder } if holder.workload.kind == "DaemonSet" => {
            format!(
                "{} holds {wanted}. Give one of the two workloads another host port, or run them on different nodes.",
                holder.workload
            )
        }
        FilterFailure::Port { wanted, holder } => {
            format!("Free {wanted}, which {} holds, or give the pod another host port, or add a node.", placed(holder))
        }
        FilterFailure::Resource { name: "pods", .. } => {
            format!("Free a pod slot on {name}, raise its kubelet's maxPods, or add a node.")
        }
        FilterFailure::Resource { name: resource, allocatable: 0, .. } => {
            format!(
                "{name} has no {resource}. Add a node that has this resource, or check the device plugin on {name}."
            )
        }
        FilterFailure::Resource { name: resource, wanted, used, allocatable, .. } if wanted > allocatable => {
            let [wanted, all, free] =
                [*wanted, *allocatable, allocatable.saturating_sub(*used)].map(|it| Quantity::text(resource, it));
            format!(
                "Ask for less {resource}: the pod requests {wanted}, and {name} has only {all}, of which {free} is free. Or add a larger node."
            )
        }
        FilterFailure::Resource { name: resource, used, allocatable, .. } => {
            let free = Quantity::text(resource, allocatable.saturating_sub(*used));
            format!(
                "Only {free} of {resource} is free on {name}. Request at most that much, move other pods away, or add a node."
            )
        }
        FilterFailure::SpreadLabel(constraint) => {
            format!("Give the nodes the label {}, or spread over a key that they have.", constraint.topology_key)
        }
        FilterFailure::Skew { constraint, .. } => {
            format!(
                "Make room in the {} that has the fewest of these pods, raise maxSkew, or set whenUnsatisfiable: ScheduleAnyway.",
                constraint.topology_key
            )
        }
        FilterFailure::NoPartner { term, .. } if node.label(&term.topology_key).is_none() => {
            format!("Give the nodes the label {}, or use a topologyKey that they have.", term.topology_key)
        }
        FilterFailure::NoPartner { elsewhere: Some((other, _)), .. } => {
            format!("Make room near {}, or change the affinity from required to preferred.", placed(other))
        }
        FilterFailure::NoPartner { term, .. } => format!(
            "Start a pod with {}, or correct the affinity's selector and namespaces.",
            selector(term.label_selector.as_ref())
        ),
        FilterFailure::Avoids { term, other } | FilterFailure::Repelled { term, other } => {
            let key = &term.topology_key;
            let place = if key == "kubernetes.io/hostname" { String::new() } else { format!(" in another {key}") };
            let other = if is_sibling(other, pod) {
                "lower the number of replicas".to_owned()
            } else {
                format!("move {other} elsewhere")
            };
            format!("Add a node{place}, {other}, or change the anti-affinity from required to preferred.")
        }
    }
}

fn change_claim(pod: &Pod, claim: &str, problem: ClaimProblem<'_>) -> String {
    let describe = command(["kubectl", "-n", pod.namespace(), "describe", "pvc", claim]);
    match problem {
        ClaimProblem::Missing => {
            format!("Create the claim {claim} in the namespace {}, or correct its name.", pod.namespace())
        }
        ClaimProblem::Terminating => format!("The claim {claim} is being deleted. Create it again once it is gone."),
        ClaimProblem::Lost(volume) => {
            format!("Restore the volume {volume}, or give the pod a new claim in place of {claim}.")
        }
        ClaimProblem::Unbound(_) => format!("Find out why the claim {claim} has no volume: {describe}"),
    }
}

fn change_selector(cluster: &Cluster, failed: &[Requirement], node: &Node) -> String {
    let unmet = failed.iter().find(|wanted| !cluster.nodes.values().any(|node| wanted.matches(&node.labels)));
    let Some(wanted) = unmet.or(failed.first()) else {
        return "Give the pod's node affinity a requirement, or remove it.".to_owned();
    };
    let who = if unmet.is_some() { "No node meets".to_owned() } else { format!("{} does not meet", node.name) };
    // A label that is set, or that Kubernetes owns, states a fact. Only a missing one of the user's own may be added.
    let is_free =
        node.label(&wanted.key).is_none() && !wanted.key.contains("kubernetes.io/") && !wanted.key.contains("k8s.io/");
    match wanted.values.first().filter(|_| is_free && wanted.operator == Operator::In) {
        Some(value) => {
            let label = command(["kubectl", "label", "node", &node.name, &format!("{}={value}", wanted.key)]);
            format!("{who} {wanted}. Change the pod's requirement, or label a node: {label}")
        }
        None => format!("{who} {wanted}. Change the pod's requirement, or add a node that meets it."),
    }
}

pub(super) fn deprecated_labels(cluster: &Cluster, pod: &Pod) -> Vec<String> {
    let advise = |(old, new)| format!("No node has the deprecated label {old}. Use its successor, {new}.");
    dead_labels(cluster, pod).into_iter().map(advise).collect()
}

/// Keys that the pod uses, that no node has, and that have a successor.
fn dead_labels(cluster: &Cluster, pod: &Pod) -> Vec<(&'static str, &'static str)> {
    if cluster.nodes.is_empty() {
        return Vec::new();
    }
    let requirements = &pod.requirements;
    let topology = requirements.affinity.iter().chain(&requirements.anti_affinity).map(|term| &term.topology_key);
    let keys: BTreeSet<_> = node_requirements(pod)
        .map(|wanted| &wanted.key)
        .chain(topology.chain(requirements.spread.iter().map(|constraint| &constraint.topology_key)))
        .map(String::as_str)
        .chain(requirements.node_selector.keys())
        .collect();
    let is_dead = |old: &str| keys.contains(old) && !cluster.nodes.values().any(|node| node.labels.contains_key(old));
    SUCCESSORS.iter().copied().filter(|(old, new)| is_dead(old) && !keys.contains(new)).collect()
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
    node_requirements(pod).filter(misses).map(explain).collect()
}
