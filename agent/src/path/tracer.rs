//! Follows connections through one reading of the firewall and the routes.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, SocketAddr},
};

use portdrift_model::{Block, Capture, Cause, Extent, Family, Frontend, Leg, Port, Step};

use super::{
    blocks::Describer,
    chain_index::ChainIndex,
    chains::ChainWalker,
    clients::Clients,
    handshake::{Failure, Handshake},
    legs,
    matching::Matcher,
    network::{LinkId, Network},
    outcomes::{Outcomes, Verdict, Way},
    packet::{Packet, RuleRef},
    question::Question,
    routes::Routes,
    trial::Trial,
    wire::LinkReader,
};
use crate::{
    ipsets::{IpSets, Part},
    ipvs::Servers,
    links::{default_route::far_away, device::Kind},
    nat::{
        dialect,
        packet::loopback,
        rule::{ChainHook, Match, Uncertainty, address_number, number_address},
        ruleset::{SAMPLED_ENDPOINTS, TRACED_ENDPOINTS, TableRules},
    },
};

/// How many rules are tried for one connection, and for all of a scan.
const BUDGET_OF_A_CONNECTION: usize = 300_000;
const BUDGET: usize = 5_000_000;
/// And how many for all of a scan's fixes.
const BUDGET_OF_FIXES: usize = 1_000_000;
const MOST_SERVICE_ADDRESSES: usize = 8;

/// How one connection ends.
#[derive(Default)]
pub struct Followed {
    pub block: Option<Block>,
    /// Where it is sent, and the link that leads there.
    pub targets: BTreeSet<(SocketAddr, Option<u32>)>,
    /// Only for a trace.
    pub legs: Vec<Leg>,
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
    /// The ports whose endpoints are all wanted.
    pub traced: BTreeSet<Port>,
    routes: Routes,
    link_reader: LinkReader<'a>,
    ipsets: IpSets,
    index: ChainIndex,
    budget: usize,
}

impl<'a> Tracer<'a> {
    pub fn new(
        tables: &'a [&'a TableRules],
        virtual_servers: &'a Servers,
        network: &'a Network<'a>,
        routes: Routes,
        link_reader: LinkReader<'a>,
    ) -> Self {
        let (traced, ipsets, index) = Default::default();
        Self { tables, network, virtual_servers, traced, routes, link_reader, ipsets, index, budget: BUDGET }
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

    pub fn describe(&mut self, verdict: Verdict<'_>) -> Block {
        Describer { tables: self.tables, links: self.network.links, ipsets: &mut self.ipsets }.block(verdict)
    }

    pub fn quote(&mut self, at: &RuleRef) -> String {
        Describer { tables: self.tables, links: self.network.links, ipsets: &mut self.ipsets }.quote(at)
    }

    fn most_endpoints(&self, port: Port) -> usize {
        if self.traced.contains(&port) { TRACED_ENDPOINTS } else { SAMPLED_ENDPOINTS }
    }

    /// The ways that a connection can end under what `trial` supposes.
    pub fn walk(&mut self, question: Question<'_>, trial: Trial) -> Result<(Outcomes, Trial), Unfollowed> {
        let Question { address, port, arrival, replies, is_traced, .. } = question;
        let client = match named_client(address, question.client) {
            Some(wildcard) if wildcard.is_unspecified() => Some(self.own_source(address)?),
            client => client,
        };
        let network = self.network;
        let in_link = question.link.map_or_else(|| self.way_in(address, client), |link| Ok(Some(link)))?;
        let in_link = in_link.ok_or(Unfollowed::Because("no link leads outside the node"))?;
        let stand_in = client.map_or_else(|| self.stand_in(address, in_link), Ok)?;
        let is_from_pod = arrival.is_none() && client.is_some_and(|client| network.may_be_pod(client, Some(in_link)));
        let in_link = if in_link == 0 { LinkId::default() } else { network.link(in_link) };
        let mut first = Packet::first(address, port, self.clients(address, client), in_link);
        first.is_from_node &= arrival.is_none();

        let (virtual_servers, most_endpoints) = (self.virtual_servers, self.most_endpoints(port));
        let (mut chains, routes, link_reader) = self.walker(client.is_some());
        chains.trial = trial;
        let mut handshake = Handshake {
            chains: &mut chains,
            routes,
            link_reader,
            network,
            virtual_servers,
            most_endpoints,
            client: stand_in,
            arrival,
            replies,
            is_traced,
            is_from_pod,
            looks_for_mesh: question.looks_for_mesh,
        };
        let result = handshake.follow(Way::new(first, is_traced), question.has_reply);
        let ChainWalker { outcomes, budget: left, trial, .. } = chains;
        self.charge(left);
        match result {
            Ok(()) => Ok((outcomes, trial)),
            Err(Failure::OverBudget) => Err(Unfollowed::Because("the firewall's chains have too many paths to follow")),
            Err(Failure::Routes(error)) => Err(error.into()),
        }
    }

    /// The address that the node would connect to `address` from. With no route there, any of its own will do.
    fn own_source(&mut self, address: IpAddr) -> io::Result<IpAddr> {
        let chosen = self.routes.source_toward(address)?.or_else(|| self.network.source_on(0, address));
        Ok(chosen.unwrap_or(loopback(Family::of(address))))
    }

    /// The link that `client` comes in by, or 0 for the node itself. The route back to it may be what is wrong, so it
    /// counts only where it leads to such a client.
    fn way_in(&mut self, address: IpAddr, client: Option<IpAddr>) -> io::Result<Option<u32>> {
        let (network, usual) = (self.network, self.network.way_in(address));
        let Some(client) = client else { return Ok(usual) };
        if network.is_local(client) {
            return Ok(Some(0));
        }
        let is_neighbour = |link: u32| network.links.device(link).is_some_and(|link| link.has_in_subnet(client));
        if usual.is_some_and(is_neighbour) && !network.is_pod(client) {
            return Ok(usual);
        }
        let back = self.routes.link_toward(client)?;
        let may_be_behind = |link: &u32| {
            !network.links.leads_only_to_containers(*link)
                || is_neighbour(*link)
                || network.may_be_pod(client, Some(*link))
        };
        Ok(back.filter(may_be_behind).or(usual))
    }

    /// A datagram's answer is followed only once the datagram is shown to arrive, so that neither's fault hides the
    /// other's.
    pub fn trace(&mut self, question: Question<'_>) -> io::Result<Followed> {
        let followed = self.follow(question)?;
        if question.has_reply || followed.block.is_some() {
            return Ok(followed);
        }
        self.follow(Question { has_reply: true, ..question })
    }

    pub fn follow(&mut self, question: Question<'_>) -> io::Result<Followed> {
        let outcomes = match self.walk(question, Trial::default()) {
            Ok((outcomes, _)) => outcomes,
            Err(Unfollowed::Because(why)) => return Ok(unknown(question, why)),
            Err(Unfollowed::Routes(error)) => return Err(error),
        };
        let (targets, tables) = (legs::targets(&outcomes), self.tables);
        let packets = outcomes.ends.iter().map(|(way, _)| way.packet.innermost());
        let packets: Vec<_> = packets.filter(|packet| targets.contains(&packet.target())).collect();
        let is_sampled = |at: &RuleRef| tables[at.table].sampled.contains(&at.chain);
        let virtual_server = self.virtual_servers.get(&Frontend { port: question.port, address: question.address });
        let is_sampled = packets.iter().filter_map(|packet| packet.translation.as_ref()).any(|(_, at)| is_sampled(at))
            || virtual_server.is_some_and(|server| server.endpoints.len() > self.most_endpoints(question.port));
        let mut describer = Describer { tables, links: self.network.links, ipsets: &mut self.ipsets };
        let mut followed = Followed {
            block: outcomes.verdict().map(|verdict| describer.block(verdict)),
            targets: packets
                .iter()
                .map(|packet| (packet.target(), packet.server_link.map(|link| link.index)))
                .collect(),
            legs: if question.is_traced { legs::of(&outcomes, question, &mut describer) } else { Vec::new() },
            is_sampled,
        };
        if let Some(link) = self.open_tunnel(question, followed.block.as_ref())? {
            let stops = followed.legs.iter_mut().flat_map(|leg| &mut leg.steps);
            let stops = stops.filter_map(|step| if let Step::Stop(block) = step { Some(block) } else { None });
            for block in stops.chain(&mut followed.block) {
                block.extent = Extent::Some;
                block.depends_on = Some(format!("the link that the client comes in by: {link} is open"));
            }
        }
        Ok(followed)
    }

    /// Whether every client ends at the node's own listener. Only a traced walk follows an untracked packet there.
    pub fn reaches_listener(&mut self, frontend: Frontend) -> io::Result<bool> {
        if !self.network.has_listener(frontend) {
            return Ok(false);
        }
        let question = Question { is_traced: true, ..Question::from_outside(frontend.address, frontend.port) };
        let Followed { block, legs, .. } = self.follow(question)?;
        Ok(block.is_none() && legs.iter().all(|leg| leg.target == leg.flow.server))
    }

    /// A tunnel by which clients get to a port of the node itself, though the firewall closes it on its own link.
    fn open_tunnel(&mut self, question: Question<'_>, block: Option<&Block>) -> io::Result<Option<String>> {
        let is_closed =
            |block: &Block| block.extent == Extent::Everyone && block.rule.as_ref().is_some_and(|rule| !rule.forwarded);
        if question.client.is_some() || question.arrival.is_some() || !block.is_some_and(is_closed) {
            return Ok(None);
        }
        let is_tunnel = |kind: &Kind| matches!(kind, Kind::Tun | Kind::Vxlan(_) | Kind::OtherTunnel(_));
        for tunnel in self.network.links.uplinks().filter(|link| is_tunnel(&link.kind)) {
            match self.walk(Question { link: Some(tunnel.index), is_traced: false, ..question }, Trial::default()) {
                Ok((outcomes, _)) if outcomes.verdict().is_none_or(|verdict| verdict.stop.is_none()) => {
                    return Ok(Some(tunnel.name.clone()));
                }
                Err(Unfollowed::Routes(error)) => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }

    /// A client that the reverse path filter lets in by `link`.
    fn stand_in(&mut self, address: IpAddr, link: u32) -> io::Result<IpAddr> {
        let family = Family::of(address);
        let near = |own: IpAddr| [1, 2, 3].map(|bits| number_address(address_number(own) ^ bits, family));
        let neighbours = [address].into_iter().chain(self.network.source_on(link, address)).flat_map(near);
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

    fn walker(&mut self, has_named_client: bool) -> (ChainWalker<'_>, &mut Routes, &mut LinkReader<'a>) {
        let matcher = Matcher { network: self.network, ipsets: &mut self.ipsets, has_named_client };
        let (index, budget) = (&mut self.index, self.budget.min(BUDGET_OF_A_CONNECTION));
        let (outcomes, trial) = Default::default();
        (
            ChainWalker { tables: self.tables, matcher, index, outcomes, budget, changes: 0, trial },
            &mut self.routes,
            &mut self.link_reader,
        )
    }

    fn charge(&mut self, left: usize) {
        self.budget -= self.budget.min(BUDGET_OF_A_CONNECTION) - left;
    }

    /// The ways of an outside client's first packet that pass PREROUTING, and the forks that led to them.
    fn prerouting(&mut self, address: IpAddr, port: Port) -> Option<(Vec<Way>, Outcomes)> {
        let (network, family) = (self.network, Family::of(address));
        let packet =
            Packet::first(address, port, network.outside_clients(family), network.link(network.way_in(address)?));
        let (mut chains, ..) = self.walker(false);
        let ways = chains.pass(ChainHook::Prerouting, family, vec![Way::new(packet, false)]);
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
        let (ways, outcomes) = self.prerouting(address, port)?;
        let by_host_port = |way: &Way| {
            let taken = way.packet.translation.clone();
            taken.filter(|(_, at)| dialect::holds_host_ports(&self.tables[at.table].table, &at.chain))
        };
        // Where a doubt leaves it open, the traffic may as well be safe.
        let taken: Vec<_> = ways.iter().map(by_host_port).collect();
        let is_sure =
            taken.iter().all(Option::is_some) || outcomes.forks.iter().all(|it| it.doubt == Uncertainty::Client);
        let (target, at) = taken.into_iter().flatten().next().filter(|_| is_sure)?;
        Some(Capture { port, target, service_addresses: Vec::new(), text: self.quote(&at) })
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

fn unknown(question: Question<'_>, why: &str) -> Followed {
    let block = Block::new(Extent::Unknown, Cause::Other, why.into());
    let target = SocketAddr::new(question.address, question.port.number);
    let leg = question.leg(target, vec![Step::Stop(block.clone())]);
    Followed { block: Some(block), legs: vec![leg], ..Followed::default() }
}
