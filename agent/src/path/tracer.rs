//! Follows connections through one reading of the firewall and the routes.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use portdrift_model::{Block, Capture, Cause, Extent, Family, Frontend, Port, Target};

use super::{
    blocks::Describer,
    chains::ChainWalker,
    clients::Clients,
    handshake::{Failure, Handshake},
    matching::Matcher,
    network::{LinkId, Network},
    outcomes::{Ending, Outcomes, Way},
    packet::{Packet, RuleRef},
    port_index::PortIndex,
    routes::Routes,
    trial::Trial,
};
use crate::{
    ipsets::{IpSets, Part},
    ipvs::Servers,
    nat::{
        dialect,
        rule::{ChainHook, Doubt, Match, address_number, number_address},
        ruleset::{SAMPLED_ENDPOINTS, TRACED_ENDPOINTS, TableRules},
    },
};

/// How many rules are tried for one connection, and for all of a scan.
const BUDGET_OF_A_CONNECTION: usize = 300_000;
const BUDGET: usize = 5_000_000;
/// And how many for all of a scan's fixes.
const BUDGET_OF_FIXES: usize = 1_000_000;
const MOST_SERVICE_ADDRESSES: usize = 8;

/// An address that is set aside for documentation, and so is no host's.
pub fn far_away(family: Family) -> IpAddr {
    match family {
        Family::IPv4 => Ipv4Addr::new(198, 51, 100, 77).into(),
        Family::IPv6 => Ipv6Addr::new(0x2001, 0xdb8, 0x77, 0, 0, 0, 0, 0x77).into(),
    }
}

/// How one connection ends.
#[derive(Default)]
pub struct Followed {
    pub block: Option<Block>,
    pub targets: BTreeSet<Target>,
    /// Some of a Service's endpoints were left out.
    pub is_sampled: bool,
}

/// Why a walk gave no answer.
pub enum Unfollowed {
    Because(&'static str),
    Routes(io::Error),
}

impl From<io::Error> for Unfollowed {
    fn from(error: io::Error) -> Self {
        Self::Routes(error)
    }
}

pub struct Tracer<'a> {
    pub tables: &'a [&'a TableRules],
    network: &'a Network<'a>,
    virtual_servers: &'a Servers,
    /// The port whose endpoints are all wanted.
    pub traced: Option<Port>,
    routes: Routes,
    ipsets: IpSets,
    index: PortIndex,
    budget: usize,
}

impl<'a> Tracer<'a> {
    pub fn new(
        tables: &'a [&'a TableRules],
        virtual_servers: &'a Servers,
        network: &'a Network<'a>,
        routes: Routes,
    ) -> Self {
        let (traced, ipsets, index) = Default::default();
        Self { tables, network, virtual_servers, traced, routes, ipsets, index, budget: BUDGET }
    }

    /// Fixes have a budget of their own, so that they never cost a verdict.
    pub fn begin_fixes(&mut self) {
        self.budget = BUDGET_OF_FIXES;
    }

    /// With no `client`, it is any from outside, or for a loopback address the node itself.
    pub fn clients(&self, address: IpAddr, client: Option<IpAddr>) -> Clients {
        named_client(address, client).map_or_else(|| self.network.outside_clients(Family::of(address)), Clients::one)
    }

    pub fn matcher(&mut self, has_named_client: bool) -> Matcher<'_> {
        Matcher { network: self.network, ipsets: &mut self.ipsets, has_named_client }
    }

    fn most_endpoints(&self, port: Port) -> usize {
        if self.traced == Some(port) { TRACED_ENDPOINTS } else { SAMPLED_ENDPOINTS }
    }

    /// The ways that a connection can end under what `trial` supposes.
    pub fn walk(
        &mut self,
        address: IpAddr,
        port: Port,
        client: Option<IpAddr>,
        trial: Trial,
    ) -> Result<(Outcomes, Trial), Unfollowed> {
        let (network, client) = (self.network, named_client(address, client));
        let in_link = match client {
            Some(client) if network.is_local(client) => Some(0),
            Some(client) => self.routes.link_toward(client)?.or(network.way_in(address)),
            None => network.way_in(address),
        };
        let in_link = in_link.ok_or(Unfollowed::Because("no link leads outside the node"))?;
        let stand_in = client.map_or_else(|| self.stand_in(address, in_link), Ok)?;
        let clients = self.clients(address, client);
        let in_link = if in_link == 0 { LinkId::default() } else { network.link(in_link) };

        let (virtual_servers, most_endpoints) = (self.virtual_servers, self.most_endpoints(port));
        let (mut chains, routes) = self.walker(client.is_some());
        chains.trial = trial;
        let mut handshake =
            Handshake { chains: &mut chains, routes, network, virtual_servers, most_endpoints, client: stand_in };
        let result = handshake.follow(Packet::first(address, port, clients, in_link));
        let ChainWalker { outcomes, budget: left, trial, .. } = chains;
        self.charge(left);
        match result {
            Ok(()) => Ok((outcomes, trial)),
            Err(Failure::OverBudget) => Err(Unfollowed::Because("the firewall's chains have too many paths to follow")),
            Err(Failure::Routes(error)) => Err(error.into()),
        }
    }

    pub fn follow(&mut self, address: IpAddr, port: Port, client: Option<IpAddr>) -> io::Result<Followed> {
        let outcomes = match self.walk(address, port, client, Trial::default()) {
            Ok((outcomes, _)) => outcomes,
            Err(Unfollowed::Because(why)) => return Ok(unknown(why)),
            Err(Unfollowed::Routes(error)) => return Err(error),
        };
        let (network, virtual_servers, most_endpoints) =
            (self.network, self.virtual_servers, self.most_endpoints(port));
        // A way that is stopped before NAT has no target yet, so such ways count only if none arrives.
        let has_arrived = |ending: &Ending| matches!(ending, Ending::Arrived);
        let any_arrives = outcomes.ends.iter().any(|(_, ending)| has_arrived(ending));
        let ends = || outcomes.ends.iter().filter(|(_, ending)| has_arrived(ending) == any_arrives);
        let packets = || ends().map(|(way, _)| &way.packet);
        let link = |packet: &Packet| packet.server_link.map(|link| network.links.name(link.index));
        let mut describer = Describer { tables: self.tables, links: network.links, ipsets: &mut self.ipsets };
        let is_sampled = |at: &RuleRef| self.tables[at.table].sampled.contains(&at.chain);
        Ok(Followed {
            block: outcomes.verdict().map(|verdict| describer.block(verdict)),
            targets: packets().map(|packet| Target { address: packet.target(), link: link(packet) }).collect(),
            is_sampled: packets().filter_map(|packet| packet.translation.as_ref()).any(|(_, at)| is_sampled(at))
                || virtual_servers
                    .get(&Frontend { port, address })
                    .is_some_and(|it| it.endpoints.len() > most_endpoints),
        })
    }

    /// A client that the reverse path filter lets in by `link`.
    fn stand_in(&mut self, address: IpAddr, link: u32) -> io::Result<IpAddr> {
        let family = Family::of(address);
        let neighbours = [1, 2, 3].map(|bits| number_address(address_number(address) ^ bits, family));
        for candidate in [far_away(family)].into_iter().chain(neighbours) {
            if self.routes.link_toward(candidate)? == Some(link) {
                return Ok(candidate);
            }
        }
        Ok(far_away(family))
    }

    /// What a hostPort's rule takes that is not for the node: traffic that passes through, or else under IPVS that
    /// for Services' addresses.
    pub fn capture(&mut self, family: Family, port: Port) -> Option<Capture> {
        if let Some(capture) = self.captured(far_away(family), port) {
            return Some(capture);
        }
        let mut addresses = self.service_addresses(family, port).into_iter().take(MOST_SERVICE_ADDRESSES);
        let (first, capture) = addresses.find_map(|address| Some((address, self.captured(address, port)?)))?;
        let more = addresses.filter(|address| self.captured(*address, port).is_some());
        Some(Capture { service_addresses: [first].into_iter().chain(more).collect(), ..capture })
    }

    fn walker(&mut self, has_named_client: bool) -> (ChainWalker<'_>, &mut Routes) {
        let matcher = Matcher { network: self.network, ipsets: &mut self.ipsets, has_named_client };
        let (index, budget) = (&mut self.index, self.budget.min(BUDGET_OF_A_CONNECTION));
        let (outcomes, trial) = Default::default();
        (ChainWalker { tables: self.tables, matcher, index, outcomes, budget, changes: 0, trial }, &mut self.routes)
    }

    fn charge(&mut self, left: usize) {
        self.budget -= self.budget.min(BUDGET_OF_A_CONNECTION) - left;
    }

    /// The ways of an outside client's first packet that pass PREROUTING, and the forks that led to them.
    fn prerouting(&mut self, address: IpAddr, port: Port) -> Option<(Vec<Way>, Outcomes)> {
        let (network, family) = (self.network, Family::of(address));
        let packet =
            Packet::first(address, port, network.outside_clients(family), network.link(network.way_in(address)?));
        let (mut chains, _) = self.walker(false);
        let ways = chains.pass(ChainHook::Prerouting, family, vec![Way { packet, branch: None }]);
        let ChainWalker { outcomes, budget, .. } = chains;
        self.charge(budget);
        Some((ways.ok()?, outcomes))
    }

    /// Whether no NAT rule gets to translate connections from outside.
    pub fn escapes_nat(&mut self, address: IpAddr, port: Port) -> bool {
        let is_untouched = |way: &Way| way.packet.translation.is_none();
        self.prerouting(address, port).is_some_and(|(ways, _)| !ways.is_empty() && ways.iter().all(is_untouched))
    }

    fn captured(&mut self, address: IpAddr, port: Port) -> Option<Capture> {
        let (network, (ways, outcomes)) = (self.network, self.prerouting(address, port)?);
        let by_host_port = |way: &Way| {
            let taken = way.packet.translation.clone();
            taken.filter(|(_, at)| dialect::holds_host_ports(&self.tables[at.table].table, &at.chain))
        };
        // Where a doubt leaves it open, the traffic may as well be safe.
        let taken: Vec<_> = ways.iter().map(by_host_port).collect();
        let is_sure = taken.iter().all(Option::is_some) || outcomes.forks.iter().all(|it| it.doubt == Doubt::Client);
        let (target, at) = taken.into_iter().flatten().next().filter(|_| is_sure)?;
        let text = Describer { tables: self.tables, links: network.links, ipsets: &mut self.ipsets }.quote(&at);
        Some(Capture { port, target, service_addresses: Vec::new(), text })
    }

    /// The addresses on `kube-ipvs0` that kube-proxy's ipsets list with `port`.
    fn service_addresses(&mut self, family: Family, port: Port) -> BTreeSet<IpAddr> {
        let tables = self.tables.iter().filter(|rules| rules.table.family == family);
        let rules = tables.filter_map(|rules| rules.chains.get("KUBE-SERVICES")).flat_map(|chain| chain.iter());
        let mut addresses = BTreeSet::new();
        for test in rules.flat_map(|rule| &rule.matches) {
            let &Match::IpSet { index, .. } = test else { continue };
            let set = self.ipsets.get(index);
            let elements = set.elements.iter().flatten().filter(|_| set.parts == [Part::Address, Part::Port]);
            let protocol = Some(crate::bytes::protocol_number(port.protocol));
            let on_port = elements.filter(|it| it.protocol == protocol && it.parts[1].0 == u128::from(port.number));
            addresses.extend(on_port.map(|element| number_address(element.parts[0].0, family)));
        }
        addresses.retain(|address| self.network.links.is_service_address(*address));
        addresses
    }
}

/// Only the node itself can reach its loopback.
fn named_client(address: IpAddr, client: Option<IpAddr>) -> Option<IpAddr> {
    client.or(address.is_loopback().then_some(address))
}

fn unknown(why: &str) -> Followed {
    let (extent, cause) = (Extent::Unknown, Cause::Other);
    let block = Block { extent, cause, text: why.into(), depends_on: None, rule: None, undo: Vec::new(), fix: None };
    Followed { block: Some(block), ..Followed::default() }
}
