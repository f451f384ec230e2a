//! Which workload a pod belongs to.

use std::fmt;

use crate::object::Meta;

/// The object that a pod's replicas have in common, or the pod itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct WorkloadName {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl WorkloadName {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), kind: kind.to_owned(), name: name.to_owned() }
    }

    pub(crate) fn of(pod: &Meta) -> Self {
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

    /// For a ReplicaSet, the Deployment that would have given it this name.
    pub fn deployment_of_revision(&self) -> Option<Self> {
        let (name, _) = self.name.rsplit_once('-').filter(|_| self.kind == "ReplicaSet")?;
        Some(Self::new("Deployment", &self.namespace, name))
    }

    /// For a Job, the CronJob that would have given it this name, which ends in the time of its run.
    pub fn cron_job_of_run(&self) -> Option<Self> {
        let (name, time) = self.name.rsplit_once('-').filter(|_| self.kind == "Job")?;
        time.parse::<u64>().is_ok().then(|| Self::new("CronJob", &self.namespace, name))
    }

    pub fn is_static(&self) -> bool {
        self.kind == "StaticPod"
    }
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}
