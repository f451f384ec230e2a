//! Keeps one kind in the cache current, and says so whenever there is no recent proof of that.
//!
//! A watch that is quiet looks the same as one that is dead. So each watch is short, and its proof is that the server
//! ends it on time. kube's watcher reopens watches unseen and hides their ends, which is why it is not used.

mod event;
mod follower;
mod health;

use portdrift_cluster::object::ObjectKind;
use tokio::sync::{oneshot, watch};

use self::{
    follower::{Follower, Timing},
    health::Health,
};
use crate::{Api, SharedCluster};

/// Runs for ever. `synced` fires after the first list.
pub async fn follow(api: Api, kind: ObjectKind, cluster: SharedCluster, synced: oneshot::Sender<()>) {
    follow_with(Timing::DEFAULT, api, kind, cluster, synced).await;
}

async fn follow_with(timing: Timing, api: Api, kind: ObjectKind, cluster: SharedCluster, synced: oneshot::Sender<()>) {
    let (health, changes) = watch::channel(Health::Starting);
    let follower = Follower::new(api, kind, cluster.clone(), timing, health, synced);
    // The two run side by side, so a proof runs out even while the follower hangs.
    tokio::join!(follower.run(), health::report(kind, &cluster, changes));
}

#[cfg(test)]
mod tests;
