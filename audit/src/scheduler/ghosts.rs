//! What an earlier probe still says of a pod, now that the cluster may have moved on.

use portdrift_cluster::{Cluster, Pod};
use portdrift_model::why::Filter;
use portdrift_scheduling::{Cause, Fit, Reservations};

use crate::scheduler::probe::{Ghost, Probes};

pub(crate) struct ProbeReading<'a> {
    /// How many probe pods it took.
    pub probes: usize,
    /// What the cluster still contradicts.
    pub ghosts: Vec<&'a Ghost>,
    /// What the probe found, and something harmless could explain. It neither accuses the scheduler nor clears it.
    pub doubts: Vec<String>,
}

impl<'a> ProbeReading<'a> {
    /// `None` when the pod has not been probed since its refusal.
    pub fn of(cluster: &Cluster, probes: &'a Probes, pod: &Pod, fits: &[Fit<'_>]) -> Option<Self> {
        let result = probes.get(&pod.workload).filter(|result| pod.refusal().is_none_or(|it| it.at <= result.at))?;
        let reservations = Reservations::of(cluster);
        let mut reading = Self { probes: result.probes, ghosts: Vec::new(), doubts: Vec::new() };
        for ghost in &result.ghosts {
            let fit = fits.iter().find(|fit| Some(fit.node.name.as_str()) == ghost.node());
            let reserved = |fit: &Fit<'_>, what: &str, cause: Cause| {
                let other = reservations.explaining(pod, fit.node, &cause)?;
                Some(format!(
                    "its cache holds {what} on {}, maybe for {other}, which waits for a volume or device",
                    fit.node.name
                ))
            };
            let doubt = match (ghost, fit) {
                (Ghost::Port { port, .. }, Some(fit)) if !fit.fails(Filter::NodePorts) => {
                    reserved(fit, &port.to_string(), Cause::Ports)
                }
                (Ghost::Pod { .. }, Some(fit)) if !fit.fails(Filter::NodeResourcesFit) => {
                    reserved(fit, "resources", Cause::Insufficient(String::new()))
                }
                (Ghost::MissingNode { node }, _) if cluster.nodes.contains_key(node) => None,
                (Ghost::Nodes { .. }, _) => {
                    // A creation time is cut to the second.
                    let is_steady = cluster.last_removal <= result.at
                        && cluster.nodes.values().all(|node| result.at.duration_since(node.created).as_secs() >= 1);
                    (!is_steady).then(|| {
                        "it counted more nodes than there are, but nodes may have been added or removed since then"
                            .to_owned()
                    })
                }
                // A real pod has arrived since, or the node has gone.
                _ => continue,
            };
            match doubt {
                Some(doubt) => reading.doubts.push(doubt),
                None => reading.ghosts.push(ghost),
            }
        }
        Some(reading)
    }

    /// The ghosts that keep the pod from a node.
    pub fn blocking(&self, fits: &[Fit<'_>]) -> impl Iterator<Item = &'a Ghost> {
        self.ghosts.iter().copied().filter(|ghost| match ghost {
            Ghost::Port { node, .. } | Ghost::Pod { node } => {
                fits.iter().any(|fit| fit.fits() && fit.node.name == *node)
            }
            Ghost::Nodes { .. } | Ghost::MissingNode { .. } => true,
        })
    }
}
