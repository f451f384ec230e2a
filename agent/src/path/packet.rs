//! The simulated packet, with what connection tracking knows of it.

use std::{
    net::{IpAddr, SocketAddr},
    rc::Rc,
};

use portdrift_model::{Family, Flow, Port, Protocol, Tunnel};

use super::{
    clients::Clients,
    network::{LinkId, Network},
};
use crate::{
    bytes::protocol_number,
    nat::matching::Value,
    nat::rule::{
        CONNTRACK_DNAT, CONNTRACK_SNAT, CONNTRACK_UNTRACKED, Change, Field, RTN_LOCAL, RTN_UNICAST, Rule,
        STATE_ESTABLISHED, STATE_INVALID, STATE_NEW, STATE_UNTRACKED, TCP_ACK, TCP_SYN, address_number, number_address,
    },
};

const ICMPV6: u32 = 58;
const STATUS_SEEN_REPLY: u32 = 2 | 8;
const STATUS_SNAT: u32 = 16;
const STATUS_DNAT: u32 = 32;

/// Which packet of a handshake it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    First,
    Reply,
    Third,
}

/// Whether a bridge takes a packet from one port to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bridging {
    /// It is routed.
    None,
    /// Its pod has addressed it to another pod on the bridge, so the node's routes and neighbours play no part.
    Direct,
    /// NAT has given it a destination on the bridge that it came from.
    AfterNat,
}

/// A rule, or with none the policy of a base chain.
#[derive(Clone, Debug, PartialEq)]
pub struct RuleRef {
    /// Its table's position in the firewall.
    pub table: usize,
    pub chain: Rc<str>,
    pub rule: Option<Rc<Rule>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Tracking {
    /// It has not come to connection tracking yet.
    NotYet,
    /// The same, and a rule has settled that it will be tracked.
    Settled,
    Tracked,
    /// An earlier packet of its handshake was not tracked.
    Invalid,
    ExemptedBy(RuleRef),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub phase: Phase,
    pub protocol: Protocol,
    /// It stands for any packet of IPv6 neighbour discovery, so only its links and marks count.
    pub is_discovery: bool,
    pub clients: Clients,
    /// The client is the node itself.
    pub is_from_node: bool,
    /// What the client connects to.
    pub original: SocketAddr,
    /// Where the connection is translated to, and by which rule.
    pub translation: Option<(SocketAddr, RuleRef)>,
    /// The real server that IPVS has picked, for a connection that no rule translates.
    pub balanced: Option<SocketAddr>,
    /// The server's end, as this packet has it now.
    pub server: SocketAddr,
    /// The source that the connection is given in place of the client's.
    pub masquerade: Option<IpAddr>,
    /// That address, while this packet has it.
    pub source: Option<IpAddr>,
    pub in_link: LinkId,
    pub out_link: LinkId,
    /// If `in_link` is a bridge and the packet is from a pod: the port that it came in by.
    pub in_port: Option<u32>,
    pub bridging: Bridging,
    /// The address that it was last routed to, and that route's gateway.
    pub routed_to: IpAddr,
    pub gateway: Option<IpAddr>,
    /// The mark, if a policy rule has chosen that route because of it.
    pub routed_by_mark: Option<u32>,
    /// The link that the first packet came in by.
    pub client_link: LinkId,
    /// The link that leads to the server, once the first packet is routed to another host or a pod.
    pub server_link: Option<LinkId>,
    /// `None` for a value that is not modelled.
    pub mark: Option<u32>,
    pub connection_mark: Option<u32>,
    /// The bits of the mark by which kube-proxy or portmap have asked for masquerading.
    pub masquerade_mark: u32,
    /// Another program's rule that has cleared them.
    pub unmarked_by: Option<RuleRef>,
    pub tracking: Tracking,
    pub missed_tracking: bool,
    /// The rule that has kept an earlier packet of the handshake from being tracked.
    pub earlier_exemption: Option<RuleRef>,
    /// For the outer packet of a tunnel: the packet inside it.
    pub carried: Option<Rc<(Packet, Tunnel)>>,
}

impl Packet {
    pub fn first(address: IpAddr, port: Port, clients: Clients, in_link: LinkId) -> Self {
        let original = SocketAddr::new(address, port.number);
        Self {
            phase: Phase::First,
            protocol: port.protocol,
            is_discovery: false,
            clients,
            is_from_node: in_link == LinkId::default(),
            original,
            translation: None,
            balanced: None,
            server: original,
            masquerade: None,
            source: None,
            in_link,
            out_link: LinkId::default(),
            in_port: None,
            bridging: Bridging::None,
            routed_to: address,
            gateway: None,
            routed_by_mark: None,
            client_link: in_link,
            carried: None,
            server_link: None,
            mark: Some(0),
            connection_mark: Some(0),
            masquerade_mark: 0,
            unmarked_by: None,
            tracking: Tracking::NotYet,
            missed_tracking: false,
            earlier_exemption: None,
        }
    }

    /// Turns into the next packet of the handshake, as that enters by `in_link`.
    pub fn become_next(&mut self, phase: Phase, in_link: LinkId) {
        let is_reply = phase == Phase::Reply;
        self.phase = phase;
        self.server = if is_reply { self.target() } else { self.original };
        self.source = self.masquerade.filter(|_| is_reply);
        (self.in_link, self.out_link) = (in_link, LinkId::default());
        (self.in_port, self.bridging, self.routed_by_mark) = (None, Bridging::None, None);
        (self.mark, self.masquerade_mark) = (Some(0), 0);
        self.missed_tracking = self.tracking != Tracking::Tracked;
        if let Tracking::ExemptedBy(rule) = std::mem::replace(&mut self.tracking, Tracking::NotYet) {
            self.earlier_exemption = Some(rule);
        }
    }

    pub fn leave_by(&mut self, link: LinkId, gateway: Option<IpAddr>, destination: IpAddr) {
        (self.out_link, self.gateway, self.routed_to) = (link, gateway, destination);
        if self.phase != Phase::Reply {
            self.server_link = Some(link);
        }
    }

    /// Turns into the outer packet of `tunnel`, which the node gets by `in_link`, or with none sends. A mark stays.
    pub fn wrap(&mut self, tunnel: Tunnel, in_link: LinkId) {
        let (address, port) = (tunnel.destination.ip(), Port::udp(tunnel.destination.port()));
        let outer = Self { mark: self.mark, ..Self::first(address, port, Clients::one(tunnel.source), in_link) };
        let inner = std::mem::replace(self, outer);
        self.carried = Some(Rc::new((inner, tunnel)));
    }

    /// Turns back into the packet inside, if it has one, and gives the tunnel as NAT has left it.
    pub fn unwrap_outer(&mut self) -> Option<Tunnel> {
        let (inner, tunnel) = Rc::unwrap_or_clone(self.carried.take()?);
        let tunnel = Tunnel { source: self.source.unwrap_or(tunnel.source), destination: self.server, ..tunnel };
        *self = Self { mark: self.mark, ..inner };
        Some(tunnel)
    }

    /// The packet of the connection itself.
    pub fn innermost(&self) -> &Self {
        self.carried.as_ref().map_or(self, |carried| &carried.0)
    }

    /// Whether the node sends it from an address that is already chosen.
    pub fn has_bound_source(&self) -> bool {
        // A new IPv6 connection keeps the route that chose its source, unless NAT changes its destination.
        let is_routed_again = self.family() == Family::IPv4 || self.translation.is_some();
        self.phase == Phase::Reply
            || self.carried.is_some()
            || (self.is_from_node && self.balanced.is_none() && is_routed_again)
    }

    /// How many bytes of it are the headers of VXLAN, UDP, IP and the frame inside.
    pub fn tunnel_overhead(&self) -> u32 {
        match (&self.carried, self.family()) {
            (None, _) => 0,
            (Some(_), Family::IPv4) => 50,
            (Some(_), Family::IPv6) => 70,
        }
    }

    pub fn flow(&self) -> Flow {
        let client = self.source.or(self.clients.only().map(|client| number_address(client, self.family())));
        Flow { client, server: self.server, protocol: self.protocol }
    }

    pub fn family(&self) -> Family {
        Family::of(self.original.ip())
    }

    /// Where the connection ends.
    pub fn target(&self) -> SocketAddr {
        self.balanced.unwrap_or(self.after_nat())
    }

    pub fn after_nat(&self) -> SocketAddr {
        self.translation.as_ref().map_or(self.original, |(target, _)| *target)
    }

    pub fn value(&self, field: Field, network: &Network) -> Value {
        let known = |value: u32| Value::Known(value.into());
        let is_reply = self.phase == Phase::Reply;
        let route_type = |is_local| Value::Known(if is_local { RTN_LOCAL } else { RTN_UNICAST }.into());
        let (is_tracked, is_translated) = (self.tracking == Tracking::Tracked, self.translation.is_some());
        let state = |untracked| match self.tracking {
            _ if self.is_discovery => untracked,
            // Any datagram can begin a flow, also a reply whose request was not tracked.
            Tracking::Invalid if self.protocol == Protocol::Udp => STATE_NEW,
            Tracking::NotYet | Tracking::Settled | Tracking::Invalid => STATE_INVALID,
            Tracking::ExemptedBy(_) => untracked,
            Tracking::Tracked if self.phase == Phase::First => STATE_NEW,
            Tracking::Tracked => STATE_ESTABLISHED,
        };
        let flag = |is_set: bool, bit: u32| if is_set { bit } else { 0 };
        match (field, is_reply) {
            (Field::Protocol, _) if self.is_discovery => known(ICMPV6),
            _ if self.is_discovery && !is_known_of_discovery(field) => Value::Unknown("the kind of ICMPv6 packet"),
            (Field::Destination, false) | (Field::Source, true) => Value::Known(address_number(self.server.ip())),
            (Field::Destination | Field::Source, _) => {
                self.source.map_or(Value::ClientAddress, |source| Value::Known(address_number(source)))
            }
            (Field::Port | Field::Multiport, false) | (Field::SourcePort, true) => known(self.server.port().into()),
            (Field::Port | Field::Multiport | Field::SourcePort, _) => Value::ClientPort,
            (Field::DestinationType, false) | (Field::SourceType, true) => {
                route_type(network.is_local(self.server.ip()))
            }
            (Field::DestinationType | Field::SourceType, _) => route_type(self.is_from_node || self.source.is_some()),
            (Field::Protocol, _) => known(protocol_number(self.protocol).into()),
            (Field::TcpFlags, _) => {
                known(flag(self.phase != Phase::Third, TCP_SYN) | flag(self.phase != Phase::First, TCP_ACK))
            }
            (Field::InLink, _) => Value::Known(self.in_link.name),
            (Field::OutLink, _) => Value::Known(self.out_link.name),
            (Field::InLinkIndex, _) => known(self.in_link.index),
            (Field::OutLinkIndex, _) => known(self.out_link.index),
            (Field::Bridged, _) => known((self.bridging != Bridging::None && self.out_link.index != 0).into()),
            (Field::Mark, _) => self.mark.map_or(Value::Unknown("the packet's mark"), known),
            (Field::State, _) => known(state(STATE_UNTRACKED)),
            (Field::ConntrackState | Field::StateAlias, _) => {
                let translations =
                    flag(is_translated, CONNTRACK_DNAT) | flag(self.masquerade.is_some(), CONNTRACK_SNAT);
                known(state(CONNTRACK_UNTRACKED) | flag(is_tracked, translations))
            }
            _ if !is_tracked => Value::Missing,
            (Field::ConnectionMark, _) => self.connection_mark.map_or(Value::Unknown("the connection's mark"), known),
            (Field::Status, _) => {
                let translations = flag(is_translated, STATUS_DNAT) | flag(self.masquerade.is_some(), STATUS_SNAT);
                known(translations | flag(self.phase != Phase::First, STATUS_SEEN_REPLY))
            }
            (Field::Direction, _) => known(is_reply.into()),
            (Field::OriginalSource, _) => Value::ClientAddress,
            (Field::OriginalDestination, _) => Value::Known(address_number(self.original.ip())),
            (Field::OriginalPort, _) => known(self.original.port().into()),
        }
    }

    /// For a rule that has just changed the mark, which was `before`.
    pub fn follow_masquerade_mark(&mut self, before: Option<u32>, is_masquerade_rule: bool, rule: &RuleRef) {
        let (Some(before), Some(mark)) = (before, self.mark) else { return };
        if is_masquerade_rule {
            self.masquerade_mark = (self.masquerade_mark | (mark & !before)) & mark;
        } else if self.masquerade_mark & before & !mark != 0 {
            self.unmarked_by = Some(rule.clone());
        } else if self.masquerade_mark & mark != 0 {
            self.unmarked_by = None;
        }
    }

    pub fn apply(&mut self, change: &Change, by: impl FnOnce() -> RuleRef) {
        let (field, value) = match *change {
            Change::NoTrack(_) | Change::Track => {
                if self.tracking == Tracking::NotYet {
                    self.tracking =
                        if *change == Change::Track { Tracking::Settled } else { Tracking::ExemptedBy(by()) };
                }
                return;
            }
            Change::UnknownMark(field) => (field, None),
            Change::Mark { field, keep, take, xor } => {
                let marks = (self.mark, self.connection_mark);
                let (own, other) = if field == Field::Mark { marks } else { (marks.1, marks.0) };
                let part = |mark: Option<u32>, mask| if mask == 0 { Some(0) } else { mark.map(|mark| mark & mask) };
                if take != 0 && self.tracking != Tracking::Tracked {
                    return;
                }
                (field, part(own, keep).zip(part(other, take)).map(|(own, other)| own ^ other ^ xor))
            }
        };
        if field == Field::Mark {
            self.mark = value;
        } else if self.tracking == Tracking::Tracked {
            self.connection_mark = value;
        }
    }
}

fn is_known_of_discovery(field: Field) -> bool {
    use Field::*;
    matches!(field, InLink | OutLink | InLinkIndex | OutLinkIndex | Mark | State | StateAlias | ConntrackState)
}
