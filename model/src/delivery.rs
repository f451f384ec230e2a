//! Predicts who receives a new connection to one of a node's ports.

use std::net::IpAddr;

pub use crate::mapping::Hook;
use crate::{Mapping, Port, Scan, Socket, SocketState};

/// Who receives a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery<'a> {
    /// This mapping translates it.
    Mapped(&'a Mapping),
    /// One of these does. Their base chains have one priority, and no dump shows which was registered last.
    Ambiguous(Vec<&'a Mapping>),
    /// No mapping does, and this socket takes it.
    Listener(&'a Socket),
    /// It is refused.
    Nobody,
}

impl<'a> Delivery<'a> {
    /// The mappings that may translate the connection.
    pub fn mappings(&self) -> &[&'a Mapping] {
        match self {
            Self::Mapped(mapping) => std::slice::from_ref(mapping),
            Self::Ambiguous(mappings) => mappings,
            Self::Listener(_) | Self::Nobody => &[],
        }
    }
}

impl Scan {
    /// Who receives a connection to `port` on the local address `destination`.
    pub fn deliver(&self, hook: Hook, destination: IpAddr, port: Port) -> Delivery<'_> {
        let first = first_mappings(self.mappings.iter().filter(|mapping| mapping.port == port), hook, destination);
        match first[..] {
            [] => self.listener(destination, port).map_or(Delivery::Nobody, Delivery::Listener),
            [only] => Delivery::Mapped(only),
            _ => Delivery::Ambiguous(first),
        }
    }

    /// The socket that takes untranslated traffic.
    pub fn listener(&self, destination: IpAddr, port: Port) -> Option<&Socket> {
        listener_at(self.listeners.iter().filter(|socket| socket.port == port), destination)
    }
}

/// Of one port's mappings, the one that translates a connection to `destination`. With several, their base chains have
/// one priority, and no dump shows which was registered last.
pub fn first_mappings<'a>(
    mappings: impl Iterator<Item = &'a Mapping>,
    hook: Hook,
    destination: IpAddr,
) -> Vec<&'a Mapping> {
    let covering = mappings.filter(|mapping| mapping.covers(destination));
    let mut reached: Vec<_> = covering.filter_map(|mapping| Some((mapping.place(hook)?, mapping))).collect();
    reached.sort_by_key(|(place, _)| *place);
    reached.dedup_by_key(|(place, _)| (place.priority, place.chain));
    let first = reached.first().map(|(place, _)| place.priority);
    reached.into_iter().filter(|(place, _)| Some(place.priority) == first).map(|(_, mapping)| mapping).collect()
}

/// Of one port's sockets, the one that takes traffic. The kernel prefers an exact address, then the exact family.
pub fn listener_at<'a>(sockets: impl Iterator<Item = &'a Socket>, destination: IpAddr) -> Option<&'a Socket> {
    sockets
        .filter(|socket| socket.state == SocketState::Listening && socket.holds(destination))
        .min_by_key(|socket| (socket.address.is_unspecified(), socket.dual_stack))
}
