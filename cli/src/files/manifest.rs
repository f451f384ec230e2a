//! Reads the pods that a manifest would make.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use portdrift_cluster::Template;
use serde_json::Value;

use super::{
    documents,
    text::{HAND_WRITTEN_LIMIT, open},
};

/// Each kind that makes pods, and where its pod spec stands.
const POD_SPECS: &[(&str, &str)] = &[
    ("Pod", "/spec"),
    ("Deployment", "/spec/template/spec"),
    ("DaemonSet", "/spec/template/spec"),
    ("StatefulSet", "/spec/template/spec"),
    ("ReplicaSet", "/spec/template/spec"),
    ("ReplicationController", "/spec/template/spec"),
    ("Job", "/spec/template/spec"),
    ("CronJob", "/spec/jobTemplate/spec/template/spec"),
];

/// `namespace` is for objects that name none. Objects that make no pods are passed over.
pub fn load(path: &Path, namespace: &str) -> Result<Vec<Template>> {
    let read = || {
        let mut templates = Vec::new();
        for (index, mut document) in documents::read::<Value>(open(path, HAND_WRITTEN_LIMIT)?)?.into_iter().enumerate()
        {
            documents::prune(&mut document);
            for object in document["items"].as_array().cloned().unwrap_or_else(|| vec![document]) {
                let kind =
                    object["kind"].as_str().with_context(|| format!("document {} has no kind", index + 1))?.to_owned();
                let place = format!("document {} ({})", index + 1, documents::title(&kind, &object));
                templates.extend(template(&kind, object, namespace).context(place)?);
            }
        }
        if templates.is_empty() {
            bail!(
                "it has nothing that makes pods; supply one of {}",
                POD_SPECS.iter().map(|(kind, _)| *kind).collect::<Vec<_>>().join(", ")
            );
        }
        Ok(templates)
    };
    read().with_context(|| path.display().to_string())
}

fn template(kind: &str, mut object: Value, namespace: &str) -> Result<Option<Template>> {
    let known = POD_SPECS.iter().find(|(known, _)| *known == kind).map(|(_, pointer)| *pointer);
    // Custom workloads, such as Argo's Rollout, keep their template where a Deployment does.
    let custom = object.pointer("/spec/template/spec/containers").map(|_| "/spec/template/spec");
    let Some(pointer) = known.or(custom) else { return Ok(None) };
    let place = pointer[1..].replace('/', ".");
    let spec =
        object.pointer(pointer).with_context(|| format!("{place} is missing; check its spelling and indentation"))?;
    if let Some(field) = unknown_field(spec) {
        bail!("{place}.{field}: a pod has no such field; check its spelling and indentation");
    }
    if spec.get("containers").is_none() {
        bail!("{place}.containers: a pod needs at least one container");
    }
    if let Some(prefix) =
        object.pointer("/metadata/generateName").cloned().filter(|_| object["metadata"]["name"].is_null())
    {
        object["metadata"]["name"] = prefix;
    }
    if object["metadata"]["name"].as_str().is_none_or(str::is_empty) {
        bail!("metadata.name is missing");
    }
    let hidden = if kind == "CronJob" { "spec.jobTemplate." } else { "" };
    if kind == "CronJob" {
        object["spec"] = object["spec"]["jobTemplate"]["spec"].take();
    }
    let template = match kind {
        "Pod" => serde_path_to_error::deserialize(object).map(|pod| Template::of_pod(pod, namespace)),
        _ => serde_path_to_error::deserialize(object).map(|workload| Template::of_workload(kind, workload, namespace)),
    };
    template
        .map(Some)
        .map_err(|error| anyhow!("{hidden}{}", error.to_string().replace("expected u16", "expected a port number")))
}

/// A misspelt or misplaced key would be a requirement that silently drops out of the answer.
fn unknown_field(spec: &Value) -> Option<String> {
    let mut first = None;
    // A wrong type is reported by the audit's own reading, which knows the place and takes numbers for quantities.
    let _: Result<k8s_openapi::api::core::v1::PodSpec, _> =
        serde_ignored::deserialize(spec, |path| _ = first.get_or_insert_with(|| path.to_string().replace("?.", "")));
    first
}
