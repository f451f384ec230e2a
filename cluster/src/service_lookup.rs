//! Which Service has a port, and where a node should send its traffic.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use portdrift_model::{Family, Frontend, Port, ProxyMode};

use crate::{
    Cluster, Node, Pod, ProxyFeatures, Query, Service,
    object::{ObjectKind, ServicePort},
    topology::{TrafficPolicy, choose},
};

impl Service {
    /// What reads it and its endpoints again.
    pub fn queries(&self) -> [Query; 2] {
        Self::queries_of(&self.key())
    }

    /// The same for the Service `namespace/name`, which need not exist.
    pub fn queries_of(key: &str) -> [Query; 2] {
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        [Query::object(ObjectKind::Service, namespace, name), Query::SlicesOf(key.to_owned())]
    }
}

impl Cluster {
    /// Where `node` should send the traffic of `frontend`. `None` if it should have no rule for it.
    pub fn expected_endpoints(
        &self,
        frontend: Frontend,
        node: &Node,
        features: ProxyFeatures,
    ) -> Option<BTreeSet<SocketAddr>> {
        let key = self.frontends.get(frontend)?.service()?;
        let service = self.any_service(key)?;
        let (_, port) = service.frontends().find(|(it, _)| *it == frontend)?;
        let all = self.endpoints.of_port(key, port, Family::of(frontend.address));
        Some(choose(&all, service.policy_at(frontend, port), node, features))
    }

    /// The Service that has `frontend`.
    pub fn service_of_frontend(&self, frontend: Frontend) -> Option<&Service> {
        self.any_service(self.frontends.get(frontend)?.service()?)
    }

    /// The Service `namespace/name`, of any type.
    pub fn any_service(&self, key: &str) -> Option<&Service> {
        self.services.get(key).or_else(|| self.internal_services.get(key))
    }

    pub fn all_services(&self) -> impl Iterator<Item = &Service> + Clone {
        self.services.values().chain(self.internal_services.values())
    }

    /// Where `node` should send connections to `port` of `service`, or with `is_local` only those to its own pods.
    pub fn chosen_endpoints(
        &self,
        (service, port): (&Service, &ServicePort),
        family: Family,
        node: &Node,
        is_local: bool,
    ) -> BTreeSet<SocketAddr> {
        let all = self.endpoints.of_port(&service.key(), port, family);
        let features =
            ProxyFeatures::possible(node, ProxyMode::Iptables).first().copied().unwrap_or(ProxyFeatures::PLAIN);
        let policy = if is_local { TrafficPolicy::Local { is_exposed: false } } else { TrafficPolicy::Cluster };
        choose(&all, policy, node, features)
    }

    /// The Service that has the NodePort `port`.
    pub fn service_of_node_port(&self, port: Port) -> Option<&Service> {
        let indexed = self.frontends.node_ports(port.number..=port.number).find(|(it, _)| *it == port);
        let by_index = indexed.and_then(|(_, key)| self.services.get(key));
        let mut unserved = self.frontends.unserved_services().filter_map(|key| self.services.get(key));
        by_index.or_else(|| unserved.find(|service| service.node_ports.contains(&port)))
    }

    /// The Service that has `port` as its `healthCheckNodePort`.
    pub fn service_of_health_check(&self, port: Port) -> Option<&Service> {
        self.services.get(&**self.frontends.health_checks().get(&port)?)
    }

    /// Whether `pod` may be where `service` delivers to. `None` where its endpoints are not known.
    pub fn is_endpoint(&self, service: &Service, pod: &Pod) -> Option<bool> {
        if !service.selector.is_empty() {
            return Some(service.is_served_by(pod));
        }
        Some(self.has_endpoint_among(service, &pod.addresses)? || service.is_served_by(pod))
    }

    /// Whether one of `addresses` is an endpoint of `service`. `None` where its endpoints are not known.
    pub fn has_endpoint_among(&self, service: &Service, addresses: &[IpAddr]) -> Option<bool> {
        let mut endpoints = self.endpoints.of(&service.key()).iter().flat_map(|slice| &slice.endpoints);
        self.knows_endpoints().then(|| endpoints.any(|endpoint| addresses.contains(&endpoint.address)))
    }

    /// Every cluster has the slice of its API server, so a file with none does not list them.
    pub fn knows_endpoints(&self) -> bool {
        self.endpoints.has_any() && self.missing(ObjectKind::EndpointSlice).is_none()
    }

    /// The same for one namespace, which may be all that the reader may list.
    pub fn knows_endpoints_in(&self, namespace: &str) -> bool {
        let listed = self.listed_in.get(&ObjectKind::EndpointSlice);
        self.knows_endpoints() || listed.is_some_and(|namespaces| namespaces.contains(namespace))
    }
}
