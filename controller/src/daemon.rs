//! Starts the controller's tasks, and stops them.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use portdrift_audit::{engine::SavedState, ports::PortIndex};
use portdrift_client::{Api, Error as ApiError};
use portdrift_cluster::{Cluster, object::ObjectKind};
use strum::VariantArray;
use tokio::{
    sync::{RwLock, oneshot, watch},
    task::JoinSet,
};

use crate::{
    Error, Settings, audit_loop, background,
    context::Context,
    events,
    history::SharedHistory,
    http,
    leader::{Election, Leadership},
    metrics::Metrics,
};

/// Runs the controller until `shutdown`.
pub async fn run(api: Api, settings: Settings, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
    let (publisher, output) = watch::channel(None);
    let mut cluster = Cluster::new(Timestamp::now());
    cluster.scheduler_names.extend(settings.scheduler_names.iter().cloned());
    cluster.note_other_policy(portdrift_client::UNKNOWN_POLICY_KINDS);
    let context = Context {
        api,
        settings: Arc::new(settings),
        cluster: Arc::new(RwLock::new(cluster)),
        history: SharedHistory::new(),
        port_index: Arc::new(Mutex::new(PortIndex::keeping_rows())),
        metrics: Metrics::new()?,
        leadership: Leadership::default(),
        output,
    };
    let mut tasks = JoinSet::new();
    let (stop, stopping) = watch::channel(());
    let servers = http::serve(&context, stopping).await?;
    let election = Election { api: &context.api, store: &context.settings.store, leadership: &context.leadership };

    let work = async {
        let (saved, adopted) = watch::channel(start(&context, &mut tasks).await?);
        let (api, store) = (&context.api, &context.settings.store);
        // The first answers must have the history. If this fails, `share` says so and tries again.
        _ = context.history.sync(api, store, false).await;
        let nodes = context.cluster.read().await.nodes.len();
        tracing::info!(nodes, "synced");
        tasks.spawn(audit_loop::run(context.clone(), adopted, publisher));
        tasks.spawn(background::share_state(context.clone(), saved));
        tasks.spawn(background::follow_control_plane(context.clone()));
        tasks.spawn(background::follow_policy_kinds(context.clone()));
        tasks.spawn(http::keep_index_fresh(context.clone()));
        tasks.spawn(events::run(context.clone()));
        tokio::select! {
            _ = tasks.join_next() => {}
            () = election.run() => {}
            () = context.history.share(api, store, &context.leadership) => {}
        }
        Err::<(), _>(Error::TaskEnded)
    };
    tokio::select! {
        failure = work => return failure,
        () = shutdown => tracing::info!("shutting down"),
    }
    tasks.abort_all();
    drop(stop);
    if context.leads() {
        let save = context.history.hand_over(&context.api, &context.settings.store);
        _ = tokio::time::timeout(Duration::from_secs(3), save).await;
    }
    _ = tokio::time::timeout(Duration::from_secs(3), futures::future::join(election.resign(), servers.join_all()))
        .await;
    Ok(())
}

/// Starts the watches, waits until each has listed, and gives the state that an earlier controller saved.
async fn start(context: &Context, tasks: &mut JoinSet<()>) -> Result<SavedState, Error> {
    // A cluster that cannot be reached at all is a wrong setting, and waiting would hide it.
    background::read_control_plane(context).await?;
    for &kind in ObjectKind::VARIANTS {
        let (synced, has_synced) = oneshot::channel();
        tasks.spawn(portdrift_client::follow(context.api.clone(), kind, Arc::clone(&context.cluster), synced));
        has_synced.await.map_err(|_| Error::TaskEnded)?;
    }
    loop {
        // The lists may have taken longer than the scheduler's lease lasts.
        let loaded = background::read_control_plane(context).await;
        match loaded.and(context.settings.store.load(&context.api).await) {
            Ok(state) => return Ok(state),
            Err(error @ (ApiError::Forbidden { .. } | ApiError::Garbled { .. })) => {
                tracing::warn!(%error, "starting without saved state");
                return Ok(SavedState::default());
            }
            Err(error) => tracing::warn!(%error, "cannot read the saved state; will retry"),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
