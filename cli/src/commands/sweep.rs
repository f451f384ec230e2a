//! `portdrift check --probe`: one sweep of the scheduler's cache, before the audit.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use portdrift_audit::{
    engine::{Action, Reply},
    sweep::{Ghosts, SECOND_LOOK, Sweeper},
};
use portdrift_client::prober;

use crate::{audit::Live, print::Progress};

/// The ports that the scheduler's cache holds for no pod.
pub async fn ghosts(live: &Live, namespace: &str) -> Result<Ghosts> {
    let _progress = Progress::start(&format!("Sweeping the scheduler's cache from the namespace {namespace}"));
    let failed = || format!("cannot probe from the namespace {namespace} (--probe-namespace)");
    if !prober::has_namespace(&live.api, namespace).await {
        bail!("{}: it does not exist, or may not be read. The chart makes it with probe.enabled", failed());
    }
    let (mut sweeper, mut ghosts) = (Sweeper::once(), Ghosts::default());
    while !sweeper.has_swept() || ghosts.has_unconfirmed() {
        let plan = sweeper.plan(&*live.cluster.read().await, &ghosts, Timestamp::now());
        let Some(plan) = plan else {
            tokio::time::sleep(SECOND_LOOK.unsigned_abs() / 10).await;
            continue;
        };
        match portdrift_client::perform(&live.api, &live.cluster, namespace, Action::Sweep(plan)).await.reply {
            Reply::Swept(result) => sweeper.record(&result, &mut ghosts, &*live.cluster.read().await),
            Reply::Failed(reason) => return Err(anyhow::Error::msg(reason)).with_context(failed),
            Reply::Done | Reply::Requested { .. } | Reply::Probed(_) => bail!(failed()),
        }
    }
    Ok(ghosts)
}
