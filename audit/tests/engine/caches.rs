//! When kube-proxy and the kubelet are called stale, and what a sweep of the scheduler's cache finds.

use portdrift_audit::engine::{Mode, Settings};
use portdrift_cluster::Lease;
use portdrift_model::{Kind::*, Port, Severity};
use serde_json::{Value, json};

use crate::rig::*;

const IN_TIME: i64 = 180;

/// Only the leader gives the nodes their turns.
fn leading(objects: impl IntoIterator<Item = Value>) -> Rig {
    let mut rig = Rig::watching(objects);
    rig.engine.set_leader(true);
    rig
}

/// That many nodes, whose kube-proxy rightly sends the NodePort to the endpoint 5.
fn with_proxies(count: usize) -> Rig {
    let nodes = (1..=count).map(|index| format!("n{index}")).flat_map(|name| {
        [node(&name), report(proxy_sending("iptables", Some(&[5])), &[]).with(json!({"metadata": {"name": name}}))]
    });
    leading(nodes.chain([node_port_service(), slice_of(json!([endpoint(5)]))]))
}

/// The rules change in the kernel, and no agent writes because of it.
fn move_endpoint(rig: &mut Rig, host: u8, but_on: &str) {
    rig.put(slice_of(json!([endpoint(host)])));
    for (_, kernel) in rig.server.kernels.iter_mut().filter(|(node, _)| *node != but_on) {
        *kernel = kernel.take().with(json!({"status": proxy_sending("iptables", Some(&[host]))}));
    }
}

#[test]
fn old_endpoints_and_a_missing_or_left_over_node_port_are_named() {
    let told = |service, hosts| {
        let scan = report(proxy_sending("iptables", hosts), &[]);
        let mut rig = leading([node_port_service().with(service), slice_of(json!([endpoint(5)])), scan]);
        rig.run(IN_TIME);
        rig.finds(ProxyStale).evidence.iter().map(|it| it.detail.as_str()).collect::<Vec<_>>().join("; ")
    };
    let old = told(json!({}), Some(&[4]));
    assert!(old.contains("shop/web should lead to 10.1.0.5:80") && old.contains("1 endpoint: 10.1.0.4:80"), "{old}");
    assert!(told(json!({}), None).contains("rules lack NodePort 30080/TCP"));
    let internal = json!({"spec": {"type": "ClusterIP", "ports": [{"port": 80}]}});
    assert!(told(internal, Some(&[5])).contains("no Service has NodePort 30080/TCP"));
}

#[test]
fn among_100_nodes_a_stale_proxy_is_named_within_3_minutes_whenever_its_turn_comes() {
    for (stale, lead) in [("n1", 61), ("n57", 80), ("n99", 110)] {
        let mut rig = with_proxies(100);
        rig.stays_quiet(lead);
        move_endpoint(&mut rig, 6, stale);
        rig.run(IN_TIME);
        let found: Vec<_> = rig.findings().into_iter().map(|it| (it.kind, it.node)).collect();
        assert_eq!(found, [(ProxyStale, Some(stale.to_owned()))]);
    }
}

#[test]
fn a_node_port_that_came_and_went_between_two_turns_is_left_over() {
    let mut rig = leading([report(proxy_sending("iptables", None), &[])]);
    rig.put(node_port_service());
    rig.run(5);
    rig.server.kernels.insert("n1".into(), report(proxy_sending("iptables", Some(&[5])), &[]));
    rig.server.delete(&node_port_service());
    rig.run(IN_TIME);
    assert_eq!(rig.kinds(), [ProxyStale]);
}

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
fn endpoints_that_change_every_second_raise_nothing_and_cost_no_more_scans() {
    let mut rig = with_proxies(200);
    for second in 0..240 {
        // n1 lags for good, but the Service is never still.
        move_endpoint(&mut rig, 6 + second % 100, "n1");
        rig.stays_quiet(1);
    }
    let scans = rig.scans();
    assert!(scans.len() > 400 && scans.chunk_by(|a, b| a.0 == b.0).all(|in_one_second| in_one_second.len() <= 2));
    let of_n1: Vec<_> = scans.iter().filter(|(_, node)| *node == "n1").collect();
    assert!(of_n1.len() > 1 && of_n1.windows(2).all(|pair| pair[1].0 - pair[0].0 >= 60), "{of_n1:?}");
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
