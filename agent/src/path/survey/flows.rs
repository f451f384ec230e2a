//! Follows each typical connection of each pod, and tells a fault from a firewall that does what it says.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, SocketAddr},
};

use portdrift_model::{
    Block, Cause, Crossing, Egress, EgressWay, Extent, Family, Flow, Frame, Frontend, PodFault, PodFlow, PodNetwork,
    Port, Protocol, Step,
};

use super::{egress, underlay};
use crate::{
    links::default_route::far_away,
    nat::{
        dialect,
        ports::PortRanges,
        rule::{Action, Field, Match, Rule},
        ruleset::TableRules,
    },
    path::{
        network::Network,
        outcomes::{Outcomes, Stop, Verdict},
        packet::Phase,
        question::Question,
        tracer::{Tracer, Unfollowed},
        trial::Trial,
    },
};

/// The ports of HTTP, HTTPS and DNS. A rule that stops only some of them chooses by port.
const PORTS: [Port; 3] = [Port::tcp(80), Port::tcp(443), Port::udp(53)];
const USUAL_PORT: Port = PORTS[0];
const MOST_CLOSED_PORTS: usize = 8;
const MOST_FAULTS: usize = 16;

/// One typical connection.
#[derive(Clone, Copy)]
struct Typical<'c> {
    flow: PodFlow,
    /// The pod of this node that it is followed for.
    pod: IpAddr,
    /// The other end. For a Service, it is the endpoint.
    other: IpAddr,
    service: Option<Frontend>,
    /// For a connection from another node: how one to that node has left.
    mirrors: Option<&'c Crossing>,
}

pub struct Surveyor<'a> {
    tracer: Tracer<'a>,
    network: &'a Network<'a>,
    first_pod: Option<IpAddr>,
    /// Further ports to try, because some rule closes them by their number.
    closed_ports: Vec<Port>,
    pub found: PodNetwork,
}

impl<'a> Surveyor<'a> {
    pub fn new(tracer: Tracer<'a>, network: &'a Network<'a>) -> Self {
        let closed_ports = closed_ports(tracer.tables);
        Self { tracer, network, first_pod: None, closed_ports, found: PodNetwork::default() }
    }

    /// `pods` are of one family, and `peer` stands for the pods of other nodes.
    pub fn follow(&mut self, pods: &[IpAddr], peer: Option<IpAddr>) -> io::Result<()> {
        self.first_pod = pods.first().copied();
        // A pod that even its node cannot reach would make every connection with it look like a fault of its own.
        let mut attached = Vec::new();
        for &pod in pods {
            let node = Family::of(pod).wildcard();
            let fault = self.check(Typical::new(PodFlow::FromNode, pod, node))?.fault;
            if fault.is_none_or(|block| block.rule.is_some() || block.extent != Extent::Everyone) {
                attached.push(pod);
            }
        }
        let mut ways_out = Vec::new();
        for (position, &pod) in attached.iter().enumerate() {
            self.follow_here(pod, attached[(position + 1) % attached.len()])?;
            if let Some(peer) = peer {
                self.follow_elsewhere(pod, peer)?;
            }
            ways_out.extend(self.follow_outside(pod)?);
        }
        let egress = ways_out.into_iter().min_by_key(|egress| egress.way);
        if let Some(&pod) = attached.first() {
            self.follow_host_network(pod, peer, egress.as_ref())?;
        }
        self.found.egress.extend(egress);
        Ok(())
    }

    fn typical_service(&self, family: Family) -> Option<Frontend> {
        self.tracer.tables.iter().filter(|rules| rules.table.family == family).find_map(|rules| rules.typical_service())
    }

    fn follow_host_network(&mut self, pod: IpAddr, peer: Option<IpAddr>, egress: Option<&Egress>) -> io::Result<()> {
        if let Some(peer) = peer {
            self.check(Typical::new(PodFlow::NodeToPodElsewhere, pod, peer))?;
        }
        // The node needs its default route for a Service's address too. Only other nodes show whether it should have one.
        let has_way_out = egress.is_some_and(|egress| egress.way != EgressWay::Stopped);
        if let Some(service) = self.typical_service(Family::of(pod)).filter(|_| has_way_out) {
            self.check(Typical { service: Some(service), ..Typical::new(PodFlow::NodeToService, pod, pod) })?;
        }
        Ok(())
    }

    fn follow_here(&mut self, pod: IpAddr, neighbour: IpAddr) -> io::Result<()> {
        let service = self.typical_service(Family::of(pod));
        self.check(Typical::new(PodFlow::InsidePod, pod, pod))?;
        if neighbour != pod {
            self.check(Typical::new(PodFlow::ToPodHere, pod, neighbour))?;
        }
        if neighbour != pod && service.is_some() {
            self.check(Typical { service, ..Typical::new(PodFlow::ToService, pod, neighbour) })?;
        }
        if service.is_some() {
            self.check(Typical { service, ..Typical::new(PodFlow::ToItself, pod, pod) })?;
        }
        Ok(())
    }

    fn follow_elsewhere(&mut self, pod: IpAddr, peer: IpAddr) -> io::Result<()> {
        if let Some(crossing) = self.check(Typical::new(PodFlow::ToPodElsewhere, pod, peer))?.crossing {
            if Some(pod) == self.first_pod {
                self.found.underlay.extend(underlay::of(&crossing, Family::of(pod)));
            }
            self.check(Typical { mirrors: Some(&crossing), ..Typical::new(PodFlow::FromPodElsewhere, pod, peer) })?;
        }
        Ok(())
    }

    /// Many clusters close the way out on purpose. It counts as broken only by what stops other connections too.
    fn follow_outside(&mut self, pod: IpAddr) -> io::Result<Option<Egress>> {
        let typical = Typical::new(PodFlow::ToOutside, pod, far_away(Family::of(pod)));
        let Some(outcomes) = self.walk(typical, USUAL_PORT)? else { return Ok(None) };
        let block = outcomes.verdict().map(|verdict| self.tracer.describe(verdict));
        let is_known =
            |block: &&Block| self.found.faults.iter().any(|it| it.block.text == block.text && it.port.is_none());
        if let Some(block) = block.as_ref().filter(is_known) {
            self.record(typical, block.clone(), None);
            return Ok(None);
        }
        Ok(egress::of(&outcomes, block, Family::of(pod)))
    }

    /// The other ports can differ only in the firewall. They are tried for one pod, and wherever a rule stops the first.
    /// A port that is closed for one pod is then tried for all.
    fn check(&mut self, typical: Typical<'_>) -> io::Result<Checked> {
        let Some(outcomes) = self.walk(typical, USUAL_PORT)? else { return Ok(Checked::default()) };
        let crossing = outcomes.ends.iter().find_map(|(way, _)| way.onward.as_deref().cloned());
        let typical = outcomes.verdict().map_or(typical, |verdict| typical.widened_by(&verdict));
        let fault = outcomes.verdict().and_then(|verdict| self.fault(typical, verdict));
        let other_ports: BTreeSet<_> = match &fault {
            Some(block) if block.rule.is_none() => BTreeSet::new(),
            None if Some(typical.pod) != self.first_pod => self.ports_closed_for(typical.flow).collect(),
            _ => PORTS.into_iter().chain(self.closed_ports.clone()).collect(),
        };
        if other_ports.is_empty() {
            fault.iter().for_each(|block| self.record(typical, block.clone(), None));
            return Ok(Checked { fault, crossing });
        }
        let mut stopped = Vec::from_iter(fault.clone().map(|block| (USUAL_PORT, block)));
        for port in other_ports.into_iter().filter(|port| *port != USUAL_PORT) {
            let Some(outcomes) = self.walk(typical, port)? else { continue };
            let block = outcomes.verdict().and_then(|verdict| self.fault(typical, verdict));
            stopped.extend(block.filter(|block| block.rule.is_some()).map(|block| (port, block)));
        }
        match &fault {
            Some(block) if PORTS.iter().all(|port| stopped.iter().any(|(it, _)| it == port)) => {
                self.record(typical, block.clone(), None)
            }
            _ => stopped.into_iter().for_each(|(port, block)| self.record(typical, block, Some(port))),
        }
        Ok(Checked { fault, crossing })
    }

    fn ports_closed_for(&self, flow: PodFlow) -> impl Iterator<Item = Port> {
        self.found.faults.iter().filter(move |fault| fault.flows.contains(&flow)).filter_map(|fault| fault.port)
    }

    /// `None` for what somebody means, what cannot be judged, and what belongs to another finding.
    fn fault(&mut self, typical: Typical<'_>, verdict: Verdict<'_>) -> Option<Block> {
        let is_latent = verdict.stop.is_none() && verdict.way.unread.as_ref().is_some_and(|unread| unread.is_latent);
        // The hosts of a tunnel's outer packet are nodes, and no rule is meant to part them.
        let is_meant = verdict.way.packet.carried.is_none()
            && matches!(verdict.stop, Some(Stop::Rule(at)) if at.rule.as_deref().is_some_and(names_hosts));
        let is_meant = is_meant || typical.meets_egress_firewall_of_node(&verdict);
        let is_told_elsewhere = typical.is_fault_of_another_finding(&verdict);
        let block = self.tracer.describe(verdict);
        if is_latent {
            return Some(block);
        }
        if block.extent == Extent::Unknown {
            self.note_not_judged(&block);
        }
        let is_fault = block.extent == Extent::Everyone && !block.is_intended() && !is_meant && !is_told_elsewhere;
        is_fault.then_some(block)
    }

    /// `None` if the connection could not be followed, which is then noted.
    fn walk(&mut self, typical: Typical<'_>, port: Port) -> io::Result<Option<Outcomes>> {
        let Typical { flow, pod, other, service, mirrors } = typical;
        let arrival = mirrors
            .map(|crossing| mirrored(self.network, crossing, other, SocketAddr::new(pod, port.number), port.protocol));
        let client = if flow.is_of_host_network() { Family::of(pod).wildcard() } else { pod };
        let (question, trial) = match (flow, service) {
            (_, Some(service)) => {
                let endpoint = SocketAddr::new(other, port.number);
                (Question::surveyed(client, service.address, service.port), Trial::with_endpoint(endpoint))
            }
            (PodFlow::FromNode | PodFlow::FromPodElsewhere, _) => {
                (Question { arrival: arrival.as_ref(), ..Question::surveyed(other, pod, port) }, Trial::default())
            }
            _ => (Question::surveyed(client, other, port), Trial::default()),
        };
        match self.tracer.walk(question, trial) {
            Ok((outcomes, _)) => Ok(Some(outcomes)),
            Err(Unfollowed::Because(why)) => {
                self.found.unread.get_or_insert_with(|| why.to_owned());
                Ok(None)
            }
            Err(Unfollowed::Routes(error)) => Err(error),
        }
    }

    fn record(&mut self, Typical { flow, pod, other, .. }: Typical<'_>, block: Block, port: Option<Port>) {
        let faults = &mut self.found.faults;
        let is_same = |fault: &PodFault| {
            (&fault.block.text, fault.port) == (&block.text, port)
                && fault.pods.iter().all(|known| Family::of(*known) == Family::of(pod))
        };
        let position = faults.iter().position(is_same).unwrap_or(faults.len().min(MOST_FAULTS - 1));
        if position == faults.len() {
            faults.push(PodFault { block, port, flows: Vec::new(), pods: Vec::new(), peer: None });
        }
        // The last entry takes the pods of all that have no room.
        let fault = &mut faults[position];
        add_sorted(&mut fault.flows, flow);
        add_sorted(&mut fault.pods, pod);
        if flow.has_peer() {
            fault.peer = Some(other);
        }
    }

    /// A pod's own name and address are left out, so that pods come and go without changing the report.
    fn note_not_judged(&mut self, block: &Block) {
        if self.found.not_judged.is_some() {
            return;
        }
        let links = self.network.links;
        let what = if block.not_judged { block.depends_on.as_ref().unwrap_or(&block.text) } else { &block.text };
        let general = |word: &str| {
            let name = word.trim_end_matches(',');
            let is_pod_link = links.devices().any(|link| link.name == name && links.is_pod_link(link.index));
            let is_pod = name.parse().is_ok_and(|address| self.network.is_pod(address));
            match (is_pod_link, is_pod) {
                (true, _) => word.replace(name, "a pod's link"),
                (_, true) => word.replace(name, "some address"),
                _ => word.to_owned(),
            }
        };
        self.found.not_judged = Some(what.split(' ').map(general).collect::<Vec<_>>().join(" "));
    }
}

/// How one typical connection went.
#[derive(Default)]
struct Checked {
    fault: Option<Block>,
    /// How its first packet left the node.
    crossing: Option<Crossing>,
}

impl Typical<'_> {
    fn new(flow: PodFlow, pod: IpAddr, other: IpAddr) -> Self {
        Self { flow, pod, other, service: None, mirrors: None }
    }

    /// What stops a connection before its endpoint is chosen would stop it with any other endpoint too.
    fn widened_by(self, verdict: &Verdict<'_>) -> Self {
        let packet = verdict.way.packet.innermost();
        let has_endpoint = packet.translation.is_some() || packet.balanced.is_some();
        match self.flow {
            PodFlow::ToService | PodFlow::ToItself if !has_endpoint => Self { flow: PodFlow::ToAnyService, ..self },
            _ => self,
        }
    }

    /// Such a firewall stops the node's requests. A rule that stops only their replies is a mistake.
    fn meets_egress_firewall_of_node(&self, verdict: &Verdict<'_>) -> bool {
        let is_request = verdict.way.packet.innermost().phase != Phase::Reply;
        self.flow.is_of_host_network() && is_request && matches!(verdict.stop, Some(Stop::Rule(_)))
    }

    fn is_fault_of_another_finding(&self, verdict: &Verdict<'_>) -> bool {
        let (way, packet) = (verdict.way, verdict.way.packet.innermost());
        match self.flow {
            // The way to one peer is compared with the API. Another node's change must not cause a write here.
            PodFlow::ToPodElsewhere | PodFlow::NodeToPodElsewhere => {
                packet.phase == Phase::First
                    && way.has_come_to_routes()
                    && matches!(verdict.cause, Cause::NoRoute | Cause::Tunnel)
            }
            // kube-proxy's rules translate the address, and masquerade a pod that calls itself.
            PodFlow::ToAnyService | PodFlow::ToService | PodFlow::ToItself | PodFlow::NodeToService => {
                let is_untranslated = packet.translation.is_none() && way.steps().contains(&Step::Translate {});
                let is_unmarked = verdict.cause == Cause::NotMasqueraded && packet.unmarked_by.is_none();
                // Such a rule is tried on the very Services that have its port.
                let untracks_one_port = (self.flow, verdict.cause) == (PodFlow::ToAnyService, Cause::Untracked)
                    && matches!(verdict.stop, Some(Stop::Rule(at)) if at.rule.as_deref().is_some_and(names_ports));
                is_unmarked || untracks_one_port || (is_untranslated && verdict.cause != Cause::Untracked)
            }
            _ => false,
        }
    }
}

/// The packet that `client`, on the node that `outgoing` went to, would send to `server`.
fn mirrored(
    network: &Network,
    outgoing: &Crossing,
    client: IpAddr,
    server: SocketAddr,
    protocol: Protocol,
) -> Crossing {
    Crossing {
        flow: Flow { client: Some(client), server, protocol },
        tunnel: outgoing.tunnel.as_ref().map(|sent| network.tunnel_back(sent)),
        frame: Frame { gateway: outgoing.frame.sender, sender: outgoing.frame.gateway, ..outgoing.frame.clone() },
    }
}

/// The lowest few ports that a rule drops or refuses by their number, other than kube-proxy's rules.
fn closed_ports(tables: &[&TableRules]) -> Vec<Port> {
    let chains = tables
        .iter()
        .flat_map(|rules| rules.chains.iter().filter(|(name, _)| !dialect::is_kube_proxys(&rules.table, name)));
    let rules = chains.flat_map(|(_, chain)| chain.iter());
    let closing = rules.filter(|rule| matches!(rule.action, Action::Drop | Action::Reject(_)) && !names_hosts(rule));
    let ranges =
        closing.map(|rule| PortRanges::passing(&rule.matches)).filter(|ports| ports.len() <= MOST_CLOSED_PORTS);
    let ports: BTreeSet<_> =
        ranges.flat_map(|ports| Vec::from_iter(ports.iter())).filter(|it| !PORTS.contains(it)).collect();
    ports.into_iter().take(MOST_CLOSED_PORTS).collect()
}

/// Whether the rule was written for particular hosts, as one that isolates a pod is.
pub fn names_hosts(rule: &Rule) -> bool {
    let names_one = |field| rule.exact_values(field).next().is_some();
    let has_set = !rule.sets.is_empty() || rule.matches.iter().any(|test| matches!(test, Match::IpSet { .. }));
    names_one(Field::Source) || names_one(Field::Destination) || has_set
}

fn names_ports(rule: &Rule) -> bool {
    rule.matches
        .iter()
        .any(|test| matches!(test, Match::In { field: Field::Port | Field::Multiport, negated: false, .. }))
}

fn add_sorted<T: Ord>(list: &mut Vec<T>, item: T) {
    if let Err(position) = list.binary_search(&item) {
        list.insert(position, item);
    }
}
