//! ConfigMaps and Secrets.

use super::names::DATA_KEY;
use crate::{error::Checked, field::Field};

pub(super) fn config_map(object: Field<'_>) -> Checked {
    let entries = object.get("data").entries().chain(object.get("binaryData").entries());
    entries.clone().try_for_each(|(key, entry)| DATA_KEY.check_text(key, entry))?;
    let binary = object.get("binaryData");
    for (key, entry) in object.get("data").entries() {
        entry.ensure(binary.value().get(key).is_none(), "binaryData has the same key")?;
    }
    Ok(())
}

pub(super) fn secret(object: Field<'_>) -> Checked {
    let entries = object.get("data").entries().chain(object.get("stringData").entries());
    entries.clone().try_for_each(|(key, entry)| DATA_KEY.check_text(key, entry))?;
    let needed: &[&str] = match object.get("type").text() {
        "kubernetes.io/tls" => &["tls.crt", "tls.key"],
        "kubernetes.io/dockerconfigjson" => &[".dockerconfigjson"],
        "kubernetes.io/ssh-auth" => &["ssh-privatekey"],
        _ => &[],
    };
    for wanted in needed {
        let is_there = entries.clone().any(|(key, _)| key == *wanted);
        object.get("data").ensure(is_there, format_args!("a Secret of this type needs the key {wanted}"))?;
    }
    Ok(())
}
