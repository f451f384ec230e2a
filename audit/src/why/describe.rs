//! Puts a filter's failure into words.

use portdrift_cluster::{
    Node, Pod,
    object::{LabelSelector, PodTerm, Quantity, Requirement},
};
use portdrift_model::why::Reason;
use portdrift_scheduling::{ClaimProblem, FilterFailure, node_filters::NODE_NAME_FIELD};

use crate::words::{count, some_of};

pub(super) fn reason(failure: &FilterFailure<'_>, node: &Node) -> Reason {
    Reason {
        filter: failure.filter(),
        message: failure.cause().words(),
        detail: portdrift_model::printable(&detail(failure, node)),
    }
}

/// What a filter's failure has in common with its like on other nodes.
pub(super) fn gist(failure: &FilterFailure<'_>, node: &Node) -> String {
    match failure {
        FilterFailure::Taint(taint) => taint.key.clone(),
        FilterFailure::Selector(failed) => some_of(failed),
        FilterFailure::Port { wanted, .. } => wanted.to_string(),
        FilterFailure::NoPartner { term, .. } if node.label(&term.topology_key).is_none() => term.topology_key.clone(),
        other => other.cause().words(),
    }
}

pub(super) fn selector(selector: Option<&LabelSelector>) -> String {
    selector.map_or_else(|| "a missing labelSelector, which matches nothing".to_owned(), ToString::to_string)
}

/// Such as `topology.kubernetes.io/zone=a`.
fn domain(key: &str, node: &Node) -> String {
    format!("{key}={}", node.label(key).unwrap_or_default())
}

pub(super) fn placed(pod: &Pod) -> String {
    match (&pod.node, pod.nominated()) {
        (Some(node), _) if pod.deadline.is_some() => format!("{pod} (Terminating on {node})"),
        (Some(node), _) => format!("{pod} on {node}"),
        (None, node) => format!("{pod} (nominated for {})", node.unwrap_or_default()),
    }
}

fn detail(failure: &FilterFailure<'_>, node: &Node) -> String {
    let labels = |term: &PodTerm| selector(term.label_selector.as_ref());
    match failure {
        FilterFailure::NotPinned => "the pod's affinity names other nodes".to_owned(),
        FilterFailure::Cordoned => "the node is cordoned".to_owned(),
        FilterFailure::OtherNodeNamed(name) => format!("the pod's nodeName is {name}"),
        FilterFailure::Taint(taint) => format!("the pod does not tolerate {taint}"),
        FilterFailure::Selector(failed) if failed.is_empty() => {
            "the pod's node affinity has only empty terms, which match no node".to_owned()
        }
        FilterFailure::Selector(failed) => some_of(failed.iter().map(|wanted| match node.label(&wanted.key) {
            _ if wanted.key == NODE_NAME_FIELD => format!("the pod requires {wanted}"),
            Some(value) => format!("the pod requires {wanted} and the node has {value:?}"),
            None => format!("the pod requires {wanted} and the node has no such label"),
        })),
        FilterFailure::Port { wanted, holder } => format!("{wanted} is held by {}", placed(holder)),
        FilterFailure::Claim { claim, problem } => format!("the claim {claim} {}", claim_state(*problem)),
        FilterFailure::Volume { claim, failed, .. } => {
            let found = |wanted: &&Requirement| match node.label(&wanted.key) {
                Some(value) => format!("{wanted} and the node has {value:?}"),
                None => format!("{wanted} and the node has no such label"),
            };
            format!("the volume of the claim {claim} requires {}", some_of(failed.iter().map(found)))
        }
        FilterFailure::Resource { name: "pods", used, allocatable, neighbours, .. } => {
            format!("the node allows {allocatable} pods and has {used}: {}", some_of(neighbours.iter()))
        }
        FilterFailure::Resource { name, wanted, used, allocatable, neighbours } => {
            let users: Vec<_> = neighbours.iter().filter(|other| other.requirements.takes(name) > 0).collect();
            let amount = |amount| Quantity::text(name, amount);
            let taken =
                if users.is_empty() { String::new() } else { format!("; the rest is requested by {}", some_of(users)) };
            format!(
                "the pod requests {} {name}; the node has {}, of which {} is free{taken}",
                amount(*wanted),
                amount(*allocatable),
                amount(allocatable.saturating_sub(*used))
            )
        }
        FilterFailure::SpreadLabel(constraint) => {
            format!("the pod spreads over {}, and the node has no such label", constraint.topology_key)
        }
        FilterFailure::Skew { constraint, here, least } => format!(
            "{} already has {} with {}; the lowest count elsewhere is {least}, and maxSkew is {}",
            domain(&constraint.topology_key, node),
            count(*here as usize, "pod"),
            selector(constraint.label_selector.as_ref()),
            constraint.max_skew,
        ),
        FilterFailure::NoPartner { term, .. } if node.label(&term.topology_key).is_none() => {
            format!("the pod's affinity has the topology key {}, and the node has no such label", term.topology_key)
        }
        FilterFailure::NoPartner { term, elsewhere } => {
            let nearest = elsewhere.map_or_else(
                || "no pod in the cluster matches all its affinity terms".to_owned(),
                |(other, value)| format!("{other} attracts it to {}={value}", term.topology_key),
            );
            format!("the pod needs a pod with {} in {}; {nearest}", labels(term), domain(&term.topology_key, node))
        }
        FilterFailure::Avoids { term, other } => {
            format!(
                "the pod's anti-affinity to {} keeps it out of {}, which has {}",
                labels(term),
                domain(&term.topology_key, node),
                placed(other)
            )
        }
        FilterFailure::Repelled { term, other } => {
            format!(
                "the anti-affinity of {} keeps pods with {} out of {}",
                placed(other),
                labels(term),
                domain(&term.topology_key, node)
            )
        }
    }
}

fn claim_state(problem: ClaimProblem<'_>) -> &'static str {
    match problem {
        ClaimProblem::Missing => "does not exist",
        ClaimProblem::Terminating => "is being deleted",
        ClaimProblem::Lost(_) => "has lost its volume",
        ClaimProblem::Unbound(_) => "is not bound to a volume",
    }
}

/// A failure in words that hold for other pods and nodes too.
pub(super) fn headline(failure: &FilterFailure<'_>, node: &Node) -> String {
    match failure {
        FilterFailure::NotPinned | FilterFailure::OtherNodeNamed(_) => "the pod's node does not exist".to_owned(),
        FilterFailure::Cordoned => "a suitable node is cordoned".to_owned(),
        FilterFailure::Claim { problem, .. } => format!("a claim {}", claim_state(*problem)),
        FilterFailure::Volume { .. } => "no usable node can reach its volume".to_owned(),
        FilterFailure::Taint(taint) => format!("the taint {} is not tolerated", taint.key),
        FilterFailure::Selector(_) => format!("no usable node meets {}", gist(failure, node)),
        FilterFailure::Port { wanted, .. } => format!("host port {wanted} is taken"),
        FilterFailure::Resource { name: "pods", .. } => "no pod slot is free".to_owned(),
        FilterFailure::Resource { name, wanted, allocatable, .. } if wanted > allocatable => {
            format!("the request for {name} is more than a node has")
        }
        FilterFailure::Resource { name, .. } => format!("too little {name} is free"),
        FilterFailure::SpreadLabel(constraint) => format!("nodes lack the label {}", constraint.topology_key),
        FilterFailure::Skew { constraint, .. } => {
            format!("the spread over {} is at its limit", constraint.topology_key)
        }
        FilterFailure::NoPartner { .. } => "no suitable node has a pod that the affinity requires".to_owned(),
        FilterFailure::Avoids { .. } | FilterFailure::Repelled { .. } => {
            "anti-affinity excludes every suitable node".to_owned()
        }
    }
}
