//! How many pods the workloads of a dump say that they have. A dump with fewer was filtered, as with `kubectl get -l`.

use std::collections::{BTreeMap, HashMap};

use portdrift_cluster::{Cluster, WorkloadName};
use serde_json::Value;

/// Each kind, and the field of its status that counts its pods.
const COUNTS: [(&str, &str); 5] = [
    ("Deployment", "replicas"),
    ("DaemonSet", "currentNumberScheduled"),
    ("StatefulSet", "replicas"),
    ("ReplicaSet", "replicas"),
    ("ReplicationController", "replicas"),
];

#[derive(Default)]
pub(super) struct PodCounts(BTreeMap<WorkloadName, u64>);

impl PodCounts {
    /// Takes an object of any kind.
    pub fn note(&mut self, kind: &str, object: &Value) {
        let field = COUNTS.iter().find(|(counting, _)| *counting == kind).map(|(_, field)| *field);
        let Some(count @ 1..) = field.and_then(|field| object["status"][field].as_u64()) else { return };
        let metadata = &object["metadata"];
        let [namespace, name] = ["namespace", "name"].map(|key| metadata[key].as_str().unwrap_or_default());
        // The pods of a Deployment's ReplicaSet go by the Deployment's name.
        let is_revision = kind == "ReplicaSet" && metadata["labels"]["pod-template-hash"].is_string();
        let workload = match name.rsplit_once('-') {
            Some((deployment, _)) if is_revision => WorkloadName::new("Deployment", namespace, deployment),
            _ => WorkloadName::new(kind, namespace, name),
        };
        let known = self.0.entry(workload).or_default();
        *known = count.max(*known);
    }

    /// Names a workload of which `cluster` lacks pods.
    pub fn shortfall(&self, cluster: &Cluster) -> Option<String> {
        let mut present = HashMap::<&WorkloadName, u64>::new();
        for pod in cluster.pods.all() {
            *present.entry(&pod.workload).or_default() += 1;
        }
        self.0.iter().find_map(|(workload, counted)| {
            let present = present.get(workload).copied().unwrap_or(0);
            (present < *counted)
                .then(|| format!("has {present} of the {counted} pods that {workload} counts, so it may be filtered"))
        })
    }
}
