//! Sends packets through the chains of one hook, in the kernel's order.

use portdrift_model::{Cause, Family, Step};

use super::{
    chains::{ChainWalker, Walked},
    outcomes::{Ending, Stop, Way},
    packet::{Phase, Tracking},
};
use crate::nat::rule::{BaseChain, ChainHook, Uncertainty};

const CONNTRACK_PRIORITY: i32 = -200;
/// Every NAT chain runs here, whatever its own priority is. That only orders them among themselves.
const DNAT_PRIORITY: i32 = -100;
const SNAT_PRIORITY: i32 = 100;

/// What a hook runs.
#[derive(Clone, Copy)]
enum Stage<'a> {
    Chain(usize, &'a BaseChain),
    Conntrack,
    Nat,
}

impl<'a> ChainWalker<'a> {
    /// Gives the ways that pass the hook. The others end.
    pub fn pass(&mut self, hook: ChainHook, family: Family, ways: Vec<Way>) -> Walked<Vec<Way>> {
        let mut stages = self.stages(hook, family, false);
        match hook {
            ChainHook::Prerouting | ChainHook::Output => {
                stages.extend([(CONNTRACK_PRIORITY, Stage::Conntrack), (DNAT_PRIORITY, Stage::Nat)]);
            }
            ChainHook::Postrouting => stages.push((SNAT_PRIORITY, Stage::Nat)),
            _ => {}
        }
        self.run_in_order(stages, hook, ways)
    }

    fn stages(&self, hook: ChainHook, family: Family, is_nat: bool) -> Vec<(i32, Stage<'a>)> {
        let tables = self.tables.iter().enumerate().filter(|(_, rules)| rules.table.family == family);
        let bases = tables.flat_map(|(table, rules)| rules.bases.iter().map(move |base| (table, base)));
        let bases = bases.filter(|(_, base)| base.hook == hook && base.is_nat == is_nat);
        bases.map(|(table, base)| (base.priority, Stage::Chain(table, base))).collect()
    }

    fn run_in_order(&mut self, mut stages: Vec<(i32, Stage)>, hook: ChainHook, mut ways: Vec<Way>) -> Walked<Vec<Way>> {
        stages.sort_by_key(|(priority, _)| *priority);
        for tied in stages.chunk_by(|a, b| a.0 == b.0) {
            for way in std::mem::take(&mut ways) {
                ways.extend(self.run_tied(tied, hook, way)?);
            }
        }
        Ok(ways)
    }

    /// No dump shows the order of chains with one priority. It can matter only if one of them changes the packet.
    fn run_tied(&mut self, tied: &[(i32, Stage)], hook: ChainHook, mut way: Way) -> Walked<Vec<Way>> {
        let (changes, start) = (self.changes, self.outcomes.checkpoint());
        let first = self.run_stages(tied.iter(), hook, way.clone())?;
        if tied.len() == 1 || self.changes == changes {
            return Ok(first);
        }
        let mut distinct = vec![(tied.to_vec(), self.outcomes.roll_back(start, first))];
        for order in orders(tied).skip(1) {
            let passed = self.run_stages(order.iter(), hook, way.clone())?;
            let result = self.outcomes.roll_back(start, passed);
            if distinct.iter().all(|(_, known)| *known != result) {
                distinct.push((order, result));
            }
        }
        let mut passed = Vec::new();
        for (order, _) in &distinct[1..] {
            let depends_on = format!("the order of chains with the priority {}", tied[0].0);
            let [this, others] = self.fork(Uncertainty::NotModelled, depends_on, None, &way)?;
            passed.extend(self.run_stages(order.iter(), hook, this)?);
            way = others;
        }
        passed.extend(self.run_stages(tied.iter(), hook, way)?);
        Ok(passed)
    }

    fn run_stages<'s>(
        &mut self,
        stages: impl Iterator<Item = &'s (i32, Stage<'s>)>,
        hook: ChainHook,
        way: Way,
    ) -> Walked<Vec<Way>> {
        let mut ways = vec![way];
        for (_, stage) in stages {
            for way in std::mem::take(&mut ways) {
                ways.extend(match *stage {
                    Stage::Chain(table, base) => self.base_chain(table, base, way)?,
                    Stage::Conntrack => self.track(way).into_iter().collect(),
                    Stage::Nat => self.translate(hook, way)?,
                });
            }
        }
        Ok(ways)
    }

    fn track(&mut self, mut way: Way) -> Option<Way> {
        let packet = &mut way.packet;
        match &packet.tracking {
            Tracking::ExemptedBy(rule) if packet.translation.is_some() || packet.masquerade.is_some() => {
                let ending = Ending::Stopped(Cause::Untracked, Stop::Rule(rule.clone()));
                self.outcomes.ends.push((way, ending));
                return None;
            }
            Tracking::NotYet | Tracking::Settled => {
                packet.tracking = if packet.missed_tracking { Tracking::Invalid } else { Tracking::Tracked };
                self.changes += 1;
            }
            _ => {}
        }
        Some(way)
    }

    /// Only the first packet sees the NAT chains. Connection tracking translates the others.
    fn translate(&mut self, hook: ChainHook, mut way: Way) -> Walked<Vec<Way>> {
        // The kernel skips NAT for an untracked packet. The chains are followed only to see whether it needed NAT.
        let is_exempt = matches!(way.packet.tracking, Tracking::ExemptedBy(_));
        if is_exempt && way.is_traced() && self.matcher.network.has_listener(way.packet.flow().frontend()) {
            return Ok(vec![way]);
        }
        let packet = &mut way.packet;
        let family = packet.family();
        let before = (packet.server, packet.source);
        match (packet.phase, hook) {
            // A packet from the node to itself has been through them in OUTPUT.
            (Phase::First, ChainHook::Prerouting) if packet.is_from_node => {}
            (Phase::First, ChainHook::Postrouting) if packet.tracking == Tracking::Tracked => {
                return self.run_in_order(self.stages(hook, family, true), hook, vec![way]);
            }
            (Phase::First, ChainHook::Prerouting | ChainHook::Output) if packet.balanced.is_none() => {
                let mut ways = self.run_in_order(self.stages(hook, family, true), hook, vec![way])?;
                ways.iter_mut().for_each(|way| way.note(|| Step::Translate {}));
                return Ok(ways);
            }
            (Phase::Third, ChainHook::Prerouting | ChainHook::Output) if packet.server == packet.original => {
                packet.server = packet.after_nat();
            }
            (Phase::Third, ChainHook::Postrouting) => packet.source = packet.masquerade,
            (Phase::Reply, ChainHook::Prerouting | ChainHook::Output) => packet.source = None,
            (Phase::Reply, ChainHook::Postrouting) => packet.server = packet.original,
            _ => {}
        }
        self.changes += usize::from((packet.server, packet.source) != before);
        Ok(vec![way])
    }
}

/// Each rotation and its reverse, which for up to three stages is every order.
fn orders<T: Clone>(stages: &[T]) -> impl Iterator<Item = Vec<T>> {
    let rotations = (0..stages.len()).map(|by| [&stages[by..], &stages[..by]].concat());
    let reversed = rotations.clone().filter(|_| stages.len() > 2).map(|order| order.into_iter().rev().collect());
    rotations.chain(reversed)
}
