//! Snapshots that a release wrote open whole.

use serde_json::json;

use crate::run::{file, run};

/// `portdrift snapshot` of 4b38fd9, in a lab with nine NodePorts that have no endpoint. It left out its empty lists.
const NO_ENDPOINTS: &[u8] = include_bytes!("no-endpoints.json.gz");

#[test]
fn packed_node_ports_with_no_endpoint_open() {
    let files = [file("snapshot", NO_ENDPOINTS)];
    let coverage = &run("check -o json --from snapshot", &files).json()["coverage"];
    assert_eq!((&coverage["audited"], &coverage["gaps"]), (&json!(2), &json!([])));
    let trace = run("trace n1:30208 -o json --from snapshot", &files).json();
    assert!(trace["verdict"] == "Blocked" && trace.to_string().contains("no ready endpoint"), "{trace}");
}
