//! Whether a kubelet renews its lease. Leases are read for one node at a time, and never watched.

use jiff::SignedDuration;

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
