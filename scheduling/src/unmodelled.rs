//! What may decide where a pod fits, and lies outside the model.

use portdrift_cluster::{Cluster, Pod, Version, object::ObjectKind};

use crate::{Cause, FilterFailure, Message, Placement};

/// A DeviceClass can serve an extended resource from the first release, and does by default from the second.
const DEVICE_CLASSES: (Version, Version) = (Version(34), Version(36));

/// Why the model cannot say that `pod` fits on the nodes where it finds nothing in the way.
pub fn unmodelled(cluster: &Cluster, pod: &Pod, fits: &Placement<'_>) -> Vec<String> {
    let mut reasons = pod.requirements.unmodelled.clone();
    // What a file leaves out may be just what the scheduler saw.
    for (kind, what) in [(ObjectKind::Pod, "every pod that may be in its way"), (ObjectKind::Node, "every node")] {
        let reason = cluster.missing(kind).filter(|_| pod.refusal().is_some());
        reasons.extend(reason.map(|reason| format!("{what}: {reason}")));
    }
    let lacks_resources = |message: Message| message.count_where(|cause| matches!(cause, Cause::Insufficient(_))) > 0;
    if message(pod).is_some_and(lacks_resources) {
        let holder = fits.claiming_neighbour;
        reasons.extend(holder.map(|other| format!("the CPU or memory that {other} holds through a ResourceClaim")));
    }
    reasons
}

/// A resource that is all that some node lacks, and that a DeviceClass may serve there. The node does not list those.
pub fn device_class_resource<'a>(cluster: &Cluster, pod: &Pod, fits: &Placement<'a>) -> Option<&'a str> {
    if cluster.version() < DEVICE_CLASSES.0 {
        return None;
    }
    let (message, expected) = (message(pod), &fits.expected);
    let may_be_served = |name: &str| match &message {
        // Without a DeviceClass, the scheduler counts each such node as short of it.
        Some(message) => {
            let cause = Cause::Insufficient(name.to_owned());
            expected.get(&cause).is_some_and(|expected| message.count(&cause) < *expected)
        }
        None => cluster.version() >= DEVICE_CLASSES.1 || name.starts_with("deviceclass.resource.kubernetes.io/"),
    };
    let unlisted = |failure: &FilterFailure<'a>| match failure {
        FilterFailure::Resource { name, allocatable: 0, .. } if name.contains('/') && may_be_served(name) => {
            Some(*name)
        }
        _ => None,
    };
    fits.iter().find_map(|fit| fit.failures.iter().map(unlisted).collect::<Option<Vec<_>>>()?.pop())
}

/// The scheduler's reasons that the model neither disputes nor explains, each with the nodes that are left over.
pub fn unexplained<'m>(message: &'m Message, fits: &Placement<'_>) -> impl Iterator<Item = (&'m Cause, usize)> {
    let undisputed = message.counts.iter().filter(|(cause, _)| !cause.is_disputable() && **cause != Cause::NotPinned);
    let left = |(cause, said): (&'m Cause, &usize)| match (cause, fits.expected.get(cause)) {
        // A claim's problem is counted for all nodes, even those that the pod is not tried on.
        (Cause::Other(_), Some(_)) => (cause, 0),
        (_, expected) => (cause, said.saturating_sub(expected.copied().unwrap_or(0))),
    };
    undisputed.map(left).filter(|(_, nodes)| *nodes > 0)
}

fn message(pod: &Pod) -> Option<Message> {
    Message::parse(&pod.refusal()?.message)
}
