//! Keeps a record within its limits. The nodes with the most entries lose theirs first, so that a busy node cannot
//! push the others out.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{
    Finding,
    history::{BlindTime, HeldPort, Limits},
};
use serde::Serialize;

use super::{
    blind::join_overlapping,
    record::{EVERY_NODE, Record},
};

pub(super) const LIMITS: Limits = Limits { days: 30, holders: 5000, findings: 500, blind_times: 5000 };
/// The present holders are saved only so that the next controller can tell what changed while none ran.
const MOST_OPEN_SAVED: usize = 20_000;
/// A node with this few entries is not busy. Among such nodes, the oldest entry goes first.
const FEW: usize = 10;
/// Nodes come and go, so only this many are remembered as having lost entries.
const MOST_TRIMMED_NODES: usize = 5000;

/// By node, the end of its latest entry that was dropped.
type Dropped = BTreeMap<String, Timestamp>;

/// An entry that has ended. Lists of them have the latest first.
trait Ended: Serialize {
    fn node(&self) -> &str;
    fn end(&self) -> Timestamp;
}

impl Ended for HeldPort {
    fn node(&self) -> &str {
        self.node.as_deref().unwrap_or(EVERY_NODE)
    }

    fn end(&self) -> Timestamp {
        self.until.unwrap_or(self.since)
    }
}

impl Ended for Finding {
    fn node(&self) -> &str {
        self.node.as_deref().unwrap_or(EVERY_NODE)
    }

    fn end(&self) -> Timestamp {
        self.resolved_at.unwrap_or(self.since)
    }
}

impl Ended for BlindTime {
    fn node(&self) -> &str {
        self.node.as_deref().unwrap_or(EVERY_NODE)
    }

    fn end(&self) -> Timestamp {
        self.until.unwrap_or(self.since)
    }
}

/// The lists in which a node has entries.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Findings,
    BlindTimes,
    EndedHolders,
    PresentHolders,
}

impl Record {
    /// Puts what ended in order, and drops what is past the limits.
    pub(super) fn trim(&mut self, now: Timestamp) {
        let age = SignedDuration::from_hours(24 * i64::from(LIMITS.days));
        let oldest = now.checked_sub(age).unwrap_or(Timestamp::MIN);
        join_overlapping(&mut self.past_blind_times);
        let dropped = &mut self.dropped_of_nodes;
        trim_list(&mut self.ended, LIMITS.holders, oldest, dropped);
        trim_list(&mut self.findings, LIMITS.findings, oldest, dropped);
        trim_list(&mut self.past_blind_times, LIMITS.blind_times, oldest, dropped);

        let mut ends: Vec<_> = dropped.values().copied().collect();
        ends.sort_by_key(|end| Reverse(*end));
        let forget_until = ends.get(MOST_TRIMMED_NODES).map_or(oldest, |end| oldest.max(*end));
        for (_, end) in dropped.extract_if(.., |_, end| *end <= forget_until) {
            self.dropped_until = self.dropped_until.max(end);
        }
    }

    /// A copy with the present holders of as many nodes as are saved.
    pub(super) fn to_save(&self) -> Self {
        let mut saved = Self {
            open: BTreeMap::new(),
            unsaved_nodes: Default::default(),
            dropped_of_nodes: self.dropped_of_nodes.clone(),
            blind_now: self.blind_now.clone(),
            past_blind_times: self.past_blind_times.clone(),
            ended: self.ended.clone(),
            findings: self.findings.clone(),
            ..*self
        };
        let mut smallest_first: Vec<_> = self.open.iter().collect();
        smallest_first.sort_by_key(|(_, holders)| holders.len());
        let mut room = MOST_OPEN_SAVED;
        for (node, holders) in smallest_first {
            if holders.len() <= room {
                room -= holders.len();
                saved.open.insert(node.clone(), holders.clone());
            } else {
                saved.unsaved_nodes.insert(node.clone());
            }
        }
        saved
    }

    /// For a store that it does not fit, cuts the largest part of the nodes that take the most bytes. Ended entries are
    /// halved, and present holders are left out. False when nothing was left to drop.
    pub fn shrink(&mut self) -> bool {
        let sizes = self.sizes();
        let total = |parts: &BTreeMap<Part, usize>| parts.values().sum::<usize>();
        let Some(most) = sizes.values().map(total).max() else { return false };
        let mut cuts = HashMap::new();
        for (node, parts) in sizes.iter().filter(|(_, parts)| total(parts) > most / 2) {
            let largest = parts.iter().max_by_key(|(_, bytes)| **bytes);
            cuts.extend(largest.map(|(part, _)| ((*node).to_owned(), *part)));
        }
        let is_cut = |node: &str, part| cuts.get(node) == Some(&part);
        let dropped = &mut self.dropped_of_nodes;
        halve(&mut self.ended, |node| is_cut(node, Part::EndedHolders), dropped);
        halve(&mut self.findings, |node| is_cut(node, Part::Findings), dropped);
        halve(&mut self.past_blind_times, |node| is_cut(node, Part::BlindTimes), dropped);
        let unsaved = self.open.extract_if(.., |node, _| is_cut(node, Part::PresentHolders));
        self.unsaved_nodes.extend(unsaved.map(|(node, _)| node));
        true
    }

    /// The bytes of JSON that each node has in each part.
    fn sizes(&self) -> HashMap<&str, BTreeMap<Part, usize>> {
        fn of_list<T: Ended>(entries: &[T], part: Part) -> impl Iterator<Item = (&str, Part, usize)> {
            entries.iter().map(move |entry| (entry.node(), part, size(entry)))
        }
        let present = self.open.iter().map(|(node, holders)| (node.as_str(), Part::PresentHolders, size(holders)));
        let all = present
            .chain(of_list(&self.ended, Part::EndedHolders))
            .chain(of_list(&self.findings, Part::Findings))
            .chain(of_list(&self.past_blind_times, Part::BlindTimes));
        let mut sizes = HashMap::<_, BTreeMap<_, _>>::new();
        for (node, part, bytes) in all {
            *sizes.entry(node).or_default().entry(part).or_default() += bytes;
        }
        sizes
    }
}

fn size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(1, |json| json.len())
}

fn trim_list<T: Ended>(entries: &mut Vec<T>, limit: usize, oldest: Timestamp, dropped: &mut Dropped) {
    entries.sort_by_key(|entry| Reverse(entry.end()));
    let recent = entries.partition_point(|entry| entry.end() >= oldest);
    entries.drain(recent..).for_each(|entry| note_dropped(&entry, dropped));
    if entries.len() <= limit {
        return;
    }
    // The nodes take turns to keep their latest entry, until the limit is reached.
    let ranks = ranks_on_node(entries);
    let mut turns: Vec<_> = (0..entries.len()).collect();
    turns.sort_by_key(|at| ranks[*at].max(FEW));
    let mut is_kept = vec![false; entries.len()];
    turns[..limit].iter().for_each(|at| is_kept[*at] = true);
    keep(entries, is_kept, dropped);
}

/// Drops the older half of the entries of each node that `is_cut`.
fn halve<T: Ended>(entries: &mut Vec<T>, is_cut: impl Fn(&str) -> bool, dropped: &mut Dropped) {
    let ranks = ranks_on_node(entries);
    // A node's last rank is the number of its entries.
    let counts: HashMap<_, _> = entries.iter().map(Ended::node).zip(&ranks).collect();
    let stays = |(entry, rank): (&T, &usize)| !is_cut(entry.node()) || *rank <= counts[entry.node()] / 2;
    let is_kept = entries.iter().zip(&ranks).map(stays).collect();
    keep(entries, is_kept, dropped);
}

/// For each entry, its place among those of its node. The latest is 1.
fn ranks_on_node<T: Ended>(entries: &[T]) -> Vec<usize> {
    let mut counts = HashMap::new();
    entries.iter().map(|entry| *counts.entry(entry.node()).and_modify(|count| *count += 1).or_insert(1)).collect()
}

fn keep<T: Ended>(entries: &mut Vec<T>, is_kept: Vec<bool>, dropped: &mut Dropped) {
    let mut is_kept = is_kept.into_iter();
    entries.extract_if(.., |_| is_kept.next() == Some(false)).for_each(|entry| note_dropped(&entry, dropped));
}

fn note_dropped(entry: &impl Ended, dropped: &mut Dropped) {
    let latest = dropped.entry(entry.node().to_owned()).or_default();
    *latest = entry.end().max(*latest);
}
