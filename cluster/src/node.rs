//! A node, reduced to what the rules read.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use portdrift_model::Scan;

use crate::{
    Version,
    object::{Labels, NodeObject, Taint},
};

/// Longer than the scheduler takes to retry every pod, after which a change no longer matters.
const LABEL_CHANGE_MEMORY: SignedDuration = SignedDuration::from_mins(10);

/// What a shell can check to see that it runs on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    /// The kernel's random id, which is new at each boot.
    pub boot_id: Option<String>,
    /// An address of one of its links.
    pub address: Option<IpAddr>,
}

impl Machine {
    /// For a machine that has no Node object.
    pub fn of_scan(scan: &Scan) -> Self {
        let followed = scan.paths.addresses.iter().copied();
        Self { boot_id: None, address: followed.chain(scan.addresses()).find(|address| !address.is_loopback()) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub allocatable: BTreeMap<String, u64>,
    /// Missing when the control plane has stopped hearing from the kubelet.
    pub ready: Option<bool>,
    /// When `ready` last changed.
    pub ready_changed: Option<Timestamp>,
    /// The kubelet's own reason why the node is not ready.
    pub not_ready_message: Option<Box<str>>,
    pub internal_addresses: Vec<IpAddr>,
    pub external_addresses: Vec<IpAddr>,
    pub machine: Machine,
    pub pod_ranges: Vec<IpNet>,
    /// A cloud provider runs it, so an autoscaler may add more like it.
    pub in_cloud: bool,
    pub kubelet: Option<Version>,
    /// Missing where the node does not say.
    pub kubelet_port: Option<u16>,
    /// The API server reaches the kubelet through a tunnel that the node opens, as under k3s and RKE2.
    pub has_tunnel: bool,
    pub created: Timestamp,
    /// When its taints, cordon or resources are last known to have changed.
    pub changed: Timestamp,
    /// When its addresses, pod ranges or network annotations are last known to have changed.
    pub network_changed: Timestamp,
    /// When each label that changed lately did so. A label matters only to the pods that name it.
    pub label_changes: BTreeMap<String, Timestamp>,
    /// Grows whenever the node, its report or one of its pods is written to the cache.
    pub revision: u64,
}

impl Node {
    pub fn of(NodeObject { metadata, spec, status }: NodeObject) -> Self {
        let addresses = |kind: &str| {
            status
                .addresses
                .iter()
                .filter(|entry| entry.r#type == kind)
                .flat_map(|entry| entry.address.parse())
                .collect()
        };
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let created = metadata.creation_timestamp.unwrap_or_default();
        let internal_addresses: Vec<_> = addresses("InternalIP");
        let boot_id = Some(status.node_info.boot_id.clone()).filter(|id| !id.is_empty());
        Self {
            machine: Machine { boot_id, address: internal_addresses.first().copied() },
            name: metadata.name,
            uid: metadata.uid,
            labels: metadata.labels,
            annotations: metadata.annotations,
            cordoned: spec.unschedulable,
            taints: spec.taints,
            allocatable: status.allocatable.iter().map(|(name, amount)| (name.clone(), amount.counted(name))).collect(),
            ready: ready.map_or(Some(false), |ready| (ready.status != "Unknown").then(|| ready.status == "True")),
            ready_changed: ready.and_then(|ready| ready.last_transition_time),
            not_ready_message: ready
                .filter(|it| it.status == "False")
                .and_then(|it| it.message.as_deref())
                .map(Into::into),
            internal_addresses,
            external_addresses: addresses("ExternalIP"),
            pod_ranges: spec.pod_cidrs.iter().flat_map(|range| range.parse()).collect(),
            in_cloud: spec
                .provider_id
                .is_some_and(|id| !id.is_empty() && !id.starts_with("k3s:") && !id.starts_with("kind:")),
            kubelet: Version::parse(&status.node_info.kubelet_version),
            kubelet_port: Some(status.daemon_endpoints.kubelet_endpoint.port).filter(|port| *port != 0),
            has_tunnel: ["+k3s", "+rke2"].iter().any(|name| status.node_info.kubelet_version.contains(name)),
            created,
            changed: created,
            network_changed: created,
            label_changes: BTreeMap::new(),
            revision: 0,
        }
    }

    /// Dates what differs from its earlier self.
    pub(crate) fn date_changes(&mut self, before: Self, now: Timestamp) {
        let is_same = (&self.uid, self.cordoned, &self.taints, &self.allocatable)
            == (&before.uid, before.cordoned, &before.taints, &before.allocatable);
        self.changed = if is_same { before.changed } else { now };
        let is_same_network = (&self.uid, &self.internal_addresses, &self.pod_ranges, &self.annotations)
            == (&before.uid, &before.internal_addresses, &before.pod_ranges, &before.annotations);
        self.network_changed = if is_same_network { before.network_changed } else { now };
        self.label_changes = before.label_changes;
        self.label_changes.retain(|_, at| now.duration_since(*at) < LABEL_CHANGE_MEMORY);
        for key in self.labels.keys().chain(before.labels.keys()) {
            if self.labels.get(key) != before.labels.get(key) {
                self.label_changes.insert(key.to_owned(), now);
            }
        }
    }

    /// `None` for a node that is Ready.
    pub fn why_not_ready(&self) -> Option<String> {
        match (self.ready, &self.not_ready_message) {
            (Some(true), _) => None,
            (Some(false), Some(message)) => Some(format!("its kubelet says \"{message}\"")),
            (Some(false), None) => Some("its kubelet gives no reason".to_owned()),
            (None, _) => Some("its kubelet has stopped posting its status".to_owned()),
        }
    }

    /// A virtual kubelet stands in for a provider that runs its pods elsewhere.
    pub fn is_virtual(&self) -> bool {
        self.label("type") == Some("virtual-kubelet")
            || self.taints.iter().any(|taint| taint.key == "virtual-kubelet.io/provider")
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key)
    }
}
