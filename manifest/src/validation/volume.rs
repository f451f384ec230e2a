//! The volumes of a pod.

use super::{
    environment::field_reference,
    names::{DNS_LABEL, RELATIVE_PATH, has_parent_step},
    resources::amount,
};
use crate::{
    error::Checked,
    field::{Field, distinct},
};

const HOST_PATH_TYPES: &[&str] =
    &["DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice"];
const ACCESS_MODES: &[&str] = &["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "ReadOnlyMany"];
const POD_FIELDS: &[&str] =
    &["metadata.name", "metadata.namespace", "metadata.uid", "metadata.labels", "metadata.annotations"];

pub(super) fn validate_all(volumes: Field<'_>) -> Checked {
    for volume in volumes.items() {
        DNS_LABEL.check(volume.get("name"))?;
        let mut sources = volume.entries().filter(|(key, _)| *key != "name");
        volume.ensure(sources.clone().count() <= 1, "a volume can have only one type")?;
        sources.try_for_each(|(kind, fields)| source(kind, fields))?;
    }
    distinct(volumes.items(), "name", |volume| volume.get("name").text())
}

fn source(kind: &str, source: Field<'_>) -> Checked {
    file_mode(source.get("defaultMode"))?;
    files(source)?;
    match kind {
        "configMap" => source.get("name").required(),
        "secret" => source.get("secretName").required(),
        "persistentVolumeClaim" => source.get("claimName").required(),
        "csi" => source.get("driver").required(),
        "ephemeral" => claim(source.get("volumeClaimTemplate")),
        "projected" => source.get("sources").items().try_for_each(projection),
        "emptyDir" => source.get("sizeLimit").ensure(amount(source.get("sizeLimit")) >= 0.0, "it cannot be negative"),
        "hostPath" => {
            let path = source.get("path");
            path.required()?;
            path.ensure(!has_parent_step(path.text()), "the path cannot have `..`")?;
            source.get("type").one_of(HOST_PATH_TYPES)
        }
        "nfs" => {
            source.get("server").required()?;
            source.get("path").ensure(source.get("path").text().starts_with('/'), "it must be an absolute path")
        }
        _ => Ok(()),
    }
}

/// A PersistentVolumeClaim, or a template for one.
pub(super) fn claim(claim: Field<'_>) -> Checked {
    let (modes, size) = (claim.get("spec.accessModes"), claim.get("spec.resources.requests.storage"));
    modes.required()?;
    modes.items().try_for_each(|mode| mode.exactly_one_of(ACCESS_MODES))?;
    size.required()?;
    size.ensure(amount(size) > 0.0, "the size must be more than 0")
}

fn projection(projection: Field<'_>) -> Checked {
    projection.ensure(projection.entries().count() <= 1, "each source can have only one type")?;
    for (kind, source) in projection.entries() {
        files(source)?;
        match kind {
            "configMap" | "secret" => source.get("name").required()?,
            "serviceAccountToken" => {
                RELATIVE_PATH.check(source.get("path"))?;
                source.get("expirationSeconds").between(600..=1 << 32)?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// The `items` of a ConfigMap, a Secret or the downward API.
fn files(source: Field<'_>) -> Checked {
    for file in source.get("items").items() {
        RELATIVE_PATH.check(file.get("path"))?;
        file_mode(file.get("mode"))?;
        if file.get("fieldRef").exists() {
            field_reference(file.get("fieldRef"), POD_FIELDS)?;
        } else if !file.get("resourceFieldRef").exists() {
            file.get("key").required()?;
        }
    }
    Ok(())
}

fn file_mode(mode: Field<'_>) -> Checked {
    mode.ensure((0..=0o777).contains(&mode.number()), "a mode goes up to 0777. Write it with its leading zero, as 0644")
}
