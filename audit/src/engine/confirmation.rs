//! What a candidate that has lasted still needs: a fresh scan of its nodes, between two fresh reads.

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Query, object::ObjectKind};
use portdrift_model::Confidence;

use super::{Settings, Task, entry::Entry, queue::Queue};
use crate::{
    findings::candidate::Confirmation,
    rules::scope::{Scope, node_queries},
    scheduler::probe::Probes,
};

/// After an outage, agents, kubelets and the scheduler need time to reconnect.
const RECOVERY: SignedDuration = SignedDuration::from_secs(45);
/// How long an accusation of the scheduler waits for the leader's probe.
const PROBE_TIME: SignedDuration = SignedDuration::from_secs(20);
const LONGEST_PROBE_TIME: SignedDuration = SignedDuration::from_mins(2);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum NextStep {
    Wait,
    Ask(Vec<Task>),
    Publish,
}

pub(super) fn report_query(node: &str) -> Query {
    Query::object(ObjectKind::PortReport, "", node)
}

fn nodes(entry: &Entry) -> impl Iterator<Item = &String> {
    entry.main_scope().and_then(Scope::node).into_iter().chain(&entry.candidate.related_nodes)
}

/// The objects that the rule named. Without `with_reports`, a scan or a watch brings those.
pub(super) fn rereads(entry: &Entry, with_reports: bool) -> impl Iterator<Item = Task> {
    let with_reports = with_reports && entry.candidate.confirmation.rests_on_scan();
    let reports = nodes(entry).filter(move |_| with_reports).map(|node| report_query(node));
    let objects = nodes(entry).flat_map(|node| node_queries(node)).chain(entry.candidate.objects.iter().cloned());
    reports.chain(objects).map(Task::Reread)
}

pub(super) struct Confirmer<'a> {
    pub settings: &'a Settings,
    pub cluster: &'a Cluster,
    pub queue: &'a Queue,
    pub probes: &'a Probes,
    pub now: Timestamp,
}

impl Confirmer<'_> {
    pub fn next_step(&self, entry: &Entry) -> NextStep {
        let Some(due) = self.due_at(entry).filter(|due| *due <= self.now) else { return NextStep::Wait };
        let confirmation = entry.candidate.confirmation;
        if confirmation == Confirmation::AnsweredScan && !self.settings.can_scan {
            return NextStep::Wait;
        }
        // Objects are read after the scans, so that they are never older than what they are compared with.
        let (mut missing, mut scanned) = (Vec::new(), due);
        for node in nodes(entry).filter(|_| confirmation.rests_on_scan() && self.settings.can_scan) {
            match self.scan_ended(node, due) {
                Ok(ended) => scanned = scanned.max(ended),
                Err(task) => missing.push(task),
            }
        }
        if missing.is_empty() {
            let rereads = rereads(entry, !self.settings.can_scan);
            missing.extend(rereads.filter(|task| !self.is_read_since(task, scanned)));
        }
        if missing.is_empty() { NextStep::Publish } else { NextStep::Ask(missing) }
    }

    fn is_read_since(&self, task: &Task, time: Timestamp) -> bool {
        let has_run = |task| self.queue.succeeded_since(task, time).is_some();
        has_run(task) || (task.reads_waiting_pod() && has_run(&Task::READ_WAITING_PODS))
    }

    /// When a scan that can confirm a candidate ended, or else the task that must come next.
    ///
    /// The node's pods are read before it as well. A pod that the watch has not shown yet can be deleted just after
    /// the scan, and then no later read shows that its sandbox and rules were in order.
    fn scan_ended(&self, node: &str, due: Timestamp) -> Result<Timestamp, Task> {
        let read = Task::Reread(Query::PodsOn(node.to_owned()));
        let pods_read = self.queue.first_success_since(&read, due).ok_or(read)?;
        let scan = Task::Scan(node.to_owned());
        self.queue.succeeded_since(&scan, pods_read).ok_or(scan)
    }

    fn due_at(&self, entry: &Entry) -> Option<Timestamp> {
        let (candidate, due) = (&entry.candidate, entry.due_at()?);
        let recovered = self.cluster.last_outage.filter(|_| !candidate.confirmation.rests_on_scan());
        let is_probed = entry.main_scope().and_then(Scope::workload).is_some_and(|workload| {
            self.probes.get(workload).is_some_and(|result| result.at >= entry.since)
                || self.queue.failure(&Task::Probe(workload.clone())).is_some()
        });
        let awaits_probe = self.settings.has_probes
            && candidate.confirmation == Confirmation::Probe
            && candidate.finding.confidence == Confidence::Suspected
            && !is_probed;
        // A probe that is under way, or next in line, may still withdraw the accusation.
        if awaits_probe && self.queue.is_probing() && self.now < entry.grace_ends() + LONGEST_PROBE_TIME {
            return Some(due.max(self.now + SignedDuration::from_secs(1)));
        }
        let waits = [recovered.map(|at| at + RECOVERY), awaits_probe.then(|| entry.grace_ends() + PROBE_TIME)];
        Some(waits.into_iter().flatten().fold(due, Timestamp::max))
    }
}
