//! A pod, reduced to what the rules read. What replicas have in common is shared between them.

use std::{fmt, net::IpAddr, sync::Arc};

use jiff::Timestamp;
use portdrift_model::{Family, PodRef, Port, Sandbox};

use crate::{
    CrashLoop, HostPort, PodTrouble, Requirements, WorkloadName,
    object::{CONFIG_HASH, ContainerStatus, Labels, NodeTerm, PodObject},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Finished,
    /// Failed, because the kubelet found its ports taken.
    RejectedOverPorts,
}

/// The scheduler's last word on a pod that it could not place.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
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

/// The kubelet's reason why a container, or the whole pod, does not run.
#[derive(Clone, Debug, PartialEq)]
pub struct Stall {
    pub container: Option<String>,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    /// The cache shares these two with the pod's sandbox.
    pub name: Arc<str>,
    pub uid: Arc<str>,
    /// The resource version, or 0 where it is unknown.
    pub version: u64,
    pub workload: Arc<WorkloadName>,
    pub labels: Arc<Labels>,
    pub requirements: Arc<Requirements>,
    /// Required node affinity. It stands apart from `requirements`, since each pod of a DaemonSet has its own.
    pub node_terms: Option<Box<[NodeTerm]>>,
    pub node: Option<Arc<str>>,
    pub phase: Phase,
    pub ready: bool,
    /// When `ready` last changed. For a finished pod that is when it ended, if it was ever ready.
    pub ready_changed: Timestamp,
    /// Its containers are ready and no readiness gate holds it back, yet it is not Ready.
    pub is_unready_without_reason: bool,
    /// A container waits because something failed, such as an image pull or its last run.
    pub is_failing: bool,
    /// A container has been restarted.
    pub has_restarted: bool,
    /// Its kubelet has written its status.
    pub is_acknowledged: bool,
    /// It has a `PodScheduled` condition, which a scheduler writes at its first attempt.
    pub is_tried: bool,
    /// When it was created, first refused or bound, whichever is latest.
    pub since: Timestamp,
    /// When a terminating pod must be gone.
    pub deadline: Option<Timestamp>,
    pub addresses: Box<[IpAddr]>,
    extras: Option<Box<PodExtras>>,
}

/// What few pods have, boxed so that the others do not pay for it.
#[derive(Clone, Debug, Default, PartialEq)]
struct PodExtras {
    annotations: Labels,
    nominated: Option<String>,
    refusal: Option<Refusal>,
    containers: Vec<String>,
    crash_loops: Box<[CrashLoop]>,
    stalls: Box<[Stall]>,
    claims: Box<[String]>,
    finalizers: Box<[String]>,
    trouble: Option<Box<PodTrouble>>,
}

impl Pod {
    pub fn of(object: PodObject) -> Self {
        let requirements = Arc::new(Requirements::of(&object));
        let workload = Arc::new(WorkloadName::of(&object.metadata));
        let crash_loops = CrashLoop::all_of(&object).into();
        let trouble = PodTrouble::of(&object);
        let PodObject { mut metadata, spec, status } = object;
        let condition = |name: &str| status.conditions.iter().find(|condition| condition.r#type == name);
        let created = metadata.creation_timestamp.unwrap_or_default();
        let scheduled = condition("PodScheduled");
        let decided = scheduled.and_then(|condition| condition.last_transition_time).unwrap_or(created).max(created);
        let statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
        let waiting = statuses.clone().filter_map(|it| Some((&it.name, it.state.as_ref()?.waiting.as_ref()?)));
        let stalls = waiting.map(|(name, it)| (Some(name.clone()), it.reason.clone(), it.message.clone()));
        let stalls = stalls.chain(status.reason.clone().map(|reason| (None, reason, String::new())));
        let extras = PodExtras {
            stalls: stalls.map(|(container, reason, message)| Stall { container, reason, message }).collect(),
            annotations: std::mem::take(&mut metadata.annotations),
            nominated: status.nominated_node_name.clone().filter(|node| !node.is_empty() && spec.node_name.is_empty()),
            refusal: scheduled
                .filter(|condition| condition.status == "False" && condition.reason.as_deref() == Some("Unschedulable"))
                .and_then(|condition| Some(Refusal { message: condition.message.clone()?, at: decided })),
            containers: statuses
                .filter(|_| spec.host_network)
                .filter_map(|status| Some(status.container_id.as_ref()?.split_once("://")?.1.to_owned()))
                .collect(),
            claims: spec.volumes.into_iter().filter_map(|it| it.persistent_volume_claim?.claim_name).collect(),
            finalizers: metadata.deletion_timestamp.map(|_| metadata.finalizers.as_slice().into()).unwrap_or_default(),
            crash_loops,
            trouble,
        };
        let is_plain = extras == PodExtras::default();
        let mut addresses: Vec<IpAddr> = status
            .pod_ip
            .iter()
            .chain(status.pod_ips.iter().map(|entry| &entry.ip))
            .flat_map(|ip| ip.parse())
            .collect();
        addresses.dedup();
        Self {
            version: metadata.version(),
            name: metadata.name.into(),
            uid: metadata.uid.into(),
            workload,
            labels: Arc::new(metadata.labels),
            requirements,
            node_terms: spec
                .affinity
                .node_affinity
                .and_then(|terms| terms.required)
                // Each pod of a DaemonSet has its own, and a copy has no spare room in any list.
                .map(|terms| terms.node_selector_terms.as_slice().into()),
            node: Some(spec.node_name).filter(|node| !node.is_empty()).map(Into::into),
            phase: match (status.phase.as_str(), status.reason.as_deref()) {
                ("Failed", Some("NodePorts" | "PodFitsHostPorts")) => Phase::RejectedOverPorts,
                ("Failed" | "Succeeded", _) => Phase::Finished,
                ("Running", _) => Phase::Running,
                _ => Phase::Pending,
            },
            ready: condition("Ready").is_some_and(|ready| ready.status == "True"),
            ready_changed: condition("Ready").and_then(|ready| ready.last_transition_time).unwrap_or_default(),
            is_unready_without_reason: condition("ContainersReady").is_some_and(|it| it.status == "True")
                && condition("Ready")
                    .is_some_and(|it| it.status == "False" && it.reason.as_deref() != Some("ReadinessGatesNotReady")),
            is_failing: status.container_statuses.iter().any(ContainerStatus::is_failing),
            has_restarted: status.container_statuses.iter().any(|container| container.restart_count > 0),
            is_acknowledged: status.start_time.is_some()
                || status.reason.is_some()
                || !status.container_statuses.is_empty(),
            is_tried: scheduled.is_some(),
            since: decided,
            deadline: metadata.deletion_timestamp,
            addresses: addresses.into(),
            extras: (!is_plain).then(|| Box::new(extras)),
        }
    }

    /// With no API server, a sandbox is the best account of its pod.
    pub fn of_sandbox(sandbox: &Sandbox, node: &str) -> Self {
        let ports = sandbox.ports.iter().map(|mapping| HostPort {
            port: mapping.port,
            host_ip: mapping.address.map(|address| address.to_string()).unwrap_or_default(),
            container_port: mapping.container_port,
            container: Box::default(),
            of_sidecar: false,
        });
        Self {
            name: Arc::clone(&sandbox.name),
            uid: Arc::clone(&sandbox.uid),
            workload: Arc::new(WorkloadName::new("Pod", &sandbox.namespace, &sandbox.name)),
            requirements: Arc::new(Requirements {
                host_network: sandbox.host_network,
                ports: ports.collect(),
                ..Requirements::default()
            }),
            node: Some(node.into()),
            phase: Phase::Running,
            ready: true,
            addresses: sandbox.addresses.as_slice().into(),
            ..Self::default()
        }
    }

    /// Takes the name and UID of its own sandbox in place of its copies.
    pub(crate) fn share_names(&mut self, sandboxes: &[Sandbox]) {
        if let Some(sandbox) = sandboxes.iter().find(|sandbox| sandbox.uid == self.uid && sandbox.name == self.name) {
            (self.name, self.uid) = (Arc::clone(&sandbox.name), Arc::clone(&sandbox.uid));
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

    /// Running, and not terminating.
    pub fn is_serving(&self) -> bool {
        self.phase == Phase::Running && self.deadline.is_none()
    }

    /// Terminating, with time left.
    pub fn is_leaving(&self, now: Timestamp) -> bool {
        self.deadline.is_some_and(|deadline| now <= deadline)
    }

    /// On the node, a static pod goes by its config hash and not by its mirror's UID.
    pub fn has_uid(&self, uid: &str) -> bool {
        *self.uid == *uid || self.annotation(CONFIG_HASH) == Some(uid)
    }

    pub fn has_container(&self, id: &str) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.containers.iter().any(|known| known == id))
    }

    /// The containers that end again and again, if it uses the host's network.
    pub fn crash_loops(&self, now: Timestamp) -> impl Iterator<Item = &CrashLoop> {
        let all = self.extras.iter().flat_map(|extras| &extras.crash_loops);
        all.filter(move |crash| crash.over_at.is_none_or(|over_at| now < over_at))
    }

    /// `None` if its status says nothing about why it is not ready.
    pub fn trouble(&self) -> Option<&PodTrouble> {
        self.extras.as_ref()?.trouble.as_deref()
    }

    pub fn stalls(&self) -> &[Stall] {
        self.extras.as_ref().map_or(&[], |extras| &extras.stalls)
    }

    /// The PersistentVolumeClaims that it names. Each replica may have its own, so they are not in `requirements`.
    pub fn claims(&self) -> &[String] {
        self.extras.as_ref().map_or(&[], |extras| &extras.claims)
    }

    /// Empty until it is being deleted.
    pub fn finalizers(&self) -> &[String] {
        self.extras.as_ref().map_or(&[], |extras| &extras.finalizers)
    }

    pub fn declares(&self, port: Port) -> bool {
        self.requirements.ports.iter().any(|declared| declared.port == port)
    }

    /// The ports that the node serves for it. The kubelet maps none for a sidecar.
    pub fn served_ports(&self) -> impl Iterator<Item = &HostPort> {
        self.requirements.ports.iter().filter(|declared| self.requirements.host_network || !declared.of_sidecar)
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
    pub fn revision(&self) -> Option<&str> {
        self.labels.get("pod-template-hash").or_else(|| self.labels.get("controller-revision-hash"))
    }

    /// One of the annotations that the parser keeps.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.extras.as_ref()?.annotations.get(key)
    }

    /// `agent` or `controller`, for a pod of portdrift's own chart.
    pub fn portdrift_component(&self) -> Option<&str> {
        self.labels.get("app.kubernetes.io/name").filter(|name| *name == "portdrift")?;
        self.labels.get("app.kubernetes.io/component")
    }

    pub fn nominated(&self) -> Option<&str> {
        self.extras.as_ref()?.nominated.as_deref()
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        self.extras.as_ref()?.refusal.as_ref()
    }

    /// The condition does not say when its text changed, but a watch sees it happen.
    pub(crate) fn date_refusal(&mut self, before: &Self, now: Timestamp) {
        if let (Some(refusal), Some(earlier)) =
            (self.extras.as_mut().and_then(|extras| extras.refusal.as_mut()), before.refusal())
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
