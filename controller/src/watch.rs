//! Keeps the cluster view current: lists a kind, follows its watch, and lists again when the watch has expired.
//!
//! A relist goes into the view page by page and then sweeps out what it did not see, so it never holds a second copy.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use futures::{AsyncBufReadExt, StreamExt};
use jiff::Timestamp;
use portdrift_audit::{
    Cluster,
    object::{Object, ObjectKind},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{RwLock, oneshot};

use crate::api::{Api, Collection, Error, Sink};

/// The server ends a watch within 5 minutes, so a longer silence is a dead connection.
const SILENCE_LIMIT: Duration = Duration::from_secs(310);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

/// The view, which watches write and everything else reads.
pub(crate) type SharedCluster = Arc<RwLock<Cluster>>;

/// Runs for ever. `synced` fires after the first list.
pub(crate) async fn follow(api: Api, kind: ObjectKind, cluster: SharedCluster, synced: oneshot::Sender<()>) {
    let (mut synced, mut version, mut backoff) = (Some(synced), None, Duration::from_millis(250));
    loop {
        let step = match &mut version {
            None => relist(&api, kind, &cluster).await.map(Some),
            Some(from) => stream(&api, kind, &cluster, from).await,
        };
        let failure = match step {
            Ok(next) => {
                synced.take().map(|synced| synced.send(()));
                (version, backoff) = (next, Duration::from_millis(250));
                None
            }
            Err(error) => {
                tracing::warn!(%kind, %error, "watch failed; will retry");
                version = version.filter(|_| !matches!(error, Error::Garbled { .. }) && error.code() != Some(410));
                backoff = LONGEST_BACKOFF.min(backoff * 2);
                Some(error.to_string())
            }
        };
        cluster.write().await.set_unread(kind, failure);
        tokio::time::sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// Applies pages, and remembers a hash of each name.
struct Relist<'a> {
    cluster: &'a SharedCluster,
    hasher: RandomState,
    seen: HashSet<u64>,
}

impl Sink for &mut Relist<'_> {
    async fn take(&mut self, page: Vec<Object>) {
        let mut cluster = self.cluster.write().await;
        for object in page {
            self.seen.insert(self.hasher.hash_one((object.meta().namespace.as_str(), object.meta().name.as_str())));
            cluster.apply(object, Timestamp::now());
        }
    }
}

pub(crate) async fn relist(api: &Api, kind: ObjectKind, cluster: &SharedCluster) -> Result<String, Error> {
    let mut relist = Relist { cluster, hasher: RandomState::new(), seen: HashSet::new() };
    let version = api.list(kind, &Collection::of(kind), None, &mut relist).await?;
    let was_listed = |namespace: &str, name: &str| relist.seen.contains(&relist.hasher.hash_one((namespace, name)));
    cluster.write().await.retain(kind, Timestamp::now(), was_listed);
    tracing::debug!(%kind, objects = relist.seen.len(), "listed");
    Ok(version)
}

/// Follows one watch to its end. Gives the version to go on from, or `None` when only a list can.
async fn stream(
    api: &Api,
    kind: ObjectKind,
    cluster: &SharedCluster,
    version: &mut String,
) -> Result<Option<String>, Error> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let mut lines = std::pin::pin!(api.watch(&Collection::of(kind), version).await?.lines());
    cluster.write().await.set_unread(kind, None);
    while let Ok(Some(Ok(line))) = tokio::time::timeout(SILENCE_LIMIT, lines.next()).await {
        // A connection that is cut leaves half a line.
        let Ok(event) = serde_json::from_str::<Event<'_>>(&line) else { break };
        if event.r#type == "ERROR" {
            let status: serde_json::Value = serde_json::from_str(event.object.get()).unwrap_or_default();
            tracing::info!(%kind, %status, "the server ended the watch");
            return Ok((status["code"] == 429).then(|| version.clone()));
        }
        let object = match event.r#type {
            // A bookmark is an empty object, with nulls where a real one has none.
            "BOOKMARK" => {
                let bookmark: serde_json::Value = serde_json::from_str(event.object.get()).unwrap_or_default();
                bookmark["metadata"]["resourceVersion"].as_str().into_iter().for_each(|new| new.clone_into(version));
                continue;
            }
            _ => Object::parse(kind, event.object)
                .map_err(|cause| Error::Garbled { action: format!("watch each {kind}"), cause })?,
        };
        version.clone_from(&object.meta().resource_version);
        let mut cluster = cluster.write().await;
        match event.r#type {
            "DELETED" => cluster.delete(object, Timestamp::now()),
            _ => cluster.apply(object, Timestamp::now()),
        }
    }
    Ok(Some(version.clone()))
}
