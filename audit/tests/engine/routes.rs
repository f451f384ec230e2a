//! A route between nodes is lost and repaired, and no agent says so by itself.

use portdrift_model::Kind::RouteStale;

use crate::{objects::network::*, rig::*};

fn controller(nodes: u32) -> Rig {
    let mut rig = Rig::watching(routed_cluster(nodes));
    rig.engine.set_leader(true);
    // The rig's own n1 has just been given its range.
    rig.run(130);
    rig
}

#[test]
fn a_lost_route_among_100_nodes_is_found_within_two_minutes_and_its_repair_is_seen() {
    let mut rig = controller(100);
    let just_asked = rig.scans().pop().unwrap().1.to_owned();
    let index: u32 = just_asked[1..].parse().unwrap();
    rig.server.kernels.insert(just_asked.clone(), report_without(index, 100, &[index % 100 + 1]));
    rig.run(120);
    assert_eq!(rig.kinds(), [RouteStale]);

    rig.server.kernels.insert(just_asked, report_without(index, 100, &[]));
    rig.run(40 + MOMENT);
    assert_eq!(rig.kinds(), []);
}

#[test]
fn a_range_that_all_nodes_lose_is_one_finding_though_they_are_read_in_turn() {
    let mut rig = controller(60);
    for index in (1..=60).filter(|index| *index != 9) {
        rig.server.kernels.insert(format!("n{index}"), report_without(index, 60, &[9]));
    }
    for _ in 0..120 {
        rig.step();
        assert!(rig.findings().iter().all(|finding| finding.node.as_deref() == Some("n9")), "{:#?}", rig.findings());
    }
    assert_eq!(rig.kinds(), [RouteStale]);
}

#[test]
fn a_node_that_joins_raises_nothing_and_causes_no_burst_of_scans() {
    let mut rig = controller(60);
    let joined = routed_node(61).with(serde_json::json!({"metadata": {"creationTimestamp": at(rig.second)}}));
    [joined, routed_pod(61), report_without(61, 61, &[])].into_iter().for_each(|object| rig.put(object));
    rig.run(20);
    (1..=60).for_each(|index| _ = rig.server.kernels.insert(format!("n{index}"), report_without(index, 61, &[])));
    for _ in 0..150 {
        rig.step();
        assert_eq!(rig.kinds(), []);
    }
    assert!(rig.scans().chunk_by(|a, b| a.0 == b.0).all(|in_one_second| in_one_second.len() <= 2));
}
