//! Which pods wait, and what must be read about them beside the cache.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Pod, SymptomQuery, WorkloadName, object::ObjectKind};
use portdrift_model::PodRef;

use super::{
    bound::{is_rejected, log_queries},
    shortfall::short_in_cache,
};
use crate::scheduler::pod_query::PodQuery;

/// Each log costs a call to a kubelet.
const MOST_LOGS: usize = 32;
/// A rejected pod stays until someone deletes it. Its controller has tried again by then.
const REJECTION_MEMORY: SignedDuration = SignedDuration::from_mins(20);
/// A kubelet needs a moment to clean up after the grace period.
const CLEANUP_TIME: SignedDuration = SignedDuration::from_secs(60);

/// The pods of `query` that wait, longest waiting first, and how many pods count as asked about.
pub fn pods_that_wait<'a>(cluster: &'a Cluster, query: &PodQuery, now: Timestamp) -> (Vec<&'a Pod>, usize) {
    let all: Vec<_> = query.pods(cluster).collect();
    let mut newest_ready = HashMap::<&WorkloadName, Timestamp>::new();
    for pod in all.iter().filter(|pod| pod.ready) {
        newest_ready.entry(&pod.workload).and_modify(|since| *since = pod.since.max(*since)).or_insert(pod.since);
    }
    let is_unreplaced = |pod: &Pod| {
        let is_recent = pod.workload.kind == "Pod" || now.duration_since(pod.since) < REJECTION_MEMORY;
        is_recent && newest_ready.get(&*pod.workload).is_none_or(|ready| *ready < pod.since)
    };
    let counts = |pod: &&Pod| match pod.deadline {
        Some(deadline) => pod.node.is_some() && now.duration_since(deadline) > CLEANUP_TIME,
        None => pod.is_active() || (is_rejected(pod) && is_unreplaced(pod)),
    };
    let mut pods: Vec<_> = all.iter().copied().filter(counts).collect();
    let matched = pods.len();
    pods.retain(|pod| pod.node.is_none() || !pod.ready || pod.deadline.is_some());
    pods.sort_by_key(|pod| (pod.since, pod.namespace(), &pod.name));
    (pods, matched)
}

/// What to read before [`super::waiting_pods`].
pub fn symptom_query(cluster: &Cluster, query: &PodQuery, now: Timestamp) -> SymptomQuery {
    let (pods, _) = pods_that_wait(cluster, query, now);
    let short = short_in_cache(cluster, query).into_keys().cloned();
    // Their later pods do not exist yet, so only their status says how many are missing.
    let stateful_sets = pods.iter().map(|pod| &*pod.workload).filter(|it| it.kind == "StatefulSet").cloned();
    let only_permitted = || Some(cluster.listed_in.get(&ObjectKind::Pod)?.first()?.as_str());
    SymptomQuery {
        workloads: query.workload.iter().cloned().chain(short).chain(stateful_sets).collect(),
        search_in: Some(query.only_namespace().or_else(only_permitted).unwrap_or_default().to_owned()),
        ..of_pods(&pods, now)
    }
}

/// What to read before [`super::why`].
pub fn pod_symptom_query(cluster: &Cluster, pod: &PodRef, now: Timestamp) -> SymptomQuery {
    let pod = cluster.pod(pod, None).filter(|pod| !pod.ready || pod.deadline.is_some());
    of_pods(pod.as_slice(), now)
}

fn of_pods(pods: &[&Pod], now: Timestamp) -> SymptomQuery {
    // Each workload gets its turn before a second pod of any.
    let mut seen = HashSet::new();
    let (first, further): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(|pod| seen.insert(&pod.workload));
    let logs = first.into_iter().chain(further).flat_map(|pod| log_queries(pod, now));
    // The scheduler's refusal is in the pod's condition, so such a pod needs no Events.
    let needs_events = |pod: &&&Pod| pod.refusal().is_none() && pod.requirements.gates.is_empty();
    let pods: BTreeSet<_> = pods.iter().filter(needs_events).map(|pod| pod.reference()).collect();
    SymptomQuery { pods, logs: logs.take(MOST_LOGS).collect(), ..SymptomQuery::default() }
}
