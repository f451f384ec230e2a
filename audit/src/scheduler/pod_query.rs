//! Which pods are asked about.

use portdrift_cluster::{Cluster, Pod, WorkloadName, object::LabelSelector};

use crate::scheduler::probe::PROBE_LABEL;

/// Each kind with its plural and short name, as kubectl knows them.
const KINDS: &[(&str, &str)] = &[
    ("Pod", "po"),
    ("Deployment", "deploy"),
    ("DaemonSet", "ds"),
    ("StatefulSet", "sts"),
    ("ReplicaSet", "rs"),
    ("ReplicationController", "rc"),
    ("Job", "job"),
    ("CronJob", "cj"),
];

/// The kind that `deploy`, `Deployments` or `deployment.apps` stands for.
pub fn workload_kind(typed: &str) -> Option<&'static str> {
    let typed = typed.split('.').next()?.to_lowercase();
    let is_meant = |(kind, short): &&(&str, &str)| {
        typed == *short || kind.eq_ignore_ascii_case(typed.strip_suffix('s').unwrap_or(&typed))
    };
    KINDS.iter().find(is_meant).map(|(kind, _)| *kind)
}

/// A pod must meet all that is given.
#[derive(Clone, Debug, Default)]
pub struct PodQuery {
    /// Its namespace.
    pub namespace: Option<String>,
    /// Its labels.
    pub selector: Option<LabelSelector>,
    /// A part of `namespace/name`, in any case.
    pub name: Option<String>,
    /// What makes it, directly or not.
    pub workload: Option<WorkloadName>,
}

impl PodQuery {
    /// The pods that match, in any phase.
    pub fn pods<'a>(&self, cluster: &'a Cluster) -> impl Iterator<Item = &'a Pod> {
        self.among(cluster.pods.all())
    }

    /// Those of `pods` that match.
    pub fn among<'a>(&self, pods: impl Iterator<Item = &'a Pod>) -> impl Iterator<Item = &'a Pod> {
        let part = self.name.as_ref().map(|part| part.trim().to_lowercase());
        pods.filter(move |pod| {
            self.namespace.as_ref().is_none_or(|namespace| namespace == pod.namespace())
                && self.workload.as_ref().is_none_or(|workload| is_made_by(pod, workload))
                && self.selector.as_ref().is_none_or(|selector| selector.matches(&pod.labels))
                && part.as_ref().is_none_or(|part| pod.to_string().contains(part))
                && !pod.labels.contains_key(PROBE_LABEL)
        })
    }

    /// `None` if it spans all namespaces.
    pub fn only_namespace(&self) -> Option<&str> {
        self.workload.as_ref().map(|workload| &*workload.namespace).or(self.namespace.as_deref())
    }

    /// Whether pods of `workload` would match, apart from their labels.
    pub fn may_include(&self, workload: &WorkloadName) -> bool {
        let is_wanted =
            |wanted: &WorkloadName| wanted == workload || workload.cron_job_of_run().as_ref() == Some(wanted);
        let has_part =
            |part: &String| format!("{}/{}", workload.namespace, workload.name).contains(&part.trim().to_lowercase());
        self.only_namespace().is_none_or(|namespace| namespace == workload.namespace)
            && self.workload.as_ref().is_none_or(is_wanted)
            && self.name.as_ref().is_none_or(has_part)
    }
}

fn is_made_by(pod: &Pod, wanted: &WorkloadName) -> bool {
    let own = &*pod.workload;
    fn after<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
        name.strip_prefix(prefix)?.strip_prefix('-')
    }
    own.namespace == wanted.namespace
        && match (wanted.kind.as_str(), own.kind.as_str()) {
            ("ReplicaSet", "Deployment") => {
                after(&wanted.name, &own.name).is_some_and(|hash| pod.revision().is_some_and(|it| it == hash))
            }
            ("CronJob", "Job") => own.cron_job_of_run().as_ref() == Some(wanted),
            _ => own == wanted,
        }
}
