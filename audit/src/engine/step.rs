//! One step of the engine: take the answers, audit, publish, and plan.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Query};
use portdrift_model::{Kind, Severity, drift::Gap};

use super::{
    Action, Answer, Engine, Mode, Reply, Settings, Task, confirmation::NextStep, turns::WORKLOAD_COST_A_SECOND,
};
use crate::{
    coverage::api_objects::api_answers,
    coverage::unknown::{Subjects, gap},
    findings::candidate::{Confirmation, id},
    findings::output::{Coverage, RuleOutput},
    rules::knowledge::Knowledge,
    rules::scope::{Scope, audit},
    scheduler::sweep::SweepResult,
    scheduler::waiting::RefusedPods,
};

/// A finding outlasts one odd scan, so that its alert does not flap.
const LINGER: SignedDuration = SignedDuration::from_secs(6);
const PROBE_LIFETIME: SignedDuration = SignedDuration::from_mins(10);

impl Engine {
    /// Audits what has changed and what is due, and gives the actions to start. Call it at least once a second.
    pub fn step(
        &mut self,
        cluster: &Cluster,
        changed_nodes: BTreeSet<String>,
        answers: Vec<Answer>,
        now: Timestamp,
    ) -> Vec<Action> {
        self.started.get_or_insert(now);
        let has_leases = answers.iter().any(|answer| matches!(answer.task, Task::Reread(Query::LeaseOf(_))));
        for answer in answers {
            self.queue.record(&answer, now);
            match (answer.task, answer.reply) {
                (Task::Probe(workload), Reply::Probed(result)) => self.set_probe(workload, result),
                (_, Reply::Swept(result)) => self.record_sweep(&result, cluster),
                (Task::Scan(node), _) => _ = self.dirty.insert(Scope::Node(node)),
                _ => {}
            }
        }
        if let Err(gap) = api_answers(cluster) {
            self.pause(gap, now);
            return Vec::new();
        }
        let scanned = self.queue.collect_scans(cluster, now);
        // A command waits only for what its first scans show, and some rules compare one node with the others.
        if self.settings.mode == Mode::Command && self.first_look.is_about_to_end(&self.queue) {
            self.dirty.extend(self.turns.all(cluster, &self.tracker));
        }
        self.dirty.extend(changed_nodes.into_iter().chain(scanned).map(Scope::Node));

        let is_first = self.second.is_none();
        let is_new_second = self.second.is_none_or(|began| now.duration_since(began).abs().as_secs() >= 1);
        if is_first {
            self.dirty.extend(self.turns.all(cluster, &self.tracker));
        }
        if is_new_second {
            self.second = Some(now);
            self.queue.begin_second(now);
            self.probes.retain(|_, result| now.duration_since(result.at) < PROBE_LIFETIME);
            self.dirty.extend(self.turns.begin_second(cluster, &self.tracker, now));
        }
        // The rules of the whole cluster read leases too.
        if has_leases {
            self.dirty.insert(Scope::Cluster);
        }
        // A candidate is published only on an audit that has seen the answers.
        let ready = self.ready(cluster, now);
        self.dirty.extend(ready.iter().filter_map(|id| self.tracker.entries.get(id)?.main_scope().cloned()));
        let refused = RefusedPods::of(cluster);
        self.audit_dirty(cluster, &refused, now);
        let mut cost = 0;
        while let Some(scope) =
            (is_new_second && cost < WORKLOAD_COST_A_SECOND).then(|| self.turns.next_workload()).flatten()
        {
            cost += 1 + self.audit(cluster, &refused, scope, now);
        }
        self.restore_inherited(cluster, is_first, now);
        for id in self.ready(cluster, now).intersection(&ready) {
            self.publish(id);
        }
        let linger = if self.settings.mode == Mode::Watch { LINGER } else { SignedDuration::ZERO };
        self.tracker.expire(cluster, linger, now);
        let actions =
            if self.settings.mode == Mode::File { Vec::new() } else { self.plan(cluster, is_new_second, now) };
        self.publish_on_one_look(now);
        actions
    }

    fn record_sweep(&mut self, result: &SweepResult, cluster: &Cluster) {
        let mut ghosts = self.ghosts.clone();
        self.sweeper.iter_mut().for_each(|sweeper| sweeper.record(result, &mut ghosts, cluster));
        self.set_ghosts(ghosts);
    }

    /// With the API server away the cache only grows old, so nothing is seen.
    fn pause(&mut self, gap: Gap, now: Timestamp) {
        let mut output = RuleOutput::default();
        output.on(|| Subjects::All, |_| Err(gap.into()));
        for scope in self.tracker.by_scope.keys().cloned().collect::<Vec<_>>() {
            self.tracker.observe(&scope, &mut output, now);
        }
        self.second = None;
    }

    fn audit_dirty(&mut self, cluster: &Cluster, refused: &RefusedPods<'_>, now: Timestamp) {
        while let Some(scope) = self.dirty.pop_first() {
            self.audit(cluster, refused, scope, now);
        }
    }

    /// Gives the cost.
    fn audit(&mut self, cluster: &Cluster, refused: &RefusedPods<'_>, scope: Scope, now: Timestamp) -> usize {
        if !self.settings.focus.includes(&scope) {
            return 0;
        }
        let has_ghosts = self.ghosts.ports.iter().any(|ghost| scope.node() == Some(&ghost.node));
        let known = Knowledge {
            can_scan: self.settings.can_scan,
            mode: self.settings.mode,
            proxy_lag: self.settings.proxy_lag(),
            probes: &self.probes,
            ghosts: &self.ghosts,
            accused_ports: &if has_ghosts { self.tracker.accused_ports() } else { BTreeSet::new() },
            has_stale_routes: scope.node().is_some_and(|node| self.tracker.is_present(&id(Kind::RouteStale, &[node]))),
            baseline: self.settings.baseline.as_ref(),
            ignore: Some(&self.settings.ignore),
        };
        let mut output = audit(cluster, refused, &known, &scope, now);
        if let (Scope::Node(node), Mode::Command, true) = (&scope, self.settings.mode, output.coverage.audited) {
            self.begin_first_look(cluster, node, &mut output, now);
        }
        for (query, _) in output.coverage.wanted.iter().filter(|_| self.settings.mode == Mode::Command) {
            self.first_look.include_read(query, now);
        }
        let next_owners = self.tracker.observe(&scope, &mut output, now);
        self.dirty.extend(next_owners);
        self.tracker.changed |= self.turns.record(scope, output.coverage, now);
        output.cost
    }

    fn begin_first_look(&mut self, cluster: &Cluster, node: &str, output: &mut RuleOutput, now: Timestamp) {
        if let Some(reason) = self.queue.failure(&Task::Scan(node.to_owned())) {
            // The old report is all there is, and `check` promises a fresh one.
            output.gap(gap(Some(node), "agent", reason));
        }
        if self.settings.can_scan {
            self.first_look.include(node, &output.coverage, now);
        } else if let Some(report) =
            cluster.reports.get(node).filter(|it| it.unanswered_since.is_some() && self.started == Some(now))
        {
            // Someone else's request shows as well whether the agent answers.
            self.queue.await_report(node, &report.uid, report.generation, now);
            self.first_look.include(node, &Coverage::default(), now);
        }
    }

    /// The candidates that have all their answers.
    fn ready(&self, cluster: &Cluster, now: Timestamp) -> BTreeSet<String> {
        let confirmer = self.confirmer(cluster, now);
        let ready = self.tracker.candidates().filter(|entry| confirmer.next_step(entry) == NextStep::Publish);
        ready.map(|entry| entry.candidate.finding.id.clone()).collect()
    }

    fn publish(&mut self, id: &str) {
        if let Some(entry) = self.tracker.entries.get_mut(id) {
            (entry.is_published, self.tracker.changed) = (true, true);
        }
    }

    /// A file has only one look. A command has more, but makes nobody wait for an `info` finding.
    fn publish_on_one_look(&mut self, now: Timestamp) {
        let (Settings { mode, grace, .. }, started) = (&self.settings, self.started.unwrap_or(now));
        for entry in self.tracker.entries.values_mut().filter(|entry| entry.is_candidate()) {
            let is_taken = match mode {
                Mode::Watch => false,
                Mode::Command => self.first_look.has_ended() && entry.candidate.finding.severity == Severity::Info,
                Mode::File => true,
            };
            let has_answered = |node: &String| self.queue.succeeded_since(&Task::Scan(node.clone()), started).is_some();
            let is_alive = entry.candidate.confirmation != Confirmation::AnsweredScan
                || entry.main_scope().and_then(Scope::node).is_some_and(has_answered);
            if is_taken && is_alive && entry.looks_old(*grace, now) {
                (entry.is_published, entry.is_seen_once) = (true, true);
            }
        }
    }
}
