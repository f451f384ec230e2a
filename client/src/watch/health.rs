//! Turns what a follower knows about itself into the gap of its kind.

use portdrift_cluster::{Unread, object::ObjectKind};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::SharedCluster;

#[derive(Clone, Debug)]
pub(super) enum Health {
    Starting,
    /// The cache was shown to follow the API server, and that counts until this time.
    ProvedUntil(Instant),
    Failing(Unread),
}

pub(super) fn reason(kind: ObjectKind, cause: impl std::fmt::Display) -> String {
    format!("the cache of each {kind} may be out of date: {cause}")
}

/// Returns when the follower is gone.
pub(super) async fn report(kind: ObjectKind, cluster: &SharedCluster, mut changes: watch::Receiver<Health>) {
    loop {
        let health = changes.borrow_and_update().clone();
        match health {
            Health::Starting => {}
            Health::Failing(unread) => cluster.write().await.set_unread(kind, Some(unread)),
            Health::ProvedUntil(expiry) => {
                if Instant::now() < expiry {
                    cluster.write().await.set_unread(kind, None);
                }
                if let Ok(Ok(())) = timeout_at(expiry, changes.changed()).await {
                    continue;
                }
                let cause = "its watch is behind or keeps ending early; check the load on the API server and of this controller";
                tracing::warn!(%kind, cause, "the cache may be out of date");
                cluster.write().await.set_unread(kind, Some(Unread::Stale(reason(kind, cause))));
            }
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}
