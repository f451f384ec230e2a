//! Reads all of an audit's inputs once, for the commands that do not watch.

use std::collections::BTreeMap;

use jiff::Timestamp;
use portdrift_audit::{
    Cluster,
    object::{Object, ObjectKind},
};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::{
    api::{Api, Collection, Error},
    proof::scheduler_lease,
};

/// What an audit needs besides objects.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Circumstances {
    /// The API server's `gitVersion`.
    pub server_version: String,
    /// When the scheduler's lease runs out.
    pub scheduler_lease_expiry: Option<Timestamp>,
    /// By kind, why its objects are missing.
    pub unread: BTreeMap<String, String>,
}

impl Circumstances {
    /// Tells them to `cluster`.
    pub fn apply_to(&self, cluster: &mut Cluster) {
        cluster.set_version(&self.server_version);
        cluster.set_scheduler_lease(self.scheduler_lease_expiry);
        for kind in ObjectKind::VARIANTS {
            cluster.set_unread(*kind, self.unread.get(&kind.to_string()).cloned());
        }
    }
}

/// Hands every object to `take`. Nodes and pods must be readable; any other kind that is not becomes a gap.
pub async fn read(api: &Api, mut take: impl FnMut(Object) + Send) -> Result<Circumstances, Error> {
    let mut circumstances = Circumstances { server_version: api.version().await?, ..Circumstances::default() };
    for &kind in ObjectKind::VARIANTS {
        let reason = match api.list(kind, &Collection::of(kind), None, &mut take).await {
            Ok(_) => continue,
            Err(error) if matches!(kind, ObjectKind::Node | ObjectKind::Pod) => return Err(error),
            Err(error) if error.code() == Some(404) && kind == ObjectKind::PortReport => {
                "portdrift is not installed, so no node's sockets and rules were seen: install its chart".to_owned()
            }
            Err(error @ Error::Forbidden { .. }) => error.to_string(),
            Err(error) => return Err(error),
        };
        circumstances.unread.insert(kind.to_string(), reason);
    }
    circumstances.scheduler_lease_expiry = scheduler_lease(api).await?;
    Ok(circumstances)
}

/// The cluster as it is now.
pub async fn load(api: &Api) -> Result<Cluster, Error> {
    let mut cluster = Cluster::new(Timestamp::now());
    reload(api, &mut cluster).await?;
    Ok(cluster)
}

/// Brings `cluster` up to date. Unlike a new view, it then knows what has changed meanwhile.
pub async fn reload(api: &Api, cluster: &mut Cluster) -> Result<(), Error> {
    let mut seen = std::collections::BTreeSet::new();
    let circumstances = read(api, |object| {
        seen.insert((object.kind(), object.meta().namespace.clone(), object.meta().name.clone()));
        cluster.apply(object, Timestamp::now());
    });
    circumstances.await?.apply_to(cluster);
    for &kind in ObjectKind::VARIANTS {
        cluster.retain(kind, Timestamp::now(), |namespace, name| {
            seen.contains(&(kind, namespace.to_owned(), name.to_owned()))
        });
    }
    Ok(())
}
