//! Reads objects into the cache, without a watch.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{
    Cluster, Listing, Query, Unread, Version,
    object::{Object, ObjectKind},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use strum::VariantArray;
use tokio::sync::RwLock;

use crate::{Api, Collection, Error, events::read_events};

/// The cache, which reads and watches write and everything else reads.
pub type SharedCluster = Arc<RwLock<Cluster>>;

/// What an audit needs besides objects.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterInfo {
    /// The API server's `gitVersion`.
    pub server_version: String,
    /// When the scheduler's lease runs out.
    pub scheduler_lease_expiry: Option<Timestamp>,
    /// More profiles of kube-scheduler, by `schedulerName`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub scheduler_names: BTreeSet<String>,
    /// By kind, why its objects are missing.
    pub unread: BTreeMap<String, String>,
}

impl ClusterInfo {
    /// Hands it to `cluster`.
    pub fn apply_to(&self, cluster: &mut Cluster) {
        cluster.server = Version::parse(&self.server_version);
        cluster.scheduler_lease_expiry = self.scheduler_lease_expiry;
        cluster.scheduler_names.extend(self.scheduler_names.iter().cloned());
        for kind in ObjectKind::VARIANTS {
            if let Some(reason) = self.unread.get(&kind.to_string()) {
                cluster.set_unread(*kind, Some(Unread::Missing(reason.clone())));
            }
        }
    }
}

/// The server's version and the scheduler's lease. The call also shows when an outage begins and ends.
pub async fn read_control_plane(api: &Api, cluster: &SharedCluster) -> Result<ClusterInfo, Error> {
    // The version is served without etcd, and the lease is not.
    let info = read_version_and_lease(api, cluster).await;
    api.record_outage(info.as_ref().err());
    info
}

async fn read_version_and_lease(api: &Api, cluster: &SharedCluster) -> Result<ClusterInfo, Error> {
    let server_version = api.version().await?;
    let leases = Collection::leases(cluster.read().await.scheduler_namespace());
    // A managed cluster has no such lease, or hides it.
    let lease: Value = match api.get(&leases, "kube-scheduler").await {
        Err(Error::Forbidden { .. }) => Value::Null,
        other => other?.unwrap_or_default(),
    };
    let renewed = lease["spec"]["renewTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    // The margin covers the time until the lease is read again.
    let lasts =
        SignedDuration::from_secs(lease["spec"]["leaseDurationSeconds"].as_i64().unwrap_or(15).clamp(0, 3600) + 15);
    let scheduler_lease_expiry = renewed.and_then(|renewed| renewed.checked_add(lasts).ok());
    Ok(ClusterInfo { server_version, scheduler_lease_expiry, ..ClusterInfo::default() })
}

/// Lists every kind, and shows each object to `visit`. Nodes and pods must be readable; any other kind that is not
/// becomes a gap.
pub async fn load(api: &Api, cluster: &SharedCluster, mut visit: impl FnMut(&Object)) -> Result<ClusterInfo, Error> {
    // This fails sooner than a list does, if the server is away.
    api.version().await?;
    let mut unread = BTreeMap::new();
    for &kind in ObjectKind::VARIANTS {
        let reason = match list(api, cluster, Query::All(kind), &mut visit).await {
            Ok(()) => continue,
            Err(error) if matches!(kind, ObjectKind::Node | ObjectKind::Pod) => return Err(error),
            Err(error) if error.code() == Some(404) && kind == ObjectKind::PortReport => {
                "portdrift is not installed, so no node's sockets and rules were seen: install its chart".to_owned()
            }
            Err(error @ Error::Forbidden { .. }) => error.to_string(),
            Err(error) => return Err(error),
        };
        unread.insert(kind.to_string(), reason);
    }
    let info = ClusterInfo { unread, ..read_control_plane(api, cluster).await? };
    info.apply_to(&mut *cluster.write().await);
    Ok(info)
}

/// Brings the objects of `query` up to date.
pub async fn reread(api: &Api, cluster: &SharedCluster, query: Query) -> Result<(), Error> {
    let Query::Object { kind, namespace, name } = &query else { return list(api, cluster, query, |_| {}).await };
    let (from, mut listing) =
        (Collection::of(*kind).within(namespace), Listing::reread(&*cluster.read().await, query.clone()));
    let found: Option<Box<RawValue>> = match api.get(&from, name).await {
        // The right to list is all that a command needs.
        Err(Error::Forbidden { .. }) => return list(api, cluster, query, |_| {}).await,
        other => other?,
    };
    let found = found.map(|raw| Object::parse(*kind, &*raw)).transpose();
    let found = found.map_err(|cause| Error::Garbled { action: from.action("get"), cause })?;
    let mut cluster = cluster.write().await;
    found.into_iter().for_each(|object| listing.add(&mut cluster, object, Timestamp::now()));
    listing.finish(&mut cluster, None, Timestamp::now());
    Ok(())
}

async fn list(api: &Api, cluster: &SharedCluster, query: Query, mut visit: impl FnMut(&Object)) -> Result<(), Error> {
    let (kind, all) = (query.kind(), Collection::of(query.kind()));
    let (from, selector) = match &query {
        Query::Object { namespace, name, .. } => (all.within(namespace), Some(format!("metadata.name={name}"))),
        Query::PodsOn(node) => (all, Some(format!("spec.nodeName={node}"))),
        Query::EventsOf(pod) => return read_events(api, cluster, pod).await,
        Query::All(_) => (all, None),
    };
    let (mut listing, mut token) = (Listing::reread(&*cluster.read().await, query), None);
    loop {
        let page = api.list_page(kind, &from, selector.clone(), token).await?;
        let mut cluster = cluster.write().await;
        for object in page.objects {
            visit(&object);
            listing.add(&mut cluster, object, Timestamp::now());
        }
        token = page.next;
        if token.is_none() {
            listing.finish(&mut cluster, Some(page.version.unwrap_or(u64::MAX)), Timestamp::now());
            return Ok(());
        }
    }
}
