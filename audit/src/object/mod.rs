//! Kubernetes objects in their own shape, cut down to the fields that the audit reads.
//!
//! Everything else is skipped while parsing, so environments, commands and most annotations are never held.
//! Written back out, these are the items of a snapshot.

mod pod;
mod quantity;
mod selector;

use std::collections::BTreeMap;

use jiff::Timestamp;
use portdrift_model::{Port, Protocol};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, value::RawValue};

pub(crate) use self::{pod::*, quantity::Quantity, selector::*};
use crate::{ignore::IGNORE_ANNOTATION, rules::node_annotation_stale};

pub(crate) const CONFIG_HASH: &str = "kubernetes.io/config.hash";

/// The labels of an object.
pub type Labels = BTreeMap<String, String>;

/// The kinds that the audit reads.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString, strum::VariantArray,
)]
#[allow(missing_docs)]
pub enum ObjectKind {
    Node,
    Namespace,
    Service,
    Deployment,
    DaemonSet,
    PortReport,
    Pod,
}

/// One object of a kind that the audit reads.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind")]
#[allow(missing_docs)]
pub enum Object {
    Node(Box<NodeObject>),
    Namespace(Box<NamespaceObject>),
    Service(Box<ServiceObject>),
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
            Self::Deployment(object) | Self::DaemonSet(object) => &object.metadata,
            Self::PortReport(object) => &object.metadata,
            Self::Pod(object) => &object.metadata,
        }
    }
}

/// The metadata of an object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    /// Its name.
    pub name: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// Where a watch goes on from.
    #[serde(skip_serializing)]
    pub resource_version: String,
    pub(crate) uid: String,
    pub(crate) generation: Option<i64>,
    pub(crate) creation_timestamp: Option<Timestamp>,
    pub(crate) deletion_timestamp: Option<Timestamp>,
    pub(crate) labels: Labels,
    #[serde(deserialize_with = "audited_annotations")]
    pub(crate) annotations: Labels,
    pub(crate) owner_references: Vec<OwnerReference>,
}

/// Drops the rest, because `last-applied-configuration` holds a pod's whole environment.
fn audited_annotations<'de, D: Deserializer<'de>>(from: D) -> Result<Labels, D::Error> {
    let mut annotations = Labels::deserialize(from)?;
    annotations.retain(|key, _| key == IGNORE_ANNOTATION || key == CONFIG_HASH || node_annotation_stale::reads(key));
    Ok(annotations)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OwnerReference {
    pub kind: String,
    pub name: String,
    pub controller: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: Option<String>,
    pub message: Option<String>,
    pub last_transition_time: Option<Timestamp>,
    #[serde(skip_serializing)]
    pub last_heartbeat_time: Option<Timestamp>,
}

/// A Namespace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NamespaceObject {
    pub(crate) metadata: Meta,
}

/// A Node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeObject {
    pub(crate) metadata: Meta,
    pub(crate) spec: NodeSpec,
    pub(crate) status: NodeStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NodeSpec {
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<String>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct NodeStatus {
    pub allocatable: BTreeMap<String, Quantity>,
    pub conditions: Vec<Condition>,
    pub addresses: Vec<NodeAddress>,
    pub node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NodeAddress {
    pub r#type: String,
    pub address: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct NodeInfo {
    pub kubelet_version: String,
}

/// A Service.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceObject {
    pub(crate) metadata: Meta,
    pub(crate) spec: ServiceSpec,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ServiceSpec {
    pub r#type: String,
    pub selector: Labels,
    pub ports: Vec<ServicePort>,
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct ServicePort {
    pub port: u16,
    pub node_port: Option<u16>,
    pub protocol: Protocol,
}

impl ServicePort {
    pub fn numbered(&self, number: u16) -> Port {
        Port { number, protocol: self.protocol }
    }
}

/// A Deployment, DaemonSet or other object with a pod template.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkloadObject {
    pub(crate) metadata: Meta,
    pub(crate) spec: WorkloadSpec,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct WorkloadSpec {
    pub replicas: Option<u32>,
    pub min_ready_seconds: Option<u32>,
    #[serde(alias = "updateStrategy")]
    pub strategy: Strategy,
    pub template: PodObject,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Strategy {
    pub rolling_update: Option<RollingUpdate>,
}

/// Each is a number or a percentage.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct RollingUpdate {
    pub max_unavailable: Value,
    pub max_surge: Value,
}

/// A PortReport. Its body stays unparsed here, so that a bad one costs only its own node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportObject {
    pub(crate) metadata: Meta,
    pub(crate) status: Option<Box<RawValue>>,
}
