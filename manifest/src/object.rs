//! Takes the objects out of documents and Lists, and checks each.

use std::sync::LazyLock;

use k8s_openapi::{api::core::v1::PodTemplateSpec, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use schemars::Schema;
use serde_json::Value;

use crate::{
    documents,
    error::{Checked, Error, Fault, shorten},
    kinds::{self, schema_of},
    schema::{Unknown, conform},
    validation,
};

/// An object that passed every check.
#[derive(Debug)]
pub struct Object {
    /// Where it stands in its file, such as `document 2 (Pod shop/web)`.
    pub place: String,
    /// Its `apiVersion`.
    pub api_version: String,
    /// Its `kind`.
    pub kind: String,
    /// Whether every cluster serves this kind. If not, only its metadata and its pod template were checked.
    pub is_built_in: bool,
    /// The whole object.
    pub value: Value,
}

/// Gives `take` each object of `text` in turn, and stops at the first mistake.
pub fn read<E: From<Error>>(text: &str, mut take: impl FnMut(Object) -> Result<(), E>) -> Result<(), E> {
    let (mut number, mut outcome) = (0, Ok(()));
    documents::for_each(text, |document| {
        number += 1;
        for object in objects_of(document, &format!("document {number}"))? {
            if outcome.is_ok() {
                outcome = take(object);
            }
        }
        Ok::<_, Error>(())
    })?;
    outcome
}

fn objects_of(mut document: Value, place: &str) -> Result<Vec<Object>, Error> {
    let Some(items) = document.get_mut("items").map(Value::take) else { return Ok(vec![Object::of(document, place)?]) };
    let items = list_items(&document, items).map_err(|fault| Error::Invalid { place: place.to_owned(), fault })?;
    items.into_iter().zip(1..).map(|(item, number)| Object::of(item, &format!("{place}, item {number}"))).collect()
}

/// kubectl takes every document that has `items` for a list, and applies only those items.
fn list_items(list: &Value, items: Value) -> Result<Vec<Value>, Fault> {
    let (api_version, kind) = type_of(list)?;
    let Some(item_kind) = kind.strip_suffix("List") else {
        let kind = shorten(kind);
        return Err(Fault::new(format!("only a List can have `items`, and the kind of this document is {kind:?}")));
    };
    if !item_kind.is_empty() {
        kinds::find(api_version, item_kind)?;
    } else if api_version != "v1" {
        return Err(Fault::new("a List needs `apiVersion: v1`"));
    }
    let mut items = match items {
        Value::Null => Vec::new(),
        Value::Array(items) => items,
        _ => return Err(Fault::new("the value must be a list of objects").within("items")),
    };
    for item in items.iter_mut().filter_map(Value::as_object_mut) {
        if item.contains_key("items") {
            return Err(Fault::new("kubectl cannot apply a List inside a List"));
        }
        // A list of one kind, such as a PodList, need not repeat it.
        if !item_kind.is_empty() && !item.contains_key("kind") && !item.contains_key("apiVersion") {
            item.extend([("apiVersion".to_owned(), api_version.into()), ("kind".to_owned(), item_kind.into())]);
        }
    }
    Ok(items)
}

fn type_of(object: &Value) -> Result<(&str, &str), Fault> {
    if !object.is_object() {
        return Err(Fault::new("this is not a Kubernetes object, which is a map with an apiVersion and a kind"));
    }
    let text = |key: &str| {
        let given = object[key].as_str().filter(|text| !text.is_empty());
        given.ok_or_else(|| Fault::new(format!("it has no {key}, which every Kubernetes object needs")))
    };
    let kind = text("kind")?;
    Ok((text("apiVersion")?, kind))
}

impl Object {
    fn of(value: Value, place: &str) -> Result<Self, Error> {
        let (api_version, kind) = type_of(&value).map_err(|fault| Error::Invalid { place: place.to_owned(), fault })?;
        let place = format!("{place} ({} {})", shorten(kind), shorten(&title(&value["metadata"])));
        let mut object =
            Self { place, api_version: api_version.to_owned(), kind: kind.to_owned(), is_built_in: false, value };
        match object.check() {
            Ok(()) => Ok(object),
            Err(fault) => Err(Error::Invalid { place: object.place, fault }),
        }
    }

    /// Whether the API server makes up its name, so that it never replaces another object.
    pub fn has_generated_name(&self) -> bool {
        let is_set = |key: &str| self.value["metadata"][key].as_str().is_some_and(|text| !text.is_empty());
        !is_set("name") && is_set("generateName")
    }

    fn check(&mut self) -> Checked {
        let Some(built_in) = kinds::find(&self.api_version, &self.kind)? else { return self.check_custom() };
        self.is_built_in = true;
        // Such an object cannot be applied, only created.
        let unknown = if self.has_generated_name() { Unknown::All } else { Unknown::UnlessNull };
        conform(&mut self.value, built_in.schema(), unknown)?;
        validation::validate(&self.kind, &self.value)
    }

    fn check_custom(&mut self) -> Checked {
        static METADATA: LazyLock<Schema> = LazyLock::new(schema_of::<ObjectMeta>);
        static TEMPLATE: LazyLock<Schema> = LazyLock::new(schema_of::<PodTemplateSpec>);
        conform(&mut self.value["metadata"], METADATA.as_value(), Unknown::UnlessNull)
            .map_err(|fault| fault.within("metadata"))?;
        if self.value.pointer("/spec/template/spec/containers").is_some() {
            conform(&mut self.value["spec"]["template"], TEMPLATE.as_value(), Unknown::OnlyTypos)
                .map_err(|fault| fault.within("spec.template"))?;
        }
        validation::validate_custom(&self.value)
    }
}

/// Such as `shop/web`.
fn title(metadata: &Value) -> String {
    let name = metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or("with no name");
    metadata["namespace"].as_str().map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}"))
}
