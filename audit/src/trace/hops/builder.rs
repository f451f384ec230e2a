//! What is known of one connection while its way is told.

use std::cell::OnceCell;

use portdrift_model::{
    Datapath, Family, Finding, Kind, Mapping, Origin,
    trace::{Hop, HopState},
};

use crate::{
    node::{MappingOwner, NodeView},
    remedy::Remedy,
    trace::{
        connection::Connection,
        legs::{atlas::Atlas, path::Path},
    },
};

/// How a way ends.
#[derive(Clone)]
pub(crate) struct End {
    pub state: HopState,
    /// What follows the destination in the conclusion.
    pub words: String,
    /// The cause alone.
    pub detail: String,
    pub remedy: String,
    /// Only some of a Service's endpoints are dead.
    pub is_partial: bool,
}

impl End {
    pub fn of(hop: &Hop, remedy: Remedy) -> Self {
        let words = if hop.state == HopState::Broken { "does not answer" } else { "cannot be checked" };
        let (state, detail) = (hop.state, hop.detail.clone());
        Self { state, words: format!("{words}: {detail}"), detail, remedy: remedy.text(), is_partial: false }
    }

    pub fn delivered(receivers: &str) -> Self {
        let (detail, remedy) = Default::default();
        Self { state: HopState::Ok, words: format!("is delivered to {receivers}"), detail, remedy, is_partial: false }
    }
}

/// Some hops, and the end if one of them ends the way.
pub(crate) type Told = (Vec<Hop>, Option<End>);

/// How far a connection is followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Until it leaves its node.
    Node,
    Cluster,
}

pub(crate) struct HopBuilder<'t, 'a> {
    /// That of the connection's own node.
    pub view: &'t NodeView<'a>,
    pub connection: &'t Connection,
    pub path: Path<'t, 'a>,
    pub atlas: &'t Atlas<'a>,
    pub reach: Reach,
    /// What the rules say of this port. They know why a hostPort has no rule, or another's.
    pub findings: Vec<Finding>,
    /// It is the same for every leg.
    pub translation: OnceCell<Told>,
}

impl HopBuilder<'_, '_> {
    pub fn finding(&self, kinds: &[Kind]) -> Option<Finding> {
        let family = Family::of(self.connection.address);
        let is_of_family = |finding: &&Finding| {
            let address = finding.port.as_ref().and_then(|port| port.address.parse().ok());
            // A wildcard may stand for both families.
            address.is_none_or(|address| Family::of(address) == family || self.path.mapping.is_none())
        };
        self.findings.iter().filter(is_of_family).find(|finding| kinds.contains(&finding.kind)).cloned()
    }

    /// The finding that another process has the socket of the pod that the port is meant for.
    pub fn squatter(&self) -> Option<Finding> {
        self.finding(&[Kind::PortSquatted]).filter(|_| self.path.mapping.is_none())
    }

    /// The finding that names who else wants the port, and does not get this connection.
    pub fn loser(&self) -> Option<Finding> {
        match self.is_diverted() {
            true => self.finding(&[Kind::PortBlocked]),
            false => self.finding(&[Kind::PortClaimedTwice, Kind::ListenerShadowed]),
        }
    }

    /// The port has a mapping, and the connection goes past it to the node's own listener.
    pub fn is_diverted(&self) -> bool {
        let Path { mapping, block, targets, .. } = &self.path;
        let server = self.connection.server();
        // A Service's endpoint can be that very listener.
        let is_passed = mapping.is_some_and(|mapping| mapping.target.is_some_and(|target| target != server));
        is_passed && block.is_none() && *targets == [server] && self.has_listener()
    }

    pub fn has_listener(&self) -> bool {
        self.connection.is_to_node()
            && self
                .view
                .sockets_in_part(self.connection.port)
                .into_evidence()
                .listener(self.connection.address)
                .is_some()
    }

    pub fn is_cilium(&self) -> bool {
        self.path.mapping.is_some_and(|mapping| mapping.datapath == Datapath::Cilium)
    }

    pub fn receiver(&self, mapping: &Mapping) -> String {
        match (self.view.mapping_owner(mapping), &mapping.origin) {
            (Ok(MappingOwner::Pod(pod)), _) => pod.to_string(),
            (Ok(MappingOwner::Service(Some(service))), _) => format!("Service {}/{}", service.namespace, service.name),
            (_, Origin::NodePort { service } | Origin::ExternalIp { service }) => {
                service.as_ref().map_or_else(|| "a Service".to_owned(), |name| format!("Service {name}"))
            }
            _ => mapping.target.map_or_else(|| "a backend".to_owned(), |target| target.to_string()),
        }
    }
}
