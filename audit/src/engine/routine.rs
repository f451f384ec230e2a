//! The actions that no candidate waits for: those that may show a new fault, or the end of an old one.

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Query, object::ObjectKind};
use portdrift_model::{Kind, Severity};

use super::{
    Mode, Task,
    confirmation::{report_query, rereads},
    queue::Queue,
    requests::{Pace, Requests},
    tracker::Tracker,
    turns::Turns,
};
use crate::{findings::candidate::Confirmation, rules::scope::Scope};

const RESCAN: Pace = Pace::seconds(10, 120);
/// Some findings end only in the answer to a request.
const RESCAN_FOR_FINDING: Pace = Pace::seconds(10, 40);
/// In case the watch has missed the end of a finding, or an event that hides one.
const RECHECK: Pace = Pace::seconds(60, 480);
/// A pod that starts or stops is out of step with its node for a moment. That is no reason to read it again.
const DOUBT_TIME: SignedDuration = SignedDuration::from_secs(45);
/// The API server goes through all Events of a namespace to find those of one pod.
const READ_WANTED: Pace = Pace::seconds(10, 240);
pub(super) const SWEEP: Pace = Pace::seconds(2, 2);
/// No node is asked in turn more often than this.
const TURN: Pace = Pace::seconds(60, 60);
const TURNS_A_SECOND: usize = 2;
const REPROBE: Pace = Pace::seconds(120, 480);
/// With no watch, a command sees normal work end only by reading again.
const POLL: Pace = Pace::seconds(2, 8);
/// A watch brings an agent's answer sooner than this, unless it has lost it.
const LOST_ANSWER_TIME: SignedDuration = SignedDuration::from_secs(5);
/// For more answers than this, one list costs less than a call for each.
const MOST_POLLED_REPORTS: usize = 10;

fn digest(state: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    state.hash(&mut hasher);
    hasher.finish()
}

/// What the rules asked for, in order to go on.
pub(super) fn for_rules(turns: &Turns, tracker: &Tracker, cluster: &Cluster, now: Timestamp, requests: &mut Requests) {
    for (scope, last) in &turns.last_audits {
        let (coverage, ids) = (&last.coverage, || tracker.by_scope.get(scope));
        let is_idle = |node: &&String| cluster.reports.get(*node).is_some_and(|it| it.unanswered_since.is_none());
        if let Some(node) = scope.node().filter(|_| coverage.wants_scan).filter(is_idle) {
            let mut entries = ids().into_iter().flatten().filter_map(|id| tracker.entries.get(id));
            let has_alarm = entries.any(|entry| entry.candidate.finding.severity > Severity::Info);
            let state = digest((&coverage.gaps, &coverage.ports_in_question, ids()));
            requests.routine(Task::Scan(node.clone()), if has_alarm { RESCAN_FOR_FINDING } else { RESCAN }, state);
        }
        for (query, _) in coverage.wanted.iter().filter(|(_, from)| *from <= now) {
            requests.routine(Task::Reread(query.clone()), READ_WANTED, 0);
        }
        if let Some(since) = last.doubted_since.filter(|since| now.duration_since(*since) >= DOUBT_TIME) {
            for query in &coverage.doubted {
                requests.routine(Task::Reread(query.clone()), RECHECK, digest(since));
            }
        }
    }
}

/// Asks the nodes that have waited longest for a scan. No agent writes because an endpoint or another node has changed.
pub(super) fn for_turns(turns: &Turns, queue: &Queue, cluster: &Cluster, now: Timestamp, requests: &mut Requests) {
    let due = turns.taking_turns().filter_map(|node| {
        let report = cluster.reports.get(node).filter(|report| report.unanswered_since.is_none())?;
        let is_due = |last: Option<Timestamp>| last.is_none_or(|last| now.duration_since(last) >= TURN.after(0));
        (is_due(report.checked) && is_due(queue.last_asked(&Task::Scan(node.clone()))))
            .then_some((report.checked, node))
    });
    let mut due: Vec<_> = due.collect();
    due.sort_unstable();
    due.into_iter().take(TURNS_A_SECOND).for_each(|(_, node)| requests.routine(Task::Scan(node.clone()), TURN, 0));
}

/// Reads again what findings rest on, and under a command what candidates rest on.
pub(super) fn for_entries(tracker: &Tracker, mode: Mode, now: Timestamp, requests: &mut Requests) {
    for entry in tracker.entries.values().filter(|entry| entry.candidate.finding.severity > Severity::Info) {
        let pace = match mode {
            Mode::Watch if entry.is_published => RECHECK,
            Mode::Command if entry.is_candidate() && now > entry.since => POLL,
            _ => continue,
        };
        // Routes are read only when a node is asked, so only a scan shows their repair.
        if mode == Mode::Watch && entry.candidate.finding.kind == Kind::RouteStale {
            let scans = entry.candidate.related_nodes.iter().cloned().map(Task::Scan);
            scans.for_each(|task| requests.routine(task, RESCAN_FOR_FINDING, digest(entry.since)));
        }
        rereads(entry, mode == Mode::Command).for_each(|task| requests.routine(task, pace, digest(entry.since)));
    }
}

/// A probe does not depend on the scheduler's retries, so it waits only for the grace period.
pub(super) fn for_probes(tracker: &Tracker, now: Timestamp, requests: &mut Requests) {
    let accusations = tracker.entries.values().filter(|entry| entry.candidate.confirmation == Confirmation::Probe);
    for entry in accusations.filter(|entry| entry.is_published || (entry.is_present() && entry.grace_ends() <= now)) {
        if let Some(workload) = entry.main_scope().and_then(Scope::workload) {
            requests.routine(Task::Probe(workload.clone()), REPROBE, digest(entry.since));
        }
    }
}

/// Fetches the answers to scan requests, where no watch brings them.
pub(super) fn for_answers(queue: &Queue, mode: Mode, now: Timestamp, requests: &mut Requests) {
    let is_late = |asked: Timestamp| mode == Mode::Command || now.duration_since(asked) >= LOST_ANSWER_TIME;
    let awaited: Vec<_> = queue.awaited_reports().filter(|(_, asked)| is_late(*asked)).collect();
    match mode {
        Mode::Command if awaited.len() > MOST_POLLED_REPORTS => {
            let all = Task::Reread(Query::All(ObjectKind::PortReport));
            requests.routine(all, Pace::seconds(1, 3), digest(awaited.len()));
        }
        _ => {
            let pace = if mode == Mode::Command { Pace::seconds(1, 3) } else { Pace::seconds(5, 10) };
            for (node, asked) in awaited {
                requests.routine(Task::Reread(report_query(node)), pace, digest(asked));
            }
        }
    }
}
