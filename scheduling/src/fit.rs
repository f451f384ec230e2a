//! Runs every filter for one pod on each node.

use std::collections::{BTreeMap, BTreeSet};

use portdrift_cluster::{Cluster, HostPort, Node, Pod};
use portdrift_model::why::Filter;

use crate::{Cause, FilterFailure, Neighbours, affinity::Affinity, node_filters, spread::Spread, volumes::Volumes};

/// One node's verdict on a pod.
#[derive(Clone, Debug)]
pub struct Fit<'a> {
    pub node: &'a Node,
    /// In the scheduler's order.
    pub failures: Vec<FilterFailure<'a>>,
}

impl<'a> Fit<'a> {
    /// The ports that are taken, each with its holder.
    pub fn holders(&self) -> impl Iterator<Item = (&'a HostPort, &'a Pod)> {
        self.failures.iter().filter_map(FilterFailure::port_holder)
    }

    /// Whether a port is taken, and the pod would fit once the pods that `goes` picks had left.
    pub fn is_freed_by(&self, goes: impl Fn(&Pod) -> bool) -> bool {
        self.fails(Filter::NodePorts) && self.failures.iter().all(|failure| failure.ends_with(&goes))
    }

    /// Whether the holders of its host ports are all that is in the way.
    pub fn is_blocked_by_ports(&self) -> bool {
        self.is_freed_by(|other| self.holders().any(|(_, holder)| std::ptr::eq(holder, other)))
    }

    /// Whether the pod would fit once the node is uncordoned.
    pub fn is_only_cordoned(&self) -> bool {
        let is_cordon = |it: &FilterFailure<'_>| matches!(it, FilterFailure::Cordoned) || self.follows_cordon(it);
        !self.fits() && self.failures.iter().all(is_cordon)
    }

    /// Kubernetes adds and removes this taint by itself.
    pub fn follows_cordon(&self, failure: &FilterFailure<'_>) -> bool {
        self.node.cordoned && matches!(failure, FilterFailure::Taint(taint) if taint.key == node_filters::CORDON_TAINT)
    }

    pub fn fits(&self) -> bool {
        self.failures.is_empty()
    }

    pub fn fails(&self, filter: Filter) -> bool {
        self.failures.iter().any(|failure| failure.filter() == filter)
    }

    /// What the scheduler would say: the first failure, or every resource that is short.
    fn reported(&self) -> impl Iterator<Item = Cause> {
        let short = self.failures.iter().take_while(|failure| failure.filter() == Filter::NodeResourcesFit).count();
        self.failures.iter().take(short.max(1)).map(FilterFailure::cause)
    }
}

/// The counts that a scheduler with a true cache would give.
pub(crate) fn expected_counts(fits: &[Fit<'_>]) -> BTreeMap<Cause, usize> {
    let mut counts = BTreeMap::new();
    fits.iter().flat_map(Fit::reported).for_each(|cause| *counts.entry(cause).or_default() += 1);
    counts
}

pub(crate) fn nominated_pods(cluster: &Cluster) -> Vec<&Pod> {
    cluster.pods.unbound().filter(|pod| pod.nominated().is_some()).collect()
}

/// Tries one pod on the nodes of a cluster. A bound pod is judged as if it were not placed yet.
pub struct Placer<'a> {
    cluster: &'a Cluster,
    pod: &'a Pod,
    named_node: Option<&'a str>,
    pinned: Option<BTreeSet<&'a str>>,
    /// By node, those that count against the pod.
    nominated: BTreeMap<&'a str, Vec<&'a Pod>>,
    volumes: Volumes<'a>,
    spread: Spread<'a>,
    affinity: Affinity<'a>,
    sidecars_count: bool,
}

impl<'a> Placer<'a> {
    pub fn new(cluster: &'a Cluster, pod: &'a Pod) -> Self {
        Self::among(cluster, pod, &nominated_pods(cluster))
    }

    pub(crate) fn among(cluster: &'a Cluster, pod: &'a Pod, all_nominated: &[&'a Pod]) -> Self {
        let mut nominated: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &other in all_nominated {
            if other.requirements.priority >= pod.requirements.priority && !std::ptr::eq(other, pod) {
                nominated.entry(other.nominated().unwrap_or_default()).or_default().push(other);
            }
        }
        let version = cluster.version();
        Self {
            cluster,
            pod,
            named_node: None,
            pinned: node_filters::pinned_nodes(pod),
            nominated,
            volumes: Volumes::new(cluster, pod),
            spread: Spread::new(cluster, pod),
            affinity: Affinity::new(cluster, pod, version),
            sidecars_count: version.counts_sidecar_ports(),
        }
    }

    /// For a manifest, whose `nodeName` is a demand and not the outcome of scheduling.
    pub fn obeying_node_name(self) -> Self {
        Self { named_node: self.pod.node.as_deref(), ..self }
    }

    pub fn all_nodes(&self) -> Vec<Fit<'a>> {
        self.cluster.nodes.values().map(|node| self.fit(node)).collect()
    }

    /// The nodes that the scheduler runs its filters on: for a DaemonSet's pod, only one.
    pub fn candidates(&self) -> Vec<Fit<'a>> {
        match &self.pinned {
            Some(names) => {
                names.iter().filter_map(|name| self.cluster.nodes.get(*name)).map(|node| self.fit(node)).collect()
            }
            None => self.all_nodes(),
        }
    }

    pub fn fit(&self, node: &'a Node) -> Fit<'a> {
        let pod = self.pod;
        let nominated = self.nominated.get(node.name.as_str()).map_or(&[][..], Vec::as_slice);
        let neighbours = Neighbours::new(pod, self.cluster.pods.on(&node.name), nominated.to_vec());
        let unpinned = self.pinned.as_ref().is_some_and(|names| !names.contains(node.name.as_str()));

        let mut failures = Vec::from_iter(unpinned.then_some(FilterFailure::NotPinned));
        failures.extend(self.volumes.claim_failures());
        failures.extend(node_filters::cordon(pod, node));
        failures.extend(self.named_node.filter(|name| *name != node.name).map(FilterFailure::OtherNodeNamed));
        failures.extend(node_filters::taints(pod, node));
        failures.extend(node_filters::selectors(pod, node).filter(|_| !unpinned));
        if !pod.requirements.ports.is_empty() {
            failures.extend(node_filters::ports(pod, &neighbours.iter().collect::<Vec<_>>(), self.sidecars_count));
        }
        failures.extend(node_filters::resources(pod, node, &neighbours));
        failures.extend(self.volumes.failures(node));
        failures.extend(self.spread.failures(node, nominated));
        failures.extend(self.affinity.failures(node, nominated));
        failures.shrink_to_fit();
        Fit { node, failures }
    }
}
