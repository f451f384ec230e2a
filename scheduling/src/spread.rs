//! The `PodTopologySpread` filter.

use std::collections::HashMap;

use portdrift_cluster::{Cluster, Node, Pod, object::SpreadConstraint};

use crate::{FilterFailure, node_filters};

/// For each of a pod's constraints, how many matching pods each domain has.
pub(super) struct Spread<'a> {
    pod: &'a Pod,
    tallies: Vec<Tally<'a>>,
}

struct Tally<'a> {
    constraint: &'a SpreadConstraint,
    domains: HashMap<&'a str, u32>,
    /// The two lowest counts. The second matters when nominated pods raise the first.
    lowest: [u32; 2],
}

impl<'a> Spread<'a> {
    pub fn new(cluster: &'a Cluster, pod: &'a Pod) -> Self {
        let tally = |constraint: &'a SpreadConstraint| {
            let mut domains: HashMap<&str, u32> = HashMap::new();
            for node in cluster.nodes.values().filter(|node| takes_part(pod, constraint, node)) {
                let domain = node.label(&constraint.topology_key).unwrap_or_default();
                let others = cluster.pods.active_on(&node.name).filter(|other| other.deadline.is_none());
                // An empty selector counts no pod here, though it matches them all.
                let counts = constraint.label_selector.as_ref().is_some_and(|selector| !selector.is_empty());
                *domains.entry(domain).or_default() += if counts { matching(pod, constraint, others) } else { 0 };
            }
            let mut counts: Vec<_> = domains.values().copied().chain([u32::MAX; 2]).collect();
            counts.sort_unstable();
            Tally { constraint, domains, lowest: [counts[0], counts[1]] }
        };
        Self { pod, tallies: pod.requirements.spread.iter().map(tally).collect() }
    }

    pub fn failures(&self, node: &Node, nominated: &[&Pod]) -> Vec<FilterFailure<'a>> {
        let judge =
            |Tally { constraint, domains, lowest }: &Tally<'a>| {
                let Some(domain) = node.label(&constraint.topology_key) else {
                    return Some(FilterFailure::SpreadLabel(constraint));
                };
                let settled = domains.get(domain).copied().unwrap_or(0);
                let here = settled + matching(self.pod, constraint, nominated.iter().copied());
                let least = if domains.len() < constraint.min_domains.unwrap_or(1) as usize {
                    0
                } else if settled == lowest[0] {
                    here.min(lowest[1])
                } else {
                    lowest[0]
                };
                let itself =
                    constraint.label_selector.as_ref().is_some_and(|selector| selector.matches(&self.pod.labels));
                ((here + u32::from(itself)).saturating_sub(least) > constraint.max_skew)
                    .then_some(FilterFailure::Skew { constraint, here, least })
            };
        self.tallies.iter().filter_map(judge).collect()
    }
}

fn takes_part(pod: &Pod, constraint: &SpreadConstraint, node: &Node) -> bool {
    let honours_affinity = constraint.node_affinity_policy.as_deref() != Some("Ignore");
    let honours_taints = constraint.node_taints_policy.as_deref() == Some("Honor");
    pod.requirements.spread.iter().all(|any| node.labels.contains_key(&any.topology_key))
        && !(honours_affinity && node_filters::selectors(pod, node).next().is_some())
        && !(honours_taints && node_filters::taints(pod, node).next().is_some())
}

fn matching<'p>(pod: &Pod, constraint: &SpreadConstraint, others: impl Iterator<Item = &'p Pod>) -> u32 {
    let Some(selector) = &constraint.label_selector else { return 0 };
    let peers = others.filter(|other| !std::ptr::eq(*other, pod) && other.namespace() == pod.namespace());
    peers.filter(|other| selector.matches(&other.labels)).map(|_| 1).sum()
}
