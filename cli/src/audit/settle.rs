//! Steps the engine and carries out its actions until it has settled.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use portdrift_audit::{
    AuditResult,
    engine::{Action, Answer, Engine},
};
use portdrift_client::SharedCluster;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::print::Progress;

const STEP: Duration = Duration::from_millis(100);

pub async fn settle(
    engine: &mut Engine,
    cluster: &SharedCluster,
    perform: impl AsyncFn(Action) -> Answer,
) -> AuditResult {
    let (mut running, mut answers) = (FuturesUnordered::new(), Vec::new());
    let mut progress = Progress::default();
    loop {
        let next_step = Instant::now() + STEP;
        // An action that waits for the cache has its place in the lock's queue, so it must go on running meanwhile.
        let mut locking = std::pin::pin!(cluster.write());
        let mut cache = loop {
            tokio::select! {
                cache = &mut locking => break cache,
                Some(answer) = running.next() => answers.push(answer),
            }
        };
        let (changed_nodes, now) = (cache.take_changed_nodes(), Timestamp::now());
        let actions = engine.step(&cache, changed_nodes, std::mem::take(&mut answers), now);
        if engine.is_settled(now) {
            // A command looks once, so nothing ends before its eyes.
            return AuditResult { resolved: Vec::new(), ..engine.result(&cache, now) };
        }
        drop(cache);
        progress.show(match engine.is_scanning() {
            true => "Waiting for fresh scans",
            false => "Something looks wrong. Checking again, in case it is only a rollout or a restart",
        });
        running.extend(actions.into_iter().map(|action| perform(action)));
        while let Ok(Some(answer)) = timeout_at(next_step, running.next()).await {
            answers.push(answer);
        }
        sleep_until(next_step).await;
    }
}
