//! Where the controller keeps its own objects: the Lease, and the two ConfigMaps that outlive a restart.

use portdrift_audit::engine::SavedState;
use portdrift_client::{Api, Collection, Error, PackedHistory, STATE_KEY, read_saved_state};
use portdrift_cluster::object::ObjectKind;
use serde_json::{Value, json};

/// The controller's own place in the cluster.
#[derive(Clone, Debug)]
pub struct StateStore {
    /// The namespace of the Lease and the ConfigMaps.
    pub namespace: String,
    /// The Lease's name. The ConfigMaps are `<name>-state` and `<name>-history`.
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
        let text = json!(state).to_string();
        self.write(api, &self.config_map(), json!({"data": {STATE_KEY: text}})).await?;
        Ok(text.len())
    }

    fn history_map(&self) -> String {
        format!("{}-history", self.name)
    }

    pub(crate) async fn load_history(&self, api: &Api) -> Result<Option<PackedHistory>, Error> {
        PackedHistory::read(api, &self.namespace, &self.history_map()).await
    }

    pub(crate) async fn save_history(&self, api: &Api, history: &PackedHistory) -> Result<(), Error> {
        self.write(api, &self.history_map(), history.content()).await
    }

    async fn write(&self, api: &Api, name: &str, mut map: Value) -> Result<(), Error> {
        let maps = Collection::config_maps(&self.namespace);
        match api.merge(&maps, name, &map).await {
            Err(error) if error.code() == Some(404) => {
                (map["apiVersion"], map["kind"]) = (json!("v1"), json!("ConfigMap"));
                map["metadata"] = self.metadata(api, name).await?;
                api.create(&maps, &map).await
            }
            other => other,
        }
        .map(drop)
    }
}
