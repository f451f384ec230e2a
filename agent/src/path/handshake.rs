//! What the walk of one connection works with. Its stages are in `exchange`, `routing` and `wire`.

use std::{io, net::IpAddr};

use portdrift_model::{Crossing, Step};

use super::{
    chains::{ChainWalker, OverBudget},
    network::{LinkId, Network},
    outcomes::Way,
    packet::Phase,
    routes::Routes,
    wire::LinkReader,
};
use crate::{
    ipvs::Servers,
    nat::rule::ChainHook::{self, Forward, Input, Postrouting},
};

pub enum Failure {
    OverBudget,
    Routes(io::Error),
}

impl From<OverBudget> for Failure {
    fn from(_: OverBudget) -> Self {
        Self::OverBudget
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Routes(error)
    }
}

/// The ways that go on. The others have ended, and are in the walker's outcomes.
pub type Ways = Result<Vec<Way>, Failure>;

pub struct Handshake<'a, 'w, 'n> {
    pub chains: &'w mut ChainWalker<'a>,
    pub routes: &'w mut Routes,
    pub link_reader: &'w mut LinkReader<'n>,
    pub network: &'a Network<'a>,
    pub virtual_servers: &'a Servers,
    /// So many of a virtual server's real ones stand for all.
    pub most_endpoints: usize,
    /// The one client that was named, or an address that stands for the clients when the kernel is asked for a route.
    pub client: IpAddr,
    /// The first packet, if another node sends it.
    pub arrival: Option<&'w Crossing>,
    /// What other nodes send in reply.
    pub replies: &'w [Crossing],
    /// Entries that the kernel learns and forgets count only in a trace, so that they never cause a write.
    pub is_traced: bool,
    /// The client is a pod of this node.
    pub is_from_pod: bool,
    pub looks_for_mesh: bool,
}

impl Handshake<'_, '_, '_> {
    /// Takes each of `ways` through one more stage.
    pub fn each(&mut self, ways: impl IntoIterator<Item = Way>, stage: impl Fn(&mut Self, Way) -> Ways) -> Ways {
        let mut passed = Vec::new();
        for way in ways {
            passed.extend(stage(self, way)?);
        }
        Ok(passed)
    }

    /// The packet's source and destination, as it has them now.
    pub fn ends(&self, way: &Way) -> (IpAddr, IpAddr) {
        let (client, server) = (way.packet.source.unwrap_or(self.client_of(way)), way.packet.server.ip());
        if way.packet.phase == Phase::Reply { (server, client) } else { (client, server) }
    }

    pub fn pass(&mut self, hooks: &[ChainHook], way: Way) -> Ways {
        let (family, mut ways) = (way.packet.family(), vec![way]);
        for &hook in hooks {
            if hook == Postrouting {
                ways.iter_mut().for_each(|way| way.packet.in_link = LinkId::default());
            }
            ways = self.chains.pass(hook, family, ways)?;
            if matches!(hook, Forward | Input) {
                ways.iter_mut().for_each(|way| way.note(|| Step::Filter {}));
            }
        }
        Ok(ways)
    }
}
