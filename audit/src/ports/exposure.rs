//! Whether a node lets traffic from outside in to a socket or rule. What happens behind it is `reach`'s question.

use std::net::IpAddr;

use portdrift_model::{Cause, Extent, Family, Mapping, Port, Socket, SocketState, drift::Gap, ports::Exposed};

use crate::{
    node_view::NodeView,
    reach::{entrances, mildest_block},
};

/// The most open is first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exposure {
    Open,
    /// It is bound to an outside address, and the agent's release reads no firewall.
    FirewallNotReported,
    Undecided(Gap),
    /// A UDP socket in the ephemeral range.
    MaybeClient,
    Closed,
}

/// No other machine can connect to such an address.
pub(crate) fn is_node_local(address: IpAddr) -> bool {
    address.is_loopback() || matches!(address, IpAddr::V4(address) if address.is_link_local())
}

impl Exposure {
    pub fn of_socket(view: &NodeView<'_>, socket: &Socket) -> Self {
        if socket.state != SocketState::Listening || socket.device.as_deref() == Some("lo") {
            return Self::Closed;
        }
        if view.is_client(socket) && !is_node_local(socket.address) {
            return Self::MaybeClient;
        }
        let own = Self::at(view, socket.address, socket.port);
        if socket.dual_stack { own.min(Self::at(view, Family::IPv4.wildcard(), socket.port)) } else { own }
    }

    pub fn of_mapping<'a>(view: &NodeView<'a>, mapping: &'a Mapping) -> Self {
        if mapping.prerouting.is_none() || view.is_for_loopback_only(mapping) {
            return Self::Closed;
        }
        Self::at(view, mapping.address, mapping.port)
    }

    fn at(view: &NodeView<'_>, address: IpAddr, port: Port) -> Self {
        let paths = match view.paths() {
            _ if is_node_local(address) => return Self::Closed,
            Err(_) if view.scan.paths.is_none() => return Self::FirewallNotReported,
            Err(gap) => return Self::Undecided(gap),
            Ok(paths) => paths,
        };
        let entrances = entrances(paths, address);
        if entrances.is_empty() && !paths.addresses.is_empty() {
            return Self::Closed;
        }
        // kube-proxy's own blocks go as soon as a pod starts.
        let block = mildest_block(paths, &entrances, port)
            .filter(|block| !matches!(block.cause, Cause::NoEndpoint | Cause::NoLocalEndpoint));
        match block.map(|block| (block, block.extent)) {
            None | Some((_, Extent::Some)) => Self::Open,
            Some((_, Extent::Everyone)) => Self::Closed,
            Some((block, Extent::Unknown)) => Self::Undecided(view.undecided_gap(block)),
        }
    }

    pub fn exposed(&self) -> Exposed {
        match self {
            Self::Open => Exposed::Yes,
            Self::FirewallNotReported | Self::Undecided(_) | Self::MaybeClient => Exposed::Unknown,
            Self::Closed => Exposed::No,
        }
    }
}
