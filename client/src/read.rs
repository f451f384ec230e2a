//! Reads objects into the cache, without a watch.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use kube::api::ListParams;
use portdrift_cluster::{
    Cluster, Listing, Query, SERVICE_NAME, Unread, Version,
    object::{Object, ObjectKind},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use strum::VariantArray;
use tokio::sync::RwLock;

use crate::{Api, Collection, Error, UNKNOWN_POLICY_KINDS, events::read_events, lease, other_policy_kinds};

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
    /// The kinds of policy that the cluster serves and that are not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_policies: Vec<String>,
    /// By kind, why its objects are missing.
    pub unread: BTreeMap<String, String>,
}

impl ClusterInfo {
    /// Hands it to `cluster`.
    pub fn apply_to(&self, cluster: &mut Cluster) {
        cluster.server = Version::parse(&self.server_version);
        cluster.scheduler_lease_expiry = self.scheduler_lease_expiry;
        cluster.scheduler_names.extend(self.scheduler_names.iter().cloned());
        self.other_policies.iter().for_each(|kind| cluster.note_other_policy(kind));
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
    let namespace = cluster.read().await.scheduler_namespace();
    // A managed cluster has no such lease, or hides it.
    let expiry = match lease::expiry(api, namespace, "kube-scheduler").await {
        Err(Error::Forbidden { .. }) => None,
        other => other?,
    };
    // The margin covers the time until the lease is read again.
    let scheduler_lease_expiry = expiry.and_then(|expiry| expiry.checked_add(SignedDuration::from_secs(15)).ok());
    Ok(ClusterInfo { server_version, scheduler_lease_expiry, ..ClusterInfo::default() })
}

/// Lists every kind, and shows each object to `visit`. Nodes and pods must be readable; any other kind that is not
/// becomes a gap.
pub async fn load(api: &Api, cluster: &SharedCluster, visit: impl FnMut(&Object)) -> Result<ClusterInfo, Error> {
    load_kinds(api, cluster, &[ObjectKind::Node, ObjectKind::Pod], visit).await
}

/// Fails if one of the `required` kinds may not be listed.
pub(crate) async fn load_kinds(
    api: &Api,
    cluster: &SharedCluster,
    required: &[ObjectKind],
    mut visit: impl FnMut(&Object),
) -> Result<ClusterInfo, Error> {
    // This fails sooner than a list does, if the server is away.
    api.version().await?;
    let mut unread = BTreeMap::new();
    for &kind in ObjectKind::VARIANTS {
        let reason = match list(api, cluster, Query::All(kind), &mut visit).await {
            Ok(()) => continue,
            Err(error) if required.contains(&kind) => return Err(error),
            Err(error) if error.code() == Some(404) && kind == ObjectKind::PortReport => {
                "portdrift is not installed, so the nodes' sockets and rules were not read. Install its chart to check them".to_owned()
            }
            Err(error @ Error::Forbidden { .. }) => error.to_string(),
            Err(error) => return Err(error),
        };
        unread.insert(kind.to_string(), reason);
    }
    let other_policies = other_policy_kinds(api).await.unwrap_or_else(|_| vec![UNKNOWN_POLICY_KINDS.to_owned()]);
    let info = ClusterInfo { unread, other_policies, ..read_control_plane(api, cluster).await? };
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
    let any = ListParams::default();
    let (from, selector) = match &query {
        Query::Object { namespace, name, .. } => (all.within(namespace), any.fields(&format!("metadata.name={name}"))),
        Query::PodsOn(node) => (all, any.fields(&format!("spec.nodeName={node}"))),
        Query::UnboundPods => (all, any.fields("spec.nodeName=")),
        Query::SlicesOf(service) => {
            let (namespace, name) = service.split_once('/').unwrap_or_default();
            (all.within(namespace), any.labels(&format!("{SERVICE_NAME}={name}")))
        }
        Query::EventsOf(pod) => return read_events(api, cluster, pod).await,
        Query::LeaseOf(node) => return lease::read_node_lease(api, cluster, node).await,
        Query::All(_) => (all, any),
    };
    let (mut listing, mut token) = (Listing::reread(&*cluster.read().await, query), None);
    loop {
        let page = api.list_page(kind, &from, &selector, token).await?;
        let mut cluster = cluster.write().await;
        for object in page.objects {
            visit(&object);
            listing.add(&mut cluster, object, Timestamp::now());
        }
        token = page.next;
        if token.is_none() {
            listing.finish(&mut cluster, page.version, Timestamp::now());
            return Ok(());
        }
    }
}
