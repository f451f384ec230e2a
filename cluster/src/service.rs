//! A Service, reduced to what the rules read.

use std::net::IpAddr;

use jiff::Timestamp;
use portdrift_model::Port;

use crate::{
    Pod,
    object::{Labels, ServiceObject, ServicePort, TargetPort, has_all},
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
    /// When it or its endpoints are last known to have changed.
    pub changed: Timestamp,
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
            changed: metadata.creation_timestamp.unwrap_or_default(),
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
