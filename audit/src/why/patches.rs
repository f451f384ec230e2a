//! Commands that change a waiting pod, or what makes it.

use portdrift_cluster::{Pod, object::Taint};
use serde_json::json;

use crate::{
    remedy::shell::{Guard, guarded_inline},
    remedy::{command, on_workload},
};

/// `None` for a manifest, where there is nothing to patch yet.
pub(super) fn tolerate(pod: &Pod, taint: &Taint) -> Option<String> {
    let toleration = match taint.value.as_str() {
        _ if pod.uid.is_empty() => return None,
        "" => json!({"key": taint.key, "operator": "Exists", "effect": taint.effect}),
        value => json!({"key": taint.key, "value": value, "effect": taint.effect}),
    };
    let has_template = matches!(pod.workload.kind.as_str(), "Deployment" | "DaemonSet" | "StatefulSet");
    // Kubernetes adds tolerations of its own taints to a pod, and not to its template.
    let mut listed = pod.requirements.tolerations.iter();
    let has_list = listed.any(|it| !has_template || !it.key.starts_with("node.kubernetes.io/"));
    let path = if has_template { "/spec/template/spec/tolerations" } else { "/spec/tolerations" };
    let mut patch = match has_list {
        true => vec![json!({"op": "add", "path": format!("{path}/-"), "value": toleration})],
        // The test keeps it from replacing a list that is there after all.
        false => vec![
            json!({"op": "test", "path": path, "value": null}),
            json!({"op": "add", "path": path, "value": [toleration]}),
        ],
    };
    if !has_template {
        // A later pod of the same name is left alone.
        patch.insert(0, json!({"op": "test", "path": "/metadata/uid", "value": pod.uid}));
    }
    let flags = ["--type=json", "-p", &json!(patch).to_string()];
    let on_pod =
        |verb, flags: &[&str]| command(["kubectl", "-n", pod.namespace(), verb, "pod", &pod.name].iter().chain(flags));
    Some(match pod.workload.kind.as_str() {
        // It replaces no pod that is not ready.
        "StatefulSet" => {
            let delete = guarded_inline(&Guard::unless_same(pod), &on_pod("delete", &[]));
            format!("{} && {delete}", on_workload("patch", &pod.workload, &flags))
        }
        _ if has_template => on_workload("patch", &pod.workload, &flags),
        _ => on_pod("patch", &flags),
    })
}
