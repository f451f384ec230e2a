//! The ephemeral container and the pod that make a handshake. No I/O.

use jiff::{SignedDuration, Timestamp};
use portdrift_audit::handshake::Plan;
use serde_json::{Value, json};

use super::image::Image;

/// The result comes back in the pod's status, so that nobody needs the right to read logs.
const RESULT_FILE: &str = "/dev/termination-log";
/// The user of portdrift's image.
const USER: u32 = 65532;
/// The kubelet stops the pod after this, if the command was killed before it could delete the pod.
const POD_DEADLINE_SECONDS: u32 = 120;
/// A kubelet keeps trying to pull an ephemeral container's image. After this, a late start connects to nothing.
/// It is long because the node's clock may differ from the caller's.
const LATEST_START: SignedDuration = SignedDuration::from_mins(10);
const MESH_PROXIES: [&str; 4] = ["istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane"];

/// It passes the Pod Security level `restricted`.
fn container(name: &str, image: &Image, plan: &Plan, now: Timestamp) -> Value {
    let mut args = vec![
        "handshake".to_owned(),
        plan.target.to_string(),
        format!("--result-file={RESULT_FILE}"),
        format!("--not-after={}", now + LATEST_START),
    ];
    args.extend(plan.source.map(|source| format!("--source={source}")));
    json!({
        "name": name,
        "image": image.name,
        "imagePullPolicy": "IfNotPresent",
        "args": args,
        "terminationMessagePath": RESULT_FILE,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}

/// The patch that adds the container to `pod`, and to no later pod of that name.
pub(super) fn ephemeral_container(pod: &Value, name: &str, image: &Image, plan: &Plan, now: Timestamp) -> Value {
    let mut container = container(name, image, plan, now);
    // Any other user is kept, since the namespace may allow only a range of them.
    if pod["spec"]["securityContext"]["runAsUser"] == 0 {
        container["securityContext"]["runAsUser"] = USER.into();
    }
    json!({"metadata": {"uid": pod["metadata"]["uid"]}, "spec": {"ephemeralContainers": [container]}})
}

pub(super) fn node_pod(node: &str, name: &str, image: &Image, plan: &Plan, now: Timestamp) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"portdrift.dev/connect": "true"}},
        "spec": {
            "nodeName": node,
            "hostNetwork": true,
            "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": POD_DEADLINE_SECONDS,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "imagePullSecrets": image.pull_secrets,
            "containers": [container(name, image, plan, now)],
        },
    })
}

/// Why a container in `pod` could not start, or would prove nothing. It could never be removed, so this is asked first.
pub(super) fn obstacle(pod: &Value) -> Option<&'static str> {
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    let mut containers = ["containers", "initContainers"].into_iter().flat_map(|list| spec[list].as_array()).flatten();
    let has_proxy = containers.any(|container| MESH_PROXIES.iter().any(|name| container["name"] == *name));
    if !metadata["annotations"]["kubernetes.io/config.mirror"].is_null() {
        Some("is a static pod, which cannot have an ephemeral container")
    } else if pod["status"]["phase"] != "Running" || !metadata["deletionTimestamp"].is_null() {
        Some("is not running, or is being deleted")
    } else if has_proxy || metadata["annotations"]["ambient.istio.io/redirection"] == "enabled" {
        Some("is in a service mesh, whose proxy would answer the handshake in place of the target")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use portdrift_audit::handshake::ClientPlace;

    use super::*;

    #[test]
    fn a_pod_is_left_alone_if_the_container_would_be_of_no_use() {
        let running = json!({"spec": {"containers": [{"name": "app"}]}, "status": {"phase": "Running"}});
        assert_eq!(obstacle(&running), None);
        for (field, value, reason) in [
            ("metadata", json!({"annotations": {"kubernetes.io/config.mirror": "abc"}}), "static"),
            ("metadata", json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}), "deleted"),
            ("status", json!({"phase": "Pending"}), "not running"),
            ("spec", json!({"initContainers": [{"name": "istio-proxy"}]}), "mesh"),
        ] {
            let mut pod = running.clone();
            pod[field] = value;
            assert!(obstacle(&pod).unwrap().contains(reason), "{pod}");
        }
    }

    #[test]
    fn the_container_names_a_user_only_in_a_pod_that_runs_as_root() {
        let image = Image { name: "portdrift:1".into(), namespace: "ops".into(), pull_secrets: Value::Null };
        let plan = Plan { place: ClientPlace::Workstation, source: None, target: ([10, 0, 0, 1], 80).into() };
        let user = |of_pod: u32| {
            let pod = json!({"spec": {"securityContext": {"runAsUser": of_pod}}});
            let patch = ephemeral_container(&pod, "c", &image, &plan, Timestamp::UNIX_EPOCH);
            patch["spec"]["ephemeralContainers"][0]["securityContext"]["runAsUser"].as_u64()
        };
        assert_eq!((user(0), user(1000)), (Some(65532), None));
    }
}
