//! Where the controller keeps its own two objects: the Lease, and the ConfigMap that outlives a restart.

use std::collections::BTreeMap;

use jiff::Timestamp;
use portdrift_audit::{WorkloadName, object::ObjectKind, probe::ProbeResult};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{Api, Collection, Error};

/// Keeps the ConfigMap under its limit of 1 MiB.
pub(crate) const MOST_SAVED_FINDINGS: usize = 15_000;

const STATE_KEY: &str = "state.json";

/// The controller's own place in the cluster.
#[derive(Clone, Debug)]
pub struct Home {
    /// The namespace of the Lease and the ConfigMap.
    pub namespace: String,
    /// The Lease's name. The ConfigMap is `<name>-state`.
    pub name: String,
    /// This replica.
    pub identity: String,
    /// The Deployment that owns them, so that they go when it does.
    pub owner_deployment: Option<String>,
}

/// What the leader tells its successors and the other replicas.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SavedState {
    /// By id, the `since` of each published finding.
    pub findings: BTreeMap<String, Timestamp>,
    pub probes: Vec<(WorkloadName, ProbeResult)>,
}

impl Home {
    /// Fails without the owner: what is made during an uninstall would otherwise stay for ever.
    pub(crate) async fn metadata(&self, api: &Api, name: &str) -> Result<Value, Error> {
        let mut metadata = json!({"name": name, "labels": {"app.kubernetes.io/name": "portdrift"}});
        if let Some(owner) = &self.owner_deployment {
            let found = api.get(&Collection::of(ObjectKind::Deployment).within(&self.namespace), owner).await?;
            let found: Value = found.ok_or_else(|| Error::Refused {
                action: format!("create {name}"),
                code: 404,
                message: format!("its owner, the Deployment {owner}, is gone; see --owner-deployment"),
            })?;
            metadata["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": owner, "uid": found["metadata"]["uid"]}]);
        }
        Ok(metadata)
    }

    fn config_map(&self) -> (Collection, String) {
        (Collection::new("v1", "configmaps").within(&self.namespace), format!("{}-state", self.name))
    }

    pub(crate) async fn load(&self, api: &Api) -> Result<SavedState, Error> {
        let (maps, name) = self.config_map();
        let found: Value = api.get(&maps, &name).await?.unwrap_or_default();
        let text = found["data"][STATE_KEY].as_str().unwrap_or("{}");
        serde_json::from_str(text)
            .map_err(|cause| Error::Garbled { action: format!("read the ConfigMap {name}"), cause })
    }

    pub(crate) async fn save(&self, api: &Api, state: &SavedState) -> Result<(), Error> {
        let (maps, name) = self.config_map();
        let data = json!({STATE_KEY: json!(state).to_string()});
        match api.merge(&maps, &name, &json!({"data": data})).await {
            Err(error) if error.code() == Some(404) => {
                let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": self.metadata(api, &name).await?, "data": data});
                api.create(&maps, &map).await.map(drop)
            }
            other => other.map(drop),
        }
    }
}
