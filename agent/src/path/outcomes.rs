//! The ways that one connection can end, and the forks that lead to them.

use portdrift_model::{Cause, Extent};

use super::{
    packet::{Packet, RuleRef},
    routes::Obstacle,
};
use crate::nat::rule::Doubt;

/// A fork's position, and whether its match passed.
pub type Branch = (usize, bool);

/// A packet on one of its possible ways.
#[derive(Clone, Debug)]
pub struct Way {
    pub packet: Packet,
    /// The last fork that it took.
    pub branch: Option<Branch>,
}

/// A place at which it is not known which way a packet goes.
pub struct Fork {
    pub doubt: Doubt,
    pub depends_on: String,
    pub rule: Option<RuleRef>,
    pub parent: Option<Branch>,
}

#[derive(Clone, Debug)]
pub enum Stop {
    Rule(RuleRef),
    Route(Obstacle),
}

#[derive(Clone, Debug)]
pub enum Ending {
    Arrived,
    Stopped(Cause, Stop),
    /// It is handed to something that is not modelled, as named.
    Lost(Stop, String),
}

#[derive(Default)]
pub struct Outcomes {
    pub forks: Vec<Fork>,
    pub ends: Vec<(Way, Ending)>,
}

/// What stops a connection, or may, and the packet that it stops.
pub struct Verdict<'a> {
    pub extent: Extent,
    pub cause: Cause,
    /// The stop itself, or where not everyone is stopped, the rule that decides.
    pub subject: Stop,
    pub stop: &'a Stop,
    pub depends_on: Option<&'a str>,
    pub packet: &'a Packet,
}

impl Outcomes {
    pub fn fork(&mut self, fork: Fork) -> [Option<Branch>; 2] {
        self.forks.push(fork);
        [true, false].map(|side| Some((self.forks.len() - 1, side)))
    }

    /// How many forks and ends there are.
    pub fn checkpoint(&self) -> (usize, usize) {
        (self.forks.len(), self.ends.len())
    }

    /// Forgets a trial run, and gives its result: the packets that `passed`, and whether any way ended.
    pub fn roll_back(&mut self, (forks, ends): (usize, usize), passed: Vec<Way>) -> (Vec<Packet>, bool) {
        self.forks.truncate(forks);
        (passed.into_iter().map(|way| way.packet).collect(), self.ends.drain(ends..).len() > 0)
    }

    /// From the last fork of `way` back to its first.
    fn branches(&self, way: &Way) -> impl Iterator<Item = Branch> + use<'_> {
        std::iter::successors(way.branch, |(fork, _)| self.forks[*fork].parent)
    }

    /// `None` if every way arrives. A fork counts only where its two sides end differently.
    pub fn verdict(&self) -> Option<Verdict<'_>> {
        // For each fork, whether a way arrives on its failing side and on its passing side.
        let mut arrives = vec![[false; 2]; self.forks.len()];
        let arrived = || self.ends.iter().filter(|(_, ending)| matches!(ending, Ending::Arrived));
        for (way, _) in arrived() {
            for (fork, side) in self.branches(way) {
                if std::mem::replace(&mut arrives[fork][usize::from(side)], true) {
                    break;
                }
            }
        }
        let is_sure = |way| self.branches(way).all(|(fork, _)| self.forks[fork].doubt != Doubt::NotModelled);
        let someone_surely_arrives = arrived().any(|(way, _)| is_sure(way));
        let unless_sure = if someone_surely_arrives { Extent::Some } else { Extent::Unknown };
        let verdicts = self.ends.iter().filter_map(|(way, ending)| {
            let deciding = || self.branches(way).find(|&(fork, side)| arrives[fork][usize::from(!side)]);
            let (cause, stop, extent, subject, depends_on) = match ending {
                Ending::Arrived => return None,
                Ending::Lost(stop, what) => (Cause::Other, stop, unless_sure, None, Some(what.as_str())),
                Ending::Stopped(cause, stop) => match arrived().next().and_then(|_| deciding()) {
                    None => (*cause, stop, Extent::Everyone, None, None),
                    Some((fork, _)) => {
                        let Fork { doubt, depends_on, rule, .. } = &self.forks[fork];
                        let extent = if *doubt == Doubt::NotModelled { unless_sure } else { Extent::Some };
                        (*cause, stop, extent, rule.clone(), Some(depends_on.as_str()))
                    }
                },
            };
            let subject = subject.map_or_else(|| stop.clone(), Stop::Rule);
            // The way on which no doubtful match passes is that of an ordinary client.
            let is_ordinary = way.branch.is_none_or(|(_, side)| !side) && self.branches(way).all(|(_, side)| !side);
            Some((Verdict { extent, cause, subject, stop, depends_on, packet: &way.packet }, is_ordinary))
        });
        verdicts.max_by_key(|(verdict, is_ordinary)| (verdict.extent, *is_ordinary)).map(|(verdict, _)| verdict)
    }
}
