//! Which fields of a live workload came from its last manifest. A manifest that leaves one of them out resets it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AppliedFields {
    pub replicas: bool,
    pub strategy_type: bool,
    pub max_unavailable: bool,
    pub max_surge: bool,
}

impl AppliedFields {
    /// `kubectl apply` keeps the last manifest in an annotation. For Helm and a server-side apply, the fields that
    /// they still manage stand for it.
    pub(super) fn of(metadata: &Value) -> Self {
        let text = metadata["annotations"][LAST_APPLIED].as_str();
        if let Some(manifest) = text.and_then(|text| serde_json::from_str(text).ok()) {
            return Self::in_any(&[&manifest], "");
        }
        let entries = metadata["managedFields"].as_array().into_iter().flatten();
        let of_manifests = entries.filter(|entry| entry["operation"] == "Apply" || entry["manager"] == "helm");
        Self::in_any(&Vec::from_iter(of_manifests.map(|entry| &entry["fieldsV1"])), "f:")
    }

    /// Each key of `objects` begins with `prefix`.
    fn in_any(objects: &[&Value], prefix: &str) -> Self {
        let has = |path: &str| {
            let pointer = format!("/spec/{path}").replace('/', &format!("/{prefix}"));
            objects.iter().any(|object| object.pointer(&pointer).is_some_and(|value| !value.is_null()))
        };
        let strategy_has = |path: &str| has(&format!("strategy/{path}")) || has(&format!("updateStrategy/{path}"));
        Self {
            replicas: has("replicas"),
            strategy_type: strategy_has("type"),
            max_unavailable: strategy_has("rollingUpdate/maxUnavailable"),
            max_surge: strategy_has("rollingUpdate/maxSurge"),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
