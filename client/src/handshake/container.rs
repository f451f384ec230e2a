//! The life of the container that makes a handshake: an ephemeral one in a pod, or a pod of its own on a node.

use std::time::Duration;

use jiff::Timestamp;
use portdrift_audit::handshake::Plan;
use portdrift_model::{PodRef, handshake::Attempt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{image, manifests, status};
use crate::{Api, Collection, Error, SharedCluster, actions::is_allowed};

const RESULT_TIME: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(250);

/// A container that the caller has the rights to create. Errors are reasons why no handshake was made.
pub struct Container {
    api: Api,
    /// The pod that it runs in.
    pod: PodRef,
    name: String,
    image: String,
    /// The node, if the pod is made for this container.
    node: Option<String>,
    manifest: Value,
    /// A call that got no answer may have been carried out.
    may_exist: bool,
}

impl Container {
    /// Prepares an ephemeral container in `pod`, and creates nothing yet.
    pub async fn in_pod(
        api: &Api,
        cluster: &SharedCluster,
        pod: &PodRef,
        plan: &Plan,
        image: Option<&str>,
    ) -> Result<Self, String> {
        require(api, pod, &[("patch", "pods/ephemeralcontainers"), ("get", "pods")]).await?;
        let object = read(api, pod).await?;
        if let Some(obstacle) = manifests::obstacle(&object) {
            return Err(format!("pod {pod} {obstacle}"));
        }
        let image = image::find(api, cluster, object["spec"]["nodeName"].as_str().unwrap_or_default(), image).await?;
        let name = new_name();
        let manifest = manifests::ephemeral_container(&object, &name, &image, plan, Timestamp::now());
        Ok(Self { api: api.clone(), pod: pod.clone(), name, image: image.name, node: None, manifest, may_exist: false })
    }

    /// Prepares a pod in the network of `node`, and creates nothing yet.
    pub async fn on_node(
        api: &Api,
        cluster: &SharedCluster,
        node: &str,
        plan: &Plan,
        image: Option<&str>,
    ) -> Result<Self, String> {
        let image = image::find(api, cluster, node, image).await?;
        let name = new_name();
        let pod = PodRef { namespace: image.namespace.clone(), name: name.clone() };
        require(api, &pod, &[("create", "pods"), ("get", "pods"), ("delete", "pods")]).await?;
        let manifest = manifests::node_pod(node, &name, &image, plan, Timestamp::now());
        let node = Some(node.to_owned());
        Ok(Self { api: api.clone(), pod, name, image: image.name, node, manifest, may_exist: false })
    }

    /// Tells the user what [`Self::create`] is about to do.
    pub fn announcement(&self) -> String {
        let Self { pod, name, image, .. } = self;
        match &self.node {
            Some(node) => format!(
                "Creating the hostNetwork pod {pod} on {node}, with the image {image}. It connects once, and is then \
                 deleted."
            ),
            None => format!(
                "Adding the ephemeral container {name} to pod {pod}, with the image {image}. It connects once and ends. \
                 An ephemeral container cannot be removed, so it stays listed until the pod is deleted."
            ),
        }
    }

    /// Whatever comes of it, call [`Self::remove`] afterwards.
    pub async fn create(&mut self) -> Result<(), String> {
        let pods = pods_beside(&self.pod);
        let created = match self.node {
            Some(_) => self.api.create(&pods, &self.manifest).await.map(drop),
            None => {
                self.api.merge_lists(&pods, &format!("{}/ephemeralcontainers", self.pod.name), &self.manifest).await
            }
        };
        let was_refused = created.as_ref().is_err_and(|error| error.code().is_some_and(|code| code < 500));
        self.may_exist = !was_refused;
        created.map_err(|error| match error {
            // The rights were checked, so an admission rule has refused it.
            Error::Forbidden { message, .. } => format!("the cluster does not admit the container ({message})"),
            error => error.to_string(),
        })
    }

    /// Waits until the container has ended.
    pub async fn result(&self) -> Result<Attempt, String> {
        let deadline = Instant::now() + RESULT_TIME;
        while Instant::now() < deadline {
            sleep(POLL).await;
            if let Some(result) = status::result(&read(&self.api, &self.pod).await?, &self.name) {
                return result;
            }
        }
        Err(format!("the container gave no result in {} s; check the kubelet of its node", RESULT_TIME.as_secs()))
    }

    /// Removes what can be removed, and says what is left.
    pub async fn remove(self) -> Option<String> {
        let Self { api, pod, name, .. } = &self;
        if !self.may_exist {
            return None;
        }
        if self.node.is_none() {
            return Some(format!(
                "The ephemeral container {name} stays listed in pod {pod} until that pod is deleted."
            ));
        }
        let error = api.delete(&pods_beside(pod), name).await.err().filter(|error| error.code() != Some(404))?;
        Some(format!("The pod {pod} is still there ({error}). Run: kubectl -n {} delete pod {name}", pod.namespace))
    }
}

fn new_name() -> String {
    format!("portdrift-connect-{:06x}", fastrand::u32(..1 << 24))
}

fn pods_beside(pod: &PodRef) -> Collection {
    Collection::new("v1", "pods").within(&pod.namespace)
}

async fn read(api: &Api, pod: &PodRef) -> Result<Value, String> {
    let found = api.get(&pods_beside(pod), &pod.name).await.map_err(|error| error.to_string())?;
    found.ok_or_else(|| format!("pod {pod} is gone"))
}

/// Checks every right first, so that nothing is created which could not be read or deleted afterwards.
async fn require(api: &Api, pod: &PodRef, rights: &[(&str, &str)]) -> Result<(), String> {
    let mut missing = Vec::new();
    for (verb, path) in rights {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        // RBAC does not know the name of an object that is being created.
        let name = if *verb == "create" { "" } else { &pod.name };
        let attributes = json!({
            "verb": verb, "resource": resource, "subresource": subresource, "namespace": pod.namespace, "name": name,
        });
        if !is_allowed(api, attributes).await.map_err(|error| error.to_string())? {
            missing.push(format!("{verb} {path}"));
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    Err(format!("it needs permission to {} in the namespace {}", missing.join(" and "), pod.namespace))
}
