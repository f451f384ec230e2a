//! A Service, reduced to what the rules read.

use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;
use jiff::Timestamp;
use portdrift_model::{Family, Frontend, Port, ServiceRef};

use crate::{
    Pod,
    endpoints::{HEADLESS, PROXY_NAME},
    object::{Labels, ServiceObject, ServicePort, TargetPort, has_all, key},
    topology::TrafficPolicy,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    /// The same, shared by all findings that name it.
    pub reference: Arc<ServiceRef>,
    pub uid: Box<str>,
    /// Only those that the parser keeps.
    pub annotations: Labels,
    pub selector: Labels,
    pub node_ports: Vec<Port>,
    /// Where each node tells a load balancer whether it has an endpoint. kube-proxy serves it with a socket.
    pub health_check_port: Option<Port>,
    /// Its type gives a nodePort to each port that names none.
    pub allocates_node_ports: bool,
    pub is_load_balancer: bool,
    /// The ports of its external and load balancer addresses, which may be those of nodes.
    pub external_ports: Vec<Port>,
    pub ports: Vec<ServicePort>,
    /// Its cluster and external IPs.
    pub addresses: Vec<IpAddr>,
    /// Those of its cluster IPs. A headless Service has none.
    pub families: Vec<Family>,
    /// It is to be served over IPv6 where the cluster has that. A manifest says so before it has cluster IPs.
    pub asks_for_ipv6: bool,
    /// Its external IPs, and the load balancer addresses whose packets reach the nodes untranslated.
    pub external_addresses: Vec<IpAddr>,
    /// kube-proxy leaves it to another proxy.
    pub has_other_proxy: bool,
    /// It is labelled headless and is not, so most releases of kube-proxy leave it out.
    pub has_headless_label: bool,
    /// A node sends traffic from outside only to its own pods.
    pub is_local: bool,
    /// The same for traffic to its cluster IPs.
    pub is_local_inside: bool,
    /// A client stays with the endpoint that it first got.
    pub has_affinity: bool,
    /// Its name gives the addresses of its endpoints.
    pub is_headless: bool,
    /// Its pods count as ready endpoints even while they are not ready.
    pub publishes_unready_pods: bool,
    /// The name that it is an alias for.
    pub external_name: Option<Box<str>>,
    /// The addresses of load balancers that connect to its NodePorts themselves.
    pub proxy_addresses: Box<[IpAddr]>,
    /// The clients that may use its load balancer's addresses. With none, all may.
    pub source_ranges: Box<[IpNet]>,
    pub created: Timestamp,
}

impl Service {
    pub fn of(ServiceObject { metadata, mut spec, status }: ServiceObject) -> Self {
        spec.ports.shrink_to_fit();
        let balanced = status.load_balancer.ingress.iter().filter(|it| it.ip_mode != "Proxy").map(|it| &it.ip);
        let is_load_balancer = spec.r#type == "LoadBalancer";
        let is_external = is_load_balancer || !spec.external_ips.is_empty();
        let proxies = status.load_balancer.ingress.iter().filter(|it| it.ip_mode == "Proxy");
        Self {
            is_local_inside: spec.internal_traffic_policy == "Local",
            has_affinity: spec.session_affinity == "ClientIP",
            is_headless: spec.cluster_ips.iter().any(|it| it == "None"),
            publishes_unready_pods: spec.publish_not_ready_addresses,
            external_name: (spec.r#type == "ExternalName").then(|| spec.external_name.as_str().into()),
            proxy_addresses: proxies.flat_map(|it| it.ip.parse()).collect(),
            source_ranges: spec.source_ranges.iter().flat_map(|it| it.trim().parse()).collect(),
            created: metadata.creation_timestamp.unwrap_or_default(),
            families: spec.cluster_ips.iter().flat_map(|it| it.parse()).map(Family::of).collect(),
            asks_for_ipv6: spec.ip_family_policy.ends_with("DualStack")
                || spec.ip_families.iter().any(|it| it == "IPv6"),
            external_addresses: spec.external_ips.iter().chain(balanced).flat_map(|it| it.parse()).collect(),
            health_check_port: spec.health_check_node_port.filter(|number| *number != 0).map(Port::tcp),
            allocates_node_ports: matches!(spec.r#type.as_str(), "NodePort" | "LoadBalancer"),
            is_load_balancer,
            has_headless_label: metadata.labels.contains_key(HEADLESS),
            has_other_proxy: metadata.labels.contains_key(PROXY_NAME),
            reference: Arc::new(ServiceRef { namespace: metadata.namespace.clone(), name: metadata.name.clone() }),
            uid: metadata.uid.into(),
            annotations: metadata.annotations,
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

    /// `namespace/name`.
    pub fn key(&self) -> String {
        key(&self.namespace, &self.name)
    }

    /// Where kube-proxy takes its traffic, each with the port that it stands for.
    pub fn frontends(&self) -> impl Iterator<Item = (Frontend, &ServicePort)> {
        self.ports.iter().filter(|_| !self.has_other_proxy).flat_map(move |port| {
            let node_port = port.node_port.map(|number| port.numbered(number));
            let on_nodes =
                self.families.iter().filter_map(move |family| Some(Frontend::node_port(node_port?, *family)));
            let external = self.external_addresses.iter().filter(|it| self.families.contains(&Family::of(**it)));
            let addresses = self.cluster_addresses().iter().chain(external);
            let at_addresses = addresses.map(|&address| Frontend { port: port.numbered(port.port), address });
            on_nodes.chain(at_addresses).map(move |frontend| (frontend, port))
        })
    }

    /// That of the cluster IPs, or else that for traffic from outside.
    pub(crate) fn policy_at(&self, frontend: Frontend, port: &ServicePort) -> TrafficPolicy {
        let is_inside = self.cluster_addresses().contains(&frontend.address);
        let is_exposed = port.node_port.is_some() || !self.external_addresses.is_empty();
        match if is_inside { self.is_local_inside } else { self.is_local } {
            true => TrafficPolicy::Local { is_exposed },
            false => TrafficPolicy::Cluster,
        }
    }

    pub fn cluster_addresses(&self) -> &[IpAddr] {
        self.addresses.get(..self.families.len()).unwrap_or_default()
    }

    /// Whether kube-proxy takes connections to `address` for it.
    pub fn has_address(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address) || self.external_addresses.contains(&address)
    }

    pub fn port_of_node_port(&self, node_port: Port) -> Option<&ServicePort> {
        self.ports.iter().find(|it| it.node_port.is_some_and(|number| it.numbered(number) == node_port))
    }

    /// The ports that the API server has set aside for it on every node.
    pub fn allocated_ports(&self) -> impl Iterator<Item = Port> {
        self.node_ports.iter().copied().chain(self.health_check_port)
    }

    pub fn takes_node_ports(&self) -> bool {
        !self.node_ports.is_empty() || !self.external_ports.is_empty()
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        !self.selector.is_empty() && pod.namespace() == self.namespace && has_all(&pod.labels, &self.selector)
    }

    /// The port of `pod` that traffic for `node_port` goes to. `None` if the pod has no port of that name.
    pub fn target_port(&self, node_port: Port, pod: &Pod) -> Option<Port> {
        Self::port_in_pod(self.port_of_node_port(node_port)?, pod)
    }

    /// The same for one of a Service's own ports.
    pub fn port_in_pod(port: &ServicePort, pod: &Pod) -> Option<Port> {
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
            || pod.labels.get("svccontroller.k3s.cattle.io/svcname") == Some(self.name.as_str())
            || pod.name.starts_with(&format!("svclb-{}-", self.name))
    }
}
