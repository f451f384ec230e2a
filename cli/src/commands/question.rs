//! What `why` is asked about: one pod, many, or manifests.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use jiff::Timestamp;
use portdrift_audit::{
    engine::Focus,
    gate::Change,
    probe::ProbePlan,
    why::{PodQuery, near_pods, near_workloads, pod_symptom_query, pods_that_wait, symptom_query, workload_kind},
    words::some_of,
};
use portdrift_cluster::{Cluster, Pod, SymptomQuery, Symptoms, WorkloadName, object::ObjectKind};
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
    /// The namespaces that the arguments may mean, for a user who may not read all.
    pub fn namespaces(args: &Why, namespace: &str) -> Vec<String> {
        let typed = args.pod.as_deref().and_then(|typed| typed.split_once('/')).map(|(first, _)| first);
        let own = typed.is_none_or(|first| workload_kind(first).is_some()).then_some(namespace);
        own.into_iter().chain(typed).map(str::to_owned).collect()
    }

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
            Some(kind) => Ok(Self::Pods(PodQuery {
                workload: Some(WorkloadName::new(kind, namespace, name)),
                ..PodQuery::default()
            })),
        }
    }

    fn of_pod(cluster: &Cluster, pod: PodRef) -> Result<Self> {
        if cluster.pod(&pod, None).is_none() {
            bail!("there is no pod {pod}; {}", suggest(near_pods(cluster, &pod)));
        }
        Ok(Self::Pod(pod))
    }

    /// What to read about it beside the cache.
    pub fn symptom_query(&self, cluster: &Cluster, now: Timestamp) -> SymptomQuery {
        match self {
            Self::Pod(pod) => pod_symptom_query(cluster, pod, now),
            Self::Pods(query) => symptom_query(cluster, query, now),
            Self::Manifests(_) => SymptomQuery::default(),
        }
    }

    fn pods<'a>(&'a self, cluster: &'a Cluster) -> Vec<&'a Pod> {
        match self {
            Self::Pod(pod) => Vec::from_iter(cluster.pod(pod, None)),
            Self::Pods(query) => pods_that_wait(cluster, query, Timestamp::now()).0,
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

/// A misspelt workload must not pass for one that has no pods.
pub fn check_workload(cluster: &Cluster, symptoms: &Symptoms, query: &PodQuery) -> Result<()> {
    let Some(workload) = &query.workload else { return Ok(()) };
    if query.pods(cluster).next().is_some()
        || cluster.rollouts.contains_key(workload)
        || symptoms.workload(workload).is_some()
    {
        return Ok(());
    }
    if let Some(reason) = &symptoms.unread_workloads {
        bail!("{workload} has no pods, and it could not be read: {reason}");
    }
    let typed = |it: WorkloadName| format!("-n {} {}/{}", it.namespace, it.kind.to_lowercase(), it.name);
    bail!("{workload} was not found; {}", suggest(near_workloads(cluster, workload).into_iter().map(typed).collect()));
}

/// A misspelt namespace must not pass for one in which nothing waits.
fn check_namespace(cluster: &Cluster, namespace: &str) -> Result<()> {
    let known: BTreeSet<_> =
        cluster.namespaces.keys().map(String::as_str).chain(cluster.pods.all().map(Pod::namespace)).collect();
    let is_permitted = cluster.listed_in.get(&ObjectKind::Pod).is_some_and(|listed| listed.contains(namespace));
    if !known.contains(namespace) && !is_permitted {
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
