//! Follows the packets that open one connection: through the hooks, and by the routes between them.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use nix::errno::Errno;
use portdrift_model::{Cause, Family, Frontend, Port, Protocol};

use super::{
    chains::{ChainWalker, OverBudget},
    network::{LinkId, Network, span},
    outcomes::{Ending, Stop, Way},
    packet::{Packet, Phase},
    routes::{Lookup, Route, Routes},
};
use crate::{
    ipvs::Servers,
    nat::rule::{
        ChainHook::{self, Forward, Ingress, Input, Output, Postrouting, Prerouting},
        Doubt, address_number, number_address,
    },
};

const LOOPBACK_INDEX: u32 = 1;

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

pub struct Handshake<'a, 'w> {
    pub chains: &'w mut ChainWalker<'a>,
    pub routes: &'w mut Routes,
    pub network: &'a Network<'a>,
    pub virtual_servers: &'a Servers,
    /// So many of a virtual server's real ones stand for all.
    pub most_endpoints: usize,
    /// The one client that was named, or an address that stands for the clients when the kernel is asked for a route.
    pub client: IpAddr,
}

impl Handshake<'_, '_> {
    /// Leaves the ways that the connection can end in the walker's outcomes.
    pub fn follow(&mut self, first: Packet) -> Result<(), Failure> {
        let (client_link, is_from_node) = (first.in_link, first.is_from_node);
        // A datagram is delivered whether or not an answer gets back.
        let has_reply = first.protocol != Protocol::Udp && !is_from_node;
        let first = Way { packet: first, branch: None };
        let mut ways = if is_from_node { self.send_from_node(first)? } else { self.send(first)? };
        for phase in [Phase::Reply, Phase::Third].into_iter().filter(|_| has_reply) {
            for Way { packet, branch } in std::mem::take(&mut ways) {
                let in_link = if phase == Phase::Reply { packet.server_link.unwrap_or_default() } else { client_link };
                let way = Way { packet: packet.followed_by(phase, in_link), branch };
                ways.extend(if phase == Phase::Reply { self.reply(way, client_link)? } else { self.send(way)? });
            }
        }
        self.chains.outcomes.ends.extend(ways.into_iter().map(|way| (way, Ending::Arrived)));
        Ok(())
    }

    fn pass(&mut self, hooks: &[ChainHook], way: Way) -> Result<Vec<Way>, OverBudget> {
        let family = way.packet.family();
        hooks.iter().try_fold(vec![way], |mut ways, &hook| {
            if hook == Postrouting {
                ways.iter_mut().for_each(|way| way.packet.in_link = LinkId::default());
            }
            self.chains.pass(hook, family, ways)
        })
    }

    fn send(&mut self, way: Way) -> Result<Vec<Way>, Failure> {
        let mut arrived = Vec::new();
        for way in self.pass(&[Ingress, Prerouting], way)? {
            for (way, client) in self.split_by_policy_rules(way)? {
                let from = Some((client, way.packet.in_link.index));
                let Some(way) = self.route(way, from)? else { continue };
                if way.packet.out_link != LinkId::default() {
                    arrived.extend(self.pass(&[Forward, Postrouting], way)?);
                    continue;
                }
                for way in self.pass(&[Input], way)? {
                    arrived.extend(self.deliver_locally(way)?);
                }
            }
        }
        Ok(arrived)
    }

    /// IPVS takes its packets after the INPUT chains, and sends them on as the node's own.
    fn deliver_locally(&mut self, way: Way) -> Result<Vec<Way>, Failure> {
        let mut arrived = Vec::new();
        for mut way in self.balance(way)? {
            if way.packet.balanced.is_none() {
                arrived.push(way);
                continue;
            }
            way.packet.in_link = LinkId::default();
            match self.route(way, None)? {
                Some(way) if way.packet.server_link.is_some() => {
                    arrived.extend(self.pass(&[Output, Postrouting], way)?)
                }
                local => arrived.extend(local),
            }
        }
        Ok(arrived)
    }

    /// One way for each real server, if the packet is for a virtual one.
    fn balance(&mut self, mut rest: Way) -> Result<Vec<Way>, OverBudget> {
        let Packet { server, protocol, balanced, .. } = rest.packet;
        let frontend = Frontend { port: Port { number: server.port(), protocol }, address: server.ip() };
        let Some(virtual_server) = self.virtual_servers.get(&frontend) else { return Ok(vec![rest]) };
        let all = virtual_server.endpoints.iter().copied().take(self.most_endpoints);
        let mut endpoints: Vec<_> = all.filter(|it| balanced.is_none_or(|picked| picked == *it)).collect();
        let Some(last) = endpoints.pop() else {
            let stop = Stop::Route((format!("ipvs: the virtual server {frontend} has no real server"), Vec::new()));
            self.chains.outcomes.ends.push((rest, Ending::Stopped(Cause::NoEndpoint, stop)));
            return Ok(Vec::new());
        };
        let mut ways = Vec::new();
        for endpoint in endpoints {
            let [picked, others] = self.chains.fork(Doubt::Chance, "chance".into(), None, &rest)?;
            ways.push((picked, endpoint));
            rest = others;
        }
        let send = |(mut way, endpoint): (Way, SocketAddr)| {
            (way.packet.server, way.packet.balanced) = (endpoint, Some(endpoint));
            way
        };
        Ok(ways.into_iter().chain([(rest, last)]).map(send).collect())
    }

    fn send_from_node(&mut self, mut way: Way) -> Result<Vec<Way>, Failure> {
        let (loopback, mut arrived) = (self.network.link(LOOPBACK_INDEX), Vec::new());
        way.packet.out_link = loopback;
        let sent = self.pass(&[Output], way)?.into_iter().map(|way| self.balance(way));
        for way in sent.collect::<Result<Vec<_>, _>>()?.into_iter().flatten() {
            let Some(way) = self.route(way, None)? else { continue };
            for mut way in self.pass(&[Postrouting], way)? {
                if way.packet.server_link.is_some() {
                    arrived.push(way);
                } else {
                    (way.packet.in_link, way.packet.out_link) = (loopback, LinkId::default());
                    arrived.extend(self.pass(&[Prerouting, Input], way)?);
                }
            }
        }
        Ok(arrived)
    }

    /// It leaves by the link that the client came in by.
    fn reply(&mut self, mut way: Way, client_link: LinkId) -> Result<Vec<Way>, Failure> {
        if self.chains.matcher.has_named_client && self.routes.link_toward(self.client)?.is_none() {
            let destination = SocketAddr::new(self.client, 0);
            let lookup = Lookup { destination, protocol: way.packet.protocol, from: None, mark: 0 };
            if let Route::Refused(errno) = self.routes.route(lookup)? {
                return self.refuse(way, lookup, errno).map(|()| Vec::new());
            }
        }
        if way.packet.server_link.is_none() {
            way.packet.out_link = client_link;
            return Ok(self.pass(&[Output, Postrouting], way)?);
        }
        let mut arrived = Vec::new();
        for mut way in self.pass(&[Ingress, Prerouting], way)? {
            if !self.stops_for_forwarding(&way) {
                way.packet.out_link = client_link;
                arrived.extend(self.pass(&[Forward, Postrouting], way)?);
            }
        }
        Ok(arrived)
    }

    /// One way for each set of clients that `ip rule` tells apart, with one of its addresses.
    fn split_by_policy_rules(&mut self, mut rest: Way) -> Result<Vec<(Way, IpAddr)>, OverBudget> {
        let (family, mut ways) = (rest.packet.family(), Vec::new());
        let sources = self.routes.rules.iter().filter(|rule| rule.family == family).filter_map(|rule| rule.from);
        for span in sources.map(span).filter(|span| !self.network.is_pod_network(*span, family)) {
            let (inside, outside) = rest.packet.clients.split([span].into_iter());
            if !inside.is_empty() && !outside.is_empty() {
                let [mut named, others] =
                    self.chains.fork(Doubt::Client, "the client's address".into(), None, &rest)?;
                (named.packet.clients, rest) = (inside, others);
                rest.packet.clients = outside;
                ways.push(named);
            }
        }
        ways.push(rest);
        let clients: Vec<_> = ways.iter().map(|way| self.stand_in(way, family)).collect();
        Ok(ways.into_iter().zip(clients).collect())
    }

    fn stand_in(&self, way: &Way, family: Family) -> IpAddr {
        let usual = address_number(self.client);
        let routes_by_source = self.routes.rules.iter().any(|rule| rule.from.is_some());
        match way.packet.clients.first().filter(|_| routes_by_source) {
            Some((first, last)) if way.packet.clients.split([(usual, usual)].into_iter()).0.is_empty() => {
                number_address(last.min(first + 1), family)
            }
            _ => self.client,
        }
    }

    /// Sets the link that the packet leaves by, or ends its way.
    fn route(&mut self, mut way: Way, from: Option<(IpAddr, u32)>) -> Result<Option<Way>, Failure> {
        let Packet { server, protocol, mark, .. } = way.packet;
        if from.is_some() && !self.network.is_local(server.ip()) && self.stops_for_forwarding(&way) {
            return Ok(None);
        }
        let lookup = Lookup { destination: server, protocol, from, mark: mark.unwrap_or(0) };
        match self.routes.route(lookup)? {
            Route::Local => return Ok(Some(way)),
            Route::Refused(errno) => self.refuse(way, lookup, errno)?,
            // The pod's own route is gone, and the default route takes its traffic away.
            Route::Forward { link, has_gateway: true }
                if self.network.is_pod(server.ip()) && self.network.is_uplink(link) =>
            {
                let text = format!(
                    "ip route: the node's own pods are routed to the gateway on {}",
                    self.network.links.name(link)
                );
                self.chains.outcomes.ends.push((way, Ending::Stopped(Cause::NoRoute, Stop::Route((text, Vec::new())))));
            }
            Route::Forward { link, .. } => {
                way.packet.out_link = self.network.link(link);
                way.packet.server_link = Some(way.packet.out_link);
                return Ok(Some(way));
            }
        }
        Ok(None)
    }

    fn stops_for_forwarding(&mut self, way: &Way) -> bool {
        let link = self.network.links.name(way.packet.in_link.index);
        let Some(setting) = self.routes.forwarding_off(way.packet.family(), &link) else { return false };
        self.chains.outcomes.ends.push((way.clone(), Ending::Stopped(Cause::ForwardingOff, Stop::Route(setting))));
        true
    }

    fn refuse(&mut self, way: Way, lookup: Lookup, errno: Errno) -> Result<(), Failure> {
        let stop = Stop::Route(self.routes.explain(lookup, errno)?);
        let ending = match errno {
            // The reverse path filter refused the stand-in, which says nothing of real clients.
            Errno::EXDEV if !self.chains.matcher.has_named_client => {
                Ending::Lost(stop, "the reverse path filter".into())
            }
            _ => Ending::Stopped(Cause::NoRoute, stop),
        };
        self.chains.outcomes.ends.push((way, ending));
        Ok(())
    }
}
