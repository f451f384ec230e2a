//! An object of any kind that the audit reads.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    ClaimObject, EndpointSliceObject, Meta, NamespaceObject, NodeObject, PodObject, PolicyObject, ReportObject,
    ServiceObject, VolumeObject, WorkloadObject,
};

/// The kinds that the audit reads.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::EnumString, strum::VariantArray,
)]
pub enum ObjectKind {
    Node,
    Namespace,
    Service,
    EndpointSlice,
    PersistentVolume,
    PersistentVolumeClaim,
    NetworkPolicy,
    Deployment,
    DaemonSet,
    PortReport,
    Pod,
}

impl ObjectKind {
    /// Only `why` or `trace` reads it, and says "not checked" without it. So its absence is no coverage gap.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::PersistentVolume | Self::PersistentVolumeClaim | Self::NetworkPolicy)
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::Node | Self::Namespace | Self::PersistentVolume | Self::PortReport)
    }

    /// Such as `Services`. In lower case, it is the name of the resource.
    pub fn plural(self) -> String {
        if self == Self::NetworkPolicy { "NetworkPolicies".to_owned() } else { format!("{self}s") }
    }
}

/// One object of a kind that the audit reads.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind")]
pub enum Object {
    Node(Box<NodeObject>),
    Namespace(Box<NamespaceObject>),
    Service(Box<ServiceObject>),
    EndpointSlice(Box<EndpointSliceObject>),
    PersistentVolume(Box<VolumeObject>),
    PersistentVolumeClaim(Box<ClaimObject>),
    NetworkPolicy(Box<PolicyObject>),
    Deployment(Box<WorkloadObject>),
    DaemonSet(Box<WorkloadObject>),
    PortReport(Box<ReportObject>),
    Pod(Box<PodObject>),
}

impl Object {
    /// Reads an object that is known to be of `kind`.
    pub fn parse<'de, D: Deserializer<'de>>(kind: ObjectKind, from: D) -> Result<Self, D::Error> {
        Ok(match kind {
            ObjectKind::Node => Self::Node(Box::deserialize(from)?),
            ObjectKind::Namespace => Self::Namespace(Box::deserialize(from)?),
            ObjectKind::Service => Self::Service(Box::deserialize(from)?),
            ObjectKind::EndpointSlice => Self::EndpointSlice(Box::deserialize(from)?),
            ObjectKind::PersistentVolume => Self::PersistentVolume(Box::deserialize(from)?),
            ObjectKind::PersistentVolumeClaim => Self::PersistentVolumeClaim(Box::deserialize(from)?),
            ObjectKind::NetworkPolicy => Self::NetworkPolicy(Box::deserialize(from)?),
            ObjectKind::Deployment => Self::Deployment(Box::deserialize(from)?),
            ObjectKind::DaemonSet => Self::DaemonSet(Box::deserialize(from)?),
            ObjectKind::PortReport => Self::PortReport(Box::deserialize(from)?),
            ObjectKind::Pod => Self::Pod(Box::deserialize(from)?),
        })
    }

    /// Its kind.
    pub fn kind(&self) -> ObjectKind {
        match self {
            Self::Node(_) => ObjectKind::Node,
            Self::Namespace(_) => ObjectKind::Namespace,
            Self::Service(_) => ObjectKind::Service,
            Self::EndpointSlice(_) => ObjectKind::EndpointSlice,
            Self::PersistentVolume(_) => ObjectKind::PersistentVolume,
            Self::PersistentVolumeClaim(_) => ObjectKind::PersistentVolumeClaim,
            Self::NetworkPolicy(_) => ObjectKind::NetworkPolicy,
            Self::Deployment(_) => ObjectKind::Deployment,
            Self::DaemonSet(_) => ObjectKind::DaemonSet,
            Self::PortReport(_) => ObjectKind::PortReport,
            Self::Pod(_) => ObjectKind::Pod,
        }
    }

    /// The latest moment that the object shows to have passed.
    pub fn latest_time(&self) -> Option<Timestamp> {
        let (conditions, deleted) = match self {
            Self::Node(node) => (&node.status.conditions[..], None),
            Self::Pod(pod) => {
                let allowance =
                    jiff::SignedDuration::from_secs(pod.spec.termination_grace_period_seconds.unwrap_or(30));
                (
                    &pod.status.conditions[..],
                    pod.metadata.deletion_timestamp.and_then(|deadline| deadline.checked_sub(allowance).ok()),
                )
            }
            _ => (&[][..], None),
        };
        let of_conditions =
            conditions.iter().map(|condition| condition.last_transition_time.max(condition.last_heartbeat_time));
        of_conditions.chain([deleted, self.meta().creation_timestamp]).max().flatten()
    }

    /// Its metadata.
    pub fn meta(&self) -> &Meta {
        match self {
            Self::Node(object) => &object.metadata,
            Self::Namespace(object) => &object.metadata,
            Self::Service(object) => &object.metadata,
            Self::EndpointSlice(object) => &object.metadata,
            Self::PersistentVolume(object) => &object.metadata,
            Self::PersistentVolumeClaim(object) => &object.metadata,
            Self::NetworkPolicy(object) => &object.metadata,
            Self::Deployment(object) | Self::DaemonSet(object) => &object.metadata,
            Self::PortReport(object) => &object.metadata,
            Self::Pod(object) => &object.metadata,
        }
    }
}
