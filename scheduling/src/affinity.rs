//! The `InterPodAffinity` filter.

use std::{collections::BTreeMap, ops::RangeInclusive};

use portdrift_cluster::{
    Cluster, Node, Pod, Version,
    object::{Labels, PodTerm},
};

use crate::FilterFailure;

/// From this release, the scheduler also tries the namespace selectors of the pod that it is placing on an empty set
/// of labels. One made of `NotIn` and `DoesNotExist` alone therefore selects every namespace.
const TRIES_EMPTY_LABELS: Version = Version(34);

/// These releases skip the filter for a pod that has no terms, and that no bound pod repels. Later ones may not.
const SKIPS_IDLE_FILTER: RangeInclusive<Version> = Version(27)..=Version(36);

/// By topology key and value, a term that applies in that domain and the pod that makes it so.
type Domains<'a> = BTreeMap<(&'a str, &'a str), (&'a PodTerm, &'a Pod)>;

/// Where a pod is attracted and repelled.
pub(super) struct Affinity<'a> {
    cluster: &'a Cluster,
    pod: &'a Pod,
    /// For a file, the cluster finds it by reading every node.
    version: Version,
    attracting: Domains<'a>,
    avoided: Domains<'a>,
    repelling: Domains<'a>,
}

impl<'a> Affinity<'a> {
    pub fn new(cluster: &'a Cluster, pod: &'a Pod, version: Version) -> Self {
        let mut affinity = Self::empty(cluster, pod, version);
        let has_terms = !pod.requirements.affinity.is_empty() || !pod.requirements.anti_affinity.is_empty();
        if has_terms {
            for node in cluster.nodes.values() {
                cluster.pods.active_on(&node.name).for_each(|other| affinity.add(other, node));
            }
        } else {
            for other in cluster.pods.repelling() {
                other
                    .node
                    .as_deref()
                    .and_then(|name| cluster.nodes.get(name))
                    .into_iter()
                    .for_each(|node| affinity.add(other, node));
            }
        }
        affinity
    }

    fn empty(cluster: &'a Cluster, pod: &'a Pod, version: Version) -> Self {
        Self { cluster, pod, version, attracting: Domains::new(), avoided: Domains::new(), repelling: Domains::new() }
    }

    fn add(&mut self, other: &'a Pod, node: &'a Node) {
        let (cluster, pod, version) = (self.cluster, self.pod, self.version);
        if std::ptr::eq(other, pod) {
            return;
        }
        let note = |domains: &mut Domains<'a>, term: &'a PodTerm| {
            if let Some(value) = node.label(&term.topology_key) {
                domains.entry((&term.topology_key, value)).or_insert((term, other));
            }
        };
        // One pod must meet all the affinity terms at once.
        if pod.requirements.affinity.iter().all(|term| own_selects(cluster, version, term, pod, other)) {
            pod.requirements.affinity.iter().for_each(|term| note(&mut self.attracting, term));
        }
        for term in pod.requirements.anti_affinity.iter().filter(|term| own_selects(cluster, version, term, pod, other))
        {
            note(&mut self.avoided, term);
        }
        for term in other.requirements.anti_affinity.iter().filter(|term| selects(cluster, term, other, pod)) {
            note(&mut self.repelling, term);
        }
    }

    /// Nominated pods repel, and do not attract: they may never arrive.
    pub fn failures(&self, node: &'a Node, nominated: &[&'a Pod]) -> Vec<FilterFailure<'a>> {
        let has_terms = !self.pod.requirements.affinity.is_empty() || !self.pod.requirements.anti_affinity.is_empty();
        if !has_terms && self.repelling.is_empty() && SKIPS_IDLE_FILTER.contains(&self.version) {
            return Vec::new();
        }
        let mut arriving = Self::empty(self.cluster, self.pod, self.version);
        nominated.iter().for_each(|other| arriving.add(other, node));
        let terms = &self.pod.requirements.affinity;
        let is_first_of_its_kind = self.attracting.is_empty()
            && terms.iter().all(|term| own_selects(self.cluster, self.version, term, self.pod, self.pod));
        let lacks_partner = |term: &&PodTerm| match node.label(&term.topology_key) {
            Some(value) => !is_first_of_its_kind && !self.attracting.contains_key(&(&term.topology_key, value)),
            None => true,
        };
        let no_partner = terms.iter().filter(lacks_partner).map(|term| {
            let elsewhere = self.attracting.iter().find(|((key, _), _)| *key == term.topology_key);
            FilterFailure::NoPartner { term, elsewhere: elsewhere.map(|(&(_, value), &(_, other))| (other, value)) }
        });
        let around = |settled: &Domains<'a>, arriving: &Domains<'a>| -> Vec<(&'a PodTerm, &'a Pod)> {
            if settled.is_empty() && arriving.is_empty() {
                return Vec::new();
            }
            let domains = node.labels.iter();
            domains.filter_map(|domain| settled.get(&domain).or_else(|| arriving.get(&domain)).copied()).collect()
        };
        let avoids = around(&self.avoided, &arriving.avoided)
            .into_iter()
            .map(|(term, other)| FilterFailure::Avoids { term, other });
        let repelled = around(&self.repelling, &arriving.repelling)
            .into_iter()
            .map(|(term, other)| FilterFailure::Repelled { term, other });
        // The scheduler filters with nominated pods first, so a partner among them puts off that complaint.
        if !arriving.attracting.is_empty() && terms.iter().all(|term| node.label(&term.topology_key).is_some()) {
            return avoids.chain(repelled).chain(no_partner).collect();
        }
        no_partner.chain(avoids).chain(repelled).collect()
    }
}

/// Whether `term`, which belongs to `owner`, selects `other`.
fn selects(cluster: &Cluster, term: &PodTerm, owner: &Pod, other: &Pod) -> bool {
    let namespace = other.namespace();
    let in_scope = || match &term.namespace_selector {
        None if term.namespaces.is_empty() => namespace == owner.namespace(),
        selector => {
            let labels = cluster.namespaces.get(namespace);
            term.namespaces.iter().any(|listed| listed == namespace)
                || selector.as_ref().is_some_and(|selector| selector.matches(labels.unwrap_or(&Labels::new())))
        }
    };
    in_scope() && selects_labels(term, other)
}

/// The same for a term of the pod that is being placed.
fn own_selects(cluster: &Cluster, version: Version, term: &PodTerm, pod: &Pod, other: &Pod) -> bool {
    let reaches_everywhere = term.namespace_selector.as_ref().is_some_and(|selector| selector.matches(&Labels::new()))
        && version >= TRIES_EMPTY_LABELS;
    if reaches_everywhere { selects_labels(term, other) } else { selects(cluster, term, pod, other) }
}

fn selects_labels(term: &PodTerm, other: &Pod) -> bool {
    term.label_selector.as_ref().is_some_and(|selector| selector.matches(&other.labels))
}

/// Whether placing `pod` depends on labels of namespaces.
pub fn selects_namespaces(cluster: &Cluster, pod: &Pod) -> bool {
    let theirs = cluster.pods.repelling().flat_map(|other| &other.requirements.anti_affinity);
    let mut terms = pod.requirements.affinity.iter().chain(&pod.requirements.anti_affinity).chain(theirs);
    terms.any(|term| term.namespace_selector.as_ref().is_some_and(|selector| !selector.is_empty()))
}
