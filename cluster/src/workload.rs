//! Services and workloads, reduced to what the rules read.

use std::net::IpAddr;

use portdrift_model::Port;
use serde_json::Value;

use crate::{
    Pod,
    object::{Labels, ServiceObject, ServicePort, TargetPort, WorkloadObject, has_all},
};

#[derive(Clone, Debug)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub selector: Labels,
    pub node_ports: Vec<Port>,
    /// The ports of its external and load balancer addresses, which may be those of nodes.
    pub external_ports: Vec<Port>,
    pub ports: Vec<ServicePort>,
    /// Its cluster and external IPs.
    pub addresses: Vec<IpAddr>,
    /// A node sends traffic from outside only to its own pods.
    pub is_local: bool,
}

impl Service {
    pub fn of(ServiceObject { metadata, spec }: ServiceObject) -> Self {
        let is_external = spec.r#type == "LoadBalancer" || !spec.external_ips.is_empty();
        Self {
            namespace: metadata.namespace,
            name: metadata.name,
            selector: spec.selector,
            node_ports: spec.ports.iter().filter_map(|port| Some(port.numbered(port.node_port?))).collect(),
            external_ports: spec.ports.iter().filter(|_| is_external).map(|port| port.numbered(port.port)).collect(),
            addresses: spec.cluster_ips.iter().chain(&spec.external_ips).flat_map(|it| it.parse()).collect(),
            is_local: spec.external_traffic_policy == "Local",
            ports: spec.ports,
        }
    }

    pub fn takes_node_ports(&self) -> bool {
        !self.node_ports.is_empty() || !self.external_ports.is_empty()
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        !self.selector.is_empty() && pod.namespace() == self.namespace && has_all(&pod.labels, &self.selector)
    }

    /// The port of `pod` that traffic for `node_port` goes to. `None` if the pod has no port of that name.
    pub fn target_port(&self, node_port: Port, pod: &Pod) -> Option<Port> {
        let port = self.ports.iter().find(|it| it.node_port.is_some_and(|number| it.numbered(number) == node_port))?;
        match &port.target_port {
            None => Some(port.numbered(port.port)),
            Some(TargetPort::Number(number)) => Some(port.numbered(*number)),
            Some(TargetPort::Name(name)) => {
                let mut declared = pod.requirements.container_ports.iter();
                declared.find(|(it, named)| it.protocol == port.protocol && named == name).map(|(it, _)| *it)
            }
        }
    }

    /// Whether `pod` is an endpoint of the Service, or the k3s load balancer in front of it.
    pub fn is_served_by(&self, pod: &Pod) -> bool {
        self.selects(pod)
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
