//! What may have been meant by a name that is not found.

use std::collections::BTreeSet;

use portdrift_cluster::{Cluster, WorkloadName, object::ObjectKind};
use portdrift_model::PodRef;

const MOST_SUGGESTED: usize = 5;

/// No name of Kubernetes is longer, and the cost of a comparison grows with the length.
const LONGEST_NAME: usize = 253;

/// Up to five pods, nearest first. Those that wait come before those that run.
pub fn near_pods(cluster: &Cluster, wanted: &PodRef) -> Vec<PodRef> {
    let scored = cluster.pods.all().filter_map(|pod| {
        let distance =
            [&*pod.name, &pod.workload.name].into_iter().filter_map(|it| distance(&wanted.name, it)).min()?;
        Some(((distance, pod.namespace() != wanted.namespace, pod.ready), pod.reference()))
    });
    nearest(scored)
}

/// Up to five workloads of any kind, nearest first.
pub fn near_workloads(cluster: &Cluster, wanted: &WorkloadName) -> Vec<WorkloadName> {
    let of_pods = cluster.pods.all().map(|pod| &*pod.workload).filter(|workload| !workload.is_static());
    let known: BTreeSet<_> = of_pods.chain(cluster.rollouts.keys()).collect();
    nearest(known.into_iter().filter_map(|it| {
        Some((
            (distance(&wanted.name, &it.name)?, it.namespace != wanted.namespace, it.kind != wanted.kind),
            it.clone(),
        ))
    }))
}

/// Up to five Services as `namespace/name`, nearest first.
pub(crate) fn near_services(cluster: &Cluster, namespace: &str, name: &str) -> Vec<String> {
    let services = cluster.all_services();
    nearest(services.filter_map(|it| Some(((distance(name, &it.name)?, it.namespace != namespace), it.key()))))
}

/// Up to five nodes, nearest first.
pub(crate) fn near_nodes<'a>(cluster: &'a Cluster, name: &str) -> Vec<&'a String> {
    nearest(cluster.nodes.keys().filter_map(|it| Some((distance(name, it)?, it))))
}

/// Up to five namespaces, nearest first.
pub fn near_namespaces<'a>(cluster: &'a Cluster, name: &str) -> Vec<&'a String> {
    nearest(cluster.namespaces.keys().filter_map(|it| Some((distance(name, it)?, it))))
}

/// Those of `names` that the cluster is known not to have. Without a whole list of namespaces, that is none.
pub fn unknown_namespaces(cluster: &Cluster, names: &[String]) -> Vec<String> {
    if cluster.namespaces.is_empty() || cluster.unread.contains_key(&ObjectKind::Namespace) {
        return Vec::new();
    }
    // A pod can be in the cache a moment before its namespace.
    let exists =
        |name: &String| cluster.namespaces.contains_key(name) || cluster.pods.all().any(|pod| pod.namespace() == name);
    names.iter().filter(|name| !exists(name)).cloned().collect()
}

fn nearest<S: Ord, T: Ord>(scored: impl Iterator<Item = (S, T)>) -> Vec<T> {
    scored.collect::<BTreeSet<_>>().into_iter().take(MOST_SUGGESTED).map(|(_, item)| item).collect()
}

/// `None` unless `typed` is `name` with a slip of the hand, a part of it, or one of its pods that is gone.
fn distance(typed: &str, name: &str) -> Option<usize> {
    if typed.is_empty() || typed.len() > LONGEST_NAME {
        return None;
    }
    let typed = &typed.to_lowercase();
    let allowed = if typed.len() < 6 { 1 } else { 2 };
    let slips = (typed.len().abs_diff(name.len()) <= allowed).then(|| strsim::osa_distance(typed, name));
    let is_related = name.contains(typed) || typed.strip_prefix(name).is_some_and(|rest| rest.starts_with('-'));
    slips.filter(|slips| *slips <= allowed).or(is_related.then_some(3))
}
