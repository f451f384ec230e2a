//! The pods that a selector can match, by namespace.

use std::{cell::OnceCell, collections::HashMap};

use portdrift_cluster::{Cluster, Pod};

/// It is filled on first use. One trace may need a remedy for each of hundreds of endpoints, and must not walk every
/// pod of the cluster for each.
pub(super) struct Neighbours<'a> {
    cluster: &'a Cluster,
    by_namespace: OnceCell<HashMap<&'a str, Vec<&'a Pod>>>,
}

impl<'a> Neighbours<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, by_namespace: OnceCell::new() }
    }

    /// The pods in the namespace of `pod`.
    pub fn of(&self, pod: &Pod) -> &[&'a Pod] {
        let by_namespace = self.by_namespace.get_or_init(|| {
            let mut by_namespace = HashMap::<_, Vec<_>>::new();
            for pod in self.cluster.pods.all().filter(|pod| pod.is_active() && !pod.requirements.host_network) {
                by_namespace.entry(pod.namespace()).or_default().push(pod);
            }
            by_namespace
        });
        by_namespace.get(pod.namespace()).map_or(&[], Vec::as_slice)
    }
}
