//! Follows pods' connections to the cluster IPs that some rule may keep from connection tracking, and so from NAT.
//!
//! The typical connections use only one Service, so they miss a rule that names another's port or address.

use std::io;

use portdrift_model::{Cause, Extent, Family, Frontend, PodFault, PodFlow, ProxyFault, ProxyFaultEffect};

use super::flows::names_hosts;
use crate::{
    nat::{
        ports::PortRanges,
        rule::{Field, Match, Rule, address_number},
        ruleset::TableRules,
    },
    path::{
        network::Network,
        outcomes::{Ending, Outcomes, Stop},
        packet::{RuleRef, Tracking},
        question::Question,
        tracer::{Tracer, Unfollowed},
        trial::Trial,
    },
};

const MOST_RULES: usize = 32;
const MOST_FRONTENDS_OF_A_RULE: usize = 16;
const MOST_FAULTS: usize = 4;
/// A rule that spares one of these is taken to be meant for particular pods.
const TRIED_PODS: usize = 3;

/// The rules that turn tracking off, each with the first cluster IPs whose port and address it matches.
pub struct Suspects<'a>(Vec<Suspect<'a>>);

struct Suspect<'a> {
    rule: &'a Rule,
    family: Family,
    ports: PortRanges,
    frontends: Vec<Frontend>,
}

impl<'a> Suspects<'a> {
    pub fn among(tables: &[&'a TableRules]) -> Self {
        let mut suspects = Vec::new();
        for rules in tables {
            let mut chains: Vec<_> = rules.chains.iter().collect();
            chains.sort_unstable_by_key(|(name, _)| *name);
            let exempting = chains.into_iter().flat_map(|(_, chain)| chain.iter()).filter(|it| it.turns_tracking_off());
            suspects.extend(exempting.take(MOST_RULES).map(|rule| Suspect {
                rule,
                family: rules.table.family,
                ports: PortRanges::passing(&rule.matches),
                frontends: Vec::new(),
            }));
        }
        Self(suspects)
    }

    pub fn consider(&mut self, cluster_ip: Frontend) {
        let takes = |it: &&mut Suspect| it.frontends.len() < MOST_FRONTENDS_OF_A_RULE && it.may_match(cluster_ip);
        if let Some(suspect) = self.0.iter_mut().find(takes) {
            suspect.frontends.push(cluster_ip);
        }
    }

    /// Each once, in order.
    pub fn into_frontends(self) -> Vec<Frontend> {
        let mut frontends: Vec<_> = self.0.into_iter().flat_map(|suspect| suspect.frontends).collect();
        frontends.sort_unstable();
        frontends.dedup();
        frontends
    }
}

impl Suspect<'_> {
    fn may_match(&self, Frontend { address, port }: Frontend) -> bool {
        let passes = |test: &Match| match test {
            Match::In { field: Field::Destination, spans, negated } => spans.holds(address_number(address)) != *negated,
            _ => true,
        };
        self.family == Family::of(address) && self.ports.contains(port) && self.rule.matches.iter().all(passes)
    }
}

/// What goes wrong for `frontends`. A rule that is `known` to stop every Service is left out.
pub fn faults(
    tracer: &mut Tracer,
    network: &Network,
    frontends: &[Frontend],
    known: &[PodFault],
) -> io::Result<Vec<ProxyFault>> {
    let mut faults = Vec::<ProxyFault>::new();
    for &frontend in frontends {
        let Some((effect, detail)) = harm_to_pods(tracer, network, frontend)? else { continue };
        if let Some(fault) = faults.iter_mut().find(|fault| (fault.effect, &fault.detail) == (effect, &detail)) {
            fault.count += 1;
            fault.frontends.push(frontend);
        } else if !known.iter().any(|it| it.flows.contains(&PodFlow::ToAnyService) && it.block.text == detail) {
            faults.push(ProxyFault { effect, detail, is_foreign: true, count: 1, frontends: vec![frontend] });
        }
    }
    faults.truncate(MOST_FAULTS);
    Ok(faults)
}

/// The effect and the rule to blame, if all pods that are tried meet the same.
fn harm_to_pods(
    tracer: &mut Tracer,
    network: &Network,
    frontend: Frontend,
) -> io::Result<Option<(ProxyFaultEffect, String)>> {
    let mut shared = None;
    for pod in network.pods_in(Family::of(frontend.address)).take(TRIED_PODS) {
        let question = Question { has_reply: false, ..Question::surveyed(pod, frontend.address, frontend.port) };
        let outcomes = match tracer.walk(question, Trial::default()) {
            Ok((outcomes, _)) => outcomes,
            Err(Unfollowed::Because(_)) => return Ok(None),
            Err(Unfollowed::Routes(error)) => return Err(error),
        };
        let Some(harm) = harm(tracer, network, frontend, &outcomes) else { return Ok(None) };
        if *shared.get_or_insert_with(|| harm.clone()) != harm {
            return Ok(None);
        }
    }
    Ok(shared)
}

fn harm(
    tracer: &mut Tracer,
    network: &Network,
    frontend: Frontend,
    outcomes: &Outcomes,
) -> Option<(ProxyFaultEffect, String)> {
    let exemption = sure_exemption(outcomes)?;
    if !network.is_local(frontend.address) {
        return Some((ProxyFaultEffect::Untracked, tracer.quote(exemption)));
    }
    // A cache such as node-local-dns gives the node a cluster IP, and listens there.
    if !network.has_listener(frontend) {
        return network.knows_listeners.then(|| (ProxyFaultEffect::CacheGone, tracer.quote(exemption)));
    }
    let verdict = outcomes.verdict()?;
    let is_meant = matches!(verdict.stop, Some(Stop::Rule(at)) if at.rule.as_deref().is_some_and(names_hosts));
    let block = tracer.describe(verdict);
    let is_closed = block.extent == Extent::Everyone && matches!(block.cause, Cause::Dropped | Cause::Rejected);
    (is_closed && !is_meant && !block.is_intended()).then_some((ProxyFaultEffect::CacheClosed, block.text))
}

/// The rule that turns tracking off, if one does on every way. Something that is not read may serve the packet.
fn sure_exemption(outcomes: &Outcomes) -> Option<&RuleRef> {
    let exemptions = outcomes.ends.iter().map(|(way, ending)| {
        let is_read = way.unread.as_ref().is_none_or(|it| !it.may_bypass) && !matches!(ending, Ending::Lost(..));
        match &way.packet.innermost().tracking {
            Tracking::ExemptedBy(rule) if is_read => Some(rule),
            _ => None,
        }
    });
    exemptions.collect::<Option<Vec<_>>>()?.first().copied()
}
