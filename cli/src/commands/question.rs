//! What `why` is asked about: one pod, many, or manifests.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use portdrift_audit::{
    engine::Focus,
    gate::Change,
    probe::ProbePlan,
    why::{PodQuery, near_pods, near_workloads, workload_kind},
    words::some_of,
};
use portdrift_cluster::{Cluster, Pod, WorkloadName};
use portdrift_model::PodRef;

use crate::args::Why;

/// Each costs a scan, or a round of probes. The answer shows one pod for each cause.
const MOST_LOOKED_AT: usize = 10;

pub enum Question {
    Pod(PodRef),
    Pods(PodQuery),
    Manifests(Change),
}

impl Question {
    /// For arguments that name no manifest. A pod NAMESPACE/NAME that exists wins over TYPE/NAME.
    pub fn of(args: &Why, namespace: &str, cluster: &Cluster) -> Result<Self> {
        let typed = match (&args.pod, &args.name) {
            (Some(kind), Some(name)) if workload_kind(kind).is_some() => format!("{kind}/{name}"),
            (Some(_), Some(_)) => bail!("name one pod or workload; for several, use -l or only -n"),
            (Some(typed), None) => typed.clone(),
            (None, _) => {
                let namespace = (!args.all_namespaces).then(|| namespace.to_owned());
                namespace.iter().try_for_each(|namespace| check_namespace(cluster, namespace))?;
                return Ok(Self::Pods(PodQuery { namespace, selector: args.selector.clone(), ..PodQuery::default() }));
            }
        };
        let (first, name) = typed.split_once('/').unwrap_or((namespace, &typed));
        let in_namespace = |namespace: &str| PodRef { namespace: namespace.to_owned(), name: name.to_owned() };
        match workload_kind(first).filter(|_| typed.contains('/') && cluster.pod(&in_namespace(first), None).is_none())
        {
            None => Self::of_pod(cluster, in_namespace(first)),
            Some("Pod") => Self::of_pod(cluster, in_namespace(namespace)),
            Some(kind) => Self::of_workload(cluster, WorkloadName::new(kind, namespace, name)),
        }
    }

    fn of_pod(cluster: &Cluster, pod: PodRef) -> Result<Self> {
        if cluster.pod(&pod, None).is_none() {
            bail!("there is no pod {pod}; {}", suggest(near_pods(cluster, &pod)));
        }
        Ok(Self::Pod(pod))
    }

    fn of_workload(cluster: &Cluster, workload: WorkloadName) -> Result<Self> {
        let query = PodQuery { workload: Some(workload.clone()), ..PodQuery::default() };
        if query.pods(cluster).next().is_none() && !cluster.rollouts.contains_key(&workload) {
            let typed = |it: WorkloadName| format!("-n {} {}/{}", it.namespace, it.kind.to_lowercase(), it.name);
            let near = near_workloads(cluster, &workload).into_iter().map(typed).collect();
            bail!("there is no {workload}, or it has no pods; {}", suggest(near));
        }
        Ok(Self::Pods(query))
    }

    fn pods<'a>(&'a self, cluster: &'a Cluster) -> Vec<&'a Pod> {
        match self {
            Self::Pod(pod) => Vec::from_iter(cluster.pod(pod, None)),
            Self::Pods(query) => query.pods(cluster).filter(|pod| pod.is_active() && !pod.ready).collect(),
            Self::Manifests(_) => Vec::new(),
        }
    }

    /// A pod that waits can show the scheduler to be wrong, and a bound one has its findings on its node.
    pub fn focus(&self, cluster: &Cluster) -> Focus {
        let mut pods = self.pods(cluster);
        pods.sort_by_key(|pod| pod.since);
        let nodes = pods.iter().filter_map(|pod| pod.node.as_deref()).take(MOST_LOOKED_AT).map(str::to_owned).collect();
        let workloads = pods.iter().filter(|pod| pod.node.is_none()).map(|pod| (*pod.workload).clone()).collect();
        Focus::Part { workloads, nodes }
    }

    pub fn probe_plans(&self, cluster: &Cluster) -> Vec<ProbePlan> {
        let (mut pods, mut seen) = (self.pods(cluster), BTreeSet::new());
        match self {
            Self::Pod(_) => {}
            Self::Pods(_) => pods.retain(|pod| {
                pod.refusal().is_some() && seen.len() < MOST_LOOKED_AT && seen.insert(pod.workload.clone())
            }),
            Self::Manifests(change) => pods.extend(change.templates.iter().map(|template| &template.pod)),
        }
        pods.into_iter().map(|pod| ProbePlan::of(cluster, pod)).collect()
    }
}

/// A misspelt namespace must not pass for one in which nothing waits.
fn check_namespace(cluster: &Cluster, namespace: &str) -> Result<()> {
    let known: BTreeSet<_> =
        cluster.namespaces.keys().map(String::as_str).chain(cluster.pods.all().map(Pod::namespace)).collect();
    if !known.contains(namespace) {
        bail!("there is no namespace {namespace}; pass -A for all, or -n with one of {}", some_of(known));
    }
    Ok(())
}

fn suggest(near: Vec<impl std::fmt::Display>) -> String {
    match near.is_empty() {
        true => "name its namespace with -n, or see all pods that wait with `portdrift why -A`".to_owned(),
        false => format!("did you mean {}?", some_of(near)),
    }
}
