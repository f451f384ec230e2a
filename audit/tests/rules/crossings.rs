//! How a live trace joins the legs of two nodes. The lab's networks show the usual cases against real connections.

use portdrift_audit::trace::{Answers, Connection, Plan, requests, trace};
use portdrift_model::{
    Port,
    trace::{HopState, HopStep, Trace, TraceVerdict::*},
};
use serde_json::{Value, json};

use crate::{
    pod_sockets::{node_port, on, sockets},
    world::*,
};

const ID: &str = "now";

fn crossing(client: Value, sender: &str, gateway: Value) -> Value {
    json!({"flow": {"client": client, "server": "10.1.0.5:80", "protocol": "TCP"},
        "frame": {"link": "eth0", "sender": sender, "gateway": gateway, "exit": "neighbour"}})
}

fn request() -> Value {
    crossing(json!("10.0.0.1"), "10.0.0.1", json!("10.0.0.2"))
}

fn reply() -> Value {
    crossing(json!("10.0.0.1"), "10.0.0.2", json!(null))
}

/// The NodePort 30080 on n1 leads to shop/web on n2. With no `reply`, n2 has not been asked yet.
fn world(first_node: Value, request: Value, reply: Option<Value>) -> World {
    let traced = |legs: Vec<Value>| json!({"paths": {"traced": {"id": ID, "legs": legs}}});
    let flow = json!({"server": "10.0.0.1:30080", "protocol": "TCP"});
    let near =
        json!({"flow": flow, "target": "10.1.0.5:80", "steps": [{"translate": {}}, {"leave": request}, {"reply": {}}]});
    let far = reply.map(|reply| {
        json!({"flow": request["flow"], "arrival": request, "target": "10.1.0.5:80", "steps": [{"filter": {}}, {"reply": {}}, {"leave": reply}]})
    });
    let mut mapping = rule("", 30_080, "", 0).with(json!({"target": null}));
    mapping["origin"] = json!({"nodePort": {"service": "shop/web"}});
    let there = sockets(on("::", 80)).with(traced(Vec::from_iter(far))).with(json!({"sandboxes": [sandbox("web")],
        "paths": {"addresses": ["10.0.0.2"]}, "links": [{"name": "eth0", "addresses": ["10.0.0.2"]}]}));
    let at = |address| json!({"status": {"addresses": [{"type": "InternalIP", "address": address}]}});
    World::of([
        node("n1").with(at("10.0.0.1")).with(first_node),
        node("n2").with(at("10.0.0.2")),
        node("n3").with(at("10.0.0.3")),
        pod("web", 0).with(json!({"spec": {"nodeName": "n2"}})),
        node_port(json!(80)),
        report(traced(vec![near]).with(json!({"mappings": [mapping]})), &[]),
        report(there, &[]).with(json!({"metadata": {"name": "n2"}})),
    ])
}

fn plan(world: &World) -> Plan {
    Connection::to(&world.cluster, "n1", Port::tcp(30_080), None).unwrap().into()
}

fn traced(world: &World) -> Trace {
    trace(&world.cluster, &plan(world), &Answers { id: Some(ID.into()), ..Answers::default() }, at(NOW)).unwrap()
}

#[test]
fn the_far_node_is_asked_and_without_its_answer_nothing_is_proved() {
    let unasked = world(json!({}), request(), None);
    let asked = requests(&unasked.cluster, &plan(&unasked), ID, at(NOW));
    assert_eq!((asked["n2"].arrivals.len(), traced(&unasked).verdict), (1, Unknown));

    let answered = world(json!({}), request(), Some(reply()));
    assert_eq!(requests(&answered.cluster, &plan(&answered), ID, at(NOW)), asked);
    assert_eq!(traced(&answered).verdict, Delivered);
}

#[test]
fn a_gateway_that_is_no_node_is_trusted_only_in_a_cloud_with_no_overlay() {
    let cloud = json!({"spec": {"providerID": "gce://project/zone/n1"}});
    let annotated = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
    let flannel = |backend| annotated("flannel.alpha.coreos.com/backend-type", backend);
    for (node, gateway, verdict) in [
        (json!({}), "10.0.0.254", Unknown),
        (cloud.clone(), "10.0.0.254", Delivered),
        (cloud.clone().with(flannel("gce")), "10.0.0.254", Delivered),
        (cloud.clone().with(flannel("vxlan")), "10.0.0.254", Blocked),
        (cloud.clone().with(annotated("projectcalico.org/IPv4IPIPTunnelAddr", "10.2.0.1")), "10.0.0.254", Unknown),
        (cloud.clone(), "10.0.0.3", Unknown),
    ] {
        let request = request().with(json!({"frame": {"gateway": gateway}}));
        assert_eq!(traced(&world(node.clone(), request, Some(reply()))).verdict, verdict, "{node} {gateway}");
    }
}

#[test]
fn a_route_to_the_nodes_own_bridge_does_not_lead_to_another_nodes_pod() {
    let request = request().with(json!({"frame": {"link": "cni0", "gateway": null, "exit": "containers"}}));
    assert_eq!(traced(&world(json!({}), request, Some(reply()))).verdict, Blocked);
}

#[test]
fn a_reply_must_come_back_through_the_node_that_translated_its_request() {
    let unmasqueraded = |gateway: &str| {
        let (request, reply) =
            (crossing(json!(null), "10.0.0.1", json!("10.0.0.2")), crossing(json!(null), "10.0.0.2", json!(gateway)));
        traced(&world(json!({}), request, Some(reply)))
    };
    assert_eq!(unmasqueraded("10.0.0.1").verdict, Delivered);
    let cause = unmasqueraded("10.0.0.254").hops.pop().unwrap();
    assert_eq!((cause.node.as_str(), cause.step, cause.state), ("n1", HopStep::Nat, HopState::Broken));
}
