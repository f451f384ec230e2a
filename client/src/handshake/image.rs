//! Finds the image that portdrift is installed with.

use serde_json::Value;

use crate::{Api, Collection, SharedCluster};

/// An image, and the namespace whose pods may pull it and use a node's network.
pub(super) struct Image {
    pub name: String,
    pub namespace: String,
    pub pull_secrets: Value,
}

/// The image of the agent on `node`, which that node need not pull again. `chosen` replaces its name.
pub(super) async fn find(
    api: &Api,
    cluster: &SharedCluster,
    node: &str,
    chosen: Option<&str>,
) -> Result<Image, String> {
    match (of_agent(api, cluster, node).await, chosen) {
        (Ok(image), None) => Ok(image),
        (Ok(image), Some(name)) => Ok(Image { name: name.to_owned(), ..image }),
        (Err(_), Some(name)) => Ok(Image {
            name: name.to_owned(),
            namespace: api.default_namespace().to_owned(),
            pull_secrets: Value::Null,
        }),
        (Err(reason), None) => Err(format!("portdrift's image is not known ({reason}); name it with --connect-image")),
    }
}

async fn of_agent(api: &Api, cluster: &SharedCluster, node: &str) -> Result<Image, String> {
    let agents: Vec<_> = {
        let cluster = cluster.read().await;
        let pods = cluster.pods.active_on(node).filter(|pod| pod.is_serving());
        pods.filter(|pod| pod.portdrift_component() == Some("agent")).map(|pod| pod.reference()).collect()
    };
    let mut reason = format!("no agent runs on {node}");
    for agent in agents {
        match api.get::<Value>(&Collection::new("v1", "pods").within(&agent.namespace), &agent.name).await {
            Ok(pod) => {
                if let Some(image) = pod.and_then(|pod| trusted_image(&pod)) {
                    return Ok(image);
                }
            }
            Err(error) => reason = error.to_string(),
        }
    }
    Err(reason)
}

/// Anyone can give a pod the agent's labels. Only a pod that already has the agent's access to this node is believed,
/// so that nobody gains anything by having their image run there.
fn trusted_image(pod: &Value) -> Option<Image> {
    let spec = &pod["spec"];
    let agent = spec["containers"].as_array()?.iter().find(|container| container["name"] == "agent")?;
    let capabilities = agent["securityContext"]["capabilities"]["add"].as_array()?;
    let can_trace_processes = capabilities.iter().any(|capability| capability == "SYS_PTRACE");
    if spec["hostNetwork"] != true || spec["hostPID"] != true || !can_trace_processes {
        return None;
    }
    Some(Image {
        name: agent["image"].as_str()?.to_owned(),
        namespace: pod["metadata"]["namespace"].as_str()?.to_owned(),
        pull_secrets: spec["imagePullSecrets"].clone(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_pod_with_the_agents_access_gives_the_image() {
        let image = |host_pid: bool, capability: &str| {
            let context = json!({"capabilities": {"add": [capability]}});
            let agent = json!({"name": "agent", "image": "portdrift:1", "securityContext": context});
            let spec = json!({"hostNetwork": true, "hostPID": host_pid, "containers": [{"name": "log"}, agent]});
            trusted_image(&json!({"metadata": {"namespace": "ops"}, "spec": spec})).map(|image| image.name)
        };
        assert_eq!(image(true, "SYS_PTRACE").as_deref(), Some("portdrift:1"));
        assert_eq!((image(false, "SYS_PTRACE"), image(true, "NET_ADMIN")), (None, None));
    }
}
