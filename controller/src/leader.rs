//! Chooses the one replica that writes Events, probes and saved state. All replicas audit and serve.
//!
//! kube-lease-manager takes and renews the Lease. It has no deadline, so a leader whose calls hang would lead for ever.
//! A replica therefore acts as leader only for a short time after a renewal that it has read back.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use kube_lease_manager::{LeaseCreateMode, LeaseManager, LeaseManagerBuilder, LeaseManagerError};
use portdrift_client::{Api, Collection, Error};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::StateStore;

const LEASE_SECONDS: u64 = 15;
const RENEW_EVERY_SECONDS: u64 = 3;
/// A leader steps down this long after its last renewal, which is before another may take over.
const RENEW_DEADLINE: SignedDuration = SignedDuration::from_secs(11);
/// A Lease that nobody has taken for this long shows that our own manager hangs.
const ABANDONED_TIME: SignedDuration = SignedDuration::from_secs(25);
const READ_EVERY: Duration = Duration::from_secs(2);

/// Until when this replica may act as the leader.
#[derive(Clone, Debug, Default)]
pub(crate) struct Leadership(Arc<Mutex<Option<Timestamp>>>);

impl Leadership {
    pub fn is_held(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_some_and(|until| Timestamp::now() < until)
    }

    fn hold_until(&self, until: Option<Timestamp>) {
        let led = self.is_held();
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = until;
        if self.is_held() != led {
            tracing::info!(leads = !led, "leadership changed");
        }
    }
}

pub(crate) struct Election<'a> {
    pub api: &'a Api,
    pub store: &'a StateStore,
    pub leadership: &'a Leadership,
}

impl Election<'_> {
    pub async fn run(&self) {
        let mut last_error = String::new();
        loop {
            let error = tokio::select! {
                error = self.contend() => error,
                () = self.follow_lease() => continue,
            };
            if error != last_error {
                tracing::warn!(
                    error,
                    "cannot take the leader's Lease, so this replica writes no Events, probes or state"
                );
                last_error = error;
            }
            sleep(READ_EVERY).await;
        }
    }

    /// Lets the next replica take over at once.
    pub async fn resign(&self) -> Result<(), LeaseManagerError> {
        let led = self.leadership.is_held();
        self.leadership.hold_until(None);
        if led { self.manager().await?.release().await } else { Ok(()) }
    }

    /// Takes and renews the Lease until that fails, and gives the reason.
    async fn contend(&self) -> String {
        if let Err(error) = self.ensure_lease().await {
            return error.to_string();
        }
        let contend = async {
            let manager = self.manager().await?;
            loop {
                manager.changed().await?;
                _ = timeout(READ_EVERY, self.read_lease()).await;
            }
        };
        let Err(error): Result<std::convert::Infallible, LeaseManagerError> = contend.await;
        self.api.count_error();
        error.to_string()
    }

    async fn manager(&self) -> Result<LeaseManager, LeaseManagerError> {
        LeaseManagerBuilder::new(self.api.client(), &self.store.name)
            .with_namespace(&self.store.namespace)
            .with_identity(&self.store.identity)
            .with_duration(LEASE_SECONDS)
            .with_grace(LEASE_SECONDS - RENEW_EVERY_SECONDS)
            .with_create_mode(LeaseCreateMode::UseExistent)
            .build()
            .await
    }

    /// The manager would make a Lease with no owner, which an uninstall leaves behind.
    async fn ensure_lease(&self) -> Result<(), Error> {
        if self.read_lease().await?.is_some() {
            return Ok(());
        }
        let metadata = self.store.metadata(self.api, &self.store.name).await?;
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
        match self.api.create(&Collection::leases(&self.store.namespace), &lease).await {
            Err(error) if error.code() != Some(409) => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns when a new manager should try: the Lease was given up while ours sleeps, or ours hangs.
    async fn follow_lease(&self) {
        let (started, mut was_held) = (Timestamp::now(), false);
        loop {
            sleep(READ_EVERY).await;
            let Ok(lease) = self.read_lease().await else { continue };
            let renewed = lease.as_ref().and_then(renew_time);
            let idle = Timestamp::now().duration_since(renewed.unwrap_or(started).max(started));
            if idle > ABANDONED_TIME || (std::mem::replace(&mut was_held, renewed.is_some()) && !was_held) {
                return;
            }
        }
    }

    async fn read_lease(&self) -> Result<Option<Value>, Error> {
        let lease: Option<Value> = self.api.get(&Collection::leases(&self.store.namespace), &self.store.name).await?;
        // When it is ours, its time is from our own clock.
        let ours = lease.as_ref().filter(|lease| lease["spec"]["holderIdentity"] == self.store.identity);
        self.leadership.hold_until(ours.and_then(renew_time).and_then(|at| at.checked_add(RENEW_DEADLINE).ok()));
        Ok(lease)
    }
}

fn renew_time(lease: &Value) -> Option<Timestamp> {
    lease["spec"]["renewTime"].as_str()?.parse().ok()
}
