//! Reads from each report's sketches which of the cluster's ranges that node has the expected route to.

use std::{collections::HashMap, ops::Range};

use portdrift_cluster::Node;
use portdrift_model::{Difference, Sketch, SketchKey};

use super::ranges::PodRange;
use crate::node::NetworkReport;

/// Positions in the list of all ranges, in order.
type Positions = Vec<usize>;

/// The ranges that a node has the expected route to.
pub(crate) enum Held {
    AllBut(Positions),
    Only(Positions),
    /// It differs in too many for its sketch to say which. These are among the differences, or may be.
    Unclear(Positions),
}

/// One node whose routes were read.
pub(crate) struct Holder<'a> {
    pub node: &'a Node,
    pub report: NetworkReport<'a>,
    /// The positions of its own ranges.
    pub own: Range<usize>,
    pub held: Held,
}

/// What a node would hold if it had a route to every range.
#[derive(Default)]
struct Expected {
    sketch: Sketch,
    /// By the range's position.
    keys: Vec<Option<SketchKey>>,
    positions: HashMap<SketchKey, usize>,
}

pub(crate) struct Comparer<'r, 'a> {
    ranges: &'r [PodRange<'a>],
    receivers: Expected,
    macs: Expected,
}

impl Expected {
    fn of(keys: impl Iterator<Item = Option<SketchKey>>) -> Self {
        let keys: Vec<_> = keys.collect();
        let numbered = keys.iter().enumerate().filter_map(|(position, key)| Some(((*key)?, position)));
        Self { sketch: keys.iter().flatten().copied().collect(), positions: numbered.collect(), keys }
    }

    /// A node has no route to its `own` ranges.
    fn difference(&self, held: &Sketch, own: Range<usize>) -> Difference {
        let mut held = held.clone();
        self.keys[own].iter().flatten().for_each(|key| held.toggle(*key));
        held.difference(&self.sketch)
    }

    fn positions(&self, keys: &[SketchKey]) -> Positions {
        keys.iter().filter_map(|key| self.positions.get(key).copied()).collect()
    }
}

impl<'r, 'a> Comparer<'r, 'a> {
    pub fn new(ranges: &'r [PodRange<'a>]) -> Self {
        let receivers = Expected::of(ranges.iter().map(|it| Some(SketchKey::of(it.range, it.receiver.value))));
        let macs = Expected::of(ranges.iter().map(|it| Some(SketchKey::of(it.range, &it.mac.as_ref()?.value))));
        Self { ranges, receivers, macs }
    }

    pub fn holder(&self, node: &'a Node, report: NetworkReport<'a>) -> Holder<'a> {
        let first = self.ranges.partition_point(|range| range.node.name < node.name);
        let own = first..self.ranges.partition_point(|range| range.node.name <= node.name);
        let mut held = self.held(report, own.clone());
        let (Held::AllBut(positions) | Held::Only(positions) | Held::Unclear(positions)) = &mut held;
        positions.retain(|position| !own.contains(position));
        positions.sort_unstable();
        positions.dedup();
        Holder { node, report, own, held }
    }

    fn held(&self, report: NetworkReport<'_>, own: Range<usize>) -> Held {
        let sketch = &report.routes.receivers;
        let Difference { keys, rest } = self.receivers.difference(sketch, own.clone());
        let mut lacking = self.receivers.positions(&keys);
        if rest.is_empty() {
            lacking.extend(self.wrong_macs(report, own));
            return Held::AllBut(lacking);
        }
        let alone = sketch.difference(&Sketch::default());
        if alone.rest.is_empty() {
            return Held::Only(self.receivers.positions(&alone.keys));
        }
        const MOST_GUESSES: usize = 16;
        let may_differ = |position: &usize| self.receivers.keys[*position].is_some_and(|key| rest.may_have(key));
        lacking.extend((0..self.ranges.len()).rev().filter(may_differ).take(MOST_GUESSES));
        Held::Unclear(lacking)
    }

    /// A node may reach some peers with no tunnel. So a MAC address counts as wrong only if the node has one that
    /// nobody expects.
    fn wrong_macs(&self, report: NetworkReport<'_>, own: Range<usize>) -> Positions {
        if report.routes.macs.is_empty() {
            return Vec::new();
        }
        let Difference { keys, .. } = self.macs.difference(&report.routes.macs, own);
        let lacking = self.macs.positions(&keys);
        if lacking.len() < keys.len() { lacking } else { Vec::new() }
    }
}

impl Holder<'_> {
    /// Whether it is known to have the expected route to the range at `position`.
    pub fn holds(&self, position: usize) -> bool {
        match &self.held {
            _ if self.own.contains(&position) => false,
            Held::AllBut(lacking) => lacking.binary_search(&position).is_err(),
            Held::Only(held) => held.binary_search(&position).is_ok(),
            Held::Unclear(_) => false,
        }
    }

    /// The positions, among `total`, of the other nodes' ranges that it has no such route to, or may not have.
    pub fn lacking(&self, total: usize) -> Positions {
        match &self.held {
            Held::AllBut(lacking) | Held::Unclear(lacking) => lacking.clone(),
            Held::Only(_) => (0..total).filter(|it| !self.own.contains(it) && !self.holds(*it)).collect(),
        }
    }

    /// How many of `total` ranges it is known to have the expected route to.
    pub fn count(&self, total: usize) -> usize {
        match &self.held {
            Held::AllBut(lacking) => total - self.own.len() - lacking.len(),
            Held::Only(held) => held.len(),
            Held::Unclear(_) => 0,
        }
    }
}

/// For each of `total` ranges, how many nodes have the expected route to it.
pub(crate) fn holder_counts(holders: &[Holder<'_>], total: usize) -> Vec<usize> {
    let nearly_whole = holders.iter().filter(|holder| matches!(holder.held, Held::AllBut(_))).count();
    let mut counts = vec![nearly_whole; total];
    for Holder { held, own, .. } in holders {
        match held {
            Held::AllBut(lacking) => lacking.iter().copied().chain(own.clone()).for_each(|it| counts[it] -= 1),
            Held::Only(held) => held.iter().for_each(|it| counts[*it] += 1),
            Held::Unclear(_) => {}
        }
    }
    counts
}
