//! Services and workloads, reduced to what the rules read.

use portdrift_model::Port;
use serde_json::Value;

use crate::{
    Pod,
    object::{Labels, ServiceObject, WorkloadObject, has_all},
};

/// A Service that takes ports on nodes.
#[derive(Clone, Debug)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub selector: Labels,
    pub node_ports: Vec<Port>,
    /// The ports of its external and load balancer addresses, which may be those of nodes.
    pub external_ports: Vec<Port>,
}

impl Service {
    pub fn of(ServiceObject { metadata, spec }: ServiceObject) -> Option<Self> {
        let is_external = spec.r#type == "LoadBalancer" || !spec.external_ips.is_empty();
        let service = Self {
            namespace: metadata.namespace,
            name: metadata.name,
            selector: spec.selector,
            node_ports: spec.ports.iter().filter_map(|port| Some(port.numbered(port.node_port?))).collect(),
            external_ports: spec.ports.iter().filter(|_| is_external).map(|port| port.numbered(port.port)).collect(),
        };
        (is_external || !service.node_ports.is_empty()).then_some(service)
    }

    /// Whether `pod` is an endpoint of the Service, or the k3s load balancer in front of it.
    pub fn is_served_by(&self, pod: &Pod) -> bool {
        let selected =
            !self.selector.is_empty() && pod.namespace() == self.namespace && has_all(&pod.labels, &self.selector);
        selected
            || pod.labels.get("svccontroller.k3s.cattle.io/svcname") == Some(&self.name)
            || pod.name.starts_with(&format!("svclb-{}-", self.name))
    }
}

/// How a Deployment or DaemonSet replaces its pods.
#[derive(Clone, Debug)]
pub struct Rollout {
    /// It stops no old pod until a new one is ready.
    pub surges_first: bool,
    pub min_ready_seconds: u32,
}

impl Rollout {
    pub fn of(workload: &WorkloadObject) -> Self {
        let replicas = u64::from(workload.spec.replicas.unwrap_or(1));
        let surges_first = workload.spec.strategy.rolling_update.as_ref().is_some_and(|update| {
            // A percentage rounds down for unavailability and up for surge.
            hundredths(&update.max_unavailable, replicas) < 100 && hundredths(&update.max_surge, replicas) > 0
        });
        Self { surges_first, min_ready_seconds: workload.spec.min_ready_seconds.unwrap_or(0) }
    }
}

fn hundredths(limit: &Value, replicas: u64) -> u64 {
    let percent = || limit.as_str()?.strip_suffix('%')?.parse::<u64>().ok();
    limit.as_u64().map_or_else(|| percent().unwrap_or(0).saturating_mul(replicas), |count| count.saturating_mul(100))
}
