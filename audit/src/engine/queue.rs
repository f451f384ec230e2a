//! Serves requests for actions: merged, in turn, within a rate, and less often while the answers change nothing.

use std::collections::{HashMap, VecDeque};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::Cluster;

use super::{
    Answer, Mode, Reply, Task,
    requests::{Pace, Reason, Requests},
};
use crate::coverage::agent_health::{ANSWER_TIME, scan_timed_out};

/// Each call in flight holds a connection.
const MOST_CALLS: usize = 40;
/// Longer than any pause, so that a task which is wanted again keeps its turn.
const MEMORY: SignedDuration = SignedDuration::from_mins(15);
/// More than the runs of one task that fit into a confirmation.
const REMEMBERED_SUCCESSES: usize = 8;
/// After a failure.
const RETRY: Pace = Pace::seconds(2, 60);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Progress {
    Calling,
    AwaitingReport { uid: String, generation: i64 },
    Ended,
}

#[derive(Debug)]
struct History {
    asked: Timestamp,
    progress: Progress,
    /// When each of the last runs that succeeded was asked for, and when it ended. The oldest is first.
    successes: VecDeque<(Timestamp, Timestamp)>,
    /// Why the last run failed, unless the rules see that for themselves.
    last_failure: Option<String>,
    failures: u32,
    /// How often it was asked for as a routine with this same `state`.
    repeats: u32,
    state: u64,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    history: HashMap<Task, History>,
    /// The scans and re-reads started in this second, and how many of each were routine.
    started: [(usize, usize); 2],
}

impl Queue {
    pub fn begin_second(&mut self, now: Timestamp) {
        self.started = Default::default();
        self.history.retain(|_, it| it.is_running() || now.duration_since(it.asked) < MEMORY);
    }

    pub fn record(&mut self, Answer { task, reply }: &Answer, now: Timestamp) {
        let Some(history) = self.history.get_mut(task) else { return };
        match reply {
            Reply::Done | Reply::Probed(_) | Reply::Swept(_) => history.succeed(now),
            Reply::Requested { uid, generation } => {
                history.progress = Progress::AwaitingReport { uid: uid.clone(), generation: *generation };
            }
            Reply::Failed(reason) => history.fail(Some(reason.clone())),
        }
    }

    /// Follows a request that someone else has made.
    pub fn await_report(&mut self, node: &str, uid: &str, generation: i64, now: Timestamp) {
        let progress = Progress::AwaitingReport { uid: uid.to_owned(), generation };
        self.history.insert(Task::Scan(node.to_owned()), History { progress, ..History::new(now) });
    }

    /// Ends the scans that have their answer or will get none, and gives their nodes.
    pub fn collect_scans(&mut self, cluster: &Cluster, now: Timestamp) -> Vec<String> {
        let mut ended = Vec::new();
        for (task, history) in &mut self.history {
            let (Task::Scan(node), Progress::AwaitingReport { uid, generation }) = (task, &history.progress) else {
                continue;
            };
            match cluster.reports.get(node).filter(|report| report.uid == *uid) {
                Some(report) if report.answered >= *generation => history.succeed(now),
                Some(_)
                    if !scan_timed_out(cluster, node, now) && now.duration_since(history.asked) < ANSWER_TIME * 3 =>
                {
                    continue;
                }
                _ => history.fail(None),
            }
            ended.push(node.clone());
        }
        ended
    }

    /// The nodes whose answer is awaited, each with the time of its request.
    pub fn awaited_reports(&self) -> impl Iterator<Item = (&String, Timestamp)> {
        self.history.iter().filter_map(|(task, history)| match (task, &history.progress) {
            (Task::Scan(node), Progress::AwaitingReport { .. }) => Some((node, history.asked)),
            _ => None,
        })
    }

    /// When a run that was asked for at `time` or later succeeded.
    pub fn succeeded_since(&self, task: &Task, time: Timestamp) -> Option<Timestamp> {
        self.successes_since(task, time).last()
    }

    /// The same for the first such run, so the answer does not move when the task is run again.
    pub fn first_success_since(&self, task: &Task, time: Timestamp) -> Option<Timestamp> {
        self.successes_since(task, time).next()
    }

    fn successes_since(&self, task: &Task, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        let successes = self.history.get(task).into_iter().flat_map(|history| &history.successes);
        successes.filter(move |(asked, _)| *asked >= time).map(|(_, ended)| *ended)
    }

    /// Whether a run that was asked for at `time` or later is over, however it went.
    pub fn ended_since(&self, task: &Task, time: Timestamp) -> bool {
        self.succeeded_since(task, time).is_some()
            || self.history.get(task).is_some_and(|it| it.asked >= time && !it.is_running())
    }

    /// The scans and re-reads among `requests` whose last run failed, each with the reason.
    pub fn failures<'a>(&'a self, requests: &'a Requests) -> impl Iterator<Item = (&'a Task, &'a str)> {
        let tasks = requests.0.keys().filter(|task| !task.makes_probes());
        tasks.filter_map(|task| Some((task, self.failure(task)?)))
    }

    pub fn failure(&self, task: &Task) -> Option<&str> {
        self.history.get(task)?.last_failure.as_deref()
    }

    pub fn last_asked(&self, task: &Task) -> Option<Timestamp> {
        self.history.get(task).map(|history| history.asked)
    }

    pub fn is_probing(&self) -> bool {
        self.history.iter().any(|(task, history)| task.makes_probes() && history.is_running())
    }

    pub fn is_busy(&self) -> bool {
        self.history.values().any(History::is_running)
    }

    /// Starts as many of `requests` as the rate allows. Those that have waited longest go first.
    pub fn serve(&mut self, requests: &Requests, mode: Mode, now: Timestamp) -> Vec<Task> {
        let mut due: Vec<_> = requests.0.iter().filter(|(task, reason)| self.is_due(task, **reason, now)).collect();
        due.sort_by_cached_key(|(task, reason)| {
            let urgency = reason.is_urgent().then_some(**reason);
            (urgency.is_none(), urgency, self.history.get(task).map(|history| history.asked))
        });
        let calling = || self.history.iter().filter(|(_, it)| it.progress == Progress::Calling).map(|(task, _)| task);
        let (mut calls, mut is_probing) = (calling().count(), calling().any(Task::makes_probes));
        let mut chosen = Vec::new();
        for (task, reason) in due {
            let is_routine = !reason.is_urgent();
            let (lane, (urgent_limit, routine_limit, limit)) = match (task, mode) {
                // One round of probes at a time.
                (Task::Probe(_) | Task::Sweep, _) if std::mem::replace(&mut is_probing, true) => continue,
                (Task::Probe(_) | Task::Sweep, _) => (None, (0, 0, 0)),
                // A flood of confirmations must not starve the scans that let findings end.
                (Task::Scan(_), Mode::Watch) => (Some(0), (8, 10, 10)),
                (Task::Reread(_), Mode::Watch) => (Some(1), (20, 4, 24)),
                // Someone waits for a command, and it runs once.
                (Task::Scan(_), Mode::Command | Mode::File) => (Some(0), (150, 10, 150)),
                (Task::Reread(_), Mode::Command | Mode::File) => (Some(1), (150, 20, 150)),
            };
            if let Some((all, routine)) = lane.map(|lane| &mut self.started[lane]) {
                let is_full = if is_routine { *routine >= routine_limit } else { *all - *routine >= urgent_limit };
                if is_full || *all >= limit || calls >= MOST_CALLS {
                    continue;
                }
                (*all, *routine, calls) = (*all + 1, *routine + usize::from(is_routine), calls + 1);
            }
            self.start(task, *reason, now);
            chosen.push(task.clone());
        }
        chosen
    }

    fn is_due(&self, task: &Task, reason: Reason, now: Timestamp) -> bool {
        let Some(history) = self.history.get(task) else { return true };
        let pause = match reason {
            Reason::Urgent { .. } => SignedDuration::ZERO,
            Reason::Routine { pace, state } => pace.after(if state == history.state { history.repeats } else { 0 }),
        };
        let retry = history.failures.checked_sub(1).map(|repeats| RETRY.after(repeats)).unwrap_or_default();
        !history.is_running() && now.duration_since(history.asked) >= pause.max(retry)
    }

    fn start(&mut self, task: &Task, reason: Reason, now: Timestamp) {
        let history = self.history.entry(task.clone()).or_insert_with(|| History::new(now));
        (history.asked, history.progress) = (now, Progress::Calling);
        if let Reason::Routine { state, .. } = reason {
            history.repeats = if state == history.state { history.repeats + 1 } else { 0 };
            history.state = state;
        }
    }
}

impl History {
    fn new(now: Timestamp) -> Self {
        Self {
            asked: now,
            progress: Progress::Calling,
            successes: VecDeque::new(),
            last_failure: None,
            failures: 0,
            repeats: 0,
            state: 0,
        }
    }

    fn is_running(&self) -> bool {
        self.progress != Progress::Ended
    }

    fn succeed(&mut self, now: Timestamp) {
        if self.successes.len() == REMEMBERED_SUCCESSES {
            self.successes.pop_front();
        }
        self.successes.push_back((self.asked, now));
        (self.progress, self.last_failure, self.failures) = (Progress::Ended, None, 0);
    }

    fn fail(&mut self, reason: Option<String>) {
        (self.progress, self.last_failure, self.failures) = (Progress::Ended, reason, self.failures + 1);
    }
}
