//! Whether a node lets traffic from outside in to a socket or rule. What happens behind it is a trace's question.

use std::net::IpAddr;

use portdrift_model::{Cause, Family, Mapping, Port, Socket, SocketState, drift::Gap, ports::Exposed};

use crate::{node::NodeView, trace::reachable::Access};

/// The most open is first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exposure {
    Open,
    Undecided(Gap),
    /// A UDP socket in the ephemeral range.
    MaybeClient,
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Receiver {
    Listener,
    Mapping,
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
                let on = |served| Self::on(view, served, socket.port, Receiver::Listener);
                let own = on(socket.address);
                if socket.dual_stack { own.min(on(Family::IPv4.wildcard())) } else { own }
            }
        }
    }

    pub fn of_mapping(view: &NodeView<'_>, mapping: &Mapping) -> Self {
        if mapping.prerouting.is_none() || view.is_for_loopback_only(mapping) || is_node_local(mapping.address) {
            return Self::Closed;
        }
        Self::on(view, mapping.address, mapping.port, Receiver::Mapping)
    }

    /// At the most open of the addresses that `served` stands for.
    fn on(view: &NodeView<'_>, served: IpAddr, port: Port, receiver: Receiver) -> Self {
        let entrances = match view.entrances(served) {
            Ok(entrances) => entrances,
            Err(gap) => return Self::Undecided(gap),
        };
        let at = |address| match Access::at(view, address, port) {
            Err(gap) => Self::Undecided(gap),
            Ok(Access::Open) => Self::Open,
            Ok(Access::Diverted(_)) if receiver == Receiver::Mapping => Self::Closed,
            Ok(access) if access.is_diverted_to_listener() => Self::Open,
            // kube-proxy's own blocks go as soon as a pod starts.
            Ok(Access::Stopped(block) | Access::Undecided(block))
                if matches!(block.cause, Cause::NoEndpoint | Cause::NoLocalEndpoint) =>
            {
                Self::Open
            }
            Ok(Access::Stopped(_)) => Self::Closed,
            // What is not judged hides no rule: the firewall's own answer stands.
            Ok(Access::Undecided(block)) if block.not_judged && block.rule.is_some() => Self::Closed,
            Ok(Access::Undecided(block)) if block.not_judged => Self::Open,
            Ok(Access::Undecided(block) | Access::Diverted(block)) => Self::Undecided(view.undecided_gap(block)),
        };
        let follows_none = view.followed_addresses().is_ok_and(<[_]>::is_empty);
        entrances.into_iter().map(at).min().unwrap_or(if follows_none { Self::Open } else { Self::Closed })
    }

    pub fn exposed(&self) -> Exposed {
        match self {
            Self::Open => Exposed::Yes,
            Self::Undecided(_) | Self::MaybeClient => Exposed::Unknown,
            Self::Closed => Exposed::No,
        }
    }
}
