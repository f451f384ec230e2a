//! The controller's slow, regular errands to the API server.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::sleep};

use crate::{Context, api::Error, home::SavedState, proof::scheduler_lease};

/// Follows the server's version and the scheduler's lease. The calls also show when an outage begins and ends.
pub(crate) async fn follow_control_plane(context: Context) {
    loop {
        sleep(Duration::from_secs(5)).await;
        if let Err(error) = read_control_plane(&context).await {
            tracing::warn!(%error, "cannot read the control plane's state");
        }
    }
}

pub(crate) async fn read_control_plane(context: &Context) -> Result<(), Error> {
    let (version, lease) = (context.api.version().await?, scheduler_lease(&context.api).await?);
    let mut cluster = context.cluster.write().await;
    cluster.set_version(&version);
    cluster.set_scheduler_lease(lease);
    Ok(())
}

/// Reads the saved state, and hands its probe results to the view.
pub(crate) async fn load_state(context: &Context) -> Result<SavedState, Error> {
    let state = context.settings.home.load(&context.api).await?;
    let mut cluster = context.cluster.write().await;
    state.probes.iter().for_each(|(workload, result)| cluster.set_probe(workload.clone(), result.clone()));
    Ok(state)
}

/// The leader saves its state when it changes, and the other replicas read it.
pub(crate) async fn share_state(context: Context, leaders: watch::Sender<SavedState>) {
    let mut saved: Option<Arc<SavedState>> = None;
    loop {
        let outcome = match context.published().filter(|published| published.is_restored) {
            _ if !context.leads() => {
                saved = None;
                sleep(Duration::from_secs(3)).await;
                load_state(&context).await.map(|state| _ = leaders.send_replace(state))
            }
            Some(published) if saved.as_ref() != Some(&published.state) => {
                context.settings.home.save(&context.api, &published.state).await.map(|()| saved = Some(published.state))
            }
            _ => Ok(()),
        };
        if let Err(error) = &outcome {
            tracing::warn!(%error, "cannot share state, so findings may start over after a restart");
        }
        sleep(Duration::from_secs(if outcome.is_ok() { 1 } else { 15 })).await;
    }
}
