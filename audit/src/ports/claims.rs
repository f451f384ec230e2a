//! What each of the four views says of one node's ports.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, HostPort, Node, Pod, Service};
use portdrift_model::{
    Family, Mapping, Origin, Port, PortMapping, Sandbox, Socket, SourceName,
    ports::{Exposed, HolderKind},
};

use super::{
    exposure::{Exposure, is_node_local},
    owner::Owner,
};
use crate::{
    coverage::read_node,
    node_view::NodeView,
    probe::{Ghost, Probes},
};

/// One view's word that a port is held.
#[derive(Clone, Copy)]
pub(crate) enum Claim<'a> {
    Declared(&'a Pod, &'a HostPort),
    NodePort(&'a Service),
    Ghost,
    Sandbox(&'a NodeView<'a>, &'a Sandbox, &'a PortMapping),
    Socket(&'a NodeView<'a>, &'a Socket),
    Mapping(&'a NodeView<'a>, &'a Mapping),
}

/// Which claims to list.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub port: &'a dyn Fn(Port) -> bool,
    /// They are the same on every node, and can be most of its ports.
    pub node_ports: bool,
    pub probes: Option<&'a Probes>,
}

impl<'a> Wanted<'a> {
    pub fn ports(port: &'a dyn Fn(Port) -> bool) -> Self {
        Self { port, node_ports: true, probes: None }
    }
}

pub(crate) struct NodeClaims<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Node,
    /// `None` when the node has no usable report.
    pub view: Option<&'a NodeView<'a>>,
    wanted: Wanted<'a>,
}

/// Gives `read` the claims on `node`, with the wanted NodePorts of its report unpacked.
pub(crate) fn with_claims<T>(
    cluster: &Cluster,
    node: &Node,
    wanted: Wanted<'_>,
    now: Timestamp,
    read: impl FnOnce(&NodeClaims<'_>) -> T,
) -> T {
    let Ok(view) = read_node(cluster, node, now) else { return read(&NodeClaims::new(cluster, node, None, wanted)) };
    let scan = view.scan.unpacked(wanted.port);
    read(&NodeClaims::new(cluster, node, Some(&NodeView { scan: &scan, ..view }), wanted))
}

impl<'a> NodeClaims<'a> {
    pub fn new(cluster: &'a Cluster, node: &'a Node, view: Option<&'a NodeView<'a>>, wanted: Wanted<'a>) -> Self {
        Self { cluster, node, view, wanted }
    }

    /// The claims on each port, in the order of the views.
    pub fn by_port(&self) -> BTreeMap<Port, Vec<Claim<'_>>> {
        let (mut claims, cluster) = (BTreeMap::<_, Vec<_>>::new(), self.cluster);
        let mut add = |port, claim| {
            if (self.wanted.port)(port) {
                claims.entry(port).or_default().push(claim);
            }
        };
        for pod in cluster.pods.active_on(&self.node.name).filter(|_| cluster.has_api) {
            pod.requirements.ports.iter().for_each(|declared| add(declared.port, Claim::Declared(pod, declared)));
        }
        for service in cluster.services.values().take_while(|_| self.wanted.node_ports) {
            service.node_ports.iter().for_each(|port| add(*port, Claim::NodePort(service)));
        }
        for ghost in self.wanted.probes.into_iter().flat_map(Probes::values).flat_map(|result| &result.ghosts) {
            if let Ghost::Port { node, port } = ghost
                && *node == self.node.name
            {
                add(*port, Claim::Ghost);
            }
        }
        if let Some(view) = self.view {
            for sandbox in &view.scan.sandboxes {
                sandbox.ports.iter().for_each(|asked| add(asked.port, Claim::Sandbox(view, sandbox, asked)));
            }
            view.scan.listeners.iter().for_each(|socket| add(socket.port, Claim::Socket(view, socket)));
            let mappings = view
                .scan
                .mappings
                .iter()
                .filter(|it| self.wanted.node_ports || !matches!(it.origin, Origin::NodePort { .. }));
            mappings.for_each(|mapping| add(mapping.port, Claim::Mapping(view, mapping)));
        }
        claims
    }

    /// Whether every socket and rule of the node is known.
    pub fn is_read(&self) -> bool {
        // No report lists port 0, so it is known only when all are.
        self.knows(Port::tcp(0)) && self.view.is_some_and(|view| view.scan.read(SourceName::Sockets))
    }

    /// Whether every socket and rule on `port` is known.
    pub fn knows(&self, port: Port) -> bool {
        self.view.is_some_and(|view| view.sockets_read(port).is_ok() && view.mappings_read(port).is_ok())
    }

    /// Whether a holder of this kind would be listed, were it on `port`.
    pub fn would_see(&self, kind: HolderKind, port: Port) -> bool {
        let Some(view) = self.view.filter(|view| view.port_read(port).is_ok()) else { return false };
        let (sockets, rules) = (view.sockets_read(port).is_ok(), view.datapaths_read().is_ok());
        match kind {
            HolderKind::Process => sockets,
            HolderKind::Service | HolderKind::Rule | HolderKind::LeakedRule => rules,
            HolderKind::Pod | HolderKind::Unknown => sockets && rules,
        }
    }

    /// The addresses of `claims`, each with its exposure: the kernel's, or failing that those that are asked for.
    pub fn bindings(&self, port: Port, claims: &[Claim<'_>]) -> BTreeMap<IpAddr, Exposed> {
        let in_kernel = claims.iter().any(|claim| claim.is_in_kernel());
        let mut bindings = BTreeMap::new();
        for claim in claims.iter().filter(|claim| claim.is_in_kernel() == in_kernel) {
            let Some(address) = claim.address() else { continue };
            let exposed = match claim.exposure() {
                Some(exposure) => exposure.exposed(),
                None if is_node_local(address) || self.knows(port) => Exposed::No,
                None => Exposed::Unknown,
            };
            bindings.entry(address).and_modify(|known| *known = exposed.min(*known)).or_insert(exposed);
        }
        bindings
    }
}

/// That of the most open address.
pub(crate) fn most_open(bindings: &BTreeMap<IpAddr, Exposed>) -> Exposed {
    bindings.values().copied().min().unwrap_or(Exposed::No)
}

impl<'a> Claim<'a> {
    pub fn owner(self) -> Owner<'a> {
        match self {
            Self::Declared(pod, _) => Owner::Pod(pod),
            Self::NodePort(service) => Owner::Service(service),
            Self::Ghost => Owner::Ghost,
            Self::Sandbox(view, sandbox, _) => Owner::of_sandbox(view, sandbox),
            Self::Socket(view, socket) => Owner::of_socket(view, socket),
            Self::Mapping(view, mapping) => Owner::of_mapping(view, mapping),
        }
    }

    pub fn is_in_kernel(self) -> bool {
        matches!(self, Self::Socket(..) | Self::Mapping(..))
    }

    pub fn is_declared(self) -> bool {
        matches!(self, Self::Declared(..) | Self::NodePort(_))
    }

    pub fn address(self) -> Option<IpAddr> {
        let any = Family::IPv4.wildcard();
        Some(match self {
            Self::Declared(_, declared) => declared.host_ip.parse().unwrap_or(any),
            Self::NodePort(_) => any,
            Self::Ghost => return None,
            Self::Sandbox(_, _, asked) => asked.address.unwrap_or(any),
            Self::Socket(_, socket) => socket.address,
            Self::Mapping(_, mapping) => mapping.address,
        })
    }

    /// `None` outside the kernel.
    pub fn exposure(self) -> Option<Exposure> {
        match self {
            Self::Socket(view, socket) => Some(Exposure::of_socket(view, socket)),
            Self::Mapping(view, mapping) => Some(Exposure::of_mapping(view, mapping)),
            _ => None,
        }
    }
}
