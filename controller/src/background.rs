//! The controller's slow, regular calls to the API server.

use std::{sync::Arc, time::Duration};

use portdrift_audit::engine::SavedState;
use portdrift_client::Error;
use tokio::{sync::watch, time::sleep};

use crate::context::Context;

/// A large state is written less often, so that a fault on every node does not flood etcd.
const SAVED_BYTES_A_SECOND: usize = 50 * 1024;

/// A server that is frozen becomes an outage within this time and the pause between two reads.
const ANSWER_TIME: Duration = Duration::from_secs(10);

/// Follows the server's version and the scheduler's lease. The calls also show when an outage begins and ends.
pub(crate) async fn follow_control_plane(mut context: Context) {
    context.api = context.api.with_time_limit(Some(ANSWER_TIME));
    loop {
        sleep(Duration::from_secs(5)).await;
        if let Err(error) = read_control_plane(&context).await {
            tracing::warn!(%error, "cannot read the control plane's state");
        }
    }
}

pub(crate) async fn read_control_plane(context: &Context) -> Result<(), Error> {
    let info = portdrift_client::read_control_plane(&context.api, &context.cluster).await?;
    info.apply_to(&mut *context.cluster.write().await);
    Ok(())
}

/// Follows the kinds of policy that are not read. They change only when a network plugin is installed or upgraded.
pub(crate) async fn follow_policy_kinds(context: Context) {
    loop {
        let pause = match portdrift_client::other_policy_kinds(&context.api).await {
            Ok(kinds) => {
                context.cluster.write().await.other_policies = kinds;
                Duration::from_secs(300)
            }
            Err(error) => {
                tracing::warn!(%error, "cannot tell which other kinds of policy the cluster has");
                Duration::from_secs(60)
            }
        };
        sleep(pause).await;
    }
}

/// The leader saves its state when it changes. The other replicas read it, and pass it on in `adopted`.
pub(crate) async fn share_state(context: Context, adopted: watch::Sender<SavedState>) {
    let (store, mut saved) = (&context.settings.store, None::<Arc<SavedState>>);
    loop {
        let pause = match context.published().filter(|published| published.is_restored) {
            _ if !context.leads() => store.load(&context.api).await.map(|state| {
                saved = None;
                adopted.send_if_modified(|known| std::mem::replace(known, state) != *known);
                3
            }),
            Some(published) if saved.as_ref() != Some(&published.state) => {
                store.save(&context.api, &published.state).await.map(|bytes| {
                    saved = Some(published.state);
                    1 + bytes / SAVED_BYTES_A_SECOND
                })
            }
            _ => Ok(1),
        };
        if let Err(error) = &pause {
            tracing::warn!(%error, "cannot save or read the shared state, so findings may start over after a restart");
        }
        sleep(Duration::from_secs(pause.unwrap_or(15) as u64)).await;
    }
}
