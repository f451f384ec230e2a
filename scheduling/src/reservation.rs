//! Places that the scheduler holds and the API does not show.
//!
//! While a pod's volumes or devices are prepared, the scheduler counts it on a node, and the pod names none.

use portdrift_cluster::{Cluster, Node, Pod};

use crate::{Cause, Neighbours, node_filters};

/// The pods for which the scheduler may hold a place.
pub struct Reservations<'a> {
    cluster: &'a Cluster,
    pods: Vec<&'a Pod>,
}

impl<'a> Reservations<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let is_being_prepared = |pod: &&Pod| {
            let requirements = &pod.requirements;
            (requirements.has_volumes || requirements.has_device_claims)
                && pod.is_active()
                && pod.refusal().is_none()
                && requirements.gates.is_empty()
                && cluster.other_scheduler(pod).is_none()
        };
        Self { cluster, pods: cluster.pods.unbound().filter(is_being_prepared).collect() }
    }

    /// A pod whose place on `node` could be why the scheduler refuses `pod` there for `cause`.
    pub fn explaining(&self, pod: &Pod, node: &Node, cause: &Cause) -> Option<&'a Pod> {
        let may_be_here = |other: &&&Pod| {
            let mut failures = node_filters::selectors(other, node).chain(node_filters::taints(other, node));
            !std::ptr::eq(**other, pod) && failures.next().is_none()
        };
        let here: Vec<&Pod> = self.pods.iter().filter(may_be_here).copied().collect();
        let first = *here.first()?;
        match cause {
            Cause::Ports => here.into_iter().find(|other| !node_filters::ports(pod, &[other], true).is_empty()),
            Cause::Insufficient(_) => {
                let neighbours = Neighbours::new(pod, self.cluster.pods.on(&node.name), here);
                (!node_filters::resources(pod, node, &neighbours).is_empty()).then_some(first)
            }
            Cause::Spread | Cause::PodAffinity | Cause::PodAntiAffinity | Cause::ExistingAntiAffinity => Some(first),
            Cause::Cordoned
            | Cause::NodeName
            | Cause::Taint
            | Cause::NodeAffinity
            | Cause::SpreadLabel
            | Cause::NotPinned
            | Cause::VolumeAffinity
            | Cause::VolumeZone
            | Cause::Other(_) => None,
        }
    }
}
