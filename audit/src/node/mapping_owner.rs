//! Whose each of a node's mappings is.

use portdrift_cluster::{Pod, Query, Service, object::ObjectKind};
use portdrift_model::{Datapath, Mapping, Origin, Sandbox, SandboxHint, SourceName, drift::Gap};

use super::view::NodeView;
use crate::{coverage::unknown::Read, findings::candidate::Party};

/// Who a mapping serves.
#[derive(Clone, Copy, Debug)]
pub(crate) enum MappingOwner<'a> {
    Pod(&'a Pod),
    /// A sandbox that runs, for a pod that the API server does not know.
    Sandbox(&'a Sandbox),
    /// A pod that was just deleted, and has time left to stop.
    Leaving,
    /// Nobody: its pod is gone.
    Leaked,
    /// A Service, if the API server knows it.
    Service(Option<&'a Service>),
    /// Something outside Kubernetes.
    Foreign,
}

impl<'a> MappingOwner<'a> {
    pub fn pod(self) -> Option<&'a Pod> {
        if let Self::Pod(pod) = self { Some(pod) } else { None }
    }

    pub fn is_pod(self, pod: &Pod) -> bool {
        self.pod().is_some_and(|owner| owner.uid == pod.uid)
    }

    pub fn party(self) -> Option<Party<'a>> {
        match self {
            Self::Pod(pod) => Some(Party::Pod(pod)),
            Self::Sandbox(sandbox) => Some(Party::Sandbox(sandbox)),
            Self::Service(service) => service.map(Party::Service),
            Self::Leaving | Self::Leaked | Self::Foreign => None,
        }
    }

    /// Reads the owner again, unless it is among the node's pods.
    pub fn query(self) -> Option<Query> {
        let Self::Service(Some(service)) = self else { return None };
        Some(Query::object(ObjectKind::Service, &service.namespace, &service.name))
    }
}

impl<'a> NodeView<'a> {
    pub fn mapping_owner(&self, mapping: &Mapping) -> Read<MappingOwner<'a>> {
        let service = |named: &Option<String>, ports: fn(&Service) -> &Vec<_>| match named {
            Some(name) => self.cluster.services.get(name),
            None => self.cluster.services.values().find(|service| ports(service).contains(&mapping.port)),
        };
        Ok(match &mapping.origin {
            Origin::HostPort(hint) => return self.host_port_owner(mapping, hint),
            Origin::NodePort { service: None } => {
                MappingOwner::Service(self.cluster.service_of_node_port(mapping.port))
            }
            Origin::NodePort { service: named } => MappingOwner::Service(service(named, |it| &it.node_ports)),
            Origin::ExternalIp { service: named } => MappingOwner::Service(service(named, |it| &it.external_ports)),
            Origin::Other { .. } => MappingOwner::Foreign,
        })
    }

    /// Cilium lists a loopback `hostIP` as a wildcard, and an agent that lacks the sandbox reports it so.
    pub fn is_for_loopback_only(&self, mapping: &Mapping) -> bool {
        if mapping.datapath != Datapath::Cilium || !mapping.address.is_unspecified() {
            return false;
        }
        let Ok(MappingOwner::Pod(pod)) = self.mapping_owner(mapping) else { return false };
        let declared = pod.served_ports().filter(|declared| declared.port == mapping.port);
        let addresses: Vec<_> = declared.filter_map(|declared| declared.address(mapping.family())).collect();
        addresses.iter().any(|it| it.is_loopback()) && !addresses.contains(&mapping.address)
    }

    fn host_port_owner(&self, mapping: &Mapping, hint: &SandboxHint) -> Read<MappingOwner<'a>> {
        if let Some(sandbox) = self.hinted_sandbox(mapping, hint) {
            // A rule that names only the pod may be that of its earlier sandbox, which had another address.
            let is_in_doubt = hint.sandbox.is_none()
                && self.sandbox_read(sandbox).is_err()
                && mapping.target.is_some_and(|to| self.pod_at(to.ip()).is_none_or(|pod| !pod.has_uid(&sandbox.uid)));
            return match self.pod_with_uid(&sandbox.uid) {
                _ if is_in_doubt => Err(self.unknown_owner_gap(mapping)),
                Some(pod) => Ok(MappingOwner::Pod(pod)),
                None if self.cluster.pods.is_departing(&sandbox.uid, self.now) => Ok(MappingOwner::Leaving),
                None => Ok(MappingOwner::Sandbox(sandbox)),
            };
        }
        let names_sandbox = hint.sandbox.is_some() || hint.sandbox_hash.is_some();
        let runtime_disowns = names_sandbox && self.knows_sandboxes;
        let is_for = |pod: &&Pod| {
            let addresses = self.addresses_of(pod);
            pod.declares(mapping.port)
                && !pod.requirements.host_network
                && hint.pod_uid.as_deref().is_none_or(|uid| pod.has_uid(uid))
                && (addresses.is_empty() || mapping.target.is_none_or(|target| addresses.contains(&target.ip())))
                // A sandbox is not ready while it is set up or torn down.
                && (!runtime_disowns || pod.is_leaving(self.now) || self.listed_sandbox_of(pod).is_none())
        };
        let is_leaving = || match (&hint.pod_uid, mapping.target) {
            (Some(uid), _) => self.cluster.pods.is_departing(uid, self.now),
            (None, Some(target)) => !runtime_disowns && self.cluster.pods.is_departing_from(target.ip(), self.now),
            (None, None) => false,
        };
        // A pod that was deleted by force runs on while its runtime hangs, so the API server's word is not enough then.
        let api_disowns = || {
            self.cluster.has_api && self.cluster.missing(ObjectKind::Pod).is_none() && self.runtime_answers().is_ok()
        };
        let owner = if let Some(pod) = self.pods().find(is_for) {
            Some(MappingOwner::Pod(pod))
        } else if is_leaving() {
            Some(MappingOwner::Leaving)
        } else if !self.is_pod_network(mapping, hint) {
            self.scan.cni.is_some().then_some(MappingOwner::Foreign)
        } else {
            (runtime_disowns || api_disowns()).then_some(MappingOwner::Leaked)
        };
        owner.ok_or_else(|| self.unknown_owner_gap(mapping))
    }

    fn unknown_owner_gap(&self, mapping: &Mapping) -> Gap {
        let port = mapping.port;
        let reason = format!(
            "cannot tell whether the pod of the rule for {port} still exists, because the runtime was not read"
        );
        self.gap(SourceName::Runtime, &reason)
    }

    fn hinted_sandbox(&self, mapping: &Mapping, hint: &SandboxHint) -> Option<&'a Sandbox> {
        let reaches = |sandbox: &Sandbox| {
            sandbox.addresses.is_empty() || mapping.target.is_none_or(|target| sandbox.addresses.contains(&target.ip()))
        };
        let mut sandboxes = self.scan.sandboxes.iter();
        match (&hint.sandbox, &hint.pod_uid, &hint.pod) {
            (Some(id), ..) => self.index.sandboxes_by_id.get(id.as_str()).copied(),
            (None, Some(uid), _) => sandboxes.find(|it| **uid == *it.uid && reaches(it)),
            (None, None, Some(pod)) => {
                sandboxes.find(|it| pod.split_once('/') == Some((&*it.namespace, &*it.name)) && reaches(it))
            }
            (None, None, None) => None,
        }
    }

    /// Podman and nerdctl write the same rules for containers that are none of the kubelet's.
    fn is_pod_network(&self, mapping: &Mapping, hint: &SandboxHint) -> bool {
        let Some(network) = &hint.network else {
            // nerdctl puts its namespace before the id, where the kubelet's runtimes give the bare id.
            return hint.sandbox.as_ref().is_none_or(|id| !id.contains('-'));
        };
        let serves_a_pod = |other: &Mapping| {
            matches!(&other.origin, Origin::HostPort(theirs) if theirs.network == hint.network)
                && other.target.and_then(|target| self.pod_at(target.ip())).is_some()
        };
        self.scan.cni.as_ref().is_some_and(|cni| cni.name == *network)
            || mapping
                .target
                .is_some_and(|target| self.node.pod_ranges.iter().any(|range| range.contains(&target.ip())))
            || self.scan.mappings.iter().any(serves_a_pod)
    }
}

/// Such as `iptables-nft nat/CNI-HOSTPORT-DNAT sends 0.0.0.0:80/TCP to 10.78.1.4:8080`.
pub(crate) fn describe_mapping(mapping: &Mapping) -> String {
    let to = match (&mapping.origin, mapping.target) {
        (Origin::NodePort { service } | Origin::ExternalIp { service }, _) => {
            service.as_ref().map_or_else(|| "a Service".to_owned(), |name| format!("Service {name}"))
        }
        (_, Some(target)) => target.to_string(),
        (_, None) => "a backend that it does not name".to_owned(),
    };
    let from = std::net::SocketAddr::new(mapping.address, mapping.port.number);
    let unreached = if mapping.prerouting.or(mapping.output).is_none() { ", but no packet reaches it" } else { "" };
    format!("{} {} sends {from}/{} to {to}{unreached}", mapping.datapath, mapping.location, mapping.port.protocol)
}
