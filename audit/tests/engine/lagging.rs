//! Watches that are far behind, or that follow an etcd which was restored.

use portdrift_model::Kind::OrphanSandbox;
use serde_json::json;

use crate::rig::*;

/// The cache has the report with the sandbox of web, and from now on the watches bring nothing.
fn with_sandbox_and_no_watches() -> Rig {
    let mut rig = Rig::watching([web_report(json!({}), &[])]);
    rig.is_watching = false;
    rig
}

#[test]
fn a_pod_that_is_deleted_between_the_scan_and_the_reread_is_no_orphan() {
    let mut rig = with_sandbox_and_no_watches();
    rig.put(pod("web", 9000));
    for _ in 0..120 {
        rig.stays_quiet(1);
        if rig.cluster.reports["n1"].answered > 1 {
            rig.server.delete(&pod("web", 9000));
            rig.put(report(json!({}), &[]));
            break;
        }
    }
    rig.stays_quiet(120);
}

#[test]
fn a_real_orphan_is_found_with_no_watches() {
    let mut rig = with_sandbox_and_no_watches();
    rig.run(120);
    assert_eq!(rig.kinds(), [OrphanSandbox]);
}

#[test]
fn a_pod_that_started_after_a_restore_is_not_held_against_its_kubelet() {
    let unstarted = json!({"metadata": {"creationTimestamp": at(NOW)}, "status": {"startTime": null}});
    let mut rig = Rig::watching([]);
    rig.server.version = 10_000;
    rig.put(starting("web", 0).with(unstarted));
    rig.step();
    rig.is_watching = false;
    rig.server.version = 10;
    rig.put(starting("web", 0));
    rig.stays_quiet(300);
}
