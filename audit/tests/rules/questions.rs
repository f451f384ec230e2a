//! What a trace's target and client mean, and what the API and an agent's answer then show. The lab's scenarios have
//! the same against real connections.

use portdrift_audit::trace::{Answers, Plan, Question, TraceError, requests, trace};
use portdrift_model::trace::{HopState, HopStep, Trace, TraceVerdict::*};
use serde_json::{Value, json};

use crate::{
    pod_sockets::{on, sockets},
    world::*,
};

const ID: &str = "now";
const CLUSTER_IP: &str = "10.96.0.5";

fn service(name: &str, spec: Value) -> Value {
    let ports = json!([{"name": "http", "port": 8080, "targetPort": 80}]);
    let usual = json!({"selector": {"app": name}, "clusterIPs": [CLUSTER_IP], "ports": ports});
    json!({"kind": "Service", "metadata": {"namespace": "shop", "name": name, "creationTimestamp": at(0)}, "spec": usual.with(spec)})
}

fn slice(service: &str, address: &str) -> Value {
    json!({"kind": "EndpointSlice", "addressType": "IPv4", "ports": [{"name": "http", "port": 80}],
        "metadata": {"namespace": "shop", "name": service, "labels": {"kubernetes.io/service-name": service}},
        "endpoints": [{"addresses": [address], "nodeName": "n1"}]})
}

/// On n1, the pod `web` at 10.2.0.1 and the pod `api` at 10.1.0.5, with its Service.
fn world(traced: Value, more: impl IntoIterator<Item = Value>) -> World {
    let scan = json!({"sandboxes": [sandbox("web"), sandbox("api")], "proxy": {"mode": "iptables"},
        "paths": {"traced": json!({"id": ID}).with(traced)}});
    let objects = [
        pod("web", 0).with(addressed(1)),
        pod("api", 0),
        service("api", json!({})),
        slice("api", "10.1.0.5"),
        report(sockets(on("::", 80)).with(scan), &[]),
    ];
    World::of(objects.into_iter().chain(more))
}

fn leg(server: &str, target: &str, steps: Value) -> Value {
    json!({"flow": {"client": "10.2.0.1", "server": server, "protocol": "TCP"}, "target": target, "steps": steps})
}

fn to_service(target: &str) -> Value {
    json!({"legs": [leg("10.96.0.5:8080", target, json!([{"translate": {}}]))]})
}

fn plan(world: &World, target: &str, client: &str) -> Result<Plan, TraceError> {
    let question = Question { target: target.parse().unwrap(), client: client.parse().ok(), namespace: "shop".into() };
    Plan::of(&world.cluster, &question)
}

fn live(world: &World, target: &str, client: &str) -> Trace {
    let answers = Answers { id: Some(ID.into()), ..Answers::default() };
    trace(&world.cluster, &plan(world, target, client).unwrap(), &answers, at(NOW)).unwrap()
}

fn cause(trace: &Trace) -> (HopStep, &str) {
    let hop = trace.hops.iter().max_by_key(|hop| hop.state).filter(|hop| hop.state != HopState::Ok).unwrap();
    (hop.step, &hop.detail)
}

#[test]
fn a_service_is_found_by_its_name_its_address_and_its_ports_name() {
    let world = world(to_service("10.1.0.5:80"), []);
    for target in ["svc/api", "service/shop/api:http", "svc/api:8080/tcp", CLUSTER_IP] {
        for client in ["pod/web", "web", "10.2.0.1"] {
            let trace = live(&world, target, client);
            assert_eq!(
                trace.conclusion, "Service shop/api:8080 from pod shop/web is delivered to shop/api",
                "{trace:#?}"
            );
        }
    }
}

#[test]
fn a_misspelt_name_gets_the_nearest_ones() {
    let world =
        world(json!({}), [service("two", json!({"ports": [{"name": "a", "port": 1}, {"name": "b", "port": 2}]}))]);
    for (target, client, expected) in [
        ("svc/apo", "", "did you mean svc/shop/api?"),
        ("svc/other/api", "", "did you mean svc/shop/api?"),
        ("apo:80", "", "did you mean svc/shop/api?"),
        ("svc/api", "pod/wep", "did you mean pod/shop/web?"),
        ("svc/api", "node/n9", "the nodes are n1"),
        ("svc/api:https", "", "has no port https; it has 8080/TCP (http)"),
        ("svc/two", "", "name a port of Service shop/two; it has 1/TCP (a), 2/TCP (b)"),
        ("svc/api", "192.0.2.7", "a client outside the cluster cannot use it"),
        ("n1", "", "name a port of n1"),
    ] {
        let error = plan(&world, target, client).unwrap_err().to_string();
        assert!(error.contains(expected), "{target} {client}: {error}");
    }
}

#[test]
fn with_no_client_a_pod_of_each_node_is_tried_up_to_a_limit() {
    let on_node = |number: u16| {
        let name = format!("m{number:02}");
        [node(&name), pod(&name, 0).with(addressed(number + 10)).with(json!({"spec": {"nodeName": name}}))]
    };
    let world = world(json!({}), (0..20).flat_map(on_node));
    assert_eq!(requests(&world.cluster, &plan(&world, "svc/api", "").unwrap(), ID, at(NOW)).len(), 16);
    assert!(live(&world, "svc/api", "").not_checked.iter().any(|note| note.starts_with("5 further nodes")));
}

#[test]
fn kube_proxy_is_accused_only_when_no_rollout_explains_its_rules() {
    for target in ["10.96.0.5:8080", "10.2.0.1:80", "10.1.0.5:81"] {
        let stale = live(&world(to_service(target), []), "svc/api", "pod/web");
        assert_eq!((stale.verdict, cause(&stale).0), (Blocked, HopStep::Service), "{stale:#?}");
        assert!(stale.remedy.contains("Restart kube-proxy"));

        let rolling =
            live(&world(to_service(target), [pod("api", 0).with(readiness("True", NOW - 5))]), "svc/api", "pod/web");
        assert_eq!((rolling.verdict, rolling.remedy.as_str()), (Unknown, ""), "{rolling:#?}");
    }
}

#[test]
fn under_another_proxy_the_endpoints_and_their_sockets_are_still_told() {
    let program = json!({"extent": "unknown", "cause": "link", "text": "a tc filter may take it", "notJudged": true});
    let steps = json!([{"stop": program}, {"translate": {}}]);
    let to_address = leg("10.96.0.5:8080", "10.96.0.5:8080", steps.clone());
    let first = world(json!({"legs": [to_address]}), []);
    let asked = requests(&first.cluster, &plan(&first, "svc/api", "pod/web").unwrap(), ID, at(NOW));
    assert_eq!(asked["n1"].flows.last().unwrap().server.to_string(), "10.1.0.5:80");

    let legs = json!({"legs": [to_address, leg("10.1.0.5:80", "10.1.0.5:80", steps)]});
    let trace = live(&world(legs, []), "svc/api", "pod/web");
    assert_eq!(trace.verdict, Unknown);
    assert!(trace.hops.iter().any(|hop| hop.step == HopStep::Socket && hop.state == HopState::Ok), "{trace:#?}");
}

#[test]
fn the_search_path_decides_which_service_a_name_gives() {
    let searching = |search: Value, name: &str| {
        let resolver = json!({"pod": "web", "nameservers": [], "search": search, "ndots": 5});
        let trace = live(&world(to_service("10.1.0.5:80").with(json!({"resolvers": [resolver]})), []), name, "pod/web");
        (trace.target.map(|target| target.name), trace.verdict)
    };
    let (found, own, other) =
        (Some("Service shop/api".to_owned()), ["shop.svc.corp", "svc.corp"], ["pay.svc.corp", "svc.corp"]);
    assert_eq!(searching(json!(own), "api").0, found);
    assert_eq!(searching(json!(other), "API.shop.svc.corp").0, found);
    assert_eq!(searching(json!(own), "api.:8080").0, None);
    assert_eq!(searching(json!(own), "apo:8080"), (None, Blocked));
    // A company's own zone may have the name.
    assert_eq!(searching(json!(["shop.svc.corp", "svc.corp", "example.com"]), "apo:8080"), (None, Unknown));
}

#[test]
fn a_name_is_never_delivered_or_refused_by_a_search_path_that_was_not_read() {
    let world = world(to_service("10.1.0.5:80"), []);
    assert_eq!((live(&world, "api", "pod/web").verdict, live(&world, "apo:80", "pod/web").verdict), (Unknown, Unknown));
}

#[test]
fn only_packets_that_both_pods_may_send_must_fit() {
    let warnings = |pod_mtus: Value| {
        let mut traced = to_service("10.1.0.5:80");
        let sizes = json!({"podMtus": pod_mtus, "bottleneck": {"room": 1450, "mtu": 1500, "link": "eth0"}});
        traced["legs"][0] = traced["legs"][0].take().with(sizes);
        live(&world(traced, []), "svc/api", "pod/web").warnings
    };
    assert!(warnings(json!([1500, 1500]))[0].ends_with("has the MTU 1500, which leaves 1450 inside the tunnel"));
    assert!(warnings(json!([1500, 1450])).is_empty());
}
