//! Two cases in which a pod's name and spec do not say whether it holds a port.

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{history::HeldPort, ports::HolderKind};

use crate::ports::Entry;

/// A new pod, and any socket in its way, can take this long to show in the node's report.
const START_TIME: SignedDuration = SignedDuration::from_secs(60);

/// Whether two pods have had one name, as when a StatefulSet makes a pod again. An entry of an earlier release has no
/// UID, and counts as the same pod.
pub(super) fn are_different_pods(uid: Option<&str>, other_uid: Option<&str>) -> bool {
    uid.zip(other_uid).is_some_and(|(uid, other_uid)| uid != other_uid)
}

/// Whether two entries with the same holder's name are for the same holder.
pub(super) fn is_same_holder(held: &HeldPort, other: &HeldPort) -> bool {
    !are_different_pods(held.pod_uid.as_deref(), other.pod_uid.as_deref())
}

/// Whether `entry` is a hostNetwork pod that only declares its port.
pub(super) fn has_not_bound(entry: &Entry) -> bool {
    entry.uses_host_network && !entry.has_socket
}

/// Whether it is too early to tell that nothing keeps the pod from its port.
pub(super) fn is_starting(entry: &Entry, now: Timestamp) -> bool {
    entry.since.is_some_and(|since| now.duration_since(since) < START_TIME)
}

/// Leaves out each hostNetwork pod that has no socket on its port while someone else has one.
pub(super) fn drop_pods_that_could_not_bind(entries: &mut Vec<Entry>) {
    // A socket whose owner is unknown may be the pod's own.
    let has_named_socket = |entry: &&Entry| entry.has_socket && entry.holder.kind != HolderKind::Unknown;
    let taken: Vec<_> = entries.iter().filter(has_named_socket).map(|entry| entry.port).collect();
    entries.retain(|entry| !has_not_bound(entry) || !taken.contains(&entry.port));
}
