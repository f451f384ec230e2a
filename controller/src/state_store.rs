//! Where the controller keeps its own two objects: the Lease, and the ConfigMap that outlives a restart.

use portdrift_audit::engine::SavedState;
use portdrift_client::{Api, Collection, Error, STATE_KEY, read_saved_state};
use portdrift_cluster::object::ObjectKind;
use serde_json::{Value, json};

/// The controller's own place in the cluster.
#[derive(Clone, Debug)]
pub struct StateStore {
    /// The namespace of the Lease and the ConfigMap.
    pub namespace: String,
    /// The Lease's name. The ConfigMap is `<name>-state`.
    pub name: String,
    /// This replica.
    pub identity: String,
    /// The Deployment that owns them, so that they go when it does.
    pub owner_deployment: Option<String>,
}

impl StateStore {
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

    fn config_map(&self) -> String {
        format!("{}-state", self.name)
    }

    pub(crate) async fn load(&self, api: &Api) -> Result<SavedState, Error> {
        read_saved_state(api, &self.namespace, &self.config_map()).await
    }

    /// Gives the number of bytes.
    pub(crate) async fn save(&self, api: &Api, state: &SavedState) -> Result<usize, Error> {
        let (maps, name, text) =
            (Collection::config_maps(&self.namespace), self.config_map(), json!(state).to_string());
        let data = json!({STATE_KEY: text});
        match api.merge(&maps, &name, &json!({"data": data})).await {
            Err(error) if error.code() == Some(404) => {
                let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": self.metadata(api, &name).await?, "data": data});
                api.create(&maps, &map).await
            }
            other => other,
        }?;
        Ok(text.len())
    }
}
