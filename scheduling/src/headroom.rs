//! How much of each resource every node has free. A request within that amount keeps a pod off no node.

use std::{cell::RefCell, collections::HashMap};

use portdrift_cluster::{Cluster, Node, Pod};

#[derive(Default)]
pub(crate) struct Headroom<'a>(RefCell<HashMap<&'a str, u64>>);

impl<'a> Headroom<'a> {
    /// What the fullest node has free. Every nominated pod counts, whatever its priority.
    pub fn of(&self, resource: &'a str, cluster: &Cluster, nominated: &[&Pod]) -> u64 {
        let free_on = |node: &Node| {
            let arriving = nominated.iter().copied().filter(|pod| pod.nominated() == Some(&node.name));
            let pods = cluster.pods.active_on(&node.name).chain(arriving);
            let used = pods.map(|pod| pod.requirements.takes(resource)).fold(0, u64::saturating_add);
            node.allocatable.get(resource).copied().unwrap_or(0).saturating_sub(used)
        };
        let least_free = || cluster.nodes.values().map(free_on).min().unwrap_or(0);
        *self.0.borrow_mut().entry(resource).or_insert_with(least_free)
    }
}
