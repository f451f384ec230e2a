//! The chart's release, as a command finds it: its settings, and what its controller has saved.

use portdrift_audit::{engine::SavedState, history::Record};
use portdrift_cluster::Cluster;
use portdrift_model::upgrade;
use serde_json::Value;

use crate::{Api, Collection, Error, PackedHistory};

/// The key of the saved state in its ConfigMap.
pub const STATE_KEY: &str = "state.json";
const IGNORE_KEY: &str = "ignore.yaml";
const BASELINE_KEY: &str = "baseline.yaml";
const SCHEDULER_NAMES_KEY: &str = "scheduler-names";

/// A release of the chart.
#[derive(Clone, Debug)]
pub struct Installation {
    namespace: String,
    /// What the names of its objects start with.
    name: String,
    /// A controller is ready, so the saved state is current.
    pub has_controller: bool,
}

impl Installation {
    /// Finds it by its pods.
    pub fn find(cluster: &Cluster) -> Option<Self> {
        let releases = cluster.pods.all().filter_map(|pod| {
            let component = pod.portdrift_component()?;
            Some(Self {
                namespace: pod.namespace().to_owned(),
                name: pod.workload.name.strip_suffix(component)?.strip_suffix('-')?.to_owned(),
                has_controller: component == "controller" && pod.ready,
            })
        });
        // Anyone can label a pod. The release is where the agents' DaemonSet is, if that can be seen.
        let is_beside_agents = |it: &Self| {
            let name = format!("{}-agent", it.name);
            cluster.agents.is_empty()
                || cluster.agents.keys().any(|agents| agents.namespace == it.namespace && agents.name == name)
        };
        releases.filter(is_beside_agents).max_by_key(|it| it.has_controller)
    }

    /// One that is known by the namespace and the name of its controller's state.
    pub fn named(namespace: String, name: String) -> Self {
        Self { namespace, name, has_controller: false }
    }

    /// Such as `portdrift/portdrift-ignore`.
    pub fn ignore_map(&self) -> String {
        format!("{}/{}-ignore", self.namespace, self.name)
    }

    /// The text of its ignore file.
    pub async fn ignore_file(&self, api: &Api) -> Result<Option<String>, Error> {
        read_key(api, &self.namespace, &format!("{}-ignore", self.name), IGNORE_KEY).await
    }

    /// The text of its baseline, if it has one.
    pub async fn baseline_file(&self, api: &Api) -> Result<Option<String>, Error> {
        read_key(api, &self.namespace, &format!("{}-ignore", self.name), BASELINE_KEY).await
    }

    /// Such as `portdrift/portdrift-history`.
    pub fn history_map(&self) -> String {
        format!("{}/{}-history", self.namespace, self.name)
    }

    /// The history that its leader last saved.
    pub async fn history(&self, api: &Api) -> Result<Option<Record>, Error> {
        let packed = PackedHistory::read(api, &self.namespace, &format!("{}-history", self.name)).await?;
        packed.as_ref().map(PackedHistory::unpack).transpose()
    }

    /// The profiles of kube-scheduler that its values name.
    pub async fn scheduler_names(&self, api: &Api) -> Result<Vec<String>, Error> {
        let names = read_key(api, &self.namespace, &format!("{}-ignore", self.name), SCHEDULER_NAMES_KEY).await?;
        Ok(names.unwrap_or_default().split_whitespace().map(str::to_owned).collect())
    }

    /// What its leader last saved.
    pub async fn saved_state(&self, api: &Api) -> Result<SavedState, Error> {
        read_saved_state(api, &self.namespace, &format!("{}-state", self.name)).await
    }
}

/// Reads the state in the ConfigMap `name`. With none, it is empty.
pub async fn read_saved_state(api: &Api, namespace: &str, name: &str) -> Result<SavedState, Error> {
    let text = read_key(api, namespace, name, STATE_KEY).await?;
    let Some(text) = text else { return Ok(SavedState::default()) };
    let garbled = |cause| Error::Garbled { action: format!("read the ConfigMap {name}"), cause };
    let mut state = serde_json::from_str(&text).map_err(garbled)?;
    upgrade::saved_state(&mut state);
    serde_json::from_value(state).map_err(garbled)
}

async fn read_key(api: &Api, namespace: &str, name: &str, key: &str) -> Result<Option<String>, Error> {
    let found: Value = api.get(&Collection::config_maps(namespace), name).await?.unwrap_or_default();
    Ok(found["data"][key].as_str().map(str::to_owned))
}
