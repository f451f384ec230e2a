//! Drives the engine for ever: steps it, starts its actions, and publishes its result.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use portdrift_audit::{
    AuditResult,
    engine::{Action, Answer, Engine, Mode, Reply, SavedState, Settings},
    history::Recorder,
    probe::ProbeResult,
    sweep::SweepResult,
};
use portdrift_cluster::Cluster;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::{context::Context, published::Published};

const STEP: Duration = Duration::from_secs(1);
/// A confirmation takes several steps, so they come sooner while one is under way.
const BUSY_STEP: Duration = Duration::from_millis(250);
/// Ignore annotations, expiry dates and the cluster's own gaps change without the engine's knowing.
const REFRESH: Duration = Duration::from_secs(3);
const TIDY: Duration = Duration::from_secs(15);

/// `adopted` is the state that an earlier controller, or the present leader, last saved.
pub(crate) async fn run(
    context: Context,
    mut adopted: watch::Receiver<SavedState>,
    output: watch::Sender<Option<Published>>,
) {
    let settings = &context.settings;
    let mut engine = Engine::new(Settings {
        ignore: settings.ignore.clone(),
        baseline: settings.baseline.clone(),
        has_probes: settings.probe_namespace.is_some(),
        ..Settings::new(Mode::Watch, settings.grace)
    });
    let mut running = JoinSet::<Answer>::new();
    let (mut refreshed, mut tidied) = (Instant::now(), Instant::now());
    adopted.mark_changed();
    loop {
        let began = Instant::now();
        if adopted.has_changed().unwrap_or(false) {
            engine.adopt(adopted.borrow_and_update().clone(), Timestamp::now());
        }
        engine.set_leader(context.leads());
        let answers: Vec<_> = std::iter::from_fn(|| running.try_join_next()).flatten().collect();
        for answer in &answers {
            if let Reply::Probed(ProbeResult { probes, .. }) | Reply::Swept(SweepResult { probes, .. }) = &answer.reply
            {
                context.metrics.probes.inc_by(*probes as u64);
            }
        }

        let mut cluster = context.cluster.clone().write_owned().await;
        context.api.note_outage(&mut cluster);
        let (must_tidy, must_refresh) = (is_due(&mut tidied, TIDY), is_due(&mut refreshed, REFRESH));
        let (last, history, locked) = (context.published(), context.history.clone(), Instant::now());
        // The HTTP server shares this thread, and must not wait for an audit.
        let step = tokio::task::spawn_blocking(move || {
            let (changed_nodes, now) = (cluster.take_changed_nodes(), Timestamp::now());
            if must_tidy {
                cluster.tidy(now);
            }
            let cluster = cluster.downgrade();
            let mut history = history.lock();
            history.observe(&cluster, &changed_nodes, now);
            let actions = engine.step(&cluster, changed_nodes, answers, now);
            let published = publish(&mut engine, &mut history, &cluster, last, must_refresh, now);
            (engine, actions, published)
        });
        let Ok((stepped, actions, published)) = step.await else { return };
        engine = stepped;
        output.send_replace(Some(published));
        for action in actions {
            context.metrics.scan_requests.inc_by(matches!(action, Action::Scan { .. }).into());
            let context = context.clone();
            running.spawn(async move {
                let namespace = context.settings.probe_namespace.as_deref().unwrap_or_default();
                portdrift_client::perform(&context.api, &context.cluster, namespace, action).await
            });
        }
        // The engine counts whole seconds, and a timer may be a little early by the wall clock.
        let interval = if engine.is_busy() { BUSY_STEP } else { STEP } + Duration::from_millis(5);
        sleep_until(next_step(began + interval, locked, Instant::now())).await;
    }
}

/// A watch takes the cache for one event at a time. Steps that followed each other at once would let in one event
/// each, and the cache would fall ever further behind. So the watches get twice the time that a step has held it.
fn next_step(planned: Instant, locked: Instant, now: Instant) -> Instant {
    planned.max(now + 2 * (now - locked).min(STEP))
}

fn is_due(last: &mut Instant, interval: Duration) -> bool {
    let is_due = last.elapsed() >= interval;
    if is_due {
        *last = Instant::now();
    }
    is_due
}

fn publish(
    engine: &mut Engine,
    history: &mut Recorder,
    cluster: &Cluster,
    last: Option<Published>,
    must_refresh: bool,
    now: Timestamp,
) -> Published {
    let (has_changed, is_restored) = (engine.take_changed(), engine.is_restored());
    let audited_at = last.as_ref().filter(|_| cluster.outage.is_some()).map_or(now, |last| last.audited_at);
    // The engine knows only what ended before its own eyes.
    let mut result = || {
        let result = engine.result(cluster, now);
        history.note_resolved(&result.resolved, now);
        AuditResult { resolved: history.record().resolved(&result, now), ..result }
    };
    let (result, state) = match last {
        Some(last) if !has_changed && !must_refresh => (last.result, last.state),
        Some(last) if !has_changed => (Arc::new(result()), last.state),
        last => {
            let result = result();
            log_changes(&last.map(|last| last.result).unwrap_or_default(), &result);
            (Arc::new(result), Arc::new(engine.saved_state()))
        }
    };
    Published { result, audited_at, is_restored, state }
}

fn log_changes(before: &AuditResult, after: &AuditResult) {
    let known: HashSet<_> = before.findings.iter().map(|listed| &listed.finding.id).collect();
    for finding in after.findings.iter().map(|listed| &listed.finding).filter(|it| !known.contains(&it.id)) {
        let (id, node, summary) = (&finding.id, &finding.node, &finding.summary);
        tracing::info!(id, kind = %finding.kind, severity = %finding.severity, node, summary, "found");
    }
    for finding in after.resolved.iter().filter(|it| known.contains(&it.id)) {
        let (id, node, because) = (&finding.id, &finding.node, &finding.resolved_because);
        tracing::info!(id, kind = %finding.kind, node, because, "resolved");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_step_leaves_the_watches_time() {
        let began = Instant::now();
        let after = |millis| next_step(began + BUSY_STEP, began, began + Duration::from_millis(millis)) - began;
        assert_eq!([after(10), after(400)], [BUSY_STEP, Duration::from_millis(1200)]);
    }
}
