//! Manifests that are to be applied, and what each workload among them replaces.

use jiff::Timestamp;
use portdrift_cluster::{Cluster, HostPort, Node, Phase, Pod, Rollout, Service, Template};
use portdrift_scheduling::node_filters;

use crate::scheduler::pod_query::PodQuery;

/// The objects of some manifests that can take a port. Each name comes once.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Change {
    pub templates: Vec<Template>,
    pub services: Vec<Service>,
}

pub(super) struct Workload<'a> {
    pub template: &'a Template,
    pub rollout: Rollout,
    pub replicas: usize,
    /// The pods that it has now, with or without a node.
    pub old: Vec<Pod>,
    /// Whether its pods would be replaced. `None` where that cannot be told.
    pub rolls: Option<bool>,
}

impl<'a> Workload<'a> {
    /// Ends the pods that the manifests replace. Those that have a place come first, as they keep it.
    pub fn retire_namesakes(cluster: &mut Cluster, change: &'a Change, now: Timestamp) -> Vec<Self> {
        let mut workloads: Vec<_> = change.templates.iter().map(|template| Self::of(cluster, template)).collect();
        for pod in workloads.iter().flat_map(|workload| &workload.old) {
            let mut ended = pod.clone();
            ended.phase = Phase::Finished;
            cluster.assume(ended, now);
        }
        workloads.sort_by_key(|it| (!it.holders().any(|old| it.has_ports_of(old)), !it.is_daemon_set()));
        workloads
    }

    fn of(cluster: &Cluster, template: &'a Template) -> Self {
        let (pod, name) = (&template.pod, &*template.pod.workload);
        let query = PodQuery { workload: Some(name.clone()), ..PodQuery::default() };
        let old: Vec<_> = query.pods(cluster).filter(|old| old.is_active()).cloned().collect();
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
        Self { template, rollout, replicas, old, rolls }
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
