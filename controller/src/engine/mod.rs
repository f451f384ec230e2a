//! The audit loop. It owns the tracker: each second it audits what has changed, starts the inquiries that are due,
//! and publishes the result for the HTTP server, the Event writer and the saved state.

mod inquiries;
mod tracker;

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use portdrift_audit::{Outcome, Scope, audit, worst_first};
use portdrift_model::drift::Gap;
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior},
};

use self::{
    inquiries::Inquiries,
    tracker::{State, Tracker},
};
use crate::{
    Context, Verdicts,
    home::{MOST_SAVED_FINDINGS, SavedState},
};

/// Time alone changes some verdicts, so every node is audited this often even if nothing on it changes.
const ROUND_TICKS: usize = 15;
/// Judging a waiting pod reads every node, so many of them take turns.
const WORKLOAD_TIME_PER_TICK: Duration = Duration::from_millis(60);
const LONGEST_STRETCH: Duration = Duration::from_millis(2);
/// An inherited finding that rests on an agent's silence takes this long to show again.
const RESTORE_TIME: SignedDuration = SignedDuration::from_secs(25);

/// The engine's latest result.
#[derive(Clone, Debug)]
pub(crate) struct Published {
    pub verdicts: Arc<Verdicts>,
    pub audited_at: Timestamp,
    /// The findings from before a restart are back, or are taken to have ended.
    pub is_restored: bool,
    pub state: Arc<SavedState>,
}

pub(crate) struct Engine {
    context: Context,
    tracker: Tracker,
    inquiries: Inquiries,
    /// Each scope's last outcome, without its suspicions.
    outcomes: HashMap<Scope, Outcome>,
    node_turns: Vec<Scope>,
    workload_turns: VecDeque<Scope>,
    coverage_changed: bool,
    last_pause: Instant,
}

impl Engine {
    pub fn new(context: Context, inherited: SavedState) -> Self {
        let tracker = Tracker::new(context.settings.grace, inherited.findings);
        let (outcomes, node_turns, workload_turns) = Default::default();
        Self {
            context,
            tracker,
            inquiries: Inquiries::default(),
            outcomes,
            node_turns,
            workload_turns,
            coverage_changed: true,
            last_pause: Instant::now(),
        }
    }

    /// `leaders` is the state that the leader last saved.
    pub async fn run(mut self, output: watch::Sender<Option<Published>>, mut leaders: watch::Receiver<SavedState>) {
        let started = Timestamp::now();
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last: Option<Published> = None;
        for tick in 0.. {
            ticks.tick().await;
            let outage = self.context.api.outage().ongoing;
            // With the API server away, the view only grows old, and what it last showed stands.
            let audited_at = match (&outage, &last) {
                (Some(_), Some(last)) => last.audited_at,
                _ => self.step(tick).await,
            };
            if leaders.has_changed().unwrap_or(false) {
                self.tracker.align(&leaders.borrow_and_update().findings);
            }
            if audited_at.duration_since(started) > RESTORE_TIME {
                self.tracker.give_up_inherited();
            }
            // Ignore annotations, expiry dates and probes change without the tracker's knowing.
            let changed = self.tracker.take_changed() | std::mem::take(&mut self.coverage_changed) | (tick % 5 == 0);
            let (verdicts, state) = match last.filter(|_| !changed) {
                Some(last) => (last.verdicts, last.state),
                None => self.summarise(outage).await,
            };
            last = Some(Published { verdicts, state, audited_at, is_restored: !self.tracker.awaits_inherited() });
            output.send_replace(last.clone());
        }
    }

    async fn step(&mut self, tick: usize) -> Timestamp {
        let answers = self.inquiries.finished();
        let mut scopes: BTreeSet<Scope> = answers.iter().map(|answer| answer.scope.clone()).collect();
        {
            let mut cluster = self.context.cluster.write().await;
            scopes.extend(cluster.take_changes());
            if tick.is_multiple_of(ROUND_TICKS) {
                cluster.tidy(Timestamp::now());
                self.node_turns = cluster.node_scopes().collect();
            }
            if self.workload_turns.is_empty() {
                let tracked = self
                    .tracker
                    .scopes()
                    .chain(self.outcomes.keys())
                    .filter(|scope| matches!(scope, Scope::Workload(_)));
                let mut workloads = cluster.workload_scopes();
                workloads.extend(tracked.cloned());
                self.workload_turns = workloads.into_iter().collect();
            }
        }
        // A small cluster can afford all its nodes each second.
        let share = self.node_turns.len().div_ceil(ROUND_TICKS - tick % ROUND_TICKS).max(50);
        scopes.extend(self.node_turns.drain(self.node_turns.len().saturating_sub(share)..));
        scopes.extend(self.outcomes.keys().take(if self.outcomes.len() <= 50 { 50 } else { 0 }).cloned());
        while let Some(scope) = scopes.pop_first() {
            scopes.extend(self.audit(scope).await);
        }
        let began = Instant::now();
        while let Some(scope) =
            (tick == 0 || began.elapsed() < WORKLOAD_TIME_PER_TICK).then(|| self.workload_turns.pop_front()).flatten()
        {
            let heirs = self.audit(scope).await;
            self.workload_turns.extend(heirs);
        }

        answers.iter().for_each(|answer| self.tracker.prove(&answer.proven, answer.began));
        let now = Timestamp::now();
        self.tracker.advance(now);
        self.inquiries.start(&self.context, &self.tracker, &self.outcomes, now).await;
        now
    }

    async fn audit(&mut self, scope: Scope) -> Vec<Scope> {
        // The HTTP server shares this thread, and must not wait for a whole tick's work.
        if self.last_pause.elapsed() > LONGEST_STRETCH {
            tokio::task::yield_now().await;
            self.last_pause = Instant::now();
        }
        let now = Timestamp::now();
        let mut outcome = audit(&*self.context.cluster.read().await, &scope, now);
        let suspicions = std::mem::take(&mut outcome.suspicions);
        let heirs = self.tracker.observe(&scope, suspicions, |kind| outcome.is_blind_to(kind), now);
        let before = self.outcomes.remove(&scope).unwrap_or_default();
        self.coverage_changed |= before.gaps != outcome.gaps || before.audited != outcome.audited;
        if outcome.audited || !outcome.gaps.is_empty() {
            self.outcomes.insert(scope, outcome);
        }
        heirs
    }

    async fn summarise(&self, outage: Option<String>) -> (Arc<Verdicts>, Arc<SavedState>) {
        let (cluster, now) = (self.context.cluster.read().await, Timestamp::now());
        let ignored_because = |finding: &_| self.context.settings.ignore.reason(&cluster, finding, now);
        let mut findings: Vec<_> = self.tracker.findings().collect();
        findings.iter_mut().for_each(|finding| finding.ignored_because = ignored_because(finding));
        findings.sort_by_cached_key(worst_first);

        let outage = outage.map(|cause| Gap {
            node: None,
            source: "api".to_owned(),
            reason: format!("the audit is paused: {cause}"),
        });
        let of_scopes = self.outcomes.values().flat_map(|outcome| outcome.gaps.iter().cloned());
        let gaps: BTreeSet<_> = of_scopes.chain(cluster.gaps()).chain(outage).collect();

        let hidden = self.tracker.entries().filter(|entry| entry.state == State::Hidden);
        let sinces = findings.iter().map(|finding| (finding.id.clone(), finding.since));
        let mut probes: Vec<_> =
            cluster.probes().map(|(workload, result)| (workload.clone(), result.clone())).collect();
        probes.sort_by(|a, b| a.0.cmp(&b.0));
        let state = SavedState {
            findings: sinces
                .chain(hidden.map(|entry| (entry.suspicion.finding.id.clone(), entry.first_seen)))
                .take(MOST_SAVED_FINDINGS)
                .collect(),
            probes,
        };
        let verdicts = Verdicts {
            findings,
            resolved: self.tracker.resolved().cloned().collect(),
            gaps: gaps.into_iter().collect(),
            nodes: cluster.node_count(),
            audited: self.outcomes.values().filter(|outcome| outcome.audited).count(),
        };
        (Arc::new(verdicts), Arc::new(state))
    }
}
