//! Follows the cache, and notes each holder that comes or goes, and each time when it cannot see. A holder
//! that cannot be seen has not gone.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::Bound,
};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, object::ObjectKind};
use portdrift_model::{Finding, Port, history::HeldPort, ports::HolderKind};

use super::{
    merge::{self, is_same_finding},
    pods::{are_different_pods, drop_pods_that_could_not_bind, has_not_bound, is_starting},
    present::PresentHolders,
    record::{EVERY_NODE, Record, named},
};
use crate::{
    coverage::api_objects::cache_is_live,
    ports::claims::{NodeClaims, Wanted},
    ports::entries::{Entry, entries_of, node_port_entries},
    ports::owner::is_bare_sandbox,
};

/// Time alone can end a stopping pod's grace period, or show that an agent is silent.
const EVERY_NODE_TIME: SignedDuration = SignedDuration::from_secs(60);
/// That look takes in about this many holders at a time.
const ROUND_HOLDERS_A_LOOK: usize = 20_000;
const SERVICES_TIME: SignedDuration = SignedDuration::from_secs(3);
/// While a pod starts or stops, its rule, socket or sandbox can briefly look like nobody's.
const PASSING_TIME: SignedDuration = SignedDuration::from_secs(15);
/// A controller that has not looked for this long was paused.
const LONGEST_STEP: SignedDuration = SignedDuration::from_secs(15);
/// A cache may have stood still for this long before that is noticed.
const CACHE_DOUBT_TIME: SignedDuration = SignedDuration::from_secs(60);
/// A source may have failed this long before its report arrives.
const SOURCE_DOUBT_TIME: SignedDuration = SignedDuration::from_secs(15);

/// Keeps one replica's [`Record`].
#[derive(Debug)]
pub struct Recorder {
    record: Record,
    /// When it was made, and from its first look on, the time of that look.
    started: Timestamp,
    has_looked: bool,
    /// The id and end of each finding in the engine's last list of resolved ones.
    noted: HashSet<(String, Option<Timestamp>)>,
    /// The nodes that were in sight at the last look, so that a holder which is there now is new.
    watched: HashSet<String>,
    /// The others, each with the first look that missed it.
    unwatched_since: HashMap<String, Timestamp>,
    /// Nodes that the next look must take in, though they have not changed.
    due: BTreeSet<String>,
    /// The nodes that the regular look at all has not reached yet.
    round: BTreeSet<String>,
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
        Self {
            record: Record { began: started, saved_at: started, ..Record::default() },
            started,
            has_looked: false,
            noted: HashSet::new(),
            watched: HashSet::new(),
            unwatched_since: HashMap::new(),
            due: BTreeSet::new(),
            round: BTreeSet::new(),
            looked_at_all: Timestamp::UNIX_EPOCH,
            looked_at_services: Timestamp::UNIX_EPOCH,
            revision: 0,
        }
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
    pub fn to_save(&self) -> Record {
        self.record.to_save()
    }

    /// Merges in what the leader, or an earlier controller, saved.
    pub fn adopt(&mut self, saved: Record, now: Timestamp) {
        self.due.extend(merge::merge(&mut self.record, saved, self.started));
        self.record.trim(now);
        self.revision += 1;
    }

    /// Takes the engine's resolved findings. Those that it has already are skipped.
    pub fn note_resolved(&mut self, resolved: &[Finding], now: Timestamp) {
        let key = |finding: &Finding| (finding.id.clone(), finding.resolved_at);
        let noted = std::mem::replace(&mut self.noted, resolved.iter().map(key).collect());
        let is_known = |finding| self.record.findings.iter().any(|known| is_same_finding(known, finding));
        let new: Vec<_> = resolved.iter().filter(|it| !noted.contains(&key(it)) && !is_known(it)).cloned().collect();
        self.revision += u64::from(!new.is_empty());
        self.record.findings.extend(new);
        self.record.trim(now);
    }

    /// Looks at the nodes that have changed, and now and then at all.
    pub fn observe(&mut self, cluster: &Cluster, changed_nodes: &BTreeSet<String>, now: Timestamp) {
        let (now, revision) = (whole_seconds(now), self.revision);
        self.due.extend(changed_nodes.iter().cloned());
        self.note_downtime(now);
        self.note_cluster_sight(cluster, now);
        let is_unread = |kind| cluster.unread.contains_key(&kind);
        if cache_is_live(cluster).is_err() || is_unread(ObjectKind::Node) || is_unread(ObjectKind::Pod) {
            self.lose_sight(now);
        } else {
            self.look(cluster, now);
        }
        if self.revision != revision {
            self.record.trim(now);
        }
    }

    /// Notes the time since the last look, if the controller was starting or paused.
    fn note_downtime(&mut self, now: Timestamp) {
        let last_look = std::mem::replace(&mut self.record.saved_at, now);
        let is_first = !std::mem::replace(&mut self.has_looked, true);
        if is_first {
            self.started = now;
        }
        if is_first && self.record.began == last_look {
            self.record.began = now;
        } else if now > last_look && (is_first || now.duration_since(last_look) > LONGEST_STEP) {
            self.record.add_downtime(last_look, now);
            self.revision += 1;
        }
    }

    fn note_cluster_sight(&mut self, cluster: &Cluster, now: Timestamp) {
        const NEEDED: [ObjectKind; 4] =
            [ObjectKind::Node, ObjectKind::Pod, ObjectKind::PortReport, ObjectKind::Service];
        let unread = || NEEDED.iter().find_map(|kind| cluster.unread.get(kind)).map(|unread| unread.reason());
        let has_changed = match cluster.outage.as_deref().or_else(unread) {
            Some(reason) => self.record.go_blind(EVERY_NODE, self.before(now, CACHE_DOUBT_TIME), reason),
            None => self.record.regain_sight(EVERY_NODE, now),
        };
        if has_changed {
            self.looked_at_all = Timestamp::UNIX_EPOCH;
            self.revision += 1;
        }
    }

    /// `doubt` before `now`, but not before the first look.
    fn before(&self, now: Timestamp, doubt: SignedDuration) -> Timestamp {
        now.checked_sub(doubt).unwrap_or(now).max(self.started)
    }

    fn look(&mut self, cluster: &Cluster, now: Timestamp) {
        if now.duration_since(self.looked_at_all).abs() >= EVERY_NODE_TIME {
            let has_lost_sight = std::mem::replace(&mut self.looked_at_all, now) == Timestamp::UNIX_EPOCH;
            let nodes = cluster.nodes.keys().chain(self.record.open.keys()).cloned();
            if has_lost_sight { self.due.extend(nodes) } else { self.round.extend(nodes) }
        }
        self.continue_round();
        if self.due.remove(EVERY_NODE) || now.duration_since(self.looked_at_services).abs() >= SERVICES_TIME {
            self.looked_at_services = now;
            let is_read = !cluster.unread.contains_key(&ObjectKind::Service);
            self.compare(EVERY_NODE, node_port_entries(cluster), |_| is_read, now);
            self.set_watched(EVERY_NODE, is_read, now);
        }
        for name in std::mem::take(&mut self.due) {
            self.look_at(cluster, &name, now);
        }
    }

    /// A look at every node at once would keep the watches from the cache for seconds.
    fn continue_round(&mut self) {
        let mut holders = 0;
        while holders < ROUND_HOLDERS_A_LOOK
            && let Some(node) = self.round.pop_first()
        {
            holders += self.record.open.get(&node).map_or(0, PresentHolders::len);
            self.due.insert(node);
        }
    }

    /// The cache only grows old, so no change that it shows next can be dated.
    fn lose_sight(&mut self, now: Timestamp) {
        if !std::mem::take(&mut self.watched).is_empty() {
            self.record.open.values_mut().for_each(|holders| holders.lose_sight(whole_seconds(now)));
            self.looked_at_all = Timestamp::UNIX_EPOCH;
        }
    }

    fn look_at(&mut self, cluster: &Cluster, name: &str, now: Timestamp) {
        let Some(node) = cluster.nodes.get(name) else {
            self.compare(name, Vec::new(), |_| true, now);
            self.record.open.remove(name);
            self.revision += u64::from(self.record.regain_sight(name, now));
            self.watched.remove(name);
            self.unwatched_since.remove(name);
            return;
        };
        let claims = NodeClaims::of(cluster, node, Wanted { node_ports: false, ..Wanted::ports(&|_| true) }, now);
        let gap = claims.gap();
        let heard = cluster.reports.get(name).map(|report| whole_seconds(report.heard));
        // An agent can be silent for minutes before that is noticed.
        let last_sight = match heard {
            Some(heard) if claims.view.is_err() => heard.max(self.started),
            _ => self.before(now, SOURCE_DOUBT_TIME),
        };
        let has_changed = match &gap {
            _ if self.record.blind_now.contains_key(EVERY_NODE) => false,
            Some(gap) => self.record.go_blind(name, last_sight, &gap.reason),
            None => self.record.regain_sight(name, now),
        };
        self.revision += u64::from(has_changed);

        let unwatched_since = self.unwatched_since.get(name).copied();
        let is_gone = |held: &HeldPort| {
            // What came while the node was not read in full ends when the source that showed it no longer does.
            let came_unwatched = heard.is_none() || unwatched_since.is_some_and(|since| held.since >= since);
            let sees = |kind| claims.would_see(kind, held.port);
            let sees_kernel = || sees(HolderKind::Process) && sees(HolderKind::Rule);
            sees(held.holder.kind) || (came_unwatched && (held.declared || sees_kernel()))
        };
        self.compare(name, certain_entries(&claims), is_gone, now);
        self.set_watched(name, claims.would_see(HolderKind::Pod, Port::tcp(0)), now);
    }

    fn set_watched(&mut self, node: &str, is_watched: bool, now: Timestamp) {
        if is_watched {
            self.watched.insert(node.to_owned());
            self.unwatched_since.remove(node);
        } else {
            self.watched.remove(node);
            self.unwatched_since.entry(node.to_owned()).or_insert(now);
        }
    }

    /// `is_gone` tells whether a holder that is not among `entries` is really gone.
    fn compare(&mut self, node: &str, entries: Vec<Entry>, is_gone: impl Fn(&HeldPort) -> bool, now: Timestamp) {
        let is_watched = self.watched.contains(node);
        let open = self.record.open.remove(node).unwrap_or_default();
        let mut seen: BTreeMap<_, _> = entries.iter().map(|entry| ((entry.port, &entry.holder), entry)).collect();
        let (mut next, mut explained, mut has_changed) = (Vec::with_capacity(entries.len()), HashSet::new(), false);
        let nameless: Vec<_> = entries.iter().filter(|entry| entry.holder.kind == HolderKind::Unknown).collect();
        let (mut hidden, mut hidden_squatters) = (HashSet::new(), HashSet::new());
        // By port, when a holder that has now gone was last seen.
        let mut released = HashMap::new();
        for mut held in Vec::from(open) {
            let entry = entries.binary_search_by(|it| (it.port, &it.holder).cmp(&(held.port, &held.holder)));
            // A holder that cannot be named now is probably the one that was there.
            let may_be_it =
                |it: &&&Entry| it.port == held.port && (!it.is_leaving || held.holder.kind == HolderKind::Pod);
            let entry = entry.ok().map(|at| &entries[at]);
            if let Some(successor) =
                entry.filter(|it| are_different_pods(it.pod_uid.as_deref(), held.pod_uid.as_deref()))
            {
                let until =
                    successor.since.map_or(now, whole_seconds).min(now).max(held.last_seen.unwrap_or(held.since));
                self.record.ended.push(HeldPort { node: named(node), until: Some(until), ..held });
                continue;
            } else if let Some(entry) = entry {
                seen.remove(&(entry.port, &entry.holder));
                has_changed |= renew(&mut held, entry);
            } else if let Some(entry) = nameless.iter().find(may_be_it) {
                explained.insert(held.port);
                has_changed |= !entry.is_leaving && lose(&mut held, now);
            } else if !is_gone(&held) {
                hidden.insert(held.port);
                hidden_squatters.extend((!held.declared).then_some(held.port));
                has_changed |= lose(&mut held, now);
            } else {
                has_changed = true;
                released.insert(held.port, held.last_seen.unwrap_or(now));
                let is_nobodys = matches!(held.holder.kind, HolderKind::LeakedRule | HolderKind::Unknown)
                    || is_bare_sandbox(&held.holder);
                if !is_nobodys || now.duration_since(held.since) >= PASSING_TIME {
                    self.record.ended.push(HeldPort { node: named(node), until: Some(now.max(held.since)), ..held });
                }
                continue;
            }
            next.push(held);
        }
        let is_new = |entry: &&Entry| {
            let is_explained = entry.holder.kind == HolderKind::Unknown && explained.contains(&entry.port);
            // Without the runtime, a pod's socket looks like that of a plain process.
            let may_be_hidden_holder = !entry.is_declared && hidden.contains(&entry.port);
            let may_be_shut_out =
                has_not_bound(entry) && (is_starting(entry, now) || hidden_squatters.contains(&entry.port));
            !entry.is_leaving && !entry.is_random_loopback && !is_explained && !may_be_hidden_holder && !may_be_shut_out
        };
        for entry in seen.into_values().filter(is_new) {
            has_changed = true;
            // A hostNetwork pod that had to wait for its port has not held it since it came to the node.
            let had_to_wait = entry.uses_host_network && released.get(&entry.port).copied() > entry.since;
            next.push(begin(entry, entry.since.filter(|_| !had_to_wait), is_watched, now));
        }
        next.sort_by(|a, b| (a.port, &a.holder).cmp(&(b.port, &b.holder)));
        let mut next = PresentHolders::from(next);
        let mut earlier_nodes = self.record.open.range::<str, _>((Bound::Unbounded, Bound::Excluded(node)));
        if let Some((_, of_neighbour)) = earlier_nodes.next_back() {
            next.share_with(of_neighbour);
        }
        self.record.open.insert(node.to_owned(), next);
        self.revision += u64::from(has_changed);
    }
}

/// Leaves out clients' sockets, and the rules that look leaked only because their sandbox cannot be seen.
fn certain_entries(claims: &NodeClaims<'_>) -> Vec<Entry> {
    let mut entries = entries_of(claims);
    drop_pods_that_could_not_bind(&mut entries);
    entries.retain(|entry| {
        let is_guess = entry.holder.kind == HolderKind::LeakedRule && !claims.would_see(entry.holder.kind, entry.port);
        !entry.is_client && !is_guess
    });
    entries
}

/// `known_since` is the time at which it began, if the API server has recorded that.
fn begin(entry: &Entry, known_since: Option<Timestamp>, is_watched: bool, now: Timestamp) -> HeldPort {
    HeldPort {
        port: entry.port,
        node: None,
        holder: entry.holder.clone(),
        pod_uid: entry.pod_uid.clone(),
        addresses: entry.bindings.keys().copied().collect(),
        declared: entry.is_declared,
        since: known_since.map_or(now, |since| whole_seconds(since).min(now)),
        held_before: known_since.is_none() && !is_watched,
        last_absent: None,
        until: None,
        last_seen: None,
    }
}

/// Gives whether that changed it.
fn renew(held: &mut HeldPort, entry: &Entry) -> bool {
    let added: Vec<_> = entry.bindings.keys().filter(|address| !held.addresses.contains(address)).collect();
    held.pod_uid.clone_from(&entry.pod_uid);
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
