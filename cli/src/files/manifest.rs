//! Reads the pods and Services that manifests would make. `portdrift_manifest` decides which manifests are valid.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use portdrift_audit::gate::Change;
use portdrift_client::KindName;
use portdrift_cluster::{
    Service, Template, Version, WorkloadName,
    object::{PodObject, ServiceObject},
};
use portdrift_manifest::Object;
use serde::de::DeserializeOwned;
use serde_json::Value;
use walkdir::{DirEntry, WalkDir};

use super::{
    documents::{prune, refuse_text_for_people},
    text::{HAND_WRITTEN_LIMIT, open},
};

/// What some files would apply.
#[derive(Default)]
pub struct Manifests {
    pub change: Change,
    /// The kinds that not every cluster has, each with the place of its first object.
    custom_kinds: BTreeMap<KindName, String>,
    /// The kinds that the manifests define themselves.
    defined_kinds: BTreeSet<KindName>,
    /// The place of the first.
    service_with_leading_digit: Option<String>,
    workload_positions: HashMap<WorkloadName, usize>,
    service_positions: HashMap<String, usize>,
    generated_names: usize,
}

/// Reads files and folders. `namespace` is for objects that name none.
pub fn load(paths: &[PathBuf], namespace: &str) -> Result<Manifests> {
    let mut manifests = Manifests::default();
    for path in paths {
        let mut objects = 0;
        for file in files_of(path).with_context(|| label(path))? {
            objects += manifests.read(&file, namespace).with_context(|| label(&file))?;
        }
        // A `helm template` that fails writes nothing, and that must not pass for a safe change.
        if objects == 0 {
            bail!("{} has no Kubernetes object, so there is nothing to check", label(path));
        }
    }
    Ok(manifests)
}

fn label(path: &Path) -> String {
    if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() }
}

fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    for (marker, command) in [("Chart.yaml", "helm template"), ("kustomization.yaml", "kubectl kustomize")] {
        if path.join(marker).exists() {
            bail!("this folder has a {marker}, so render it first: `{command} DIR | portdrift check -f -`");
        }
    }
    let is_hidden_folder = |entry: &DirEntry| {
        entry.depth() > 0 && entry.file_type().is_dir() && entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let is_manifest = |file: &PathBuf| {
        file.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|known| it.eq_ignore_ascii_case(known)))
    };
    let entries = WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(|entry| !is_hidden_folder(entry));
    let files: Vec<_> = entries.map(|entry| Ok(entry?.into_path())).collect::<Result<_>>()?;
    Ok(files.into_iter().filter(|file| is_manifest(file) && !file.is_dir()).collect())
}

impl Manifests {
    /// Whether only the cluster can say if it has all their kinds.
    pub fn has_custom_kinds(&self) -> bool {
        self.custom_kinds.keys().any(|kind| !self.defined_kinds.contains(kind))
    }

    /// Fails if they use a kind that is neither `served` nor defined by themselves.
    pub fn check_kinds(&self, served: &BTreeSet<KindName>) -> Result<()> {
        for (name, place) in &self.custom_kinds {
            if !served.contains(name) && !self.defined_kinds.contains(name) {
                bail!(
                    "{place}: the cluster has no kind {} in {}. Check the spelling of both. If a chart brings this \
                     kind, run `helm template` with --include-crds",
                    name.kind,
                    name.api_version
                );
            }
        }
        Ok(())
    }

    /// Fails if they have a name that only later versions than the cluster's allow.
    pub fn check_names(&self, version: Version) -> Result<()> {
        match self.service_with_leading_digit.as_ref().filter(|_| !version.allows_leading_digit_in_service_name()) {
            Some(place) => bail!("{place}: before Kubernetes 1.36, the name of a Service must start with a letter"),
            None => Ok(()),
        }
    }

    /// Gives the number of objects in the file.
    fn read(&mut self, path: &Path, namespace: &str) -> Result<usize> {
        let mut bytes = Vec::new();
        open(path, HAND_WRITTEN_LIMIT)?.read_to_end(&mut bytes)?;
        let (text, mut objects) = (String::from_utf8_lossy(&bytes), 0);
        let outcome = portdrift_manifest::read(&text, |object| {
            objects += 1;
            self.note_kinds(&object, path);
            self.note_name(&object, path);
            let place = object.place.clone();
            self.add(object, namespace).context(place)
        });
        if outcome.is_err() {
            refuse_text_for_people(&text)?;
        }
        outcome.map(|()| objects)
    }

    fn note_kinds(&mut self, object: &Object, path: &Path) {
        if !object.is_built_in {
            let name = KindName { api_version: object.api_version.clone(), kind: object.kind.clone() };
            self.custom_kinds.entry(name).or_insert_with(|| format!("{}: {}", label(path), object.place));
        }
        if object.kind == "CustomResourceDefinition" {
            let (spec, text) = (&object.value["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
            for version in spec["versions"].as_array().into_iter().flatten() {
                let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
                self.defined_kinds.insert(KindName { api_version, kind: text(&spec["names"]["kind"]) });
            }
        }
    }

    fn note_name(&mut self, object: &Object, path: &Path) {
        let name = object.value["metadata"]["name"].as_str().unwrap_or_default();
        if object.is_built_in && object.kind == "Service" && name.starts_with(|first: char| first.is_ascii_digit()) {
            self.service_with_leading_digit.get_or_insert_with(|| format!("{}: {}", label(path), object.place));
        }
    }

    /// As with kubectl, a later object replaces an earlier one of its name.
    fn add(&mut self, mut object: Object, namespace: &str) -> Result<()> {
        if object.has_generated_name() {
            // No real name has brackets, so this one replaces nothing.
            self.generated_names += 1;
            let prefix = object.value["metadata"]["generateName"].as_str().unwrap_or_default();
            object.value["metadata"]["name"] = format!("{prefix}({})", self.generated_names).into();
        }
        // The API server ignores the status of a manifest.
        object.value["status"].take();
        prune(&mut object.value);
        drop_unset_port_fields(&mut object.value["spec"]);
        if object.is_built_in && object.kind == "Service" {
            let service = service(object.value, namespace)?;
            upsert(&mut self.change.services, &mut self.service_positions, service.key(), service);
        } else if let Some(template) = template(object, namespace)? {
            let name = (*template.pod.workload).clone();
            upsert(&mut self.change.templates, &mut self.workload_positions, name, template);
        }
        Ok(())
    }
}

fn upsert<K: Eq + Hash, T>(list: &mut Vec<T>, positions: &mut HashMap<K, usize>, key: K, item: T) {
    let position = *positions.entry(key).or_insert(list.len());
    match list.get_mut(position) {
        Some(earlier) => *earlier = item,
        None => list.push(item),
    }
}

/// Charts write `protocol: ""` or `nodePort: 0` for a field that is to get its default.
fn drop_unset_port_fields(value: &mut Value) {
    for (key, field) in value.as_object_mut().into_iter().flatten() {
        match field {
            Value::Array(ports) if key == "ports" => {
                let ports = ports.iter_mut().filter_map(Value::as_object_mut);
                ports.for_each(|port| port.retain(|_, value| *value != "" && *value != 0));
            }
            Value::Array(items) => items.iter_mut().for_each(drop_unset_port_fields),
            _ => drop_unset_port_fields(field),
        }
    }
}

fn service(object: Value, namespace: &str) -> Result<Service> {
    let mut service: ServiceObject = parse("", &object)?;
    if service.metadata.namespace.is_empty() {
        service.metadata.namespace = namespace.to_owned();
    }
    // The API server fills in `clusterIPs` from `clusterIP`.
    if service.spec.cluster_ips.is_empty() {
        service.spec.cluster_ips.extend(object["spec"]["clusterIP"].as_str().map(str::to_owned));
    }
    Ok(Service::of(service))
}

/// `None` for a kind that makes no pod.
fn template(Object { kind, is_built_in, mut value, .. }: Object, namespace: &str) -> Result<Option<Template>> {
    match kind.as_str() {
        "Pod" if is_built_in => return Ok(Some(Template::of_pod(parse("", &value)?, namespace))),
        "CronJob" if is_built_in => value["spec"] = value["spec"]["jobTemplate"]["spec"].take(),
        _ => {}
    }
    // Custom workloads, such as Argo's Rollout, keep their template where a Deployment does.
    if value.pointer("/spec/template/spec/containers").is_none() {
        return Ok(None);
    }
    if !is_built_in {
        // A workload reads its template in one piece, and could not name the place of a mistake in it.
        parse::<PodObject>("spec.template.", &value["spec"]["template"])?;
    }
    Ok(Some(Template::of_workload(&kind, parse("", &value)?, namespace)))
}

/// `place` is where `object` stands in its document.
fn parse<T: DeserializeOwned>(place: &str, object: &Value) -> Result<T> {
    serde_path_to_error::deserialize(object)
        .map_err(|error| anyhow!("{place}{}", error.to_string().replace("expected u16", "expected a port number")))
}
