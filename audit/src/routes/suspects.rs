//! Picks the missing or differing routes that this cluster's own habits do not explain, and says whose fault each is.
//!
//! A cloud or a router may carry pods' packets, and then no node needs a route. So a route is expected only where other
//! nodes show that this cluster has such routes.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::Node;

use super::{
    holdings::{Held, Holder, holder_counts},
    ranges::PodRange,
};

/// How long a network plugin may take to follow a node that has joined, rebooted or changed its address.
const SETTLING_TIME: SignedDuration = SignedDuration::from_secs(60);
/// Readings this close together count as made at the same time.
const SAME_TIME: SignedDuration = SignedDuration::from_secs(10);

/// Holders and ranges are named by their positions.
#[derive(Default)]
pub(crate) struct Suspects {
    /// By holder, the ranges that only it, or few others, cannot reach.
    pub of_holders: BTreeMap<usize, Vec<usize>>,
    /// By range, the holders that cannot reach it, where that is nearly all of them.
    pub of_ranges: BTreeMap<usize, Vec<usize>>,
    /// The holders whose routes were read before a node's last change had had time to arrive.
    pub too_early: Vec<usize>,
}

pub(crate) struct Comparison<'c, 'a> {
    pub ranges: &'c [PodRange<'a>],
    /// In the order of their names.
    pub holders: &'c [Holder<'a>],
    pub counts: Vec<usize>,
}

fn settled_at(node: &Node) -> Timestamp {
    node.network_changed.max(node.ready_changed.unwrap_or_default()) + SETTLING_TIME
}

impl<'c, 'a> Comparison<'c, 'a> {
    pub fn new(ranges: &'c [PodRange<'a>], holders: &'c [Holder<'a>]) -> Self {
        Self { ranges, holders, counts: holder_counts(holders, ranges.len()) }
    }

    /// Whether anything shows that the nodes route to each other's pods themselves.
    pub fn has_own_routes(&self) -> bool {
        self.counts.iter().any(|count| *count > 0) || self.ranges.iter().any(|range| range.tunnel.is_some())
    }

    /// Whether most sketches could be read. If not, the expectation is wrong for this cluster, or out of date.
    pub fn is_clear(&self) -> bool {
        2 * self.holders.iter().filter(|holder| matches!(holder.held, Held::Unclear(_))).count() < self.holders.len()
    }

    /// `is_told` picks the ranges that have a finding of their own.
    pub fn suspects(&self, is_told: impl Fn(usize) -> bool) -> Suspects {
        let (mut suspects, mut by_range) = (Suspects::default(), BTreeMap::<usize, Vec<usize>>::new());
        let all_settled = self.ranges.iter().map(|range| settled_at(range.node)).max().unwrap_or_default();
        for (position, holder) in self.holders.iter().enumerate() {
            let is_read_after = |time: Timestamp| holder.report.read_at >= time.max(settled_at(holder.node));
            let is_unclear = matches!(holder.held, Held::Unclear(_));
            let lacking = holder.lacking(self.ranges.len()).into_iter();
            for range in lacking.filter(|range| !is_told(*range) && self.is_expected(holder, *range)) {
                match is_read_after(if is_unclear { all_settled } else { settled_at(self.ranges[range].node) }) {
                    true => by_range.entry(range).or_default().push(position),
                    false => suspects.too_early.push(position),
                }
            }
        }
        suspects.too_early.dedup();
        for (range, holders) in by_range {
            if self.is_fault_of_range(range, &holders) {
                suspects.of_ranges.insert(range, holders);
            } else {
                holders.into_iter().for_each(|holder| suspects.of_holders.entry(holder).or_default().push(range));
            }
        }
        suspects
    }

    fn is_expected(&self, holder: &Holder<'_>, position: usize) -> bool {
        let (range, holders) = (&self.ranges[position], self.counts[position]);
        if range.node.ready != Some(true) || holder.node.ready != Some(true) || (!range.has_pods && holders == 0) {
            return false;
        }
        let mut own = holder.own.clone().filter(|own| self.ranges[*own].family() == range.family());
        let is_returned = |own: usize| self.holder_of(range.node).is_some_and(|peer| peer.holds(own));
        let has_tunnels = |own: usize| self.ranges[own].tunnel.is_some() && range.tunnel.is_some();
        if own.any(|own| is_returned(own) || has_tunnels(own)) {
            return true;
        }
        // With no tunnel, a node in another subnet is the router's to reach.
        let routes = holder.report.routes;
        let has_tunnel = !routes.macs.is_empty() || routes.has_other_tunnel;
        let can_reach = has_tunnel || routes.subnets.iter().any(|it| it.contains(&range.receiver.value));
        let other_ranges = self.ranges.len() - holder.own.len();
        let is_usual = 2 * holders >= self.holders.len().saturating_sub(2) && holders > 0;
        let is_own_habit = 2 * holder.count(self.ranges.len()) >= other_ranges && self.is_routed_family(position);
        can_reach && (is_usual || is_own_habit)
    }

    /// A cluster may route one family itself, and leave the other to its network.
    fn is_routed_family(&self, position: usize) -> bool {
        let family = self.ranges[position].family();
        self.ranges.iter().zip(&self.counts).any(|(range, count)| range.family() == family && *count > 0)
    }

    pub fn holder_of(&self, node: &Node) -> Option<&'c Holder<'a>> {
        self.holders.binary_search_by(|holder| holder.node.name.cmp(&node.name)).ok().map(|it| &self.holders[it])
    }

    /// Nodes are read in turn, so when a range is lost everywhere, most reports still show its route. Only a report
    /// that is as new as those which lack it shows that others can reach it.
    fn is_fault_of_range(&self, range: usize, lacking: &[usize]) -> bool {
        let Some(latest) = lacking.iter().map(|holder| self.holders[*holder].report.read_at).max() else {
            return false;
        };
        let is_as_new = |holder: &&Holder<'_>| holder.report.read_at >= latest - SAME_TIME;
        let mut reaching = self.holders.iter().filter(is_as_new).filter(|holder| holder.holds(range));
        lacking.len() >= 2 && reaching.nth(lacking.len() / 4).is_none()
    }
}
