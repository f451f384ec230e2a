//! Which recorded times cannot be exact, because portdrift was blind then or a moment before.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{
    Finding,
    history::{BlindTime, EndedFinding, HeldPort},
    ports::HolderKind,
};

/// After a blind time, agents need this long to reconnect and report what changed during it.
const CATCH_UP_TIME: SignedDuration = SignedDuration::from_secs(45);

/// The blind times of a record, by node. Those of the whole cluster are under `None`.
pub(super) struct BlindTimes<'a> {
    by_node: HashMap<Option<&'a str>, Vec<&'a BlindTime>>,
    /// Nothing is known of the time before this.
    began: Timestamp,
}

impl<'a> BlindTimes<'a> {
    pub fn new(times: impl Iterator<Item = &'a BlindTime>, began: Timestamp) -> Self {
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for time in times {
            by_node.entry(time.node.as_deref()).or_default().push(time);
        }
        Self { by_node, began }
    }

    /// For a change on `node` that was noticed at `noticed`, how early it may have happened. `None` if the time is exact.
    fn earliest(&self, node: Option<&str>, noticed: Timestamp) -> Option<Timestamp> {
        let times = || [None, node].into_iter().filter_map(|node| self.by_node.get(&node)).flatten();
        let start_of_cover = |moment: Timestamp| {
            let lasts = |time: &BlindTime| time.until.is_none_or(|end| moment.duration_since(end) <= CATCH_UP_TIME);
            times().filter(|time| time.since < moment && lasts(time)).map(|time| time.since).min()
        };
        // One blind time can lead into the next.
        std::iter::successors(start_of_cover(noticed), |start| start_of_cover(*start)).last()
    }

    /// Gives `held` a range in place of each time that is not exact.
    pub fn widen_holder(&self, mut held: HeldPort) -> HeldPort {
        let node = held.node.as_deref();
        // The API server itself recorded when such a pod was bound.
        let is_dated_by_api = held.declared && held.holder.kind == HolderKind::Pod && !held.held_before;
        if let Some(earliest) = self.earliest(node, held.since).filter(|_| !is_dated_by_api) {
            held.held_before = true;
            held.last_absent = (earliest > self.began).then_some(earliest);
        }
        if let Some(earliest) = held.last_seen.or(held.until).and_then(|noticed| self.earliest(node, noticed)) {
            held.last_seen = Some(earliest.max(held.since));
        }
        held
    }

    /// The same for a finding.
    pub fn widen_finding(&self, finding: Finding) -> EndedFinding {
        let nodes = finding.affects.iter().map(|victim| victim.node.as_deref());
        let nodes: HashSet<_> = nodes.chain([finding.node.as_deref()]).collect();
        let earliest = |noticed| nodes.iter().filter_map(|node| self.earliest(*node, noticed)).min();
        let last_absent = earliest(finding.since);
        let last_seen = finding.resolved_at.and_then(earliest).map(|earliest| earliest.max(finding.since));
        EndedFinding { finding, last_absent, last_seen }
    }
}

/// Makes one of the blind times of a node that touch or overlap. Each must have ended.
pub(super) fn join_overlapping(times: &mut Vec<BlindTime>) {
    times.sort_by(|a, b| (&a.node, a.since).cmp(&(&b.node, b.since)));
    times.dedup_by(|later, earlier| {
        let overlaps = later.node == earlier.node && Some(later.since) <= earlier.until;
        if overlaps {
            earlier.until = earlier.until.max(later.until);
        }
        overlaps
    });
}
