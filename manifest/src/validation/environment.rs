//! A container's environment variables.

use super::names::{DATA_KEY, DNS_SUBDOMAIN, VARIABLE_NAME};
use crate::{error::Checked, field::Field};

const POD_FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];

pub(super) fn validate(container: Field<'_>) -> Checked {
    for variable in container.get("env").items() {
        VARIABLE_NAME.check(variable.get("name"))?;
        if variable.get("valueFrom").exists() {
            variable.get("value").forbidden("together with valueFrom")?;
            value_source(variable.get("valueFrom"))?;
        }
    }
    for source in container.get("envFrom").items() {
        VARIABLE_NAME.check_if_filled(source.get("prefix"))?;
        source.has_one_of(&["configMapRef", "secretRef"])?;
        for (_, reference) in source.entries().filter(|(key, _)| *key != "prefix") {
            DNS_SUBDOMAIN.check_prefix(reference.get("name"))?;
        }
    }
    Ok(())
}

fn value_source(source: Field<'_>) -> Checked {
    source.has_one_of(&["fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef", "fileKeyRef"])?;
    for (name, reference) in source.entries() {
        match name {
            "fieldRef" => field_reference(reference, POD_FIELDS)?,
            "resourceFieldRef" => resource_reference(reference.get("resource"))?,
            "configMapKeyRef" | "secretKeyRef" => {
                DNS_SUBDOMAIN.check(reference.get("name"))?;
                DATA_KEY.check(reference.get("key"))?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// Besides `paths`, it may name one label or one annotation.
pub(super) fn field_reference(reference: Field<'_>, paths: &[&str]) -> Checked {
    let path = reference.get("fieldPath");
    reference.get("apiVersion").one_of(&["v1"])?;
    path.required()?;
    let map = path.text().strip_suffix("']").and_then(|path| path.split_once("['")).map(|(map, _)| map);
    if matches!(map, Some("metadata.labels" | "metadata.annotations")) { Ok(()) } else { path.one_of(paths) }
}

fn resource_reference(resource: Field<'_>) -> Checked {
    resource.required()?;
    let name = ["limits.", "requests."].into_iter().find_map(|prefix| resource.text().strip_prefix(prefix));
    let is_known =
        |name: &str| matches!(name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
    resource.ensure(name.is_some_and(is_known), "it must name a request or a limit, such as limits.memory")
}
