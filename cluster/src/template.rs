//! The pod that a manifest would make.

use std::sync::Arc;

use crate::{
    Pod, Rollout, WorkloadName,
    object::{PodObject, Toleration, WorkloadObject},
};

/// A pod that does not exist yet.
#[derive(Clone, Debug)]
pub struct Template {
    pub pod: Pod,
    /// As the manifest gives it, without defaults.
    pub rollout: Rollout,
    /// What admission will add to the real pod, and is not known here.
    pub unresolved: Vec<String>,
}

impl Template {
    /// From a Pod. `namespace` is for a manifest that names none.
    pub fn of_pod(pod: PodObject, namespace: &str) -> Self {
        let metadata = pod.metadata.clone();
        let mut workload = WorkloadObject { metadata, ..WorkloadObject::default() };
        workload.spec.template.pod = pod;
        Self::of_workload("Pod", workload, namespace)
    }

    /// From an object of `kind` with a pod template. `namespace` is for a manifest that names none.
    pub fn of_workload(kind: &str, workload: WorkloadObject, namespace: &str) -> Self {
        let rollout = Rollout::of(&workload);
        let WorkloadObject { metadata, spec, .. } = workload;
        let namespace = if metadata.namespace.is_empty() { namespace } else { &metadata.namespace };
        let PodObject { metadata: mut meta, spec: mut pod, .. } = spec.template.pod;
        (meta.name, meta.namespace) = (metadata.name.clone(), namespace.to_owned());

        // Admission and the DaemonSet controller add these.
        let mut tolerated = vec![("not-ready", "NoExecute"), ("unreachable", "NoExecute")];
        if kind == "DaemonSet" {
            let pressures = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"];
            let network = pod.host_network.then_some("network-unavailable");
            tolerated.extend(pressures.into_iter().chain(network).map(|key| (key, "NoSchedule")));
        }
        let added =
            tolerated.into_iter().map(|(key, effect)| Toleration::of(&format!("node.kubernetes.io/{key}"), effect));
        pod.tolerations.extend(added);

        let runtime =
            pod.runtime_class_name.iter().map(|name| format!("the overhead and selector of RuntimeClass {name}"));
        let priority = pod.priority_class_name.iter().map(|name| format!("the priority of PriorityClass {name}"));
        let mut unresolved: Vec<_> = runtime.chain(priority).collect();
        unresolved.push("what admission adds or refuses: LimitRanges, quotas and webhooks".to_owned());

        let mut pod = Pod::of(PodObject { metadata: meta, spec: pod, ..PodObject::default() });
        pod.workload = Arc::new(WorkloadName::new(kind, namespace, &metadata.name));
        Self { pod, rollout, unresolved }
    }
}
