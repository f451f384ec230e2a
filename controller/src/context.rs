//! What the controller's tasks share.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use jiff::SignedDuration;
use portdrift_audit::{IgnoreRules, baseline::Baseline, ports::PortIndex};
use portdrift_client::{Api, SharedCluster};
use tokio::sync::watch;

use crate::{Peers, StateStore, history::SharedHistory, leader::Leadership, metrics::Metrics, published::Published};

/// How the controller runs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a mismatch must last before it is confirmed.
    pub grace: SignedDuration,
    /// Where to serve `/drift` and the page. By default, port 8080 on every address.
    pub http_address: Option<SocketAddr>,
    /// Who may read them, apart from the pod itself.
    pub http_from: Peers,
    /// Where to serve `/metrics` and the health checks. By default, port 9090 on every address.
    pub metrics_address: Option<SocketAddr>,
    /// Accepted drift.
    pub ignore: IgnoreRules,
    /// The ports that are expected.
    pub baseline: Option<Baseline>,
    /// Where to create probe pods. Without one, nothing is probed.
    pub probe_namespace: Option<String>,
    /// More profiles of kube-scheduler, by `schedulerName`.
    pub scheduler_names: Vec<String>,
    /// Its own objects.
    pub store: StateStore,
}

#[derive(Clone)]
pub(crate) struct Context {
    pub api: Api,
    pub settings: Arc<Settings>,
    pub cluster: SharedCluster,
    pub history: SharedHistory,
    /// Only the holder of the turn to read the whole cluster locks it.
    pub port_index: Arc<Mutex<PortIndex>>,
    pub metrics: Metrics,
    pub leadership: Leadership,
    pub output: watch::Receiver<Option<Published>>,
}

impl Context {
    /// `None` until the first audit.
    pub fn published(&self) -> Option<Published> {
        self.output.borrow().clone()
    }

    pub fn leads(&self) -> bool {
        self.leadership.is_held()
    }
}
