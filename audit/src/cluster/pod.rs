//! A pod, reduced to what the rules read. What replicas have in common is shared between them.

use std::{fmt, net::IpAddr, sync::Arc};

use jiff::Timestamp;
use portdrift_model::{Family, PodRef, Port, Sandbox};

use super::needs::{HostPort, Needs};
use crate::{
    ignore::IGNORE_ANNOTATION,
    object::{CONFIG_HASH, ContainerStatus, Labels, Meta, NodeTerm, PodObject},
};

/// The object that a pod's replicas have in common, or the pod itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct WorkloadName {
    pub(crate) namespace: String,
    pub(crate) kind: String,
    pub(crate) name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Pending,
    Running,
    Finished,
    /// Failed, because the kubelet found its ports taken.
    RejectedOverPorts,
}

/// The scheduler's last word on a pod that it could not place.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub message: String,
    /// The scheduler gave this message at this time or later.
    pub at: Timestamp,
}

impl Refusal {
    /// Without the preemption's tail.
    pub fn first_sentence(&self) -> &str {
        self.message.split(". ").next().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Pod {
    pub name: Box<str>,
    pub uid: Box<str>,
    /// The resource version, or 0 where it is unknown.
    pub version: u64,
    pub workload: Arc<WorkloadName>,
    pub labels: Arc<Labels>,
    pub needs: Arc<Needs>,
    /// Required node affinity. It stands apart from `needs`, since each pod of a DaemonSet has its own.
    pub node_terms: Option<Box<[NodeTerm]>>,
    pub node: Option<Box<str>>,
    pub phase: Phase,
    pub ready: bool,
    pub is_being_created: bool,
    /// When it was created, first refused or bound, whichever is latest.
    pub since: Timestamp,
    /// When a terminating pod must be gone.
    pub deadline: Option<Timestamp>,
    pub addresses: Box<[IpAddr]>,
    rare: Option<Box<Rare>>,
}

/// What few pods have, boxed so that the others do not pay for it.
#[derive(Clone, Debug, Default)]
struct Rare {
    config_hash: Option<String>,
    ignored_kinds: Option<String>,
    nominated: Option<String>,
    refusal: Option<Refusal>,
    containers: Vec<String>,
}

impl Pod {
    pub fn of(object: PodObject) -> Self {
        let needs = Arc::new(Needs::of(&object));
        let workload = Arc::new(WorkloadName::of(&object.metadata));
        let PodObject { mut metadata, spec, status } = object;
        let condition = |name: &str| status.conditions.iter().find(|condition| condition.r#type == name);
        let created = metadata.creation_timestamp.unwrap_or_default();
        let scheduled = condition("PodScheduled");
        let decided = scheduled.and_then(|condition| condition.last_transition_time).unwrap_or(created).max(created);
        let statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
        let rare = Rare {
            config_hash: metadata.annotations.remove(CONFIG_HASH),
            ignored_kinds: metadata.annotations.remove(IGNORE_ANNOTATION),
            nominated: status.nominated_node_name.clone().filter(|node| !node.is_empty() && spec.node_name.is_empty()),
            refusal: scheduled
                .filter(|condition| condition.status == "False" && condition.reason.as_deref() == Some("Unschedulable"))
                .and_then(|condition| Some(Refusal { message: condition.message.clone()?, at: decided })),
            containers: statuses
                .filter(|_| spec.host_network)
                .filter_map(|status| Some(status.container_id.as_ref()?.split_once("://")?.1.to_owned()))
                .collect(),
        };
        let is_plain = matches!(&rare, Rare { config_hash: None, ignored_kinds: None, nominated: None, refusal: None, containers } if containers.is_empty());
        let mut addresses: Vec<IpAddr> = status
            .pod_ip
            .iter()
            .chain(status.pod_ips.iter().map(|entry| &entry.ip))
            .flat_map(|ip| ip.parse())
            .collect();
        addresses.dedup();
        Self {
            name: metadata.name.into(),
            uid: metadata.uid.into(),
            version: metadata.resource_version.parse().unwrap_or(0),
            workload,
            labels: Arc::new(metadata.labels),
            needs,
            node_terms: spec
                .affinity
                .node_affinity
                .and_then(|terms| terms.required)
                .map(|terms| terms.node_selector_terms.into()),
            node: Some(spec.node_name).filter(|node| !node.is_empty()).map(Into::into),
            phase: match (status.phase.as_str(), status.reason.as_deref()) {
                ("Failed", Some("NodePorts" | "PodFitsHostPorts")) => Phase::RejectedOverPorts,
                ("Failed" | "Succeeded", _) => Phase::Finished,
                ("Running", _) => Phase::Running,
                _ => Phase::Pending,
            },
            ready: condition("Ready").is_some_and(|ready| ready.status == "True"),
            is_being_created: status.container_statuses.iter().any(ContainerStatus::is_being_created),
            since: decided,
            deadline: metadata.deletion_timestamp,
            addresses: addresses.into(),
            rare: (!is_plain).then(|| Box::new(rare)),
        }
    }

    /// With no API server, a sandbox is the best account of its pod.
    pub fn of_sandbox(sandbox: &Sandbox, node: &str) -> Self {
        let ports = sandbox.ports.iter().map(|mapping| HostPort {
            port: mapping.port,
            host_ip: mapping.address.map(|address| address.to_string()).unwrap_or_default(),
            container_port: mapping.container_port,
            of_sidecar: false,
        });
        Self {
            name: sandbox.name.as_str().into(),
            uid: sandbox.uid.as_str().into(),
            workload: Arc::new(WorkloadName::new("Pod", &sandbox.namespace, &sandbox.name)),
            needs: Arc::new(Needs { host_network: sandbox.host_network, ports: ports.collect(), ..Needs::default() }),
            node: Some(node.into()),
            phase: Phase::Running,
            ready: true,
            addresses: sandbox.addresses.as_slice().into(),
            ..Self::default()
        }
    }

    pub fn namespace(&self) -> &str {
        &self.workload.namespace
    }

    pub fn reference(&self) -> PodRef {
        PodRef { namespace: self.namespace().to_owned(), name: self.name.to_string() }
    }

    pub fn is_named(&self, namespace: &str, name: &str) -> bool {
        *self.name == *name && self.namespace() == namespace
    }

    /// Whether the scheduler and the kubelet count it. A terminating pod still counts.
    pub fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Pending | Phase::Running)
    }

    /// Running, and not on its way out.
    pub fn is_serving(&self) -> bool {
        self.phase == Phase::Running && self.deadline.is_none()
    }

    /// Terminating, with time left.
    pub fn is_leaving(&self, now: Timestamp) -> bool {
        self.deadline.is_some_and(|deadline| now <= deadline)
    }

    /// On the node, a static pod goes by its config hash and not by its mirror's UID.
    pub fn has_uid(&self, uid: &str) -> bool {
        *self.uid == *uid || self.rare.as_ref().is_some_and(|rare| rare.config_hash.as_deref() == Some(uid))
    }

    pub fn has_container(&self, id: &str) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.containers.iter().any(|known| known == id))
    }

    pub fn declares(&self, port: Port) -> bool {
        self.needs.ports.iter().any(|declared| declared.port == port)
    }

    /// The ports that the node serves for it. The kubelet maps none for a sidecar.
    pub fn served_ports(&self) -> impl Iterator<Item = &HostPort> {
        self.needs.ports.iter().filter(|declared| self.needs.host_network || !declared.of_sidecar)
    }

    /// The node's addresses that `declared` is served on, one for each family of the pod.
    pub fn served_addresses<'a>(&'a self, declared: &'a HostPort) -> impl Iterator<Item = IpAddr> + 'a {
        let assumed = self.addresses.is_empty().then_some(Family::IPv4);
        self.addresses
            .iter()
            .map(|&address| Family::of(address))
            .chain(assumed)
            .filter_map(|family| declared.address(family))
    }

    /// The hash of the template that it was made from.
    pub fn revision(&self) -> Option<&String> {
        self.labels.get("pod-template-hash").or_else(|| self.labels.get("controller-revision-hash"))
    }

    pub fn ignored_kinds(&self) -> Option<&str> {
        self.rare.as_ref()?.ignored_kinds.as_deref()
    }

    pub fn nominated(&self) -> Option<&str> {
        self.rare.as_ref()?.nominated.as_deref()
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        self.rare.as_ref()?.refusal.as_ref()
    }

    /// The condition does not say when its text changed, but a watch sees it happen.
    pub fn date_refusal(&mut self, before: &Self, now: Timestamp) {
        if let (Some(refusal), Some(earlier)) =
            (self.rare.as_mut().and_then(|rare| rare.refusal.as_mut()), before.refusal())
        {
            refusal.at = if refusal.message == earlier.message { earlier.at } else { now };
        }
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name)
    }
}

impl WorkloadName {
    pub(crate) fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), kind: kind.to_owned(), name: name.to_owned() }
    }

    fn of(pod: &Meta) -> Self {
        let named = |kind: &str, name: &str| Self::new(kind, &pod.namespace, name);
        let Some(owner) = pod.owner_references.iter().find(|owner| owner.controller == Some(true)) else {
            return named("Pod", &pod.name);
        };
        fn without<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
            name.strip_suffix(suffix)?.strip_suffix('-')
        }
        match (owner.kind.as_str(), pod.labels.get("pod-template-hash")) {
            // Up to 1.11, the name ends in an encoding of the label and not the label itself.
            ("ReplicaSet", Some(_)) => {
                named("Deployment", owner.name.rsplit_once('-').map_or(&owner.name, |(name, _)| name))
            }
            ("Node", _) => named("StaticPod", without(&pod.name, &owner.name).unwrap_or(&pod.name)),
            (kind, _) => named(kind, &owner.name),
        }
    }

    pub(crate) fn is_static(&self) -> bool {
        self.kind == "StaticPod"
    }

    /// Its namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}
