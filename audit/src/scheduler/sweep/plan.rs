//! Deals ports into batches, each of which is free on all of its nodes and so takes one probe.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use portdrift_cluster::Cluster;
use portdrift_model::Port;

use crate::scheduler::probe::PROBE_LABEL;

/// A probe pod with this many ports has 130 KB.
const PORTS_PER_BATCH: usize = 2048;
/// Rounds take turns with the probes for pods that wait. A large probe takes a busy API server seconds.
const MOST_BATCHES: usize = 4;

/// Ports that no pod holds on any of these nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Batch {
    pub ports: Vec<Port>,
    pub nodes: Vec<String>,
}

/// One round of a sweep.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct SweepPlan {
    pub batches: Vec<Batch>,
}

/// What one round found.
#[derive(Clone, Debug)]
pub struct SweepResult {
    /// When it began.
    pub at: Timestamp,
    /// How many pods it took.
    pub probes: usize,
    /// The ports that the cache holds, each with its node.
    pub held: Vec<(String, Port)>,
}

/// Where the scheduler is right to hold each port.
pub(super) struct Holders<'a> {
    nodes: HashMap<Port, BTreeSet<&'a str>>,
    /// The scheduler may have chosen a node for their pods, and not bound them yet.
    anywhere: BTreeSet<Port>,
}

impl<'a> Holders<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let mut holders = Self { nodes: HashMap::new(), anywhere: BTreeSet::new() };
        for pod in cluster.pods.all().filter(|pod| pod.is_active() && !pod.labels.contains_key(PROBE_LABEL)) {
            let requirements = &pod.requirements;
            let ports = requirements.ports.iter().map(|declared| declared.port);
            match pod.node.as_deref().or(pod.nominated()) {
                Some(node) => ports.for_each(|port| _ = holders.nodes.entry(port).or_default().insert(node)),
                None if requirements.has_volumes || requirements.has_device_claims => holders.anywhere.extend(ports),
                None => {}
            }
        }
        holders
    }

    pub fn may_hold(&self, node: &str, port: Port) -> bool {
        self.anywhere.contains(&port) || self.nodes.get(&port).is_some_and(|nodes| nodes.contains(node))
    }

    /// Adds a few batches for `ports` on `nodes` to `plan`, and says how many of the ports that took.
    pub fn deal(&self, ports: impl Iterator<Item = Port>, nodes: &[&str], plan: &mut SweepPlan) -> usize {
        let (mut open, mut taken) = (HashMap::<Option<&BTreeSet<&str>>, usize>::new(), 0);
        let full = plan.batches.len() + MOST_BATCHES;
        for port in ports {
            let holders = self.nodes.get(&port);
            match open.get(&holders).filter(|index| plan.batches[**index].ports.len() < PORTS_PER_BATCH) {
                _ if self.anywhere.contains(&port) => {}
                Some(&index) => plan.batches[index].ports.push(port),
                None if plan.batches.len() >= full => break,
                None => {
                    let free = nodes.iter().filter(|node| holders.is_none_or(|holders| !holders.contains(**node)));
                    open.insert(holders, plan.batches.len());
                    plan.batches.push(Batch { ports: vec![port], nodes: free.map(|&node| node.to_owned()).collect() });
                }
            }
            taken += 1;
        }
        taken
    }
}
