//! A workload, reduced to what the rules read.

use serde_json::Value;

use crate::object::WorkloadObject;

/// How a Deployment or DaemonSet replaces its pods.
#[derive(Clone, Debug)]
pub struct Rollout {
    /// It stops no old pod until a new one is ready.
    pub surges_first: bool,
    pub min_ready_seconds: u32,
}

impl Rollout {
    pub fn of(workload: &WorkloadObject) -> Self {
        let replicas = u64::from(workload.spec.replicas.unwrap_or(1));
        let surges_first = workload.spec.strategy.rolling_update.as_ref().is_some_and(|update| {
            // A percentage rounds down for unavailability and up for surge.
            hundredths(&update.max_unavailable, replicas) < 100 && hundredths(&update.max_surge, replicas) > 0
        });
        Self { surges_first, min_ready_seconds: workload.spec.min_ready_seconds.unwrap_or(0) }
    }
}

fn hundredths(limit: &Value, replicas: u64) -> u64 {
    let percent = || limit.as_str()?.strip_suffix('%')?.parse::<u64>().ok();
    limit.as_u64().map_or_else(|| percent().unwrap_or(0).saturating_mul(replicas), |count| count.saturating_mul(100))
}
