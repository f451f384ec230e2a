//! What each of the four views says of one node's ports.

use std::{borrow::Cow, collections::BTreeMap, net::IpAddr};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, HostPort, Node, Pod, Service, object::ObjectKind};
use portdrift_model::{
    Family, Mapping, Port, PortMapping, Sandbox, Socket, View,
    drift::Gap,
    ports::{Exposed, HolderKind},
};

use super::{
    exposure::{Exposure, is_node_local},
    owner::Owner,
};
use crate::{
    coverage::api_objects::{all_current, cache_is_live},
    coverage::reports::read_node,
    coverage::unknown::{Hole, Partial, Read, Subjects},
    node::NodeView,
    scheduler::probe::{Ghost, Probes},
};

const VIEWS: [View; 4] = [View::Api, View::Scheduler, View::Runtime, View::Kernel];

/// One view's word that a port is held.
#[derive(Clone, Copy)]
pub(crate) enum PortClaim<'a> {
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

/// A node's rules and its report can take this long to follow a pod.
pub(super) const SETTLING_TIME: SignedDuration = SignedDuration::from_secs(60);

pub(crate) struct NodeClaims<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Node,
    pub view: Read<NodeView<'a>>,
    /// Those on the wanted ports.
    mappings: Vec<Cow<'a, Mapping>>,
    /// What the node's lists of sockets and rules may lack.
    kernel_holes: Vec<Hole>,
    /// The same for its sandboxes.
    runtime_holes: Vec<Hole>,
    wanted: Wanted<'a>,
}

impl<'a> NodeClaims<'a> {
    pub fn of(cluster: &'a Cluster, node: &'a Node, wanted: Wanted<'a>, now: Timestamp) -> Self {
        Self::of_read(cluster, node, read_node(cluster, node, now), wanted)
    }

    pub fn of_read(cluster: &'a Cluster, node: &'a Node, view: Read<NodeView<'a>>, wanted: Wanted<'a>) -> Self {
        match view {
            Ok(view) => Self::of_view(&view, wanted),
            Err(gap) => {
                let kernel_holes = vec![(Subjects::All, gap.clone())];
                let runtime_holes = kernel_holes.clone();
                Self { cluster, node, view: Err(gap), mappings: Vec::new(), kernel_holes, runtime_holes, wanted }
            }
        }
    }

    pub fn of_view(view: &NodeView<'a>, wanted: Wanted<'a>) -> Self {
        let (mappings, mut kernel_holes) = view.all_mappings(wanted.port, wanted.node_ports).into_parts();
        kernel_holes.extend(view.all_sockets().into_parts().1);
        let (_, runtime_holes) = view.all_sandbox_ports().into_parts();
        Self {
            cluster: view.cluster,
            node: view.node,
            view: Ok(view.clone()),
            mappings,
            kernel_holes,
            runtime_holes,
            wanted,
        }
    }

    pub fn by_port_with_kernel_gaps(&self) -> Partial<BTreeMap<Port, Vec<PortClaim<'_>>>> {
        Partial::new(self.by_port(), self.kernel_holes.clone())
    }

    /// The claims on each port, in the order of the views. `unread_views` tells which may be missing.
    pub fn by_port(&self) -> BTreeMap<Port, Vec<PortClaim<'_>>> {
        let (mut claims, cluster) = (BTreeMap::<_, Vec<_>>::new(), self.cluster);
        let mut add = |port, claim| {
            if (self.wanted.port)(port) {
                claims.entry(port).or_default().push(claim);
            }
        };
        for pod in cluster.pods.active_on(&self.node.name).filter(|_| cluster.has_api) {
            pod.requirements.ports.iter().for_each(|declared| add(declared.port, PortClaim::Declared(pod, declared)));
        }
        for service in cluster.services.values().take_while(|_| self.wanted.node_ports) {
            service.allocated_ports().for_each(|port| add(port, PortClaim::NodePort(service)));
        }
        for ghost in self.wanted.probes.into_iter().flat_map(Probes::values).flat_map(|result| &result.ghosts) {
            if let Ghost::Port { node, port } = ghost
                && *node == self.node.name
            {
                add(*port, PortClaim::Ghost);
            }
        }
        if let Ok(view) = &self.view {
            for (sandbox, asked) in view.all_sandbox_ports().into_evidence() {
                add(asked.port, PortClaim::Sandbox(view, sandbox, asked));
            }
            view.all_sockets()
                .into_evidence()
                .iter()
                .for_each(|socket| add(socket.port, PortClaim::Socket(view, socket)));
            self.mappings.iter().for_each(|mapping| add(mapping.port, PortClaim::Mapping(view, mapping)));
        }
        claims
    }

    /// What keeps `view` from being known on `port`, or with `None` on some port.
    fn gap_in(&self, view: View, port: Option<Port>) -> Option<Gap> {
        let hides = |(subjects, _): &&Hole| port.is_none_or(|port| subjects.cover(port));
        let first = |holes: &[Hole]| holes.iter().find(hides).map(|(_, gap)| gap.clone());
        cache_is_live(self.cluster).err().or_else(|| match view {
            View::Api => all_current(self.cluster, &[ObjectKind::Pod, ObjectKind::Service]).err(),
            View::Scheduler => all_current(self.cluster, &[ObjectKind::Pod]).err(),
            View::Runtime => first(&self.runtime_holes),
            View::Kernel => first(&self.kernel_holes),
        })
    }

    /// The views that may have a holder of `port` which is not listed.
    pub fn unread_views(&self, port: Port) -> Vec<View> {
        VIEWS.into_iter().filter(|view| self.gap_in(*view, Some(port)).is_some()).collect()
    }

    /// What keeps some socket, rule or sandbox of the node from being known.
    pub fn gap(&self) -> Option<Gap> {
        self.gap_in(View::Kernel, None).or_else(|| self.gap_in(View::Runtime, None))
    }

    /// Whether every socket, rule and sandbox of the node is known.
    pub fn is_read(&self) -> bool {
        self.gap().is_none()
    }

    /// The same for those on `port`.
    pub fn knows(&self, port: Port) -> bool {
        [View::Kernel, View::Runtime].into_iter().all(|view| self.gap_in(view, Some(port)).is_none())
    }

    /// Whether a holder of this kind would be listed, were it on `port`.
    pub fn would_see(&self, kind: HolderKind, port: Port) -> bool {
        let (Ok(view), Ok(())) = (&self.view, cache_is_live(self.cluster)) else { return false };
        let sockets = view.sockets(port).is_ok();
        let rules = view.datapaths_read().is_ok() && !view.leaves_out(port);
        // Only the runtime tells whose a pod's rule is.
        let runtime = || self.gap_in(View::Runtime, Some(port)).is_none();
        match kind {
            HolderKind::Process => sockets,
            HolderKind::Service | HolderKind::Rule => rules,
            HolderKind::LeakedRule => rules && runtime(),
            HolderKind::Pod | HolderKind::Unknown => sockets && rules && runtime(),
        }
    }

    /// Whether the node's report shows what has become of `claims` in the kernel.
    pub fn shows_outcome(&self, port: Port, claims: &[PortClaim<'_>]) -> bool {
        let (Ok(view), Ok(())) = (&self.view, cache_is_live(self.cluster)) else { return false };
        if claims.iter().any(|claim| claim.is_in_kernel()) {
            return true;
        }
        let has_settled = |claim: &PortClaim<'_>| match claim {
            // Its rule may be newer than the report, or be kept by a proxy that is not read.
            PortClaim::NodePort(_) => false,
            PortClaim::Declared(pod, _) => view.now.duration_since(pod.since.max(pod.ready_changed)) >= SETTLING_TIME,
            _ => true,
        };
        claims.iter().all(has_settled) && self.gap_in(View::Kernel, Some(port)).is_none()
    }

    /// The addresses of `claims`, each with its exposure: the kernel's, or failing that those that are asked for.
    pub fn bindings(&self, port: Port, claims: &[PortClaim<'_>]) -> BTreeMap<IpAddr, Exposed> {
        let in_kernel = claims.iter().any(|claim| claim.is_in_kernel());
        let shows_outcome = self.shows_outcome(port, claims);
        let mut bindings = BTreeMap::new();
        for claim in claims.iter().filter(|claim| claim.is_in_kernel() == in_kernel) {
            let Some(address) = claim.address() else { continue };
            let exposed = match claim.exposure() {
                _ if is_node_local(address) => Exposed::No,
                _ if !shows_outcome => Exposed::Unknown,
                Some(exposure) => exposure.exposed(),
                None => Exposed::No,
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

impl<'a> PortClaim<'a> {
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
