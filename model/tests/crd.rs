//! The chart's CRD is generated from the type. `UPDATE_GENERATED=1 cargo test` rewrites it.

use kube::CustomResourceExt;
use portdrift_model::PortReport;

#[test]
fn the_chart_holds_the_crd_of_the_type() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/portdrift/files/crd.json");
    let generated = serde_json::to_string_pretty(&PortReport::crd()).unwrap() + "\n";
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == generated, "{path} is stale: run with UPDATE_GENERATED=1");
}
