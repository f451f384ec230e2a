//! A stream of JSON or YAML documents, and the Kubernetes objects in them.

use std::io::BufRead;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn read<T: DeserializeOwned>(mut text: impl BufRead) -> Result<Vec<T>> {
    // The YAML parser reads JSON too, but is far slower, and takes no documents that merely follow one another.
    let start = text.fill_buf()?.trim_ascii_start();
    if start.strip_prefix(b"{").is_some_and(|rest| matches!(rest.trim_ascii_start().first(), Some(b'"') | None)) {
        let documents = serde_json::Deserializer::from_reader(text).into_iter().collect::<Result<_, _>>();
        return documents.map_err(|error| {
            if error.is_eof() { anyhow!("it is cut off at line {}", error.line()) } else { error.into() }
        });
    }
    // The size limit bounds the work. Only aliases could multiply it, so theirs stay.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_total_scalar_bytes: usize::MAX,
        },
    };
    serde_saphyr::read_with_options(&mut text, options).collect::<Result<_, _>>().map_err(|error| anyhow!("{error}"))
}

/// Removes nulls and empty lists, which Kubernetes takes for absent. An empty map can have a meaning, and stays.
pub fn prune(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null() && field.as_array().is_none_or(|list| !list.is_empty()));
            fields.values_mut().for_each(prune);
        }
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}

/// Such as `Pod shop/web`.
pub fn title(kind: &str, object: &Value) -> String {
    let field = |name: &str| object["metadata"][name].as_str();
    let namespace = field("namespace").map(|namespace| format!("{namespace}/")).unwrap_or_default();
    format!("{kind} {namespace}{}", field("name").or_else(|| field("generateName")).unwrap_or("(no name)"))
}
