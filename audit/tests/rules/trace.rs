use portdrift_audit::trace::{Answers, Connection, Plan, Question, TraceError, trace};
use portdrift_model::{
    Kind, Port, PortSet, Protocol,
    trace::{HopState, Trace, TraceVerdict::*},
};
use serde_json::{Value, json};

use crate::{
    firewalls::{DROP, blocked, service_rule, web},
    pod_sockets::{node_port, on, sockets},
    world::*,
};

/// Such as `address nat route !firewall`.
fn steps(trace: &Trace) -> String {
    let mark = |state| match state {
        HopState::Ok => "",
        HopState::Unknown => "?",
        HopState::Broken => "!",
    };
    trace.hops.iter().map(|hop| format!("{}{}", mark(hop.state), hop.step)).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_hops_stand_in_the_packets_order_and_end_at_the_cause() {
    let block = |patch| blocked(&[8001], patch);
    for (scan, verdict, expected) in [
        (json!({}), Delivered, "address nat route firewall socket"),
        (block(json!({})), Blocked, "address nat route !firewall"),
        (block(json!({"rule": {"afterNat": false}})), Blocked, "address !firewall"),
        (block(json!({"cause": "untracked"})), Blocked, "address !nat"),
        (block(json!({"cause": "forwardingOff", "rule": null})), Blocked, "address nat !route"),
        (block(json!({"extent": "some"})), Unknown, "address nat route ?firewall socket"),
        (block(json!({"extent": "some"})).with(sockets(json!([]))), Blocked, "address nat route ?firewall !socket"),
        (sockets(on("127.0.0.1", 80)), Blocked, "address nat route firewall !socket"),
        (json!({"mappings": []}), Blocked, "address !nat"),
        (json!({"paths": {"unread": "it cannot be read"}}), Unknown, "address nat ?route ?firewall ?socket"),
    ] {
        let trace = web(json!({}), scan).trace(8001);
        assert_eq!((trace.verdict, steps(&trace).as_str()), (verdict, expected), "{trace:#?}");
    }
    let trace = web(json!({}), block(json!({}))).trace(8001);
    assert_eq!(trace.conclusion, "n1:8001 is dropped by a firewall rule after it is translated to shop/web");
    assert_eq!(trace.hops[3].detail, DROP);
}

#[test]
fn stored_reports_show_a_socket_on_another_node_and_not_the_way_there() {
    let mut mapping = rule("", 30_080, "", 0).with(json!({"target": null}));
    mapping["origin"] = json!({"nodePort": {"service": "shop/web"}});
    let world = |address| {
        let there = report(sockets(on(address, 80)).with(json!({"sandboxes": [sandbox("web")]})), &[]);
        let objects =
            [pod("web", 0).with(json!({"spec": {"nodeName": "n2"}})), there.with(json!({"metadata": {"name": "n2"}}))];
        World::of(objects.into_iter().chain([
            node("n2"),
            node_port(json!(80)),
            report(json!({"mappings": [mapping]}), &[]),
        ]))
    };
    let trace = world("::").trace(30_080);
    assert_eq!((trace.verdict, steps(&trace).as_str()), (Unknown, "address nat service route firewall ?route socket"));
    assert!(trace.not_checked.iter().any(|note| note.contains("between nodes")));
    assert_eq!(steps(&world("127.0.0.1").trace(30_080)), "address nat service route firewall ?route !socket");
}

#[test]
fn a_node_port_with_no_rule_in_sight_is_unknown() {
    assert_eq!(steps(&World::of([node_port(json!(80)), report(json!({}), &[])]).trace(30_080)), "address nat ?service");
}

#[test]
fn an_agent_that_does_not_answer_proves_nothing() {
    let world = web(json!({}), json!({}));
    let connection = Connection::to(&world.cluster, "10.0.0.1", Port::tcp(8001), None).unwrap();
    let answers = Answers { id: Some("a".into()), failures: [("n1".into(), "no answer".into())].into() };
    assert_eq!(trace(&world.cluster, &connection.into(), &answers, at(NOW)).unwrap().verdict, Unknown);
}

fn plan(world: &World, target: &str, client: Option<&str>) -> Result<Plan, TraceError> {
    let (target, client) = (target.parse().unwrap(), client.map(|it| it.parse().unwrap()));
    Plan::of(&world.cluster, &Question { target, client, namespace: "default".into() })
}

fn stored(world: &World, target: &str) -> Trace {
    trace(&world.cluster, &plan(world, target, None).unwrap(), &Answers::default(), at(NOW)).unwrap()
}

fn groups(trace: &Trace) -> Vec<String> {
    trace.groups.iter().map(|group| format!("{} {}", group.verdict, group.nodes.join(" "))).collect()
}

fn add_n2(world: &mut World, scan: Value) {
    world.apply(NOW, node("n2"));
    world.apply(NOW, report(scan, &[]).with(json!({"metadata": {"name": "n2"}})));
}

#[test]
fn a_node_that_does_not_use_the_port_is_not_called_blocked() {
    let mut world = web(json!({}), json!({}));
    add_n2(&mut world, json!({}));
    let all = stored(&world, "8001");
    assert_eq!((all.verdict, groups(&all)), (Delivered, vec!["Delivered n1".to_owned()]));
    assert!(all.not_checked.iter().any(|note| note.starts_with("n2, where no pod")), "{all:#?}");

    assert_eq!(groups(&stored(&world, "9999")), ["Blocked n1 n2"]);
    world.apply(NOW, pod("late", 8001).with(addressed(1)).with(json!({"spec": {"nodeName": "n2"}})));
    assert_eq!(groups(&stored(&world, "8001")), ["Blocked n2", "Delivered n1"]);
}

fn local_service() -> Value {
    node_port_service().with(json!({"spec": {"externalTrafficPolicy": "Local"}}))
}

#[test]
fn a_healthy_local_service_is_delivered_where_its_pods_are() {
    let mapping = |port| service_rule("nodePort", "0.0.0.0", port);
    let refusal = blocked(&[30_080], json!({"cause": "noLocalEndpoint", "rule": {"owner": "kubeProxy"}}));
    let packed = json!({"nodePorts": [{"ports": PortSet::new(Protocol::Tcp, &[30_080]), "mappings": [mapping(0)],
        "blocked": refusal["paths"]["blocked"]}]});
    for without_pod in [refusal.with(json!({"mappings": [mapping(30_080)]})), packed] {
        let all = |listening_on| {
            let scan = json!({"sandboxes": [sandbox("web")], "mappings": [mapping(30_080)]});
            let slice = slice_of(json!([endpoint(5).with(json!({"nodeName": "n1"}))]));
            let with_pod = report(scan.with(sockets(on(listening_on, 80))), &[]);
            let mut world = World::of([local_service(), slice, pod("web", 0), with_pod]);
            add_n2(&mut world, without_pod.clone());
            assert_eq!(stored(&world, "n2:30080").verdict, Blocked);
            groups(&stored(&world, "30080"))
        };
        assert_eq!((all("::"), all("127.0.0.1")), (vec!["Delivered n1".to_owned()], vec!["Blocked n1".to_owned()]));
    }
}

#[test]
fn under_ipvs_a_local_node_port_loses_its_replies_on_a_node_without_its_pod() {
    let verdict = |node: Value, service: Value, pod_node: &str| {
        let mapping = service_rule("nodePort", "10.0.0.1", 30_080).with(json!({"datapath": "ipvs"}));
        let mut scan = json!({"mappings": [mapping]}).with(proxy_sending("ipvs", Some(&[5])));
        if pod_node == "n1" {
            scan = scan.with(sockets(on("::", 80))).with(json!({"sandboxes": [sandbox("web")]}));
        }
        let slice = slice_of(json!([endpoint(5).with(json!({"nodeName": pod_node}))]));
        let pod = pod("web", 0).with(json!({"spec": {"nodeName": pod_node}}));
        let trace = World::of([node, crate::world::node("n2"), service, slice, pod, report(scan, &[])]).trace(30_080);
        (trace.verdict, trace.conclusion.contains("the replies are lost"))
    };
    let flannel = json!({"metadata": {"annotations": {"flannel.alpha.coreos.com/backend-type": "vxlan"}}});
    assert_eq!(verdict(node("n1"), local_service(), "n2"), (Blocked, true));
    assert_eq!(verdict(node("n1"), local_service(), "n1"), (Delivered, false));
    assert_eq!(verdict(node("n1"), node_port_service(), "n2"), (Unknown, false));
    assert_eq!(verdict(node("n1").with(flannel), local_service(), "n2"), (Unknown, false));
}

#[test]
fn kube_proxy_is_not_accused_just_after_a_rollout() {
    let traced = |slice_written: i64| {
        let flow = json!({"server": "10.0.0.1:30080", "protocol": "TCP"});
        let leg = json!({"flow": flow, "target": "10.1.0.5:80", "steps": [{"translate": {}}, {"filter": {}}]});
        let scan = json!({"sandboxes": [sandbox("web")], "mappings": [service_rule("nodePort", "0.0.0.0", 30_080)],
            "paths": {"traced": {"id": "now", "legs": [leg], "pods": sockets(on("::", 80))["paths"]["pods"]}}});
        // The rules still lack the rollout's last pod.
        let scan = scan.with(proxy_sending("iptables", Some(&[5])));
        let written = json!({"metadata": {"managedFields": [{"time": at(slice_written)}]}});
        let slice = slice_of(json!([endpoint(5), endpoint(6)])).with(written);
        let world = World::of([node_port_service(), slice, pod("web", 0), report(scan, &[])]);
        let answers = Answers { id: Some("now".into()), ..Answers::default() };
        trace(&world.cluster, &plan(&world, "n1:30080", None).unwrap(), &answers, at(NOW)).unwrap()
    };
    assert_eq!(traced(NOW - 1).verdict, Delivered, "{:#?}", traced(NOW - 1));
    assert!(traced(NOW - 60).conclusion.contains("kube-proxy has not followed the API"));
}

#[test]
fn an_ipv6_client_of_an_ipv4_node_is_told_so() {
    let world = |addresses: Value| {
        let links =
            json!([{"name": "eth0", "addresses": addresses}, {"name": "lo", "addresses": ["127.0.0.1", "::1"]}]);
        web(json!({}), json!({"links": links}))
    };
    let error = plan(&world(json!(["10.0.0.1"])), "n1:8001", Some("2001:db8::7")).err().unwrap();
    assert!(matches!(error, TraceError::OtherFamily { .. }) && error.to_string().contains("IPv6"), "{error}");
    assert!(plan(&world(json!(["10.0.0.1", "fd00::1"])), "n1:8001", Some("2001:db8::7")).is_ok());
}

#[test]
fn whoever_loses_the_port_is_named() {
    let shadowing = web(json!({}), json!({"listeners": [listener("nginx", 8001)]}));
    let mut twice = web(json!({}), json!({}));
    let mappings = [rule("web", 8001, "10.1.0.5", 0), rule("rival", 8001, "10.1.0.6", 1)];
    twice.apply(NOW, pod("rival", 8001).with(json!({"status": {"podIP": "10.1.0.6"}})));
    twice.apply(NOW, report(json!({"sandboxes": [sandbox("web"), sandbox("rival")], "mappings": mappings}), &[]));
    for (world, loser) in [(&shadowing, "nginx"), (&twice, "shop/rival")] {
        let trace = world.trace(8001);
        assert!(trace.verdict == Delivered && trace.warnings.concat().contains(loser), "{trace:#?}");
    }
    assert_eq!(shadowing.trace(8002).warnings, [""; 0]);
}

#[test]
fn a_listener_that_notrack_gives_the_port_to_is_the_receiver_and_the_pod_the_loser() {
    let world = |cause| {
        let scan = json!({"listeners": [listener("dnsmasq", 8001).with(json!({"address": "10.0.0.1"}))]});
        web(json!({}), scan.with(blocked(&[8001], json!({"cause": cause, "rule": {"afterNat": false}}))))
    };
    let trace = world("diverted").trace(8001);
    assert!(trace.conclusion.contains("is delivered to dnsmasq"), "{trace:#?}");
    assert!(trace.warnings.concat().contains("(the hostPort of shop/web) are kept from NAT"), "{trace:#?}");
    assert_eq!(world("diverted").kinds(), [Kind::PortBlocked]);
    assert_eq!(world("untracked").trace(8001).verdict, Unknown, "the way to the listener was not shown to be open");
}

#[test]
fn a_host_port_on_another_address_is_named() {
    let port = json!({"containerPort": 80, "hostPort": 8001, "hostIP": "192.168.0.1"});
    let mapping = rule("web", 8001, "10.1.0.5", 0).with(json!({"address": "192.168.0.1"}));
    let scan = json!({"mappings": [mapping], "links": [{"name": "eth0", "addresses": ["10.0.0.1", "192.168.0.1"]}]});
    let world = web(json!({"spec": {"containers": [{"ports": [port]}]}}), scan);
    let trace = stored(&world, "10.0.0.1:8001");
    assert!(trace.conclusion.ends_with("of shop/web is served on its hostIP 192.168.0.1, and not on 10.0.0.1"));
    assert_eq!((trace.verdict, stored(&world, "192.168.0.1:8001").verdict), (Blocked, Delivered));
    assert!(stored(&world, "10.0.0.1:8002").conclusion.contains("nothing listens"));
}

#[test]
fn a_wrong_node_or_family_is_an_error() {
    let world = web(json!({}), json!({}));
    let to = |host, client: Option<&str>| {
        Connection::to(&world.cluster, host, Port::tcp(80), client.map(|it| it.parse().unwrap()))
    };
    assert!(matches!(to("n9", None), Err(TraceError::NoSuchNode { .. })));
    assert!(matches!(to("n1", Some("fd00::1")), Err(TraceError::OtherFamily { .. })));
}

#[test]
fn a_report_says_nothing_of_a_client_that_is_a_pod() {
    let world = web(json!({}), blocked(&[8001], json!({})));
    let verdict = |client: &str| {
        let connection = Connection::to(&world.cluster, "n1", Port::tcp(8001), client.parse().ok()).unwrap();
        trace(&world.cluster, &connection.into(), &Answers::default(), at(NOW)).unwrap().verdict
    };
    assert_eq!((verdict("10.1.0.5"), verdict("192.0.2.7")), (Unknown, Blocked));
}
