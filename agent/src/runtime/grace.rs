//! The termination grace period of each sandbox's pod. The kubelet records it on containers, and not on sandboxes.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use portdrift_model::Sandbox;

use super::messages::Container;
use crate::throttle::Freshness;

const ANNOTATION: &str = "io.kubernetes.pod.terminationGracePeriod";
/// Kubernetes' default. Leaving it out keeps reports small, and spares a write for each new pod.
const DEFAULT_SECONDS: u32 = 30;
/// A pod may never get a container, as when its image is missing. After this, only a requested scan looks for one.
const ROUTINE_LOOKUP_TIME: Duration = Duration::from_secs(120);

/// The sandboxes in which no container has been seen yet, and since when.
#[derive(Default)]
pub struct GraceLookup {
    waiting: HashMap<String, Instant>,
}

impl GraceLookup {
    pub fn add(&mut self, sandbox: String, now: Instant) {
        self.waiting.insert(sandbox, now);
    }

    /// Forgets the sandboxes that are no longer `ready`.
    pub fn retain(&mut self, ready: &BTreeMap<String, Sandbox>) {
        self.waiting.retain(|id, _| ready.contains_key(id));
    }

    /// Whether this scan should list the containers.
    pub fn is_due(&self, freshness: Freshness, now: Instant) -> bool {
        self.waiting.values().any(|&since| freshness == Freshness::Exact || now - since < ROUTINE_LOOKUP_TIME)
    }

    /// Gives each sandbox the grace period of its containers.
    pub fn apply(&mut self, containers: &[Container], sandboxes: &mut BTreeMap<String, Sandbox>) {
        for container in containers {
            self.waiting.remove(&container.pod_sandbox_id);
            let seconds = container.annotations.get(ANNOTATION).and_then(|text| text.parse::<u64>().ok());
            let seconds = seconds.map(|seconds| u32::try_from(seconds).unwrap_or(u32::MAX));
            if let Some(sandbox) = sandboxes.get_mut(&container.pod_sandbox_id) {
                let above_default = seconds.filter(|&seconds| seconds > DEFAULT_SECONDS);
                sandbox.termination_grace_seconds = sandbox.termination_grace_seconds.max(above_default);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_period_above_the_default_is_reported() {
        for (text, expected) in
            [("30", None), ("31", Some(31)), ("-1", None), ("soon", None), ("9999999999", Some(u32::MAX))]
        {
            let mut sandboxes = BTreeMap::from([("a".to_owned(), Sandbox::default())]);
            let container =
                Container { pod_sandbox_id: "a".into(), annotations: [(ANNOTATION.into(), text.into())].into() };
            GraceLookup::default().apply(&[container], &mut sandboxes);
            assert_eq!(sandboxes["a"].termination_grace_seconds, expected, "{text}");
        }
    }

    #[test]
    fn a_sandbox_that_stays_empty_costs_a_call_only_on_request() {
        let (mut lookup, start) = (GraceLookup::default(), Instant::now());
        lookup.add("a".into(), start);
        let later = start + ROUTINE_LOOKUP_TIME;
        assert!(lookup.is_due(Freshness::Routine, start) && !lookup.is_due(Freshness::Routine, later));
        assert!(lookup.is_due(Freshness::Exact, later));
        lookup.retain(&BTreeMap::new());
        assert!(!lookup.is_due(Freshness::Exact, later));
    }
}
