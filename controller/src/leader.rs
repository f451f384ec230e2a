//! Chooses the one replica that writes Events, probes and saved state. All replicas audit and serve.

use std::time::Duration;

use jiff::Timestamp;
use prometheus::IntGauge;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    api::{Api, Collection, Error},
    home::Home,
};

const LEASE_TIME: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(3);

pub(crate) struct Election {
    api: Api,
    home: Home,
    is_leader: IntGauge,
    /// The lease's last version, and when it was first seen. Its holder's clock is never trusted.
    observed: Option<(Value, Instant)>,
}

impl Election {
    pub fn new(api: Api, home: Home, is_leader: IntGauge) -> Self {
        Self { api, home, is_leader, observed: None }
    }

    pub async fn run(&mut self) {
        let mut last_error = String::new();
        loop {
            let leads = self.contend().await.unwrap_or_else(|error| {
                if error.code() != Some(409) && std::mem::replace(&mut last_error, error.to_string()) != last_error {
                    tracing::warn!(%error, "cannot lead, so this replica writes no Events, probes or state");
                }
                false
            });
            if leads != (self.is_leader.get() == 1) {
                tracing::info!(leads, "leadership changed");
            }
            self.is_leader.set(leads.into());
            tokio::time::sleep(RENEW_EVERY).await;
        }
    }

    /// Lets the next replica take over at once.
    pub async fn resign(&self) -> Result<(), Error> {
        let leases = Collection::leases(&self.home.namespace);
        let lease: Option<Value> = self.api.get(&leases, &self.home.name).await?;
        if let Some(mut lease) = lease.filter(|lease| lease["spec"]["holderIdentity"] == self.home.identity) {
            lease["spec"]["holderIdentity"] = "".into();
            self.api.replace(&leases, &self.home.name, &lease).await?;
        }
        Ok(())
    }

    async fn contend(&mut self) -> Result<bool, Error> {
        let (leases, name) = (Collection::leases(&self.home.namespace), &self.home.name);
        let found: Option<Value> = self.api.get(&leases, name).await?;
        let spec = json!({
            "holderIdentity": self.home.identity,
            "leaseDurationSeconds": LEASE_TIME.as_secs(),
            "renewTime": format!("{:.6}", Timestamp::now()),
        });
        let Some(mut lease) = found else {
            let metadata = self.home.metadata(&self.api, name).await?;
            let lease =
                json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
            return self.api.create(&leases, &lease).await.map(|_| true);
        };
        let version = &lease["metadata"]["resourceVersion"];
        let unchanged_since =
            self.observed.take().filter(|(seen, _)| seen == version).map_or_else(Instant::now, |(_, since)| since);
        self.observed = Some((version.clone(), unchanged_since));
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
        if !holder.is_empty() && holder != self.home.identity && unchanged_since.elapsed() < LEASE_TIME {
            return Ok(false);
        }
        // The version in the object makes this fail if another replica got there first.
        lease["spec"] = spec;
        self.api.replace(&leases, name, &lease).await.map(|_| true)
    }
}
