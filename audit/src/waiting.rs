//! A workload's pods that the scheduler has refused, as the rules see them.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Pod, Query, WorkloadName, object::ObjectKind};
use portdrift_scheduling::{Judgement, Placer};

use crate::probe::{PROBE_LABEL, Probes};

/// Each pod of a DaemonSet asks for another node, and thousands may wait for one reason.
const MOST_JUDGED: usize = 100;

pub(crate) struct Waiting<'a> {
    pub cluster: &'a Cluster,
    pub probes: &'a Probes,
    pub now: Timestamp,
    /// Longest waiting first.
    pub pods: Vec<&'a Pod>,
    /// One for the pods that ask the same and were told the same.
    pub judgements: Vec<Judgement<'a>>,
    /// A pod that is not judged, and why not.
    pub unjudged: Option<(&'a Pod, &'static str)>,
}

fn refused_pods(cluster: &Cluster) -> impl Iterator<Item = &Pod> {
    cluster.pods.unbound().filter(|pod| {
        pod.refusal().is_some() && pod.is_active() && pod.deadline.is_none() && !pod.labels.contains_key(PROBE_LABEL)
    })
}

pub(crate) fn waiting_workloads(cluster: &Cluster) -> BTreeSet<&WorkloadName> {
    refused_pods(cluster).map(|pod| &*pod.workload).collect()
}

/// Reads an unbound pod again.
pub(crate) fn pod_query(pod: &Pod) -> Query {
    Query::object(ObjectKind::Pod, pod.namespace(), &pod.name)
}

impl<'a> Waiting<'a> {
    pub fn of(cluster: &'a Cluster, probes: &'a Probes, workload: &WorkloadName, now: Timestamp) -> Self {
        let mut pods: Vec<&Pod> = refused_pods(cluster).filter(|pod| *pod.workload == *workload).collect();
        pods.sort_by_key(|pod| pod.since);
        let mut judged = HashSet::new();
        let mut distinct = pods.iter().copied().filter(|pod| {
            judged.insert((&pod.requirements, &pod.node_terms, pod.revision(), pod.refusal().map(|it| &it.message)))
        });
        let (mut judgements, mut unjudged) = (Vec::new(), None);
        for pod in distinct.by_ref().take(MOST_JUDGED) {
            match Judgement::of(cluster, pod, Placer::new(cluster, pod).candidates()) {
                Some(judgement) => judgements.push(judgement),
                None => unjudged = Some((pod, "the scheduler's message is not understood: see `kubectl describe pod`")),
            }
        }
        let unjudged = distinct.next().map(|pod| (pod, "too many of its pods wait for different reasons")).or(unjudged);
        Self { cluster, probes, now, pods, judgements, unjudged }
    }
}
