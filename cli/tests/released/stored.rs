//! What a release stored opens whole.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    release::{RELEASES, Release, SECOND, findings},
    server,
};

fn with_id<'a>(document: &'a Value, id: &Value) -> Option<&'a Value> {
    findings(document).iter().find(|finding| finding["id"] == *id)
}

#[track_caller]
fn assert_same_finding(then: &Value, document: &Value) {
    let now = with_id(document, &then["id"]).unwrap_or_else(|| panic!("{} is lost", then["summary"]));
    for field in ["kind", "severity", "node", "port", "pod", "process"] {
        assert_eq!(now[field], then[field], "{field} of {}", then["kind"]);
    }
}

/// The snapshot with these files, as kubectl printed them, in place of its reports.
fn with_reports(release: Release, mut snapshot: Value, files: &[&str]) -> Value {
    let items = snapshot["items"].as_array_mut().unwrap();
    items.retain(|item| item["kind"] != "PortReport");
    items.extend(files.iter().map(|file| release.json(file)));
    snapshot
}

#[test]
fn the_snapshot_gives_the_findings_that_the_controller_had() {
    for release in RELEASES {
        let drift = release.document("check --from snapshot.json");
        let ignored = release.document("check --from snapshot.json --show-ignored");
        for id in release.json("state.json")["findings"].as_object().unwrap().keys() {
            assert!(with_id(&drift, &json!(id)).or(with_id(&ignored, &json!(id))).is_some(), "{id} is lost");
        }
        findings(&release.json("drift.json")).iter().for_each(|then| assert_same_finding(then, &drift));
        assert_eq!([&drift["coverage"]["nodes"], &drift["coverage"]["audited"]], [2, 2]);
    }
}

/// `ProxyStale` needs an agent's answer, so the engine's tests pin its id.
#[test]
fn the_rules_and_the_baseline_give_the_same_ids_again() {
    let drift =
        SECOND.document_from(&SECOND.bare_snapshot(), "check --baseline baseline.yaml --ignore-file ignore.yaml");
    let recorded = SECOND.json("drift.json");
    let expected: Vec<_> = findings(&recorded).iter().filter(|finding| finding["kind"] != "ProxyStale").collect();
    expected.iter().for_each(|then| assert_same_finding(then, &drift));
    assert_eq!((findings(&drift).len(), expected.len()), (10, 10), "{drift:#}");
}

#[test]
fn the_ignore_file_accepts_the_same_findings() {
    for release in RELEASES {
        let drift = release.document_from(&release.bare_snapshot(), "check --ignore-file ignore.yaml --show-ignored");
        let ignored: Vec<_> = findings(&drift).iter().map(|it| json!([it["kind"], it["ignoredBecause"]])).collect();
        let expected = [["ListenerShadowed", "nginx is being retired"], ["UndeclaredPort", "The gossip port is known"]];
        assert_eq!(json!(ignored), json!(expected));
    }
}

#[test]
fn the_port_report_is_audited_as_kubectl_printed_it() {
    for release in RELEASES {
        let snapshot = with_reports(release, release.bare_snapshot(), &["portreport.json"]);
        let drift = release.document_from(&snapshot, "check");
        let on_n1: Vec<_> = findings(&drift).iter().filter(|it| it["node"] == "n1").map(|it| &it["kind"]).collect();
        assert!(on_n1.contains(&&json!("LeakedMapping")) && on_n1.contains(&&json!("ListenerShadowed")), "{on_n1:?}");
    }
}

#[test]
fn packed_and_deflated_reports_keep_every_port() {
    let of_snapshot = SECOND.json("snapshot-packed.json");
    let of_kubectl = with_reports(SECOND, of_snapshot.clone(), &["portreport-packed.json", "portreport-deflated.json"]);
    for snapshot in [of_snapshot, of_kubectl] {
        let exposed = |node: &str| -> BTreeSet<u64> {
            let ports = SECOND.document_from(&snapshot, &format!("ports 20000-30211 --node {node}"));
            assert_eq!(ports["unreadNodes"], json!([]));
            let open = ports["ports"].as_array().unwrap().iter().filter(|it| it["holders"][0]["exposed"] == "yes");
            open.map(|it| it["port"]["number"].as_u64().unwrap()).collect()
        };
        let node_ports = || (30_100..30_120).chain([30_080]);
        assert_eq!(exposed("n1"), node_ports().collect());
        assert_eq!(exposed("n2"), node_ports().chain(20_000..21_500).collect());
        for node in ["n1", "n2"] {
            let trace = SECOND.document_from(&snapshot, &format!("trace {node}:30211"));
            assert_eq!(trace["verdict"], "Blocked", "it has no endpoint: {trace:#}");
        }
    }
}

/// Whether `now` has every value of `then`.
fn contains(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| contains(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && then.iter().all(|then| now.iter().any(|now| contains(now, then)))
        }
        _ => now == then,
    }
}

#[test]
fn the_history_keeps_every_entry() {
    let cluster = server::cluster(|head| {
        head.contains("/configmaps/portdrift-history ").then(|| SECOND.json("history-configmap.json"))
    });
    let args = ["history", "--release=portdrift/portdrift", "--output=json"];
    let now = server::document(cluster, json!({}), &args, &[]).unwrap();
    let then = SECOND.json("history.json");
    assert_eq!([&then["totalHolders"], &then["totalFindings"]], [29, 1]);
    for field in ["holders", "findings", "totalHolders", "totalFindings", "recordedSince"] {
        assert!(contains(&now[field], &then[field]), "{field} is now {:#}", now[field]);
    }
}
