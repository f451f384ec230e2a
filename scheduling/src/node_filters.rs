//! The filters that look at one node and its own pods.

use std::collections::BTreeSet;

use portdrift_cluster::{
    Node, Pod,
    object::{NodeTerm, Operator, Requirement, Taint},
};

use crate::{FilterFailure, Neighbours};

pub const NODE_NAME_FIELD: &str = "metadata.name";
pub(crate) const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// The only nodes that the scheduler looks at, when every affinity term names its nodes.
pub fn pinned_nodes(pod: &Pod) -> Option<BTreeSet<&str>> {
    fn named(term: &NodeTerm) -> Option<BTreeSet<&str>> {
        let lists = term.match_fields.iter().filter(|field| field.operator == Operator::In);
        lists
            .map(|field| field.values.iter().map(String::as_str).collect())
            .reduce(|all: BTreeSet<_>, more| &all & &more)
    }
    let terms = pod.node_terms.as_deref().filter(|terms| !terms.is_empty())?;
    terms.iter().map(named).try_fold(BTreeSet::new(), |mut all, more| {
        all.extend(more?);
        Some(all)
    })
}

fn tolerates(pod: &Pod, taint: &Taint) -> bool {
    pod.requirements.tolerations.iter().any(|toleration| toleration.tolerates(taint))
}

fn cordon_taint() -> Taint {
    Taint { key: CORDON_TAINT.to_owned(), value: String::new(), effect: "NoSchedule".to_owned() }
}

pub fn cordon<'a>(pod: &Pod, node: &Node) -> Option<FilterFailure<'a>> {
    (node.cordoned && !tolerates(pod, &cordon_taint())).then_some(FilterFailure::Cordoned)
}

pub fn taints<'a>(pod: &'a Pod, node: &'a Node) -> impl Iterator<Item = FilterFailure<'a>> {
    node.taints
        .iter()
        .filter(|taint| taint.effect != "PreferNoSchedule" && !tolerates(pod, taint))
        .map(FilterFailure::Taint)
}

pub fn selectors<'a>(pod: &Pod, node: &Node) -> impl Iterator<Item = FilterFailure<'a>> {
    let unmet = pod.requirements.node_selector.iter().filter(|(key, value)| node.label(key) != Some(value));
    let selector = unmet.map(|(key, value)| FilterFailure::Selector(vec![Requirement::new(key, Operator::In, value)]));
    // Terms are alternatives, and a term without requirements matches no node.
    let affinity = pod.node_terms.as_deref().and_then(|terms| {
        let mut failed = Vec::new();
        for term in terms.iter().filter(|term| **term != NodeTerm::default()) {
            let before = failed.len();
            failed.extend(term.match_expressions.iter().filter(|wanted| !wanted.matches(&node.labels)).cloned());
            failed.extend(term.match_fields.iter().filter(|wanted| !wanted.accepts(Some(&node.name))).cloned());
            if failed.len() == before {
                return None;
            }
        }
        Some(FilterFailure::Selector(failed))
    });
    selector.chain(affinity)
}

pub fn ports<'a>(pod: &'a Pod, neighbours: &[&'a Pod], sidecars_count: bool) -> Vec<FilterFailure<'a>> {
    let counted =
        |pod: &'a Pod| pod.requirements.ports.iter().filter(move |declared| sidecars_count || !declared.of_sidecar);
    let mut failures = Vec::new();
    for wanted in counted(pod) {
        let holders = neighbours.iter().filter(|other| counted(other).any(|held| held.conflicts(wanted)));
        failures.extend(holders.map(|holder| FilterFailure::Port { wanted, holder }));
    }
    failures
}

pub fn resources<'a>(pod: &'a Pod, node: &Node, neighbours: &Neighbours<'a>) -> Vec<FilterFailure<'a>> {
    const FIRST: [&str; 4] = ["pods", "cpu", "memory", "ephemeral-storage"];
    let others = pod.requirements.requests.keys().map(String::as_str).filter(|name| !FIRST.contains(name));
    let lacking = FIRST.into_iter().chain(others).filter_map(|name| {
        let wanted = Some(pod.requirements.takes(name)).filter(|wanted| *wanted > 0)?;
        let (used, allocatable) = (neighbours.take(name, |_| true), node.allocatable.get(name).copied().unwrap_or(0));
        let failure = || FilterFailure::Resource { name, wanted, used, allocatable, neighbours: neighbours.clone() };
        (wanted > allocatable.saturating_sub(used)).then(failure)
    });
    lacking.collect()
}
