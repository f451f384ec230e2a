//! Whether the firewall stops IPv6 neighbour discovery. Unlike ARP, it is made of packets that pass the chains.

use std::net::Ipv6Addr;

use portdrift_model::{Cause, Family, Port};

use super::Fault;
use crate::{
    links::device::Device,
    nat::rule::ChainHook,
    path::{
        blocks::Describer,
        clients::Clients,
        handshake::Handshake,
        network::LinkId,
        outcomes::{Ending, Stop, Way},
        packet::{Packet, RuleRef},
    },
};

/// How many rules are tried for one hook. They do not count against the connection's own budget.
const BUDGET: usize = 5_000;

impl Handshake<'_, '_, '_> {
    pub(super) fn discovery_fault(&mut self, link: &Device) -> Option<Fault> {
        let link_id = self.network.link(link.index);
        let anyone = Ipv6Addr::UNSPECIFIED.into();
        let packet =
            Packet { is_discovery: true, ..Packet::first(anyone, Port::udp(0), Clients::one(anyone), link_id) };
        let outgoing = Packet { in_link: LinkId::default(), out_link: link_id, ..packet.clone() };
        let rule = self.sure_stop(ChainHook::Input, packet).or_else(|| self.sure_stop(ChainHook::Output, outgoing))?;
        let (tables, links) = (self.chains.tables, self.network.links);
        let rule = Describer { tables, links, ipsets: self.chains.matcher.ipsets }.quote(&rule);
        let text = format!("{rule}. That stops ICMPv6 on {}, so neighbour discovery fails there", link.name);
        Some(Fault::Latent(Cause::Dropped, text))
    }

    /// The last rule that stops `packet`, if no way gets through the chains of `hook`.
    fn sure_stop(&mut self, hook: ChainHook, packet: Packet) -> Option<RuleRef> {
        let start = self.chains.outcomes.checkpoint();
        let budget = std::mem::replace(&mut self.chains.budget, BUDGET);
        let passed = self.chains.pass(hook, Family::IPv6, vec![Way::new(packet, false)]);
        self.chains.budget = budget;
        let stops = self.chains.outcomes.ends[start.1..].iter().map(|(_, ending)| match ending {
            Ending::Stopped(Cause::Dropped | Cause::Rejected, Stop::Rule(rule)) => Some(rule.clone()),
            _ => None,
        });
        let stops: Option<Vec<_>> = stops.collect();
        self.chains.outcomes.roll_back(start, Vec::new());
        stops?.pop().filter(|_| passed.is_ok_and(|ways| ways.is_empty()))
    }
}
