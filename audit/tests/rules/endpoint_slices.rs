//! EndpointSlices against their pods, in one look.

use portdrift_model::Kind::*;
use serde_json::{Value, json};

use crate::world::*;

fn listed(ready: bool, serving: bool, terminating: bool) -> Value {
    let conditions = json!({"ready": ready, "serving": serving, "terminating": terminating});
    controllers_slice(json!([endpoint(5).with(json!({"conditions": conditions}))]))
}

fn service(spec: Value) -> Value {
    cluster_ip_service().with(json!({"spec": spec}))
}

fn unready() -> Value {
    pod("web", 0).with(readiness("False", 100))
}

fn terminating() -> Value {
    pod("web", 0).with(json!({"metadata": {"deletionTimestamp": at(200)}}))
}

/// The summaries of the findings, and of the mismatches that a file cannot date.
fn summaries(objects: impl IntoIterator<Item = Value>) -> Vec<String> {
    let look = World::of(objects).look_at(NOW);
    look.active().chain(&look.unconfirmed).filter(|it| it.kind == EndpointsStale).map(|it| it.summary.clone()).collect()
}

#[test]
fn each_difference_that_misleads_traffic_is_named() {
    let (plain, healthy, empty) = (cluster_ip_service, || listed(true, true, false), || controllers_slice(json!([])));
    let headless = || service(json!({"clusterIPs": ["None"]}));
    let headless_slice =
        empty().with(json!({"metadata": {"name": "h", "labels": {"service.kubernetes.io/headless": ""}}}));
    let of_other_service = || empty().with(json!({"metadata": {"labels": {"kubernetes.io/service-name": "other"}}}));
    for (objects, expected) in [
        (vec![plain(), pod("web", 0), empty()], "shop/web should get traffic at 10.1.0.5"),
        (vec![plain(), pod("web", 0), of_other_service()], "shop/web should get traffic at 10.1.0.5"),
        (vec![plain(), pod("web", 0), listed(false, false, false)], "is not listed as ready"),
        (vec![headless(), pod("web", 0), headless_slice, of_other_service()], "is not listed as ready"),
        (vec![service(json!({"publishNotReadyAddresses": true})), unready(), empty()], "is not listed as ready"),
        (vec![plain(), unready(), healthy()], "shop/web is not ready, and"),
        (vec![plain(), terminating(), healthy()], "shop/web is terminating, and"),
        (vec![plain(), healthy()], "10.1.0.5 still gets traffic"),
        (vec![service(json!({"ports": [{"port": 80, "targetPort": 81}]})), pod("web", 0), healthy()], "on 81/TCP"),
    ] {
        let found = summaries(objects);
        assert!(found.len() == 1 && found[0].contains(expected), "{expected}: {found:?}");
    }
}

#[test]
fn what_the_controller_writes_on_purpose_is_quiet() {
    let (plain, healthy, empty) = (cluster_ip_service, || listed(true, true, false), || controllers_slice(json!([])));
    let web_with = |patch| pod("web", 0).with(patch);
    let twin = unready().with(json!({"metadata": {"name": "twin", "uid": "twin"}}));
    let by_hand = slice_of(json!([endpoint(9)])).with(json!({"metadata": {"name": "imported"}}));
    for (case, objects) in [
        ("in step", vec![plain(), pod("web", 0), healthy()]),
        ("not ready", vec![plain(), unready(), listed(false, false, false)]),
        ("terminating", vec![plain(), terminating(), listed(false, true, true)]),
        ("published", vec![service(json!({"publishNotReadyAddresses": true})), unready(), listed(true, false, false)]),
        ("no selector", vec![service(json!({"selector": null})), healthy()]),
        ("an alias", vec![service(json!({"type": "ExternalName", "externalName": "a.b"})), pod("web", 0), empty()]),
        ("another manager", vec![plain(), pod("web", 0), by_hand.clone()]),
        ("a further manager", vec![plain(), pod("web", 0), healthy(), by_hand]),
        ("finished", vec![plain(), web_with(json!({"status": {"phase": "Succeeded"}})), empty()]),
        ("no address", vec![plain(), starting("web", 0), empty()]),
        ("a deleted node", vec![plain(), web_with(json!({"spec": {"nodeName": "gone"}})), empty()]),
        ("another namespace", vec![plain(), web_with(json!({"metadata": {"namespace": "pay"}})), empty()]),
        ("another family", vec![service(json!({"clusterIPs": ["fd96::9"]})), pod("web", 0), empty()]),
        ("a shared address", vec![plain(), pod("web", 0), twin, healthy()]),
        (
            "an unknown port name",
            vec![service(json!({"ports": [{"port": 80, "targetPort": "x"}]})), pod("web", 0), healthy()],
        ),
    ] {
        let objects = objects.into_iter().map(|mut object| {
            object
                .get_mut("spec")
                .and_then(Value::as_object_mut)
                .into_iter()
                .for_each(|spec| spec.retain(|_, it| !it.is_null()));
            object
        });
        assert_eq!(summaries(objects), [""; 0], "{case}");
    }
}

#[test]
fn a_file_accuses_only_where_a_pod_shows_that_the_difference_is_old() {
    let ready_for = |seconds: i64| {
        let web = pod("web", 0).with(readiness("True", NOW - seconds));
        World::of([cluster_ip_service(), web, controllers_slice(json!([]))]).kinds()
    };
    assert_eq!((ready_for(60), ready_for(120)), (vec![], vec![EndpointsStale]));
    assert_eq!(World::of([cluster_ip_service(), listed(true, true, false)]).kinds(), []);
}

#[test]
fn one_stopped_controller_is_one_cause_with_a_bounded_list() {
    let services = (0..150).map(|number| {
        let own_address = json!({"clusterIPs": [format!("10.96.1.{number}")]});
        service(own_address).with(json!({"metadata": {"name": format!("s{number}")}}))
    });
    let look = World::of(services.chain([pod("web", 0), controllers_slice(json!([]))])).look_at(NOW);
    assert_eq!((look.findings.len(), look.causes().count()), (100, 1));
    assert!(look.gaps.iter().any(|gap| gap.reason.contains("over 100 Services")));
    let victims = &look.findings[0].finding.affects;
    assert!(victims[0].service.is_some() && victims[1].pod.as_ref().unwrap().name == "web");
}
