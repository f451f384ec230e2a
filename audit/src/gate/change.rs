//! Manifests that are to be applied, and what each workload among them replaces.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use portdrift_cluster::{
    Cluster, HostPort, Node, Phase, Pod, Rollout, Service, Template, WorkloadName, WorkloadStatus,
};
use portdrift_model::Port;
use portdrift_scheduling::node_filters;

use crate::scheduler::pod_query::PodQuery;

/// The objects of some manifests that can take a port. Each name comes once.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Change {
    pub templates: Vec<Template>,
    pub services: Vec<Service>,
    /// The live StatefulSets that it replaces. The cache has no templates of that kind.
    pub stateful_sets: Vec<WorkloadStatus>,
}

impl Change {
    /// The names of the workloads to put into `stateful_sets`, where they exist.
    pub fn stateful_set_names(&self) -> BTreeSet<WorkloadName> {
        let names = self.templates.iter().map(|template| &*template.pod.workload);
        names.filter(|name| name.kind == "StatefulSet").cloned().collect()
    }
}

/// The active pods, by their namespace and the name of their workload.
struct PodsByOwner<'a>(HashMap<(&'a str, &'a str), Vec<&'a Pod>>);

/// A ReplicaSet is named after its Deployment, and a Job after its CronJob.
fn parent_name(name: &str) -> &str {
    name.rsplit_once('-').map_or(name, |(parent, _)| parent)
}

impl<'a> PodsByOwner<'a> {
    fn of(cluster: &'a Cluster) -> Self {
        let mut index = HashMap::<_, Vec<_>>::new();
        for pod in cluster.pods.all().filter(|pod| pod.is_active()) {
            let name = pod.workload.name.as_str();
            let cron_job = Some(parent_name(name)).filter(|parent| pod.workload.kind == "Job" && *parent != name);
            for owner in cron_job.into_iter().chain([name]) {
                index.entry((pod.namespace(), owner)).or_default().push(pod);
            }
        }
        Self(index)
    }

    fn made_by(&self, workload: &'a WorkloadName) -> Vec<Pod> {
        let name = workload.name.as_str();
        let deployment = Some(parent_name(name)).filter(|parent| workload.kind == "ReplicaSet" && *parent != name);
        let lists =
            deployment.into_iter().chain([name]).filter_map(|it| self.0.get(&(workload.namespace.as_str(), it)));
        let query = PodQuery { workload: Some(workload.clone()), ..PodQuery::default() };
        query.among(lists.flatten().copied()).cloned().collect()
    }
}

pub(super) struct Workload<'a> {
    pub template: &'a Template,
    pub rollout: Rollout,
    /// That of the workload which it replaces, where the cluster shows it.
    pub live: Option<Rollout>,
    /// The same for a StatefulSet.
    live_status: Option<&'a WorkloadStatus>,
    pub replicas: usize,
    /// The pods that it has now, with or without a node.
    pub old: Vec<Pod>,
    /// Whether its pods would be replaced. `None` where that cannot be told.
    pub rolls: Option<bool>,
}

impl<'a> Workload<'a> {
    /// Ends the pods that the manifests replace. Those that have a place come first, as they keep it.
    pub fn retire_namesakes(cluster: &mut Cluster, change: &'a Change, now: Timestamp) -> Vec<Self> {
        let owned = PodsByOwner::of(cluster);
        let statuses: HashMap<_, _> = change.stateful_sets.iter().map(|status| (&status.name, status)).collect();
        let workload = |template: &'a Template| {
            let name = &*template.pod.workload;
            Self { live_status: statuses.get(name).copied(), ..Self::of(cluster, template, owned.made_by(name)) }
        };
        let mut workloads: Vec<_> = change.templates.iter().map(workload).collect();
        for pod in workloads.iter().flat_map(|workload| &workload.old) {
            let mut ended = pod.clone();
            ended.phase = Phase::Finished;
            cluster.assume(ended, now);
        }
        workloads.sort_by_key(|it| (!it.holders().any(|old| it.has_ports_of(old)), !it.is_daemon_set()));
        workloads
    }

    fn of(cluster: &Cluster, template: &'a Template, old: Vec<Pod>) -> Self {
        let (pod, name) = (&template.pod, &*template.pod.workload);
        let (live, staying) = (cluster.rollouts.get(name), || old.iter().filter(|old| old.deadline.is_none()));
        let rollout = template.rollout.applied_over(&name.kind, live);
        // Admission may add requests and sidecars, so only what the manifest sets is compared.
        let is_like = |old: &Pod| {
            let (new, old) = (&pod.requirements, &old.requirements);
            new.container_ports.iter().all(|port| old.container_ports.contains(port))
                && (new.host_network, &new.ports) == (old.host_network, &old.ports)
                && (new.requests.is_empty()
                    || new.requests == old.requests
                    || old.container_ports != new.container_ports)
        };
        let checksums = rollout.checksum.zip(live.and_then(|live| live.checksum));
        let rolls = if staying().any(is_like) { checksums.map(|(new, old)| new != old) } else { Some(true) };
        let replicas = rollout.replicas.map_or(staying().count().max(1), |replicas| replicas as usize);
        Self { template, rollout, live: live.cloned(), live_status: None, replicas, old, rolls }
    }

    pub fn pod(&self) -> &'a Pod {
        &self.template.pod
    }

    pub fn is_daemon_set(&self) -> bool {
        self.pod().workload.kind == "DaemonSet"
    }

    /// Its old pods that have a node, and stay until the rollout stops them.
    pub fn holders(&self) -> impl Iterator<Item = &Pod> {
        self.old.iter().filter(|old| old.node.is_some() && old.deadline.is_none())
    }

    pub fn runs_on(&self, node: &str) -> bool {
        self.holders().any(|old| old.node.as_deref() == Some(node))
    }

    /// The pods that it would have. Each keeps the labels and ports that something other than its template gave it.
    pub fn future_pods(&self) -> Vec<Pod> {
        let successors: Vec<_> = self.old.iter().filter(|old| self.keeps(old)).map(|old| self.successor(old)).collect();
        match self.replicas {
            0 => Vec::new(),
            _ if successors.is_empty() => vec![self.pod().clone()],
            _ => successors,
        }
    }

    /// A StatefulSet removes the pods whose numbers it no longer has.
    fn keeps(&self, old: &Pod) -> bool {
        let ordinal = old.name.rsplit('-').next().and_then(|number| number.parse::<u32>().ok());
        let first = self.rollout.first_ordinal;
        match ordinal.zip(self.rollout.replicas).filter(|_| self.pod().workload.kind == "StatefulSet") {
            Some((ordinal, replicas)) => (first..first.saturating_add(replicas)).contains(&ordinal),
            None => true,
        }
    }

    fn successor(&self, old: &Pod) -> Pod {
        // Without the live template, whatever the manifest does not set may have been added.
        let template = &self.live.as_ref().unwrap_or(&self.rollout).template;
        let (labels, ports) =
            self.live_status.map_or((&template.labels, &*template.ports), |status| (&status.labels, &status.ports));
        // A pod that was held back from an earlier change is no concern of this one.
        let (new, is_live_known) = (&self.rollout.template, self.live.is_some() || self.live_status.is_some());
        if is_live_known && self.rollout.holds_pods_back() && (labels, ports) == (&new.labels, &new.ports) {
            return old.clone();
        }
        let added_labels = old.labels.iter().filter(|(key, _)| !labels.contains_key(key));
        let added_ports = old.requirements.container_ports.iter().filter(|(port, _)| !ports.contains(port));
        let mut pod = self.pod().clone();
        pod.labels = Arc::new(added_labels.chain(self.pod().labels.iter()).collect());
        Arc::make_mut(&mut pod.requirements).container_ports.extend(added_ports.cloned());
        pod
    }

    /// Whether its probes connect to `port` already. Without the live template, an unchanged one is assumed.
    pub fn probed_before(&self, port: Port) -> bool {
        match &self.live {
            Some(live) => live.template.probed_ports.iter().any(|(probed, _)| *probed == port),
            None => self.rolls != Some(true),
        }
    }

    pub fn has_ports_of(&self, old: &Pod) -> bool {
        self.pod().requirements.ports.iter().all(|declared| self.shares(old, declared))
    }

    fn shares(&self, old: &Pod, declared: &HostPort) -> bool {
        let is_same = |it: &HostPort| {
            (it.port, &it.host_ip, it.of_sidecar) == (declared.port, &declared.host_ip, declared.of_sidecar)
        };
        old.requirements.host_network == self.pod().requirements.host_network
            && old.requirements.ports.iter().any(is_same)
    }

    /// Whether it has `declared` on `node` already. Unless it is now `sure` to run there, that it might is enough.
    pub fn had(&self, declared: &HostPort, node: &Node, sure: bool) -> bool {
        let could =
            |old: &Pod| node_filters::selectors(old, node).chain(node_filters::taints(old, node)).next().is_none();
        let is_there = |old: &Pod| old.node.as_deref() == Some(&node.name);
        self.old.iter().any(|old| (is_there(old) || (!sure && could(old))) && self.shares(old, declared))
    }
}
