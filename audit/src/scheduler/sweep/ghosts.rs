//! The ports that sweeps have found in the scheduler's cache, and that no pod holds.

use jiff::{SignedDuration, Timestamp};
use portdrift_model::Port;
use serde::{Deserialize, Serialize};

/// A pod that is being bound or deleted is out of step with the cache for less than this.
pub const SECOND_LOOK: SignedDuration = SignedDuration::from_secs(10);
/// One restart removes them all, and each costs a probe in every round.
pub(super) const MOST_GHOSTS: usize = 16;

/// One port on one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub struct GhostPort {
    pub node: String,
    pub port: Port,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
}

/// All that are known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ghosts {
    pub(crate) ports: Vec<GhostPort>,
    /// When `ports` last changed, so that the newer of two lists wins.
    pub(crate) at: Timestamp,
}

impl GhostPort {
    pub(crate) fn is_confirmed(&self) -> bool {
        self.last_seen.duration_since(self.first_seen) >= SECOND_LOOK
    }
}

impl Ghosts {
    /// Whether one was seen only once.
    pub fn has_unconfirmed(&self) -> bool {
        self.ports.iter().any(|ghost| !ghost.is_confirmed())
    }
}
