//! What a pod asks of a node. Replicas ask the same, so they share one [`Requirements`].

use std::{collections::BTreeMap, fmt, net::IpAddr};

use portdrift_model::{Family, Port, PortRef};

use crate::{
    UnresolvedProbe,
    object::{Labels, Operator, PodObject, PodTerm, Required, SpreadConstraint, Toleration},
    requests::requests,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Requirements {
    pub host_network: bool,
    pub ports: Vec<HostPort>,
    /// The ports that its containers declare, and their names.
    pub container_ports: Vec<(Port, String)>,
    /// The name of its first container, if a sidecar declares a host port.
    pub main_container: Box<str>,
    /// A container may write NAT rules in the pod's network.
    pub may_forward: bool,
    /// Its runtime may give it a network stack of its own, as gVisor and Kata do.
    pub has_runtime_class: bool,
    /// A container has a readiness or startup probe.
    pub has_readiness_probe: bool,
    pub unresolved_probes: Box<[UnresolvedProbe]>,
    pub requests: BTreeMap<String, u64>,
    pub priority: i32,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    pub spread: Vec<SpreadConstraint>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub gates: Vec<String>,
    /// Set when it is not `default-scheduler`.
    pub scheduler_name: Option<String>,
    pub has_volumes: bool,
    pub has_device_claims: bool,
    /// A ResourceClaim gives it CPU or memory, which `requests` may leave out.
    pub claims_node_resources: bool,
    /// What it asks that the model of the scheduler cannot judge, in words.
    pub unmodelled: Vec<String>,
    pub termination_seconds: i64,
}

/// A host port as a pod declares it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub port: Port,
    /// As typed: the API does not validate it, and the scheduler compares it as text.
    pub host_ip: String,
    pub container_port: u16,
    /// The name of the container that declares it.
    pub container: Box<str>,
    pub of_sidecar: bool,
}

impl HostPort {
    fn scheduler_ip(&self) -> &str {
        if self.host_ip.is_empty() { "0.0.0.0" } else { &self.host_ip }
    }

    /// The scheduler's rule, in which `::` is no wildcard.
    pub fn conflicts(&self, other: &Self) -> bool {
        let (mine, theirs) = (self.scheduler_ip(), other.scheduler_ip());
        self.port == other.port && (mine == theirs || mine == "0.0.0.0" || theirs == "0.0.0.0")
    }

    /// The address of `family` that the kernel is asked to serve it on.
    pub fn address(&self, family: Family) -> Option<IpAddr> {
        if self.host_ip.is_empty() {
            return Some(family.wildcard());
        }
        self.host_ip.parse().ok().filter(|&address| Family::of(address) == family)
    }

    pub fn reference(&self) -> PortRef {
        PortRef { number: self.port.number, protocol: self.port.protocol, address: self.scheduler_ip().to_owned() }
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scheduler_ip() {
            "0.0.0.0" => write!(f, "{}", self.port),
            address => write!(f, "{} on {address}", self.port),
        }
    }
}

impl Requirements {
    /// How much of a node's `resource` the pod takes. It takes one of `pods`.
    pub fn takes(&self, resource: &str) -> u64 {
        if resource == "pods" { 1 } else { self.requests.get(resource).copied().unwrap_or(0) }
    }

    /// Applies the API server's defaults too, so a template gives what its pods will.
    pub fn of(pod: &PodObject) -> Self {
        let (spec, labels) = (&pod.spec, &pod.metadata.labels);
        let mut spread = spec.topology_spread_constraints.clone();
        spread.retain(|constraint| constraint.when_unsatisfiable != "ScheduleAnyway");
        for constraint in &mut spread {
            if let Some(selector) = &mut constraint.label_selector {
                selector.narrow(&constraint.match_label_keys, Operator::In, labels);
            }
        }
        let containers = || spec.containers.iter().chain(&spec.init_containers);
        let declared = containers().flat_map(|container| &container.ports);
        let ports = host_ports(pod);
        let main_container = spec.containers.first().filter(|_| ports.iter().any(|it| it.of_sidecar));
        Self {
            main_container: main_container.map(|it| it.name.as_str().into()).unwrap_or_default(),
            has_readiness_probe: containers().any(|it| it.readiness_probe.is_some() || it.startup_probe.is_some()),
            unresolved_probes: UnresolvedProbe::all_of(spec),
            container_ports: declared
                .map(|it| (Port { number: it.container_port, protocol: it.protocol }, it.name.clone()))
                .collect(),
            may_forward: containers().any(|it| it.security_context.as_ref().is_some_and(|it| it.administers_network())),
            has_runtime_class: spec.runtime_class_name.is_some(),
            host_network: spec.host_network,
            ports,
            requests: requests(pod),
            priority: spec.priority,
            node_selector: spec.node_selector.clone(),
            tolerations: spec.tolerations.clone(),
            spread,
            affinity: pod_terms(spec.affinity.pod_affinity.as_ref(), labels),
            anti_affinity: pod_terms(spec.affinity.pod_anti_affinity.as_ref(), labels),
            gates: spec.scheduling_gates.iter().map(|gate| gate.name.clone()).collect(),
            scheduler_name: Some(&spec.scheduler_name)
                .filter(|name| !matches!(name.as_str(), "" | "default-scheduler"))
                .cloned(),
            has_volumes: spec.volumes.iter().any(|volume| volume.persistent_volume_claim.is_some()),
            has_device_claims: !spec.resource_claims.is_empty(),
            claims_node_resources: !pod.status.node_allocatable_resource_claim_statuses.is_empty(),
            unmodelled: unmodelled(pod),
            termination_seconds: spec.termination_grace_period_seconds.unwrap_or(30),
        }
    }
}

fn pod_terms(affinity: Option<&Required<Vec<PodTerm>>>, labels: &Labels) -> Vec<PodTerm> {
    let mut terms = affinity.and_then(|affinity| affinity.required.clone()).unwrap_or_default();
    for term in &mut terms {
        if let Some(selector) = &mut term.label_selector {
            selector.narrow(&term.match_label_keys, Operator::In, labels);
            selector.narrow(&term.mismatch_label_keys, Operator::NotIn, labels);
        }
    }
    terms
}

fn host_ports(pod: &PodObject) -> Vec<HostPort> {
    let sidecars = pod.spec.init_containers.iter().filter(|container| container.is_sidecar());
    let containers = pod.spec.containers.iter().map(|container| (container, false));
    containers
        .chain(sidecars.map(|container| (container, true)))
        .flat_map(|(container, of_sidecar)| {
            container.ports.iter().map(move |declared| (container, declared, of_sidecar))
        })
        .filter_map(|(container, declared, of_sidecar)| {
            let copied = pod.spec.host_network && declared.host_port == 0;
            let number = if copied { declared.container_port } else { declared.host_port };
            (number != 0).then(|| HostPort {
                port: Port { number, protocol: declared.protocol },
                host_ip: declared.host_ip.clone(),
                container_port: declared.container_port,
                container: container.name.as_str().into(),
                of_sidecar,
            })
        })
        .collect()
}

fn unmodelled(pod: &PodObject) -> Vec<String> {
    // Whether the scheduler obeys `Gt` and `Lt` depends on a feature gate, which cannot be seen.
    let tolerations = (pod.spec.tolerations.iter())
        .filter(|toleration| !matches!(toleration.operator.as_str(), "" | "Equal" | "Exists"))
        .map(|toleration| format!("the operator {} in the toleration of {}", toleration.operator, toleration.key));
    pod.spec.unknown.0.iter().map(|name| format!("the field spec.{name}")).chain(tolerations).collect()
}
