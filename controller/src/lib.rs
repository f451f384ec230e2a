//! Everything that talks to the API server on the audit's behalf.
//!
//! [`run`] is the controller: it watches, confirms and serves. [`inputs`], [`rescan`] and [`prober`] serve the
//! commands that look once.

pub mod inputs;
pub mod prober;
pub mod rescan;

mod api;
mod chores;
mod engine;
mod events;
mod home;
mod http;
mod leader;
mod metrics;
mod proof;
mod verdicts;
mod watch;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use portdrift_audit::{Cluster, IgnoreRules, object::ObjectKind};
use strum::VariantArray;
use tokio::{
    sync::{RwLock, oneshot},
    task::JoinSet,
};

pub use crate::{
    api::{Api, Error as ApiError},
    home::Home,
    verdicts::{Query, Verdicts},
};
use crate::{
    engine::{Engine, Published},
    home::SavedState,
    leader::Election,
    metrics::Metrics,
    watch::SharedCluster,
};

/// How the controller runs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a mismatch must last before it is confirmed.
    pub grace: SignedDuration,
    /// Where to serve `/drift` and the page. By default, port 8080 on every address.
    pub http_address: Option<SocketAddr>,
    /// Where to serve `/metrics` and the health checks. By default, port 9090 on every address.
    pub metrics_address: Option<SocketAddr>,
    /// Accepted drift.
    pub ignore: IgnoreRules,
    /// Where to create probe pods. Without one, nothing is probed.
    pub probe_namespace: Option<String>,
    /// Its own objects.
    pub home: Home,
}

/// Why the controller stopped.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; choose another address with {flag}")]
    Listen { address: SocketAddr, flag: &'static str, cause: std::io::Error },
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("cannot set up metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error("a task of the controller ended; please report this with the log")]
    TaskEnded,
}

/// What the controller's tasks share.
#[derive(Clone)]
struct Context {
    api: Api,
    settings: Arc<Settings>,
    cluster: SharedCluster,
    metrics: Metrics,
    output: tokio::sync::watch::Receiver<Option<Published>>,
}

impl Context {
    /// `None` until the first audit.
    fn published(&self) -> Option<Published> {
        self.output.borrow().clone()
    }

    fn leads(&self) -> bool {
        self.metrics.leader.get() == 1
    }
}

/// Runs the controller until `shutdown`.
pub async fn run(api: Api, settings: Settings, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
    let metrics = Metrics::new()?;
    let (publisher, output) = tokio::sync::watch::channel(None);
    let context = Context {
        api: api.counting_errors(metrics.api_errors.clone()),
        settings: Arc::new(settings),
        cluster: Arc::new(RwLock::new(Cluster::new(Timestamp::now()))),
        metrics,
        output,
    };
    let mut tasks = JoinSet::new();
    let (stop, stopping) = tokio::sync::watch::channel(());
    let servers = http::serve(&context, stopping).await?;
    let mut election =
        Election::new(context.api.clone(), context.settings.home.clone(), context.metrics.leader.clone());

    let work = async {
        let (inherited, leaders) =
            (start(&context, &mut tasks).await?, tokio::sync::watch::channel(SavedState::default()));
        tracing::info!(nodes = context.cluster.try_read().map(|cluster| cluster.node_count()).ok(), "synced");
        tasks.spawn(Engine::new(context.clone(), inherited).run(publisher, leaders.1));
        tasks.spawn(chores::share_state(context.clone(), leaders.0));
        tasks.spawn(chores::follow_control_plane(context.clone()));
        tasks.spawn(events::run(context.clone()));
        tokio::select! {
            _ = tasks.join_next() => {}
            () = election.run() => {}
        }
        Err::<(), _>(Error::TaskEnded)
    };
    tokio::select! {
        failure = work => return failure,
        () = shutdown => tracing::info!("shutting down"),
    }
    tasks.abort_all();
    drop(stop);
    _ = tokio::time::timeout(Duration::from_secs(3), futures::future::join(election.resign(), servers.join_all()))
        .await;
    Ok(())
}

/// Starts the watches, waits until each has listed, and gives the state that an earlier controller saved.
async fn start(context: &Context, tasks: &mut JoinSet<()>) -> Result<SavedState, Error> {
    // A cluster that cannot be reached at all is a wrong setting, and waiting would hide it.
    chores::read_control_plane(context).await?;
    for &kind in ObjectKind::VARIANTS {
        let (synced, has_synced) = oneshot::channel();
        tasks.spawn(watch::follow(context.api.clone(), kind, Arc::clone(&context.cluster), synced));
        has_synced.await.map_err(|_| Error::TaskEnded)?;
    }
    loop {
        match chores::load_state(context).await {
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
