//! Merges a saved record into a replica's own. Where both have an entry, the saved times win, so replicas agree.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{Finding, history::HeldPort};

use super::{
    pods::is_same_holder,
    record::{EVERY_NODE, Record, named},
};

/// Two replicas see one change about this far apart.
const SKEW: SignedDuration = SignedDuration::from_secs(2);

type Period = (Timestamp, Option<Timestamp>);

fn overlap(a: Period, b: Period) -> bool {
    let begins_in_time =
        |(since, _): Period, (_, until): Period| until.is_none_or(|it| since.duration_since(it) <= SKEW);
    begins_in_time(a, b) && begins_in_time(b, a)
}

pub(super) fn is_same_finding(a: &Finding, b: &Finding) -> bool {
    a.id == b.id && overlap((a.since, a.resolved_at), (b.since, b.resolved_at))
}

fn node_of(held: &HeldPort) -> &str {
    held.node.as_deref().unwrap_or(EVERY_NODE)
}

fn find(open: &[HeldPort], held: &HeldPort) -> Result<usize, usize> {
    open.binary_search_by(|it| (it.port, &it.holder).cmp(&(held.port, &held.holder)))
}

/// `own` has been kept since `started`. Gives the nodes that it must look at to learn whether the saved state lasts.
pub(super) fn merge(own: &mut Record, mut saved: Record, started: Timestamp) -> Vec<String> {
    let mut unseen = merge_blind_times(own, &mut saved, started);
    own.began = own.began.min(saved.began);
    own.dropped_until = own.dropped_until.max(saved.dropped_until);
    for (node, end) in saved.dropped_of_nodes {
        own.dropped_of_nodes.entry(node).and_modify(|own| *own = end.max(*own)).or_insert(end);
    }
    own.findings.retain(|finding| !saved.findings.iter().any(|known| is_same_finding(known, finding)));
    own.findings.extend(saved.findings);
    drop_known_ends(own, &saved.ended);

    // The oldest end that only this replica has seen, for each holder.
    let ends = own.ended.iter().enumerate().map(|(at, it)| ((node_of(it).to_owned(), it.port, it.holder.clone()), at));
    let ends: HashMap<_, _> = ends.collect();
    let mut replaced = Vec::new();
    for (node, holders) in saved.open {
        let mut open = own.open.remove(&node).map(Vec::from).unwrap_or_default();
        for held in Vec::from(holders) {
            let end = ends.get(&(node.clone(), held.port, held.holder.clone())).map(|at| &mut own.ended[*at]);
            let same = match (
                end.filter(|end| end.until >= Some(held.since) && is_same_holder(end, &held)),
                find(&open, &held),
            ) {
                (Some(end), _) => end,
                (None, Ok(at)) if is_same_holder(&open[at], &held) => &mut open[at],
                // A new pod has taken its name, at a time when this replica was not looking.
                (None, Ok(at)) if held.since < open[at].since => {
                    let until = Some(open[at].since);
                    let last_seen = held.last_seen.or(Some(saved.saved_at)).min(until);
                    replaced.push(HeldPort { node: named(&node), until, last_seen, ..held });
                    continue;
                }
                (None, Ok(_)) => continue,
                // What began later, this replica sees for itself.
                (None, Err(_)) if held.since > started => continue,
                (None, Err(at)) => {
                    open.insert(at, HeldPort { last_seen: held.last_seen.or(Some(saved.saved_at)), ..held });
                    unseen.extend((unseen.last() != Some(&node)).then(|| node.clone()));
                    continue;
                }
            };
            (same.since, same.held_before) = (held.since, held.held_before);
        }
        own.open.insert(node, open.into());
    }
    own.ended.extend(replaced.into_iter().chain(saved.ended));
    unseen
}

/// Up to the time of the save, the saved blind times count. Gives the nodes that were out of sight then.
fn merge_blind_times(own: &mut Record, saved: &mut Record, started: Timestamp) -> Vec<String> {
    own.past_blind_times.retain(|time| time.until > Some(saved.saved_at) || time.until < Some(saved.began));
    own.past_blind_times.append(&mut saved.past_blind_times);
    if started > saved.saved_at {
        own.add_downtime(saved.saved_at, started);
    }
    let nodes = saved.blind_now.keys().cloned().collect();
    for (node, time) in std::mem::take(&mut saved.blind_now) {
        if own.blind_now.get(&node).is_none_or(|own| time.since < own.since) {
            own.blind_now.insert(node, time);
        }
    }
    nodes
}

fn drop_known_ends(own: &mut Record, saved: &[HeldPort]) {
    let mut by_holder = HashMap::<_, Vec<&HeldPort>>::new();
    for held in saved {
        by_holder.entry((node_of(held), held.port, &held.holder)).or_default().push(held);
    }
    own.ended.retain(|held| {
        let known = by_holder.get(&(node_of(held), held.port, &held.holder));
        let is_it =
            |it: &&HeldPort| is_same_holder(it, held) && overlap((it.since, it.until), (held.since, held.until));
        !known.into_iter().flatten().any(is_it)
    });
}
