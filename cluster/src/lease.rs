//! Whether a kubelet renews its lease. Leases are read for one node at a time, and never watched.

use jiff::{SignedDuration, Timestamp};

use crate::Cluster;

/// Longer than the pause between two reads of one lease.
pub(crate) const LEASE_MEMORY: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lease {
    Live,
    Expired,
    /// The node has none, so no kubelet runs it.
    Absent,
    /// With the reason.
    Unread(String),
}

impl Cluster {
    /// `None` until it is read.
    pub fn lease(&self, node: &str) -> Option<&Lease> {
        self.leases.get(node).map(|(lease, _)| lease)
    }

    pub fn set_lease(&mut self, node: &str, lease: Lease, now: Timestamp) {
        self.leases.insert(node.to_owned(), (lease, now));
        self.changed_nodes.insert(node.to_owned());
    }
}
