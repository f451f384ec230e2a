//! Decides which scopes to look at again, and keeps that work within a rate that any API server can bear.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use jiff::{SignedDuration, Timestamp};
use portdrift_audit::{Outcome, Proof, Scope, WorkloadName, probe::ProbePlan};
use portdrift_model::{Confidence, Kind, PodRef, Severity};
use tokio::task::JoinSet;

use super::tracker::{Entry, State, Tracker};
use crate::{
    Context, prober,
    proof::{Inquiry, request_scan, reread_node},
};

/// Each inquiry is about three calls. When every node drifts at once, the worst are confirmed first.
const STARTS_PER_TICK: usize = 10;
const MOST_RUNNING: usize = 200;
const RETRY: SignedDuration = SignedDuration::from_secs(5);
/// A published finding is read again now and then, in case the watch has missed its end.
const RECHECK: SignedDuration = SignedDuration::from_mins(1);
const RESCAN: SignedDuration = SignedDuration::from_secs(10);
/// After an outage, agents, kubelets and the scheduler need time to reconnect.
const RECOVERY: SignedDuration = SignedDuration::from_secs(45);
/// How long an accusation of the scheduler waits for the leader's probe.
const PROBE_TIME: SignedDuration = SignedDuration::from_secs(20);
const REPROBE: SignedDuration = SignedDuration::from_mins(2);

/// The end of an inquiry: what it has proven, if it is still seen.
pub(super) struct Answer {
    pub scope: Scope,
    pub proven: Vec<String>,
    pub began: Timestamp,
}

#[derive(Default)]
pub(super) struct Inquiries {
    running: JoinSet<Answer>,
    busy: HashSet<Scope>,
    last_inquiry: HashMap<Scope, Timestamp>,
    last_scan: HashMap<Scope, Timestamp>,
    probing: JoinSet<()>,
    last_probe: HashMap<WorkloadName, Timestamp>,
}

impl Inquiries {
    pub fn finished(&mut self) -> Vec<Answer> {
        let answers: Vec<_> = std::iter::from_fn(|| self.running.try_join_next()).flatten().collect();
        answers.iter().for_each(|answer| _ = self.busy.remove(&answer.scope));
        answers
    }

    pub async fn start(
        &mut self,
        context: &Context,
        tracker: &Tracker,
        outcomes: &HashMap<Scope, Outcome>,
        now: Timestamp,
    ) {
        self.last_inquiry.retain(|_, at| now.duration_since(*at) < RECHECK);
        self.last_scan.retain(|_, at| now.duration_since(*at) < RESCAN);
        self.last_probe.retain(|_, at| now.duration_since(*at) < REPROBE);
        let mut budget = STARTS_PER_TICK.min(MOST_RUNNING.saturating_sub(self.running.len()));

        for (scope, entries) in self.due(context, tracker, now).into_iter().take(budget) {
            budget -= 1;
            let unproven = entries.iter().filter(|entry| entry.state == State::Unproven);
            let ports = || outcomes.get(scope).map(|outcome| outcome.ports_in_question.clone()).unwrap_or_default();
            let inquiry = Inquiry {
                scope: scope.clone(),
                scan: unproven.clone().any(|entry| entry.suspicion.proof == Proof::Scan).then(ports),
                witnesses: entries.iter().flat_map(|entry| entry.suspicion.witnesses.iter().cloned()).collect(),
                counts_nodes: unproven.clone().any(|entry| entry.suspicion.finding.kind == Kind::SchedulerStaleCache),
            };
            self.inquire(context, inquiry, unproven.map(|entry| entry.suspicion.finding.id.clone()).collect(), now);
        }

        let cluster = context.cluster.read().await;
        let wanting = outcomes.iter().filter(|(scope, outcome)| {
            outcome.wants_scan && !self.busy.contains(scope) && !self.last_scan.contains_key(scope)
        });
        let askable = wanting.filter_map(|(scope, outcome)| match scope {
            Scope::Node(node) if cluster.can_be_asked(node) => {
                Some((scope, node.clone(), outcome.ports_in_question.clone()))
            }
            _ => None,
        });
        // A full tick of proofs must not starve the requests that let findings end.
        for (scope, node, ports) in askable.take(budget.max(2)).collect::<Vec<_>>() {
            self.last_scan.insert(scope.clone(), now);
            context.metrics.scan_requests.inc();
            let api = context.api.clone();
            tokio::spawn(async move {
                request_scan(&api, &node, &ports)
                    .await
                    .inspect_err(|error| tracing::warn!(node, %error, "cannot ask for a scan"))
                    .is_ok()
            });
        }
        drop(cluster);
        self.start_probe(context, tracker, now);
    }

    /// The scopes to inquire into, with their entries: unproven before published, and worst first.
    fn due<'t>(&self, context: &Context, tracker: &'t Tracker, now: Timestamp) -> Vec<(&'t Scope, Vec<&'t Entry>)> {
        let grace = context.settings.grace;
        let recovered = context.api.outage().last.is_none_or(|last| now.duration_since(last) > RECOVERY);
        let mut due: BTreeMap<&Scope, Vec<&Entry>> = BTreeMap::new();
        for entry in tracker.entries().filter(|entry| !self.busy.contains(&entry.scope)) {
            let Entry { suspicion, first_seen, scope, state, .. } = entry;
            let last = self.last_inquiry.get(scope);
            let awaits_probe = context.settings.probe_namespace.is_some()
                && suspicion.proof == Proof::Probe
                && suspicion.finding.confidence == Confidence::Suspected
                && now.duration_since(*first_seen) < grace + PROBE_TIME;
            let is_due = match state {
                State::Unproven => {
                    suspicion.is_due(*first_seen, grace, now)
                        && (recovered || suspicion.proof == Proof::Scan)
                        && !awaits_probe
                        && last.is_none_or(|last| now.duration_since(*last) >= RETRY)
                }
                State::Published => last.is_none() && suspicion.finding.severity > Severity::Info,
                State::Fading { .. } | State::Hidden => false,
            };
            if is_due {
                due.entry(scope).or_default().push(entry);
            }
        }
        let mut due: Vec<_> = due.into_iter().collect();
        let urgency = |entry: &&Entry| (entry.state == State::Unproven, entry.suspicion.finding.severity);
        due.sort_by_key(|(_, entries)| Reverse(entries.iter().map(urgency).max()));
        // Reading again what is already published can wait.
        let urgent = due.partition_point(|(_, entries)| entries.iter().any(|entry| entry.state == State::Unproven));
        fastrand::shuffle(&mut due[urgent..]);
        due.truncate(urgent + 1);
        due
    }

    fn inquire(&mut self, context: &Context, inquiry: Inquiry, ids: Vec<String>, now: Timestamp) {
        self.busy.insert(inquiry.scope.clone());
        self.last_inquiry.insert(inquiry.scope.clone(), now);
        context.metrics.scan_requests.inc_by(inquiry.scan.is_some().into());
        let context = context.clone();
        self.running.spawn(async move {
            let answered = inquiry.run(&context.api, &context.cluster).await.unwrap_or_else(|error| {
                tracing::warn!(scope = ?inquiry.scope, %error, "cannot confirm; will retry");
                false
            });
            Answer { scope: inquiry.scope, proven: if answered { ids } else { Vec::new() }, began: now }
        });
    }

    /// One round at a time. A probe needs no patience, since it does not depend on the scheduler's retries.
    fn start_probe(&mut self, context: &Context, tracker: &Tracker, now: Timestamp) {
        self.probing.try_join_next();
        let Some(namespace) =
            context.settings.probe_namespace.clone().filter(|_| context.leads() && self.probing.is_empty())
        else {
            return;
        };
        let accused = tracker.entries().filter(|entry| {
            entry.suspicion.proof == Proof::Probe
                && matches!(entry.state, State::Unproven | State::Published)
                && now.duration_since(entry.first_seen) >= context.settings.grace
        });
        let mut unprobed = accused.filter_map(|entry| match &entry.scope {
            Scope::Workload(workload) if !self.last_probe.contains_key(workload) => {
                Some((workload.clone(), entry.suspicion.finding.pod.clone()?))
            }
            _ => None,
        });
        let Some((workload, pod)) = unprobed.next() else { return };
        self.last_probe.insert(workload, now);
        let context = context.clone();
        self.probing.spawn(async move {
            if let Err(error) = probe(&context, &namespace, &pod).await {
                tracing::warn!(%pod, %error, "cannot probe the scheduler");
            }
        });
    }
}

async fn probe(context: &Context, namespace: &str, pod: &PodRef) -> Result<(), prober::Error> {
    let Some(plan) = ProbePlan::for_pod(&*context.cluster.read().await, pod) else { return Ok(()) };
    let result = prober::probe(&context.api, namespace, &plan).await?;
    context.metrics.probes.inc_by(result.probes as u64);
    tracing::info!(%pod, probes = result.probes, ghosts = ?result.ghosts, "probed the scheduler");
    // It may be this controller's own cache that is stale.
    for node in result.ghosts.iter().filter_map(|ghost| ghost.node()) {
        reread_node(&context.api, &context.cluster, node).await?;
    }
    context.cluster.write().await.set_probe(plan.workload, result);
    Ok(())
}
