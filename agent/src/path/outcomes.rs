//! The ways that one connection can end, and the forks that lead to them.

use std::{collections::BTreeSet, net::SocketAddr, rc::Rc};

use portdrift_model::{Bottleneck, Cause, Crossing, Extent, Step};

use super::{
    packet::{Packet, Phase, RuleRef},
    routes::Obstacle,
};
use crate::{links::device::Device, nat::rule::Uncertainty};

/// A fork's position, and whether its match passed.
pub type Branch = (usize, bool);

/// A packet on one of its possible ways.
#[derive(Clone, Debug)]
pub struct Way {
    pub packet: Packet,
    /// The last fork that it took.
    pub branch: Option<Branch>,
    /// Its steps so far. They are kept only for a trace.
    pub trail: Option<Rc<Vec<Step>>>,
    /// How its first packet left for another host.
    pub onward: Option<Rc<Crossing>>,
    /// What it has passed that is not read.
    pub unread: Option<Rc<Unread>>,
    /// Both are kept only for a trace.
    pub pod_mtus: Vec<u32>,
    pub bottleneck: Option<Rc<Bottleneck>>,
}

/// Something on a way that portdrift does not judge.
#[derive(Debug)]
pub struct Unread {
    pub cause: Cause,
    pub text: String,
    /// It may take the packet past a later rule or route.
    pub may_bypass: bool,
    /// It is a fault, though connections work while a neighbour remembers a MAC address.
    pub is_latent: bool,
    /// How many steps came before it.
    pub position: usize,
}

impl Way {
    pub fn new(packet: Packet, is_traced: bool) -> Self {
        let (branch, onward, unread, pod_mtus, bottleneck) = Default::default();
        Self { packet, branch, trail: is_traced.then(Rc::default), onward, unread, pod_mtus, bottleneck }
    }

    pub fn is_traced(&self) -> bool {
        self.trail.is_some()
    }

    /// Notes that the packet passes `link`, whose MTU may be the smallest so far.
    pub fn measure(&mut self, link: &Device) {
        let room = link.mtu.saturating_sub(self.packet.tunnel_overhead());
        if self.is_traced() && self.bottleneck.as_ref().is_none_or(|narrowest| room < narrowest.room) {
            self.bottleneck = Some(Rc::new(Bottleneck { room, mtu: link.mtu, link: link.name.clone() }));
        }
    }

    /// Notes that the first packet leaves or enters a pod by its `link`.
    pub fn measure_pod(&mut self, link: &Device) {
        if self.is_traced() && self.packet.phase == Phase::First {
            self.pod_mtus.push(link.mtu);
        }
    }

    /// The third packet repeats the steps of the first, and an outer packet's are summed up as the tunnel's.
    pub fn note(&mut self, step: impl FnOnce() -> Step) {
        let is_noted = self.packet.phase != Phase::Third && self.packet.carried.is_none();
        if let Some(trail) = self.trail.as_mut().filter(|_| is_noted) {
            Rc::make_mut(trail).push(step());
        }
    }

    pub fn steps(&self) -> &[Step] {
        self.trail.as_deref().map_or(&[], Vec::as_slice)
    }

    /// For a traced way: whether its first packet has got out of its pod and into the node.
    pub fn has_come_to_routes(&self) -> bool {
        self.steps().iter().any(|step| matches!(step, Step::Enter { .. } | Step::Send { .. }))
    }

    pub fn target(&self) -> SocketAddr {
        self.packet.innermost().target()
    }
}

/// A place at which it is not known which way a packet goes.
pub struct Fork {
    pub doubt: Uncertainty,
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

pub type End = (Way, Ending);

#[derive(Default)]
pub struct Outcomes {
    pub forks: Vec<Fork>,
    pub ends: Vec<End>,
}

/// What stops a connection, or may, and the way that it stops.
pub struct Verdict<'a> {
    pub extent: Extent,
    pub cause: Cause,
    /// The stop itself, or where not everyone is stopped, the rule that decides.
    pub subject: Stop,
    /// `None` if nothing stops the way, and it only passes something that is not read.
    pub stop: Option<&'a Stop>,
    pub depends_on: Option<&'a str>,
    pub not_judged: bool,
    pub way: &'a Way,
    /// How many of the way's steps come before it.
    pub position: usize,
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

    /// What is not modelled, and decides whether a connection takes `way` or goes to another target.
    pub fn doubt_of_target(&self, way: &Way) -> Option<String> {
        let targets_after = |branch: Branch| -> BTreeSet<_> {
            let ways = self.ends.iter().map(|(way, _)| way).filter(|way| self.branches(way).any(|it| it == branch));
            ways.map(Way::target).collect()
        };
        let decides = |&(fork, side): &Branch| {
            self.forks[fork].doubt == Uncertainty::NotModelled && !targets_after((fork, !side)).contains(&way.target())
        };
        self.branches(way).find(decides).map(|(fork, _)| self.forks[fork].depends_on.clone())
    }

    /// `None` if every way arrives.
    pub fn verdict(&self) -> Option<Verdict<'_>> {
        self.verdict_among(&self.ends.iter().collect::<Vec<_>>())
    }

    /// A fork counts only where its two sides end differently.
    pub fn verdict_among<'a>(&'a self, ends: &[&'a End]) -> Option<Verdict<'a>> {
        let arrived = ends.iter().filter(|(_, ending)| matches!(ending, Ending::Arrived));
        let arrivals = Arrivals::of(self, arrived.map(|(way, _)| way));
        let verdicts = ends.iter().filter_map(|(way, ending)| self.verdict_of(way, ending, &arrivals));
        verdicts.max_by_key(|verdict| (verdict.extent, !verdict.not_judged, self.is_ordinary(verdict.way)))
    }

    /// The way on which no doubtful match passes is that of an ordinary client.
    fn is_ordinary(&self, way: &Way) -> bool {
        self.branches(way).all(|(fork, passed)| !passed || self.forks[fork].doubt == Uncertainty::Chance)
    }

    fn verdict_of<'a>(&'a self, way: &'a Way, ending: &'a Ending, arrivals: &Arrivals) -> Option<Verdict<'a>> {
        let unless_sure = if arrivals.has_sure_one { Extent::Some } else { Extent::Unknown };
        let at_stop = |extent, cause, stop: &'a Stop, depends_on| Verdict {
            extent,
            cause,
            subject: stop.clone(),
            stop: Some(stop),
            depends_on,
            not_judged: false,
            way,
            position: way.steps().len(),
        };
        let verdict = match ending {
            Ending::Arrived => {
                let Unread { cause, text, position, .. } = way.unread.as_deref()?;
                let (subject, cause, position) = (Stop::Route((text.clone(), Vec::new())), *cause, *position);
                let extent = Extent::Unknown;
                Verdict { extent, cause, subject, stop: None, depends_on: None, not_judged: true, way, position }
            }
            Ending::Lost(stop, what) => at_stop(unless_sure, Cause::Other, stop, Some(what.as_str())),
            Ending::Stopped(cause, stop) => match self.branches(way).find(|branch| arrivals.take_other_side(*branch)) {
                None => at_stop(Extent::Everyone, *cause, stop, None),
                Some((fork, _)) => {
                    let Fork { doubt, depends_on, rule, .. } = &self.forks[fork];
                    let extent = if *doubt == Uncertainty::NotModelled { unless_sure } else { Extent::Some };
                    let subject = rule.clone().map_or_else(|| stop.clone(), Stop::Rule);
                    Verdict { subject, ..at_stop(extent, *cause, stop, Some(depends_on.as_str())) }
                }
            },
        };
        Some(match way.unread.as_deref().filter(|unread| unread.may_bypass && verdict.stop.is_some()) {
            Some(unread) => {
                Verdict { extent: Extent::Unknown, depends_on: Some(&unread.text), not_judged: true, ..verdict }
            }
            None => verdict,
        })
    }
}

/// Which ways arrive.
struct Arrivals {
    /// For each fork, whether one does on its failing side and on its passing side.
    sides: Vec<[bool; 2]>,
    /// One of them depends on nothing that is not modelled.
    has_sure_one: bool,
}

impl Arrivals {
    fn of<'a>(outcomes: &Outcomes, arrived: impl Iterator<Item = &'a Way>) -> Self {
        let mut arrivals = Self { sides: vec![[false; 2]; outcomes.forks.len()], has_sure_one: false };
        for way in arrived {
            let is_modelled = |(fork, _): Branch| outcomes.forks[fork].doubt != Uncertainty::NotModelled;
            arrivals.has_sure_one = arrivals.has_sure_one || outcomes.branches(way).all(is_modelled);
            for (fork, side) in outcomes.branches(way) {
                if std::mem::replace(&mut arrivals.sides[fork][usize::from(side)], true) {
                    break;
                }
            }
        }
        arrivals
    }

    fn take_other_side(&self, (fork, side): Branch) -> bool {
        self.sides[fork][usize::from(!side)]
    }
}
