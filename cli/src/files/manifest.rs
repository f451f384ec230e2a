//! Reads the pods and Services that manifests would make.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use portdrift_audit::gate::Change;
use portdrift_cluster::{
    Service, Template,
    object::{PodObject, ServiceObject},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use walkdir::WalkDir;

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

/// Reads files and folders. `namespace` is for objects that name none. Other kinds of object are passed over.
pub fn load(paths: &[PathBuf], namespace: &str) -> Result<Change> {
    let mut change = Change::default();
    for path in paths {
        let mut objects = 0;
        for file in files_of(path).with_context(|| path.display().to_string())? {
            objects +=
                read(&file, file != *path, namespace, &mut change).with_context(|| file.display().to_string())?;
        }
        // A `helm template` that fails writes nothing, and that must not pass for a safe change.
        if objects == 0 {
            bail!("{}: it has no Kubernetes object, so nothing that makes pods or Services", path.display());
        }
    }
    Ok(change)
}

fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    for (marker, command) in [("Chart.yaml", "helm template"), ("kustomization.yaml", "kubectl kustomize")] {
        if path.join(marker).exists() {
            bail!(
                "it has a {marker}, so its files are not what gets applied; run `{command} DIR | portdrift check -f -`"
            );
        }
    }
    let is_shown =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
    let is_manifest = |file: &PathBuf| {
        file.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|known| it.eq_ignore_ascii_case(known)))
    };
    let entries = WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_shown);
    let files: Vec<_> = entries.map(|entry| Ok(entry?.into_path())).collect::<Result<_>>()?;
    Ok(files.into_iter().filter(|file| is_manifest(file) && file.is_file()).collect())
}

/// Gives the number of objects. As with kubectl, a later one replaces an earlier one of its name.
fn read(path: &Path, is_in_folder: bool, namespace: &str, change: &mut Change) -> Result<usize> {
    let mut objects = 0;
    for (index, mut document) in documents::read::<Value>(open(path, HAND_WRITTEN_LIMIT)?)?.into_iter().enumerate() {
        documents::prune(&mut document);
        // A folder may hold other things too, such as a file of values.
        if is_in_folder && ["kind", "apiVersion", "metadata"].iter().all(|key| document.get(key).is_none()) {
            continue;
        }
        for object in document["items"].as_array().cloned().unwrap_or_else(|| vec![document]) {
            let kind =
                object["kind"].as_str().with_context(|| format!("document {} has no kind", index + 1))?.to_owned();
            let place = format!("document {} ({})", index + 1, documents::title(&kind, &object));
            objects += 1;
            check_kind(&kind, &object).with_context(|| place.clone())?;
            if kind == "Service" && object["apiVersion"].as_str().is_none_or(|version| version == "v1") {
                let service = service(object, namespace).context(place)?;
                change.services.retain(|earlier| earlier.key() != service.key());
                change.services.push(service);
            } else if let Some(template) = template(&kind, object, namespace).context(place)? {
                change.templates.retain(|earlier| earlier.pod.workload != template.pod.workload);
                change.templates.push(template);
            }
        }
    }
    Ok(objects)
}

/// A misspelt kind would be passed over as somebody's custom resource, and the change would look safe.
fn check_kind(kind: &str, object: &Value) -> Result<()> {
    let known = || POD_SPECS.iter().map(|(known, _)| *known).chain(["Service"]);
    let is_misspelt = match object["apiVersion"].as_str() {
        Some("apps/v1" | "batch/v1") => kind != "ControllerRevision",
        Some("v1") | None => {
            known().any(|it| it.eq_ignore_ascii_case(kind)) || !kind.bytes().all(|it| it.is_ascii_alphanumeric())
        }
        Some(_) => false,
    };
    if is_misspelt && known().all(|it| it != kind) {
        bail!("Kubernetes has no kind {kind:?}; check its spelling and its capitals");
    }
    Ok(())
}

fn service(mut object: Value, namespace: &str) -> Result<Service> {
    if let Some(field) = unknown_field::<k8s_openapi::api::core::v1::ServiceSpec>(&object["spec"]) {
        bail!("spec.{field}: a Service has no such field; check its spelling and indentation");
    }
    // Charts write 0 for a nodePort that is to be picked.
    for port in object.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten() {
        port.as_object_mut().into_iter().for_each(|fields| fields.retain(|key, value| key != "nodePort" || value != 0));
    }
    let mut service: ServiceObject = parse("", object)?;
    if service.metadata.name.is_empty() {
        bail!("metadata.name is missing");
    }
    if service.metadata.namespace.is_empty() {
        service.metadata.namespace = namespace.to_owned();
    }
    Ok(Service::of(service))
}

/// `place` is where `object` stands in its document.
fn parse<T: DeserializeOwned>(place: &str, object: Value) -> Result<T> {
    serde_path_to_error::deserialize(object)
        .map_err(|error| anyhow!("{place}{}", error.to_string().replace("expected u16", "expected a port number")))
}

fn template(kind: &str, mut object: Value, namespace: &str) -> Result<Option<Template>> {
    let known = POD_SPECS.iter().find(|(known, _)| *known == kind).map(|(_, pointer)| *pointer);
    // Custom workloads, such as Argo's Rollout, keep their template where a Deployment does.
    let custom = object.pointer("/spec/template/spec/containers").map(|_| "/spec/template/spec");
    let Some(pointer) = known.or(custom) else { return Ok(None) };
    let place = pointer[1..].replace('/', ".");
    let spec =
        object.pointer(pointer).with_context(|| format!("{place} is missing; check its spelling and indentation"))?;
    if let Some(field) = unknown_field::<k8s_openapi::api::core::v1::PodSpec>(spec) {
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
    if kind == "Pod" {
        return Ok(Some(Template::of_pod(parse("", object)?, namespace)));
    }
    // A workload reads its template in one piece, and could not name the place of a fault in it.
    parse::<PodObject>(&format!("{hidden}spec.template."), object["spec"]["template"].clone())?;
    Ok(Some(Template::of_workload(kind, parse(hidden, object)?, namespace)))
}

/// A misspelt or misplaced key would be a requirement that silently drops out of the answer.
fn unknown_field<Spec: DeserializeOwned>(spec: &Value) -> Option<String> {
    let mut first = None;
    // A wrong type is reported by the audit's own reading, which knows the place and takes numbers for quantities.
    let _: Result<Spec, _> =
        serde_ignored::deserialize(spec, |path| _ = first.get_or_insert_with(|| path.to_string().replace("?.", "")));
    first
}
