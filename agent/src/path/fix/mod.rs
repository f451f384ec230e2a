//! Works out how to let one port's connections through the firewall, and no others.
//!
//! It finds a rule or policy that stops every client, has [`place`] choose an exception from it, and walks again as if
//! that were made, until the port is open. [`skipped`] refuses an exception that would hide a later rule.

mod pattern;
mod place;
mod skipped;

use std::{collections::BTreeSet, io, net::IpAddr};

use portdrift_model::{
    Block, Cause, Datapath, Extent, Flow, Frontend, Port,
    fix::{Fix, FixStep, FixedRule},
};

use self::{
    place::{FOR_SOME_CLIENTS, Place, Placer},
    skipped::Objection,
};
use super::{
    outcomes::{Ending, Outcomes, Stop},
    packet::RuleRef,
    question::Question,
    tracer::{Tracer, Unfollowed},
    trial::{Exception, Hit, Suspect, Trial},
};

const FOR_SOME_ENDPOINTS: &str = "the rule stops only some of the connections to it";
const MOST_STEPS: usize = 6;
/// So many of the rules that stop some client are tried as the one that stops all.
const MOST_SUSPECTS: usize = 4;

enum NoFix {
    Unsafe(Objection),
    Unfollowed(Unfollowed),
}

impl From<Unfollowed> for NoFix {
    fn from(unfollowed: Unfollowed) -> Self {
        Self::Unfollowed(unfollowed)
    }
}

struct Planner<'t, 'a> {
    tracer: &'t mut Tracer<'a>,
    address: IpAddr,
    port: Port,
    is_number_shared: bool,
    exceptions: Vec<Exception>,
}

/// A fix opens the port for everyone, which is no answer to a rule that stops the one client that was asked about.
pub fn plan_for_trace(
    tracer: &mut Tracer,
    flow: Flow,
    block: &Block,
    shared: &BTreeSet<Port>,
) -> io::Result<Option<Fix>> {
    let Frontend { port, address } = flow.frontend();
    if needs_fix(block) && tracer.follow(Question::from_outside(address, port))?.block.as_ref() != Some(block) {
        let obstacle = if flow.client.is_some() { FOR_SOME_CLIENTS } else { FOR_SOME_ENDPOINTS };
        return Ok(Some(Fix { steps: Vec::new(), obstacle: Some(obstacle.into()) }));
    }
    plan(tracer, Frontend { port, address }, block, shared)
}

fn needs_fix(block: &Block) -> bool {
    block.rule.as_ref().is_some_and(|rule| rule.tunnel_port.is_none())
        && block.extent == Extent::Everyone
        && block.cause != Cause::SentToLoopback
        && !block.is_intended()
}

/// `shared` are the node's own ports that connections to other ports or addresses end at. `None` if `block` needs no
/// fix, or the budget is spent.
pub fn plan(tracer: &mut Tracer, at: Frontend, block: &Block, shared: &BTreeSet<Port>) -> io::Result<Option<Fix>> {
    if !needs_fix(block) {
        return Ok(None);
    }
    let Frontend { port, address } = at;
    let mut planner =
        Planner { tracer, address, port, is_number_shared: shared.contains(&port), exceptions: Vec::new() };
    match planner.steps() {
        Ok(steps) => Ok(Some(Fix { steps, obstacle: None })),
        Err(NoFix::Unsafe(objection)) => Ok(Some(Fix { steps: Vec::new(), obstacle: Some(objection) })),
        Err(NoFix::Unfollowed(Unfollowed::Because(_))) => Ok(None),
        Err(NoFix::Unfollowed(Unfollowed::Routes(error))) => Err(error),
    }
}

impl Planner<'_, '_> {
    fn steps(&mut self) -> Result<Vec<FixStep>, NoFix> {
        let mut steps = Vec::new();
        loop {
            let (outcomes, _) = self.walk(None)?;
            let is_closed = outcomes.verdict().is_some_and(|verdict| verdict.extent == Extent::Everyone);
            let stops = stopping_rules(&outcomes);
            if !is_closed || stops.is_empty() {
                return if steps.is_empty() { Err(NoFix::Unsafe(FOR_SOME_CLIENTS.into())) } else { Ok(steps) };
            }
            let place = self.place(stops)?;
            if steps.len() == MOST_STEPS || self.exceptions.contains(&place.exception) {
                return Err(NoFix::Unsafe("the port would stay closed after the exceptions that are safe".into()));
            }
            steps.push(self.step(&place));
            self.exceptions.push(place.exception);
        }
    }

    fn walk(&mut self, suspect: Option<Suspect>) -> Result<(Outcomes, Trial), Unfollowed> {
        self.tracer.walk(Question::from_outside(self.address, self.port), Trial::new(&self.exceptions, suspect))
    }

    fn place(&mut self, stops: Vec<RuleRef>) -> Result<Place, NoFix> {
        for stop in stops {
            let Some(hit) = self.hit_by_everyone(Suspect { stop: stop.clone(), via: None })? else { continue };
            let rules = self.tracer.tables[stop.table];
            let Some(mut placer) = Placer::new(rules, self.tracer.matcher(false), &hit, self.is_number_shared) else {
                continue;
            };
            let place = placer.place().map_err(NoFix::Unsafe)?;
            let via = Some(place.anchor.clone()).filter(|anchor| anchor.rule.is_some() && *anchor != stop);
            if via.is_none() || self.hit_by_everyone(Suspect { stop, via })?.is_some() {
                return Ok(place);
            }
        }
        Err(NoFix::Unsafe(FOR_SOME_CLIENTS.into()))
    }

    /// `None` if some client would get round the suspect, were it the only rule that stops packets. It is then the end
    /// of an allow-list, or a rule for some sources.
    fn hit_by_everyone(&mut self, suspect: Suspect) -> Result<Option<Hit>, Unfollowed> {
        let stop = suspect.stop.clone();
        let (outcomes, trial) = self.walk(Some(suspect))?;
        let stops_all = outcomes.ends.iter().all(|(_, ending)| stopping_rule(ending) == Some(&stop));
        let Some(mut hit) = trial.last_hit.filter(|_| stops_all) else { return Ok(None) };
        hit.packet.clients = self.tracer.clients(self.address, None);
        Ok(Some(hit))
    }

    fn step(&mut self, Place { exception, action, anchor }: &Place) -> FixStep {
        let rules = self.tracer.tables[anchor.table];
        let is_native = rules.table.datapath == Datapath::Nftables;
        let rule = anchor.rule.as_deref().map(|rule| match is_native {
            true => FixedRule { number: rule.handle.unwrap_or_default(), pattern: pattern::of_nft(rule) },
            false => FixedRule {
                number: rule.position.into(),
                pattern: pattern::of_iptables(rule, rules.table.family, self.tracer.matcher(false).ipsets),
            },
        });
        FixStep {
            datapath: rules.table.datapath,
            family: rules.family_name.into(),
            table: rules.table.name.clone(),
            table_handle: rules.handle.filter(|_| is_native),
            chain: anchor.chain.to_string(),
            rule,
            action: *action,
            selector: exception.selector,
        }
    }
}

fn stopping_rule(ending: &Ending) -> Option<&RuleRef> {
    if let Ending::Stopped(_, Stop::Rule(at)) = ending { Some(at) } else { None }
}

/// The last first, since a rule that stops everyone comes after those that stop some.
fn stopping_rules(outcomes: &Outcomes) -> Vec<RuleRef> {
    let mut stops = Vec::new();
    for stop in outcomes.ends.iter().rev().filter_map(|(_, ending)| stopping_rule(ending)) {
        if stops.len() < MOST_SUSPECTS && !stops.contains(stop) {
            stops.push(stop.clone());
        }
    }
    stops
}
