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
        let mut reached: Vec<_> = self
            .mappings
            .iter()
            .filter(|mapping| mapping.port == port && mapping.covers(destination))
            .filter_map(|mapping| Some((mapping.place(hook)?, mapping)))
            .collect();
        reached.sort_by_key(|(place, _)| *place);
        reached.dedup_by_key(|(place, _)| (place.priority, place.chain));
        let first = reached.first().map(|(place, _)| place.priority);
        reached.retain(|(place, _)| Some(place.priority) == first);
        match reached[..] {
            [] => self.listener(destination, port).map_or(Delivery::Nobody, Delivery::Listener),
            [(_, only)] => Delivery::Mapped(only),
            _ => Delivery::Ambiguous(reached.into_iter().map(|(_, mapping)| mapping).collect()),
        }
    }

    /// The socket that takes untranslated traffic. The kernel prefers an exact address, then the exact family.
    pub fn listener(&self, destination: IpAddr, port: Port) -> Option<&Socket> {
        self.listeners
            .iter()
            .filter(|socket| socket.port == port && socket.state == SocketState::Listening && socket.holds(destination))
            .min_by_key(|socket| (socket.address.is_unspecified(), socket.dual_stack))
    }
}
