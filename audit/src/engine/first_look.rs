//! How a command begins and ends. It starts from a fresh scan of each node, and waits only for what those show.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::Query;
use portdrift_model::{Port, Severity};
use portdrift_scheduling::RETRY_TIME;

use super::{Task, entry::Entry, queue::Queue, requests::Requests};
use crate::findings::output::Coverage;

/// How long confirmations may take once they are due, beyond what their number asks for.
const CONFIRMATION_TIME: SignedDuration = SignedDuration::from_secs(45);
const TIME_PER_NODE: SignedDuration = SignedDuration::from_millis(20);

#[derive(Debug, Default)]
pub(super) struct FirstLook {
    /// For each node, the ports and groups of frontends that its scan must cover, and since when.
    scans: BTreeMap<String, (BTreeSet<Port>, BTreeSet<u8>, Timestamp)>,
    /// What the rules need besides, and since when.
    reads: BTreeMap<Query, Timestamp>,
    ended: Option<Timestamp>,
}

impl FirstLook {
    /// A fresh scan can put further ports in question, and then takes another.
    pub fn include(&mut self, node: &str, coverage: &Coverage, now: Timestamp) {
        if self.ended.is_none() {
            let (ports, groups, since) =
                self.scans.entry(node.to_owned()).or_insert_with(|| (BTreeSet::new(), BTreeSet::new(), now));
            let known = ports.len() + groups.len();
            ports.extend(&coverage.ports_in_question);
            groups.extend(&coverage.groups_in_question);
            if ports.len() + groups.len() > known {
                *since = now;
            }
        }
    }

    pub fn include_read(&mut self, query: &Query, now: Timestamp) {
        if self.ended.is_none() {
            self.reads.entry(query.clone()).or_insert(now);
        }
    }

    fn outstanding<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = Task> + 'a {
        let tasks = self.scans.iter().map(|(node, (.., since))| (Task::Scan(node.clone()), *since));
        let tasks = tasks.chain(self.reads.iter().map(|(query, since)| (Task::Reread(query.clone()), *since)));
        tasks.filter(|(task, since)| !queue.ended_since(task, *since)).map(|(task, _)| task)
    }

    pub fn request(&mut self, queue: &Queue, now: Timestamp, requests: &mut Requests) {
        if self.ended.is_none() {
            let outstanding: Vec<_> = self.outstanding(queue).collect();
            self.ended = outstanding.is_empty().then_some(now);
            outstanding.into_iter().for_each(|task| requests.urgent(task, Severity::Critical, 0));
        }
    }

    /// Whether its last answer has just come.
    pub fn is_about_to_end(&self, queue: &Queue) -> bool {
        self.ended.is_none() && self.outstanding(queue).next().is_none()
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    /// Whether the command waits for this candidate. What appears later is left out, or a busy cluster never settles.
    pub fn awaits(&self, entry: &Entry, grace: SignedDuration, now: Timestamp) -> bool {
        let ended = self.ended.unwrap_or(now);
        let horizon = ended + grace.max(RETRY_TIME);
        entry.candidate.finding.severity > Severity::Info
            && !entry.candidate.timing.is_told_by_gap
            && entry.since <= ended
            && entry.due_at().is_some_and(|due| due <= horizon)
            && now < horizon + CONFIRMATION_TIME + TIME_PER_NODE * i32::try_from(self.scans.len()).unwrap_or(0)
    }
}
