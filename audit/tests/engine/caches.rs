//! When the kubelet is called stale, and what a sweep of the scheduler's cache finds.

use portdrift_audit::engine::{Mode, Settings};
use portdrift_cluster::Lease;
use portdrift_model::{Kind::*, Port, Severity};
use serde_json::json;

use crate::rig::*;

const IN_TIME: i64 = 180;

#[test]
fn an_accusation_waits_for_a_probe_that_a_slow_sweep_holds_up() {
    let mut rig = sweeping(9000);
    rig.is_sweep_slow = true;
    rig.run(130);
    rig.put(refused("new", 9001, &format!("0/1 nodes are available: 1 {NO_PORTS}.")));
    rig.stays_quiet(GRACE + 60);
    rig.is_sweep_slow = false;
    rig.stays_quiet(120);
}

#[test]
fn a_kubelet_is_stale_within_3_minutes_and_only_with_a_live_lease() {
    let kinds = |lease| {
        let mut rig = Rig::watching([]);
        rig.lease = lease;
        rig.put(
            starting("web", 0).with(json!({"metadata": {"creationTimestamp": at(NOW)}, "status": {"startTime": null}})),
        );
        rig.stays_quiet(60);
        rig.run(IN_TIME - 60);
        rig.kinds()
    };
    assert_eq!((kinds(Lease::Live), kinds(Lease::Expired)), (vec![KubeletStale], vec![]));
}

fn sweeping(cached: u16) -> Rig {
    let mut rig = Rig::new(Settings { has_probes: true, ..settings(Mode::Watch, GRACE) }, [pod("web", 9000)]);
    rig.engine.set_leader(true);
    rig.cached_ports = vec![("n1".into(), Port::tcp(cached))];
    rig
}

#[test]
fn a_missed_deletion_is_a_warning_within_5_minutes_and_ends_with_the_ghost() {
    let mut rig = sweeping(9000);
    rig.stays_quiet(300);
    rig.server.delete(&pod("web", 9000));
    rig.run(300);
    let found: Vec<_> = rig.findings().into_iter().map(|it| (it.kind, it.severity)).collect();
    assert_eq!(found, [(SchedulerStalePorts, Severity::Warning)]);

    rig.cached_ports.clear();
    rig.run(60);
    assert_eq!(rig.kinds(), []);
}

#[test]
fn the_full_sweep_finds_a_ghost_that_is_older_than_the_controller() {
    let mut rig = sweeping(61_234);
    rig.run(300);
    assert_eq!(rig.findings()[0].port.as_ref().map(|it| it.port()), Some(Port::tcp(61_234)));
}
