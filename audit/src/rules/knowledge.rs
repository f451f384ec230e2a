//! What the engine tells the rules.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use portdrift_model::Port;

use crate::{baseline::Baseline, ignore::IgnoreRules, scheduler::probe::Probes, scheduler::sweep::Ghosts};

/// Who drives the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The controller, for ever, with watches that keep the cache current.
    Watch,
    /// A command, until the engine has settled. Only actions change the cache.
    Command,
    /// A file. There is one step and no action, so the objects' own timestamps say what has lasted.
    File,
}

/// What the rules read besides the cluster.
pub(crate) struct Knowledge<'a> {
    pub mode: Mode,
    pub can_scan: bool,
    /// How long kube-proxy may take to follow a change.
    pub proxy_lag: SignedDuration,
    pub probes: &'a Probes,
    pub ghosts: &'a Ghosts,
    /// The ports that a pod is known to wait for in vain.
    pub accused_ports: &'a BTreeSet<Port>,
    /// The node that is audited has a `RouteStale`, published or not.
    pub has_stale_routes: bool,
    pub baseline: Option<&'a Baseline>,
    /// A remedy leaves alone the victims that are accepted.
    pub ignore: Option<&'a IgnoreRules>,
}

impl Knowledge<'_> {
    /// However short the grace period is, kube-proxy gets this long.
    pub const LEAST_PROXY_LAG: SignedDuration = SignedDuration::from_secs(10);

    /// For one look, with no engine behind it.
    pub fn none(mode: Mode) -> Self {
        static NO_PROBES: Probes = Probes::new();
        static NO_GHOSTS: Ghosts = Ghosts { ports: Vec::new(), at: Timestamp::UNIX_EPOCH };
        static NO_PORTS: BTreeSet<Port> = BTreeSet::new();
        let proxy_lag = Self::LEAST_PROXY_LAG;
        Self {
            mode,
            can_scan: false,
            proxy_lag,
            probes: &NO_PROBES,
            ghosts: &NO_GHOSTS,
            accused_ports: &NO_PORTS,
            has_stale_routes: false,
            baseline: None,
            ignore: None,
        }
    }
}
