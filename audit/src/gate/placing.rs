//! Where the pods of one manifest would go, and which of them a port would leave without a node.

use std::collections::BTreeSet;

use portdrift_cluster::{Cluster, HostPort, Pod};
use portdrift_scheduling::{FilterFailure, Fit, Placer};

use super::change::Workload;

#[derive(Default)]
pub(super) struct Placing {
    /// The nodes that would take a pod, those that have an old one first.
    pub open: Vec<String>,
    /// How many of them get one.
    pub taken: usize,
    /// Where only a port is in the way: the node, the port and its holder.
    pub blocked: Vec<(String, HostPort, Pod)>,
    /// How many pods get no node because of a port.
    pub left: usize,
}

impl Placing {
    pub fn of(cluster: &Cluster, workload: &Workload<'_>) -> Self {
        let pod = workload.pod();
        if pod.requirements.ports.is_empty() && workload.rollout.template.probed_ports.is_empty() {
            return Self::default();
        }
        let had: BTreeSet<_> = workload.holders().filter_map(|old| old.node.as_deref()).collect();
        let mut fits = Placer::new(cluster, pod).obeying_node_name().all_nodes();
        for fit in &mut fits {
            // A pod that is not replaced stays whatever has become of its node, and one that names its node skips
            // the scheduler. The manifests may bring the claims too.
            let stays = workload.rolls != Some(true) && had.contains(fit.node.name.as_str());
            let is_named = pod.node.as_deref() == Some(&fit.node.name);
            fit.failures.retain(|failure| match failure {
                FilterFailure::Claim { .. } => false,
                FilterFailure::Port { .. } => !stays,
                _ => !stays && !is_named,
            });
        }
        fits.sort_by_key(|fit| !had.contains(fit.node.name.as_str()));

        let open: Vec<_> = fits.iter().filter(|fit| fit.fits()).map(|fit| fit.node.name.clone()).collect();
        let holder = |fit: &Fit<'_>| {
            fit.holders().next().map(|(port, holder)| (fit.node.name.clone(), port.clone(), holder.clone()))
        };
        let blocked: Vec<_> = fits.iter().filter(|fit| fit.is_blocked_by_ports()).filter_map(holder).collect();
        let wanted = if workload.is_daemon_set() { open.len() + blocked.len() } else { workload.replicas };
        let taken = wanted.min(open.len());
        let left = if open.is_empty() && blocked.is_empty() { 0 } else { wanted - taken };
        Self { open, taken, blocked, left }
    }

    /// Whether every open node gets a pod, so that the scheduler has no choice.
    pub fn is_sure(&self) -> bool {
        self.taken == self.open.len()
    }

    /// One for each node that is taken, and one for all that are left.
    pub fn pods(&self, workload: &Workload<'_>) -> Vec<Pod> {
        let nodes = self.open[..self.taken].iter().map(Some).chain((self.left > 0).then_some(None));
        let on = |node: Option<&String>| {
            let mut pod = workload.pod().clone();
            pod.node = node.map(|node| node.as_str().into());
            pod
        };
        nodes.map(on).collect()
    }
}
