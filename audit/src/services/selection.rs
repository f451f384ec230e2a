//! Which pods each Service selects, found in one pass over the pods.

use std::collections::HashMap;

use portdrift_cluster::{Cluster, Pod, Service};

/// For each of `services` in turn, the pods that it selects.
pub(crate) fn selected_pods<'a>(cluster: &'a Cluster, services: &[&'a Service]) -> Vec<Vec<&'a Pod>> {
    if services.is_empty() {
        return Vec::new();
    }
    let labels_of = |service: &'a Service| service.selector.iter().map(|label| (service.namespace.as_str(), label));
    let mut uses = HashMap::<_, usize>::new();
    services.iter().copied().flat_map(labels_of).for_each(|label| *uses.entry(label).or_default() += 1);
    // A pod is compared only with the Services whose rarest label it has.
    let mut by_label = HashMap::<_, Vec<usize>>::new();
    for (index, service) in services.iter().enumerate() {
        if let Some(rarest) = labels_of(service).min_by_key(|label| uses[label]) {
            by_label.entry(rarest).or_default().push(index);
        }
    }
    let mut selected = vec![Vec::new(); services.len()];
    for pod in cluster.pods.all() {
        let indexes = pod.labels.iter().filter_map(|label| by_label.get(&(pod.namespace(), label))).flatten();
        indexes.filter(|&&index| services[index].selects(pod)).for_each(|&index| selected[index].push(pod));
    }
    selected
}
