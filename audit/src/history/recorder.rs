//! Follows the cache, and notes each holder that comes or goes. A holder that cannot be seen has not gone.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, object::ObjectKind};
use portdrift_model::{Finding, Port, history::HeldPort, ports::HolderKind};

use super::{
    merge::{self, is_same_finding},
    record::{EVERY_NODE, Record},
};
use crate::{
    coverage::read_node,
    ports::{
        claims::{NodeClaims, Wanted},
        entries::{Entry, entries_of, node_port_entries},
    },
};

/// Time alone can end a stopping pod's grace period, or show that an agent is silent.
const EVERY_NODE_TIME: SignedDuration = SignedDuration::from_secs(60);
const SERVICES_TIME: SignedDuration = SignedDuration::from_secs(3);
/// While a pod starts or stops, its rule or socket can briefly look like nobody's.
const PASSING_TIME: SignedDuration = SignedDuration::from_secs(15);

/// Keeps one replica's [`Record`].
#[derive(Debug)]
pub struct Recorder {
    record: Record,
    started: Timestamp,
    /// The nodes that were in sight at the last look, so that a holder which is there now is new.
    watched: HashSet<String>,
    /// Nodes that the next look must take in, though they have not changed.
    due: BTreeSet<String>,
    looked_at_all: Timestamp,
    looked_at_services: Timestamp,
    revision: u64,
}

/// The saved record has no fractions, and replicas compare theirs with it.
fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

impl Recorder {
    /// One that has seen nothing.
    pub fn new(now: Timestamp) -> Self {
        let started = whole_seconds(now);
        let (watched, due, looked_at_all, looked_at_services) = Default::default();
        let record = Record { began: started, ..Record::default() };
        Self { record, started, watched, due, looked_at_all, looked_at_services, revision: 0 }
    }

    /// All that it knows.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// Changes whenever there is something new to save.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The part of its record that is saved.
    pub fn to_save(&self, now: Timestamp) -> Record {
        self.record.to_save(whole_seconds(now))
    }

    /// Merges in what the leader, or an earlier controller, saved.
    pub fn adopt(&mut self, saved: Record, now: Timestamp) {
        self.due.extend(merge::merge(&mut self.record, saved, self.started));
        self.record.trim(now);
        self.revision += 1;
    }

    /// Takes the engine's resolved findings. Those that it has already are skipped.
    pub fn note_resolved(&mut self, resolved: &[Finding], now: Timestamp) {
        for finding in resolved {
            let is_dropped = finding.resolved_at <= Some(self.record.dropped_until);
            if !is_dropped && !self.record.findings.iter().any(|known| is_same_finding(known, finding)) {
                self.record.findings.push(finding.clone());
                self.revision += 1;
            }
        }
        self.record.trim(now);
    }

    /// Looks at the nodes that have changed, and now and then at all.
    pub fn observe(&mut self, cluster: &Cluster, changed_nodes: &BTreeSet<String>, now: Timestamp) {
        self.due.extend(changed_nodes.iter().cloned());
        let is_unread = |kind| cluster.unread.contains_key(&kind);
        if cluster.outage.is_some() || is_unread(ObjectKind::Node) || is_unread(ObjectKind::Pod) {
            return self.lose_sight(now);
        }
        let (now, revision) = (whole_seconds(now), self.revision);
        if now.duration_since(self.looked_at_all).abs() >= EVERY_NODE_TIME {
            self.looked_at_all = now;
            self.due.extend(cluster.nodes.keys().chain(self.record.open.keys()).cloned());
        }
        if self.due.remove(EVERY_NODE) || now.duration_since(self.looked_at_services).abs() >= SERVICES_TIME {
            self.looked_at_services = now;
            let is_read = !is_unread(ObjectKind::Service);
            self.compare(EVERY_NODE, node_port_entries(cluster), |_| is_read, now);
            self.set_watched(EVERY_NODE, is_read);
        }
        for name in std::mem::take(&mut self.due) {
            self.look_at(cluster, &name, now);
        }
        if self.revision != revision {
            self.record.trim(now);
        }
    }

    /// The cache only grows old, so no change that it shows next can be dated.
    fn lose_sight(&mut self, now: Timestamp) {
        if !std::mem::take(&mut self.watched).is_empty() {
            self.record
                .open
                .values_mut()
                .flatten()
                .for_each(|held| _ = held.last_seen.get_or_insert(whole_seconds(now)));
            self.looked_at_all = Timestamp::UNIX_EPOCH;
        }
    }

    fn look_at(&mut self, cluster: &Cluster, name: &str, now: Timestamp) {
        let Some(node) = cluster.nodes.get(name) else {
            self.compare(name, Vec::new(), |_| true, now);
            self.record.open.remove(name);
            self.record.unread_nodes.remove(name);
            return self.set_watched(name, false);
        };
        let view = read_node(cluster, node, now).ok().filter(|_| !cluster.unread.contains_key(&ObjectKind::PortReport));
        let claims =
            NodeClaims::new(cluster, node, view.as_ref(), Wanted { node_ports: false, ..Wanted::ports(&|_| true) });
        let entries = entries_of(&claims).into_iter().filter(|entry| !entry.is_client);
        // A pod that declares its port ends with its object, whether or not its node is read.
        self.compare(
            name,
            entries.collect(),
            |held| held.declared || claims.would_see(held.holder.kind, held.port),
            now,
        );
        self.set_watched(name, claims.would_see(HolderKind::Pod, Port::tcp(0)));
        let unread = &mut self.record.unread_nodes;
        let has_changed = if claims.is_read() { unread.remove(name) } else { unread.insert(name.to_owned()) };
        self.revision += u64::from(has_changed);
    }

    fn set_watched(&mut self, node: &str, is_watched: bool) {
        _ = if is_watched { self.watched.insert(node.to_owned()) } else { self.watched.remove(node) };
    }

    /// `would_see` tells whether a holder that is not among `entries` is really gone.
    fn compare(&mut self, node: &str, entries: Vec<Entry>, would_see: impl Fn(&HeldPort) -> bool, now: Timestamp) {
        let is_watched = self.watched.contains(node);
        let open = self.record.open.entry(node.to_owned()).or_default();
        let mut seen: BTreeMap<_, _> = entries.iter().map(|entry| ((entry.port, &entry.holder), entry)).collect();
        let (mut next, mut explained, mut has_changed) = (Vec::with_capacity(entries.len()), HashSet::new(), false);
        let nameless: Vec<_> = entries.iter().filter(|entry| entry.holder.kind == HolderKind::Unknown).collect();
        for mut held in open.drain(..) {
            let entry = entries.binary_search_by(|it| (it.port, &it.holder).cmp(&(held.port, &held.holder)));
            // A holder that cannot be named now is probably the one that was there.
            let may_be_it =
                |it: &&&Entry| it.port == held.port && (!it.is_leaving || held.holder.kind == HolderKind::Pod);
            if let Ok(entry) = entry.map(|at| &entries[at]) {
                seen.remove(&(entry.port, &entry.holder));
                has_changed |= renew(&mut held, entry);
            } else if let Some(entry) = nameless.iter().find(may_be_it) {
                explained.insert(held.port);
                has_changed |= !entry.is_leaving && lose(&mut held, now);
            } else if !would_see(&held) {
                has_changed |= lose(&mut held, now);
            } else {
                has_changed = true;
                let is_nobodys = matches!(held.holder.kind, HolderKind::LeakedRule | HolderKind::Unknown);
                if !is_nobodys || now.duration_since(held.since) >= PASSING_TIME {
                    let node = (node != EVERY_NODE).then(|| node.to_owned());
                    self.record.ended.push(HeldPort { node, until: Some(now.max(held.since)), ..held });
                }
                continue;
            }
            next.push(held);
        }
        let is_new = |entry: &&Entry| {
            !entry.is_leaving && (entry.holder.kind != HolderKind::Unknown || !explained.contains(&entry.port))
        };
        for entry in seen.into_values().filter(is_new) {
            has_changed = true;
            next.push(begin(entry, is_watched, now));
        }
        next.sort_by(|a, b| (a.port, &a.holder).cmp(&(b.port, &b.holder)));
        next.shrink_to_fit();
        *open = next;
        self.revision += u64::from(has_changed);
    }
}

fn begin(entry: &Entry, is_watched: bool, now: Timestamp) -> HeldPort {
    HeldPort {
        port: entry.port,
        node: None,
        holder: entry.holder.clone(),
        addresses: entry.bindings.keys().copied().collect(),
        declared: entry.is_declared,
        since: entry.since.map_or(now, |since| whole_seconds(since).min(now)),
        held_before: entry.since.is_none() && !is_watched,
        until: None,
        last_seen: None,
    }
}

/// Gives whether that changed it.
fn renew(held: &mut HeldPort, entry: &Entry) -> bool {
    let added: Vec<_> = entry.bindings.keys().filter(|address| !held.addresses.contains(address)).collect();
    let has_changed = held.last_seen.take().is_some() || !added.is_empty();
    held.addresses.extend(added);
    held.declared |= entry.is_declared;
    has_changed
}

/// Gives whether it was in sight until now.
fn lose(held: &mut HeldPort, now: Timestamp) -> bool {
    let was_seen = held.last_seen.is_none();
    held.last_seen.get_or_insert(now);
    was_seen
}
