//! The view of a cluster that the rules read.
//!
//! Its owner feeds it with [`Cluster::apply`], [`Cluster::delete`] and [`Cluster::retain`], from a watch, a list or
//! a file. Each call takes the time, since this crate has no clock.

mod needs;
mod node;
mod pod;
mod pods;
mod template;
mod update;
mod workload;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{PodRef, Scan, drift::Gap};

pub(crate) use self::{
    needs::{HostPort, Needs},
    node::{Node, Report},
    pod::{Phase, Pod, Refusal},
    update::is_agent,
    workload::{Rollout, Service},
};
pub use self::{pod::WorkloadName, template::Template, update::PodQuery};
use crate::{
    Scope,
    object::{Labels, ObjectKind},
    probe::{PROBE_LABEL, ProbeResult},
};

/// A Kubernetes minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub u32);

impl Version {
    /// Reads `v1.30.3-eks-a737599`.
    pub fn parse(text: &str) -> Option<Self> {
        text.split('.').nth(1)?.parse().ok().map(Self)
    }

    /// Early 1.33 did not count them yet, but to assume that a port is held can never accuse the scheduler.
    pub fn counts_sidecar_ports(self) -> bool {
        self.0 >= 33
    }
}

/// Nodes, pods, Services, workloads and reports.
#[derive(Debug)]
pub struct Cluster {
    pub(crate) nodes: BTreeMap<String, Node>,
    pub(crate) pods: pods::Pods,
    pub(crate) reports: HashMap<String, Report>,
    pub(crate) namespaces: HashMap<String, Labels>,
    /// By `namespace/name`, as NAT rules name them.
    pub(crate) services: BTreeMap<String, Service>,
    pub(crate) rollouts: HashMap<WorkloadName, Rollout>,
    /// The pod that each DaemonSet of agents would make.
    pub(crate) agents: BTreeMap<WorkloadName, Pod>,
    pub(crate) probes: HashMap<WorkloadName, ProbeResult>,
    /// The last few nodes that were seen to go, which the scheduler may still count.
    pub(crate) removed_nodes: Vec<String>,
    /// A node may have been removed as late as this. Before the view began, anything may have happened.
    pub(crate) last_removal: Timestamp,
    /// False for one machine seen alone, whose pods are made up from its sandboxes.
    pub(crate) has_api: bool,
    unread: BTreeMap<ObjectKind, String>,
    scheduler_lease_expiry: Option<Timestamp>,
    server: Option<Version>,
    changed_nodes: BTreeSet<String>,
}

impl Cluster {
    /// An empty view that begins at `now`.
    pub fn new(now: Timestamp) -> Self {
        Self {
            nodes: BTreeMap::new(),
            pods: pods::Pods::default(),
            reports: HashMap::new(),
            namespaces: HashMap::new(),
            services: BTreeMap::new(),
            rollouts: HashMap::new(),
            agents: BTreeMap::new(),
            probes: HashMap::new(),
            removed_nodes: Vec::new(),
            last_removal: now,
            has_api: true,
            unread: BTreeMap::new(),
            scheduler_lease_expiry: None,
            server: None,
            changed_nodes: BTreeSet::new(),
        }
    }

    /// One machine, with no API server behind it.
    pub fn of_machine(name: &str, scan: Scan, now: Timestamp) -> Self {
        let mut cluster = Self { has_api: false, ..Self::new(now) };
        cluster.nodes.insert(name.to_owned(), Node { name: name.to_owned(), ready: Some(true), ..Node::default() });
        for sandbox in &scan.sandboxes {
            cluster.pods.insert(Pod::of_sandbox(sandbox, name), now);
        }
        cluster.set_scan(name, scan, now);
        cluster
    }

    /// Uses a scan made here and now for `node`, whatever its agent says.
    pub fn set_scan(&mut self, node: &str, scan: Scan, now: Timestamp) {
        let report = Report { uid: String::new(), scan: Ok(scan), answered: 0, unanswered_since: None, heard: now };
        self.reports.insert(node.to_owned(), report);
        self.agents.clear();
    }

    /// Takes the API server's `gitVersion`.
    pub fn set_version(&mut self, git_version: &str) {
        self.server = Version::parse(git_version);
    }

    /// Takes the time at which the scheduler's lease runs out, if it has one.
    pub fn set_scheduler_lease(&mut self, expiry: Option<Timestamp>) {
        self.scheduler_lease_expiry = expiry;
    }

    /// Takes what probe pods found for a workload.
    pub fn set_probe(&mut self, workload: WorkloadName, result: ProbeResult) {
        self.probes.insert(workload, result);
    }

    /// The probe results that are still of use.
    pub fn probes(&self) -> impl Iterator<Item = (&WorkloadName, &ProbeResult)> {
        self.probes.iter()
    }

    /// Notes why the objects of `kind` are missing or out of date, or with `None` that they no longer are.
    pub fn set_unread(&mut self, kind: ObjectKind, reason: Option<String>) {
        match reason {
            Some(reason) => self.unread.insert(kind, reason),
            None => self.unread.remove(&kind),
        };
    }

    /// What could not be read of the cluster as a whole.
    pub fn gaps(&self) -> Vec<Gap> {
        let no_api = (!self.has_api).then(|| {
            "no cluster is configured, so pods, Services, node annotations and the scheduler were not seen: \
             pass --kubeconfig or set KUBECONFIG"
                .to_owned()
        });
        let reasons = self.unread.values().cloned().chain(no_api);
        reasons.map(|reason| Gap { node: None, source: "api".to_owned(), reason }).collect()
    }

    /// How many nodes there are.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Whether any agent has ever reported.
    pub fn has_reports(&self) -> bool {
        !self.reports.is_empty()
    }

    /// The UID of the node `name`.
    pub fn node_uid(&self, name: &str) -> Option<&str> {
        self.nodes.get(name).map(|node| node.uid.as_str())
    }

    /// The UID of a pod, which is looked for on `node` first.
    pub fn pod_uid(&self, pod: &PodRef, node: Option<&str>) -> Option<&str> {
        self.pod(pod, node).map(|pod| &*pod.uid)
    }

    /// Whether the agent of `node` has answered the request that gave the report `uid` its `generation`.
    pub fn has_answered(&self, node: &str, uid: &str, generation: i64) -> bool {
        self.reports.get(node).is_some_and(|report| report.uid == uid && report.answered >= generation)
    }

    /// Whether `node` has a report with no request outstanding.
    pub fn can_be_asked(&self, node: &str) -> bool {
        self.reports.get(node).is_some_and(|report| report.unanswered_since.is_none())
    }

    /// A scope for each node.
    pub fn node_scopes(&self) -> impl Iterator<Item = Scope> + '_ {
        self.nodes.keys().cloned().map(Scope::Node)
    }

    /// A scope for each workload that has a pod which the scheduler refused.
    pub fn workload_scopes(&self) -> BTreeSet<Scope> {
        self.refused_pods().map(|pod| Scope::Workload((*pod.workload).clone())).collect()
    }

    /// The nodes on which something has changed since the last call.
    pub fn take_changes(&mut self) -> impl Iterator<Item = Scope> + use<> {
        std::mem::take(&mut self.changed_nodes).into_iter().map(Scope::Node)
    }

    /// Forgets what is no longer of use. Call it now and then.
    pub fn tidy(&mut self, now: Timestamp) {
        self.pods.tidy(now);
        self.probes.retain(|_, result| now.duration_since(result.at) < SignedDuration::from_mins(10));
    }

    pub(crate) fn pod(&self, pod: &PodRef, node: Option<&str>) -> Option<&Pod> {
        let near = node.map_or(&[][..], |node| self.pods.on(node));
        near.iter()
            .chain(self.pods.unbound())
            .chain(self.pods.all())
            .find(|known| known.is_named(&pod.namespace, &pod.name))
    }

    pub(crate) fn refused_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.unbound().filter(|pod| {
            pod.refusal().is_some()
                && pod.is_active()
                && pod.deadline.is_none()
                && !pod.labels.contains_key(PROBE_LABEL)
        })
    }

    pub(crate) fn scan(&self, node: &str) -> Option<&Scan> {
        self.reports.get(node)?.scan.as_ref().ok()
    }

    pub(crate) fn has_read(&self, kind: ObjectKind) -> bool {
        self.has_api && !self.unread.contains_key(&kind)
    }

    /// Why pods may be missing from the view, if they may.
    pub(crate) fn doubt_about_pods(&self) -> Option<String> {
        self.unread.get(&ObjectKind::Pod).cloned()
    }

    /// A dump does not say, but no kubelet is newer than its control plane.
    pub(crate) fn version(&self) -> Version {
        self.server.or_else(|| self.nodes.values().filter_map(|node| node.kubelet).max()).unwrap_or(Version(u32::MAX))
    }

    pub(crate) fn scheduler_is_down(&self, now: Timestamp) -> bool {
        self.scheduler_lease_expiry.is_some_and(|expiry| expiry < now)
    }
}
