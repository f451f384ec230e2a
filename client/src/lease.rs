//! Reads when a lease runs out.

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Lease};
use serde_json::Value;
use tokio::sync::RwLock;

use crate::{Api, Collection, Error};

/// `None` for a lease that does not exist, or was never held.
pub(crate) async fn expiry(api: &Api, namespace: &str, name: &str) -> Result<Option<Timestamp>, Error> {
    let lease: Value = api.get(&Collection::leases(namespace), name).await?.unwrap_or_default();
    let renewed = lease["spec"]["renewTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let lasts = SignedDuration::from_secs(lease["spec"]["leaseDurationSeconds"].as_i64().unwrap_or(15).clamp(0, 3600));
    Ok(renewed.and_then(|renewed| renewed.checked_add(lasts).ok()))
}

/// A missing right goes into the cache, where the rules make a gap of it for as long as they need this lease.
pub(crate) async fn read_node_lease(api: &Api, cluster: &RwLock<Cluster>, node: &str) -> Result<(), Error> {
    let lease = match expiry(api, "kube-node-lease", node).await {
        Ok(Some(expiry)) if expiry > Timestamp::now() => Lease::Live,
        Ok(Some(_)) => Lease::Expired,
        Ok(None) => Lease::Absent,
        Err(error @ Error::Forbidden { .. }) => Lease::Unread(error.to_string()),
        Err(error) => return Err(error),
    };
    cluster.write().await.set_lease(node, lease, Timestamp::now());
    Ok(())
}
