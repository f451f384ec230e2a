//! EndpointSlices against their pods, over time.

use portdrift_model::Kind::*;
use serde_json::{Value, json};

use crate::rig::*;

fn replica(host: u8) -> Value {
    let metadata = json!({"name": format!("web-{host}"), "uid": format!("web-{host}")});
    pod("web", 0).with(json!({"metadata": metadata, "status": {"podIP": format!("10.1.0.{host}")}}))
}

fn listing(hosts: impl IntoIterator<Item = u8>) -> Value {
    controllers_slice(hosts.into_iter().map(|host| endpoint(host).with(json!({"nodeName": "n1"}))).collect())
}

#[test]
fn slices_that_always_lag_behind_a_rollout_are_quiet_until_they_stop() {
    let mut rig = Rig::watching([cluster_ip_service(), replica(1), listing([1])]);
    for host in 2..20 {
        rig.put(replica(host));
        rig.put(listing(1..host));
        rig.stays_quiet(20);
    }
    let finding = rig.finds(EndpointsStale);
    assert!(finding.summary.contains("shop/web-19"), "{}", finding.summary);

    rig.put(listing(1..20));
    rig.run(MOMENT);
    assert_eq!((rig.kinds(), &rig.result().resolved[0].id), (vec![], &finding.id));
}

#[test]
fn an_update_that_only_portdrifts_own_watch_has_missed_accuses_nobody() {
    let mut rig = Rig::watching([cluster_ip_service(), replica(1), listing([1])]);
    rig.put(replica(2));
    rig.run(1);
    rig.put(listing([1, 2]));
    rig.server.events.clear();
    rig.stays_quiet(120);
    assert_eq!(rig.result().unconfirmed, []);
}
