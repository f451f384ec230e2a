use portdrift_audit::trace::{Answers, Connection, Plan, Question, TraceError, trace};
use portdrift_model::{
    Port,
    trace::{HopState, Trace, TraceVerdict::*},
};
use serde_json::json;

use crate::{
    firewalls::{DROP, blocked, web},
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

#[test]
fn nodes_that_do_not_use_the_port_do_not_decide_the_verdict_of_all() {
    let mut world = web(json!({}), json!({}));
    world.apply(NOW, node("n2"));
    world.apply(NOW, report(json!({}), &[]).with(json!({"metadata": {"name": "n2"}})));
    let question = Question { target: "8001".parse().unwrap(), client: None, namespace: "default".into() };
    let all =
        trace(&world.cluster, &Plan::of(&world.cluster, &question).unwrap(), &Answers::default(), at(NOW)).unwrap();
    assert_eq!(
        (all.verdict, all.groups.iter().map(|group| group.verdict).collect()),
        (Delivered, vec![Delivered, Blocked])
    );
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
