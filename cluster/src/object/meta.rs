//! What all objects have in common.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};

/// The labels of an object.
use super::Labels;

/// On a mirror pod, the UID by which its node knows it.
pub const CONFIG_HASH: &str = "kubernetes.io/config.hash";

/// On a claim, the old way to name its StorageClass.
pub const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

/// All others are dropped, because `last-applied-configuration` holds a pod's whole environment.
pub const KEPT_ANNOTATIONS: &[&str] = &[
    CLASS_ANNOTATION,
    CONFIG_HASH,
    "alpha.kubernetes.io/provided-node-ip",
    "flannel.alpha.coreos.com/backend-data",
    "flannel.alpha.coreos.com/backend-type",
    "flannel.alpha.coreos.com/backend-v6-data",
    "flannel.alpha.coreos.com/public-ip",
    "flannel.alpha.coreos.com/public-ip-overwrite",
    "flannel.alpha.coreos.com/public-ipv6",
    "flannel.alpha.coreos.com/public-ipv6-overwrite",
    "k3s.io/internal-ip",
    "k8s.ovn.org/node-primary-ifaddr",
    "kubeadm.alpha.kubernetes.io/cri-socket",
    "network.cilium.io/ipv4-cilium-host",
    "node.alpha.kubernetes.io/ttl",
    "portdrift.dev/ignore",
    "projectcalico.org/IPv4Address",
    "projectcalico.org/IPv4IPIPTunnelAddr",
    "projectcalico.org/IPv4VXLANTunnelAddr",
    "projectcalico.org/IPv6Address",
];

/// `namespace/name`, by which the cache knows an object.
pub fn key(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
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
    pub uid: String,
    pub generation: Option<i64>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
    pub labels: Labels,
    #[serde(deserialize_with = "kept_annotations")]
    pub annotations: Labels,
    pub owner_references: Vec<OwnerReference>,
    /// When a part other than its status was last written, by the API server's clock.
    #[serde(rename = "managedFields", deserialize_with = "last_write", skip_serializing)]
    pub written: Option<Timestamp>,
}

impl Meta {
    /// The resource version as a number, or 0 where there is none, as in a snapshot.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }
}

fn last_write<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Timestamp>, D::Error> {
    #[derive(Deserialize)]
    struct ManagedFields {
        subresource: Option<IgnoredAny>,
        time: Option<Timestamp>,
    }
    let writes = Option::<Vec<ManagedFields>>::deserialize(from)?.unwrap_or_default();
    Ok(writes.iter().filter(|write| write.subresource.is_none()).filter_map(|write| write.time).max())
}

fn kept_annotations<'de, D: Deserializer<'de>>(from: D) -> Result<Labels, D::Error> {
    let all = BTreeMap::<String, String>::deserialize(from)?;
    Ok(KEPT_ANNOTATIONS.iter().filter_map(|&key| Some((key, all.get(key)?.as_str()))).collect())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnerReference {
    pub kind: String,
    pub name: String,
    pub controller: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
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
    pub metadata: Meta,
}
