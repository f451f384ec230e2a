//! The cache of a cluster. Its owner writes it from a watch, a list or a file, and the rules read it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{PodRef, Scan};

use crate::{
    Endpoints, EventSubject, Frontends, Lease, Node, Pod, Policies, Report, Rollout, SandboxAttempt, SandboxAttempts,
    SchedulerTrail, Service, Version, Volume, VolumeClaim, WorkloadName,
    lease::LEASE_MEMORY,
    object::{Labels, ObjectKind},
    pods::{DELETION_MEMORY, Pods},
};

/// Why the objects of one kind cannot be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unread {
    /// Some or all are missing: they may not be listed, or a file leaves them out.
    Missing(String),
    /// They were listed, and there is no recent proof that their watch works.
    Stale(String),
}

impl Unread {
    pub fn reason(&self) -> &str {
        let (Self::Missing(reason) | Self::Stale(reason)) = self;
        reason
    }
}

/// The newest version that is known of an object other than a pod. It outlives the object for a while.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub version: u64,
    pub deleted: Option<Timestamp>,
}

/// Nodes, pods, Services, workloads and reports.
#[derive(Debug, Default)]
pub struct Cluster {
    pub nodes: BTreeMap<String, Node>,
    pub pods: Pods,
    pub reports: HashMap<String, Report>,
    pub namespaces: HashMap<String, Labels>,
    /// Those that take ports on nodes, by `namespace/name`, as NAT rules name them.
    pub services: BTreeMap<String, Service>,
    /// All others.
    pub internal_services: BTreeMap<String, Service>,
    pub endpoints: Endpoints,
    pub frontends: Frontends,
    pub scheduler_trail: SchedulerTrail,
    pub volumes: HashMap<String, Volume>,
    /// By `namespace/name`.
    pub claims: HashMap<String, VolumeClaim>,
    pub policies: Policies,
    /// The kinds of policy that the cluster has and that are not read, such as `CiliumNetworkPolicy.cilium.io`.
    pub other_policies: Vec<String>,
    pub rollouts: HashMap<WorkloadName, Rollout>,
    /// The pod that each DaemonSet of agents would make.
    pub agents: BTreeMap<WorkloadName, Pod>,
    pub sandbox_attempts: SandboxAttempts,
    /// The last few nodes that were seen to go, which the scheduler may still count.
    pub removed_nodes: Vec<String>,
    /// A node may have been removed as late as this. Before the cache began, anything may have happened.
    pub last_removal: Timestamp,
    /// False for one machine seen alone, whose pods are made up from its sandboxes.
    pub has_api: bool,
    pub unread: BTreeMap<ObjectKind, Unread>,
    /// For a kind that may not be listed in the whole cluster, the namespaces in which it was listed.
    pub listed_in: BTreeMap<ObjectKind, BTreeSet<String>>,
    /// Why the API server answers no reads, while it does not.
    pub outage: Option<String>,
    /// When it last failed a read, or came back.
    pub last_outage: Option<Timestamp>,
    /// When the scheduler's lease runs out, if it has one.
    pub scheduler_lease_expiry: Option<Timestamp>,
    /// More values of `schedulerName` that are profiles of kube-scheduler with its default filters.
    pub scheduler_names: BTreeSet<String>,
    pub server: Option<Version>,
    /// What was made earlier has a past that this cache has not seen.
    pub(crate) began: Timestamp,
    /// By kind and `namespace/name`.
    pub(crate) stamps: BTreeMap<ObjectKind, HashMap<Box<str>, Stamp>>,
    /// By kind, the highest resource version that was seen since its last relist.
    pub(crate) newest_versions: BTreeMap<ObjectKind, u64>,
    changed_nodes: BTreeSet<String>,
    /// The highest `revision` that a node has had.
    last_revision: u64,
    /// By node, each with the time of its read.
    pub(crate) leases: HashMap<String, (Lease, Timestamp)>,
}

impl Cluster {
    /// An empty cache that begins at `now`.
    pub fn new(now: Timestamp) -> Self {
        Self { began: now, last_removal: now, has_api: true, ..Self::default() }
    }

    /// One machine, with no API server behind it.
    pub fn of_machine(name: &str, scan: Scan, now: Timestamp) -> Self {
        let mut cluster = Self { has_api: false, ..Self::new(now) };
        let machine = crate::Machine::of_scan(&scan);
        let node = Node { name: name.to_owned(), ready: Some(true), machine, ..Node::default() };
        cluster.nodes.insert(name.to_owned(), node);
        for sandbox in &scan.sandboxes {
            cluster.pods.insert(Pod::of_sandbox(sandbox, name), now);
        }
        cluster.set_scan(name, scan, now);
        cluster
    }

    /// Uses a scan made here and now for `node`, whatever its agent says.
    pub fn set_scan(&mut self, node: &str, scan: Scan, now: Timestamp) {
        self.reports.insert(node.to_owned(), Report::of_scan(scan, now));
        self.unread.remove(&ObjectKind::PortReport);
        self.agents.clear();
        self.note_change_on(node);
    }

    /// Takes what a read of the Events of `pod` gave.
    pub fn set_sandbox_attempt(&mut self, pod: &EventSubject, attempt: SandboxAttempt, now: Timestamp) {
        self.sandbox_attempts.insert(pod, attempt, now);
        self.note_change_on(&pod.node);
    }

    /// Notes why the objects of `kind` cannot be trusted, or with `None` that they can.
    pub fn set_unread(&mut self, kind: ObjectKind, unread: Option<Unread>) {
        match unread {
            Some(unread) => self.unread.insert(kind, unread),
            None => self.unread.remove(&kind),
        };
    }

    /// Adds to `other_policies`, which stays in order.
    pub fn note_other_policy(&mut self, kind: &str) {
        if let Err(place) = self.other_policies.binary_search_by(|known| known.as_str().cmp(kind)) {
            self.other_policies.insert(place, kind.to_owned());
        }
    }

    /// A version that the API server has reached for `kind`. Only a restore of etcd takes it below this.
    pub fn newest_version(&self, kind: ObjectKind) -> u64 {
        self.newest_versions.get(&kind).copied().unwrap_or(0)
    }

    pub(crate) fn note_version(&mut self, kind: ObjectKind, version: u64) {
        self.newest_versions.insert(kind, version.max(self.newest_version(kind)));
    }

    pub(crate) fn note_change_on(&mut self, name: &str) {
        self.changed_nodes.insert(name.to_owned());
        if let Some(node) = self.nodes.get_mut(name) {
            self.last_revision += 1;
            node.revision = self.last_revision;
        }
    }

    /// The nodes on which something has changed since the last call.
    pub fn take_changed_nodes(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.changed_nodes)
    }

    /// Forgets what is no longer of use. Call it now and then.
    pub fn tidy(&mut self, now: Timestamp) {
        let is_recent = |at: Timestamp, memory: SignedDuration| now.duration_since(at) < memory;
        self.pods.tidy(now);
        self.sandbox_attempts.tidy(now);
        self.frontends.tidy(now);
        self.endpoints.tidy();
        self.scheduler_trail.tidy(now);
        self.leases.retain(|_, (_, read)| is_recent(*read, LEASE_MEMORY));
        for stamps in self.stamps.values_mut() {
            stamps.retain(|_, stamp| stamp.deleted.is_none_or(|at| is_recent(at, DELETION_MEMORY)));
        }
    }

    /// The pod of this name, which is looked for on `node` first.
    pub fn pod(&self, pod: &PodRef, node: Option<&str>) -> Option<&Pod> {
        let is_it = |known: &&Pod| known.is_named(&pod.namespace, &pod.name);
        let near = node.map_or(&[][..], |node| self.pods.on(node));
        near.iter().find(is_it).or_else(|| self.pods.find_unbound(pod)).or_else(|| self.pods.all().find(is_it))
    }

    pub fn scan(&self, node: &str) -> Option<&Scan> {
        self.reports.get(node)?.scan.as_ref().ok()
    }

    /// Why objects of `kind` may be missing, if they may.
    pub fn missing(&self, kind: ObjectKind) -> Option<&str> {
        if let Some(Unread::Missing(reason)) = self.unread.get(&kind) { Some(reason) } else { None }
    }

    /// Why the objects of `kind` in `namespace` cannot be trusted, if they cannot.
    pub fn unread_in(&self, kind: ObjectKind, namespace: &str) -> Option<&str> {
        let is_listed = self.listed_in.get(&kind).is_some_and(|namespaces| namespaces.contains(namespace));
        self.unread.get(&kind).filter(|_| !is_listed).map(Unread::reason)
    }

    /// Why no node is known, if the reader may not list them.
    pub fn hidden_nodes(&self) -> Option<&str> {
        self.missing(ObjectKind::Node).filter(|_| self.nodes.is_empty())
    }

    /// A dump does not say, but no kubelet is newer than its control plane.
    pub fn version(&self) -> Version {
        self.server.or_else(|| self.nodes.values().filter_map(|node| node.kubelet).max()).unwrap_or(Version(u32::MAX))
    }

    /// The pod's scheduler, unless that is kube-scheduler, whose profiles share one cache.
    pub fn other_scheduler<'a>(&self, pod: &'a Pod) -> Option<&'a str> {
        const KNOWN_PROFILES: [&str; 2] = ["gke.io/default-scheduler", "gke.io/optimize-utilization-scheduler"];
        let name = pod.requirements.scheduler_name.as_deref();
        name.filter(|name| !KNOWN_PROFILES.contains(name) && !self.scheduler_names.contains(*name))
    }

    /// That of a node's kubelet. `None` until it is read.
    pub fn lease(&self, node: &str) -> Option<&Lease> {
        self.leases.get(node).map(|(lease, _)| lease)
    }

    pub fn set_lease(&mut self, node: &str, lease: Lease, now: Timestamp) {
        self.leases.insert(node.to_owned(), (lease, now));
        self.note_change_on(node);
    }

    /// Where kube-scheduler keeps its lease.
    pub fn scheduler_namespace(&self) -> &'static str {
        const OPENSHIFT: &str = "openshift-kube-scheduler";
        // Not everyone may list namespaces.
        let is_openshift = self.namespaces.contains_key(OPENSHIFT)
            || self.nodes.values().any(|node| node.label("node.openshift.io/os_id").is_some());
        if is_openshift { OPENSHIFT } else { "kube-system" }
    }

    pub fn scheduler_is_down(&self, now: Timestamp) -> bool {
        self.scheduler_lease_expiry.is_some_and(|expiry| expiry < now)
    }
}
