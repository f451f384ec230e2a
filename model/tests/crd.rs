//! The chart's CRD is generated from the type. `UPDATE_GENERATED=1 cargo test` rewrites it.

use kube::CustomResourceExt;
use portdrift_model::PortReport;
use serde_json::{Value, json};

/// The API server checks no other format of ours, and warns about some whenever the CRD is applied.
const KNOWN_FORMATS: [&str; 3] = ["date-time", "int32", "int64"];

/// A newer agent may name a source, a datapath or an origin that this release does not know. The API server must not
/// refuse its whole report for that.
fn open_up(schema: &mut Value) {
    if let Some(fields) = schema.as_object_mut() {
        fields.remove("enum");
        if fields.get("format").and_then(Value::as_str).is_some_and(|format| !KNOWN_FORMATS.contains(&format)) {
            fields.remove("format");
        }
        if fields.remove("oneOf").is_some() {
            fields.insert("x-kubernetes-preserve-unknown-fields".to_owned(), true.into());
        }
    }
    match schema {
        Value::Object(fields) => fields.values_mut().for_each(open_up),
        Value::Array(items) => items.iter_mut().for_each(open_up),
        _ => {}
    }
}

#[test]
fn the_chart_holds_the_crd_of_the_type() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/portdrift/files/crd.json");
    let mut crd = json!(PortReport::crd());
    open_up(&mut crd);
    let generated = serde_json::to_string_pretty(&crd).unwrap() + "\n";
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == generated, "{path} is stale: run with UPDATE_GENERATED=1");
}
