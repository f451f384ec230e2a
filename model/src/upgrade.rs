//! Turns what an earlier release stored, or an agent of one still writes, into today's format. Each reader of stored
//! data calls this first, so no other code knows of old formats.
//!
//! | Release | Stored | Lacks |
//! |---|---|---|
//! | 34e88c2 | Report | The firewall and kube-proxy's rules |
//! | 34e88c2 | Snapshot | The list of the kinds that were read |
//! | 34e88c2 | Saved state | All of a finding but its id and `since` |
//! | Both | Snapshot | The empty lists of its reports |
//! | 4b38fd9 | Saved state, snapshot, history | The victims of a finding |
//! | 4b38fd9 | Report | Whether a block is a chain's policy |
//! | 4b38fd9, 56f2de8 | Report | kube-proxy's rules for cluster IPs, and the UDP flows to Services |
//! | 4b38fd9 | History | Blind times, and whose entries were dropped |
//!
//! Ignore files and baselines have not changed. Each function leaves today's format as it is.

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{Finding, Paths, Proxy, Scan};

const KINDS_OF_FIRST_RELEASE: [&str; 7] =
    ["Node", "Namespace", "Service", "Deployment", "DaemonSet", "PortReport", "Pod"];

/// Marks as unread what the agent that wrote `scan` could not read yet. `text` is the JSON that it was parsed from.
pub fn scan(scan: &mut Scan, text: &str, written_at: Timestamp) {
    #[derive(Deserialize)]
    struct Fields {
        paths: Option<IgnoredAny>,
    }

    let unread = |what: &str| Some(format!("the agent that wrote the report {what}: upgrade it"));
    let has_paths = || serde_json::from_str(text).is_ok_and(|fields: Fields| fields.paths.is_some());
    if scan.paths == Paths::default() && !has_paths() {
        scan.paths.unread = unread("reads no firewall, route or pod's socket");
    }
    let packed = scan.node_ports.iter_mut().flat_map(|pack| &mut pack.blocked);
    for block in scan.paths.blocked.iter_mut().chain(packed).map(|it| &mut it.block) {
        let is_policy = block.text.ends_with(" policy drop") || block.text.contains(": -P ");
        block.rule.iter_mut().for_each(|rule| rule.is_policy |= is_policy);
    }
    let proxy = scan.proxy.get_or_insert_with(|| {
        Box::new(Proxy { read_at: written_at, unread: unread("does not read kube-proxy's rules"), ..Proxy::default() })
    });
    if proxy.rules.mode.is_some() && proxy.rules.datapath.is_none() {
        proxy.cluster_ips_unread = unread("does not read kube-proxy's rules for cluster IPs");
        proxy.flows_unread = unread("does not read the UDP flows to Services");
    }
}

/// Puts back the empty lists that a snapshot left out of a report's `status`, where a reader needs them.
pub fn report_in_file(status: &mut Value) {
    let restore_block = |blocked: &mut Value| {
        add_missing(blocked, "addresses", json!([]));
        add_missing(blocked, "ports", json!([]));
    };
    for packed in items(status, "/nodePorts") {
        items(packed, "/blocked").for_each(restore_block);
    }
    items(status, "/paths/blocked").for_each(restore_block);
    items(status, "/paths/pods").for_each(|pod| add_missing(pod, "ports", json!([])));
    if let Some(network) = status.get_mut("cni") {
        add_missing(network, "plugins", json!([]));
    }
}

/// Upgrades a snapshot's fields other than its items.
pub fn snapshot_header(header: &mut Value) {
    add_missing(header, "kinds", json!(KINDS_OF_FIRST_RELEASE));
    if let Some(established) = header.get_mut("established") {
        saved_state(established);
    }
}

/// Upgrades the findings and probe results that a leader saved.
pub fn saved_state(state: &mut Value) {
    add_missing(state, "details", json!([]));
    for detail in items(state, "/details") {
        detail.pointer_mut("/1/finding").into_iter().for_each(finding);
    }
}

/// Upgrades the history that a leader saved.
pub fn history(record: &mut Value) {
    items(record, "/findings").for_each(finding);
    add_missing(record, "droppedOfNodes", json!({}));
    add_missing(record, "pastBlindTimes", json!([]));
    add_missing(record, "blindNow", blind_nodes(record));
}

/// It is known only that these nodes were not read when the record was saved, and when their holders were last seen.
fn blind_nodes(record: &Value) -> Value {
    let names = record["unreadNodes"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let blind_time = |node: &str| {
        let holders = record["open"][node].as_array().into_iter().flatten();
        let since = holders.filter_map(|held| held["lastSeen"].as_str()).min().or(record["savedAt"].as_str());
        json!({"node": node, "since": since, "until": null, "reason": "its sockets and rules were not read in full"})
    };
    names.map(|node| (node, blind_time(node))).collect()
}

/// Its one victim is that of its `node`, `port` and `pod`.
fn finding(finding: &mut Value) {
    if finding.get("affects").is_some() {
        return;
    }
    add_missing(finding, "affects", json!([]));
    if let Ok(parsed) = Finding::deserialize(&*finding) {
        finding["affects"] = json!([parsed.first_victim()]);
    }
}

fn items<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

/// What is no object is left for its parser to refuse.
fn add_missing(object: &mut Value, key: &str, value: Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.entry(key).or_insert(value);
    }
}
