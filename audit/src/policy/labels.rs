//! Selectors for a pod's workload that still match after its next rollout.

use portdrift_cluster::{
    Pod,
    object::{LabelSelector, Labels},
};

/// Controllers and packaging tools give these a new value for each pod, run or release.
const CHANGING_LABELS: &[&str] = &[
    "app.kubernetes.io/version",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-completion-index",
    "batch.kubernetes.io/job-name",
    "chart",
    "controller-revision-hash",
    "controller-uid",
    "helm.sh/chart",
    "job-name",
    "pod-template-generation",
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "service.istio.io/canonical-revision",
    "statefulset.kubernetes.io/pod-name",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
    "version",
];

/// The labels of `pod` that last, and that all pods of its workload have. `neighbours` includes those pods.
pub(super) fn stable_labels(pod: &Pod, neighbours: &[&Pod]) -> Labels {
    let replicas: Vec<_> = neighbours.iter().filter(|other| other.workload == pod.workload).collect();
    let is_shared = |key: &str, value: &str| replicas.iter().all(|replica| replica.labels.get(key) == Some(value));
    pod.labels.iter().filter(|(key, value)| !CHANGING_LABELS.contains(key) && is_shared(key, value)).collect()
}

/// Selects the pods that have `labels` and that `outer` selects. Some pod must meet both.
pub(super) fn within(outer: &LabelSelector, labels: &Labels) -> LabelSelector {
    let match_labels: Labels = labels.iter().chain(outer.match_labels.iter()).collect();
    // A label with a fixed value already settles each expression about it.
    let open = outer.match_expressions.iter().filter(|expression| !match_labels.contains_key(&expression.key));
    LabelSelector { match_expressions: open.cloned().collect(), match_labels }
}
