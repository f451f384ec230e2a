//! Whether a node lets traffic from outside in to a socket or rule. What happens behind it is a trace's question.

use std::net::IpAddr;

use portdrift_model::{Block, Cause, Extent, Family, Mapping, Port, Socket, SocketState, drift::Gap, ports::Exposed};

use crate::{coverage::unknown::Read, node::NodeView};

/// The most open is first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exposure {
    Open,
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
        if socket.state != SocketState::Listening
            || socket.device.as_deref() == Some("lo")
            || is_node_local(socket.address)
        {
            return Self::Closed;
        }
        match view.is_client(socket) {
            Ok(true) => Self::MaybeClient,
            Err(gap) => Self::Undecided(gap),
            Ok(false) => {
                let own = Self::at(view, socket.address, socket.port);
                if socket.dual_stack { own.min(Self::at(view, Family::IPv4.wildcard(), socket.port)) } else { own }
            }
        }
    }

    pub fn of_mapping(view: &NodeView<'_>, mapping: &Mapping) -> Self {
        if mapping.prerouting.is_none() || view.is_for_loopback_only(mapping) || is_node_local(mapping.address) {
            return Self::Closed;
        }
        Self::at(view, mapping.address, mapping.port)
    }

    fn at(view: &NodeView<'_>, address: IpAddr, port: Port) -> Self {
        match is_let_in(view, address, port) {
            Ok(true) => Self::Open,
            Ok(false) => Self::Closed,
            Err(gap) => Self::Undecided(gap),
        }
    }

    pub fn exposed(&self) -> Exposed {
        match self {
            Self::Open => Exposed::Yes,
            Self::Undecided(_) | Self::MaybeClient => Exposed::Unknown,
            Self::Closed => Exposed::No,
        }
    }
}

/// Whether the firewall lets at least some clients through.
fn is_let_in(view: &NodeView<'_>, address: IpAddr, port: Port) -> Read<bool> {
    let entrances = view.entrances(address)?;
    if entrances.is_empty() && !view.followed_addresses()?.is_empty() {
        return Ok(false);
    }
    // kube-proxy's own blocks go as soon as a pod starts.
    let is_lasting = |block: &&Block| !matches!(block.cause, Cause::NoEndpoint | Cause::NoLocalEndpoint);
    let Some(block) = view.mildest_block(&entrances, port)?.filter(is_lasting) else { return Ok(true) };
    match block.extent {
        Extent::Some => Ok(true),
        Extent::Everyone => Ok(false),
        // What is not judged hides no rule: the firewall's own answer stands.
        Extent::Unknown if block.not_judged => Ok(block.rule.is_none()),
        Extent::Unknown => Err(view.undecided_gap(block)),
    }
}
