//! The whole inventory in one piece, for a command. The controller runs the same surveys part by part.

use jiff::Timestamp;
use portdrift_cluster::Cluster;
use portdrift_model::ports::PortListing;

use super::{Census, HolderSurvey, Inputs, Plan, PortIndex, PortQuery, Survey};
use crate::scheduler::probe::Probes;

/// Lists the ports by workload, or one port pod by pod, and where it is free.
pub fn ports(cluster: &Cluster, probes: &Probes, query: &PortQuery, now: Timestamp) -> PortListing {
    let (inputs, index) = (Inputs { cluster, probes, now }, &mut PortIndex::default());
    let Plan { head, parts } = Census::new(query.clone()).complete(inputs, index);
    PortListing { ports: HolderSurvey::new(query.clone(), parts.concat()).complete(inputs, index), ..head }
}
