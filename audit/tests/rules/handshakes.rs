//! `trace --connect`: where a handshake is made, and what its result does to the trace.

use std::net::{IpAddr, SocketAddr};

use portdrift_audit::handshake::{ClientPlace, Evidence, Plan, join};
use portdrift_model::{
    handshake::{
        Attempt, FlowAnswer, FlowEntry,
        HandshakeResult::{self, Connected, NotTried, Refused, TimedOut, Unreachable},
    },
    trace::{
        Agreement::{Agrees, Disagrees, Inconclusive, Settles},
        Connect, Trace,
        TraceVerdict::{Blocked, Delivered, Unknown},
    },
};
use serde_json::{Value, json};

use crate::world::*;

const CLIENT: &str = "192.0.2.7:4000";
const NODE_PORT: &str = "10.0.0.1:30080";
const MASQUERADED: &str = "10.0.0.1:5000";
/// Both are on n2.
const WEB: &str = "10.2.0.1:80";
const SPARE: &str = "10.2.0.2:80";

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn hop(node: &str, step: &str, state: &str) -> Value {
    json!({"node": node, "step": step, "state": state, "detail": ""})
}

/// A trace from outside to a NodePort of n1 whose pod is on n2.
fn trace_with(patch: Value) -> Trace {
    let delivered = json!({"apiVersion": "", "generatedAt": at(0), "node": "n1", "verdict": "Delivered",
        "target": {"name": "n1", "address": "10.0.0.1", "port": tcp(30080)}, "conclusion": "as traced",
        "hops": [hop("n1", "address", "ok"), hop("n2", "socket", "ok")], "remedy": "", "notChecked": []});
    serde_json::from_value(delivered.with(patch)).unwrap()
}

fn stopped_at(step: &str, verdict: &str) -> Value {
    let state = if verdict == "Blocked" { "broken" } else { "unknown" };
    json!({"verdict": verdict, "hops": [hop("n1", "address", "ok"), hop("n2", step, state)], "remedy": "fix"})
}

fn endpoints(web: &str, spare: &str) -> Value {
    let endpoint =
        |name, address, verdict| json!({"name": name, "address": address, "verdict": verdict, "cause": name});
    json!({"endpoints": [endpoint("shop/web", WEB, web), endpoint("shop/spare", SPARE, spare)]})
}

fn sent(server: &str, has_reply: bool) -> FlowAnswer {
    let entry = FlowEntry { client: address(MASQUERADED), server: address(server), has_reply };
    FlowAnswer { entry: Some(entry), ..FlowAnswer::default() }
}

fn nothing() -> FlowAnswer {
    FlowAnswer::default()
}

fn evidence(trace: &Trace, result: HandshakeResult) -> (World, Evidence) {
    let n2 = node("n2").with(json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.2"}]}}));
    let on_n2 = |name, number| pod(name, 0).with(addressed(number)).with(json!({"spec": {"nodeName": "n2"}}));
    let world = World::of([n2, on_n2("web", 1), on_n2("spare", 2)]);
    let attempt = Attempt { result, source: Some(address(CLIENT)), error: None };
    let evidence = Evidence::new(&world.cluster, trace, Plan::of(trace, true, |_| false).unwrap(), attempt);
    (world, evidence)
}

/// The nodes give `answers` in turn. Any further node cannot be asked.
fn joined(patch: Value, result: HandshakeResult, answers: &[FlowAnswer]) -> (Trace, Connect) {
    let mut trace = trace_with(patch);
    let (world, mut evidence) = evidence(&trace, result);
    let mut answers = answers.iter().cloned();
    while evidence.next_lookup().is_some() {
        evidence.add(&world.cluster, answers.next().ok_or("no rights".to_owned()));
    }
    let connect = join(&mut trace, &evidence);
    (trace, connect)
}

fn lost(patch: Value, result: HandshakeResult, answers: &[FlowAnswer]) -> String {
    let (trace, connect) = joined(patch, result, answers);
    assert_eq!(trace.verdict, Blocked);
    connect.lost_between.unwrap().join(" > ")
}

#[test]
fn the_handshake_is_made_where_the_client_is() {
    let own = |address: IpAddr| address.is_loopback() || address == IpAddr::from([192, 0, 2, 7]);
    let place = |patch, has_cluster| Plan::of(&trace_with(patch), has_cluster, own).map(|plan| plan.place.to_string());
    let from_pod = json!({"client": {"pod": {"namespace": "shop", "name": "web"}, "node": "n2"}});
    let to_loopback = json!({"target": {"address": "127.0.0.1"}});
    assert_eq!(place(json!({}), true).unwrap(), "this machine");
    assert_eq!(place(json!({"client": {"address": "192.0.2.7"}}), true).unwrap(), "this machine");
    assert_eq!(place(from_pod, true).unwrap(), "pod shop/web");
    assert_eq!(place(json!({"client": {"node": "n2"}}), true).unwrap(), "a process on n2");
    assert_eq!(place(to_loopback.clone(), true).unwrap(), "a process on n1");
    assert_eq!(place(to_loopback, false).unwrap(), "this machine");
    for (patch, reason) in [
        (json!({"client": {"address": "192.0.2.8"}}), "not an address of this machine"),
        (json!({"target": {"address": "192.0.2.7"}}), "would not take the way of a client from outside"),
        (json!({"target": {"port": {"protocol": "UDP"}}}), "only TCP"),
        (json!({"target": null}), "before the client has an address"),
    ] {
        assert!(place(patch, true).unwrap_err().contains(reason), "{reason}");
    }
    let named = Plan::of(&trace_with(json!({"client": {"address": "192.0.2.7"}})), true, own).unwrap();
    assert_eq!((named.place, named.source), (ClientPlace::Workstation, Some(address(CLIENT).ip())));
}

#[test]
fn the_next_node_is_asked_for_the_translated_addresses() {
    let (world, mut evidence) = evidence(&trace_with(json!({})), TimedOut);
    let mut asked = Vec::new();
    while let Some(lookup) = evidence.next_lookup() {
        asked.push(format!("{} {} {}", lookup.node, lookup.client, lookup.server));
        evidence.add(&world.cluster, Ok(sent(WEB, false)));
    }
    assert_eq!(asked, [format!("n1 {CLIENT} {NODE_PORT}"), format!("n2 {MASQUERADED} {WEB}")]);
}

#[test]
fn the_real_result_is_the_verdict_unless_the_trace_foresaw_it() {
    for (traced, result, agreement, verdict) in [
        (json!({}), Connected, Agrees, Delivered),
        (json!({}), TimedOut, Disagrees, Blocked),
        (json!({}), Refused, Disagrees, Blocked),
        (stopped_at("firewall", "Blocked"), TimedOut, Agrees, Blocked),
        (stopped_at("firewall", "Blocked"), Connected, Disagrees, Delivered),
        (stopped_at("link", "Unknown"), Connected, Settles, Delivered),
        (stopped_at("link", "Unknown"), Unreachable, Settles, Blocked),
    ] {
        let before = trace_with(traced.clone());
        let (trace, connect) = joined(traced, result, &[]);
        assert_eq!(
            (connect.agreement, trace.verdict, connect.traced_verdict),
            (Some(agreement), verdict, before.verdict)
        );
        assert_eq!(trace == before, agreement == Agrees, "{trace:?}");
        assert_eq!(trace.remedy.is_empty(), verdict == Delivered);
    }
    let (trace, connect) = joined(json!({}), NotTried, &[]);
    assert_eq!((trace, connect.agreement), (trace_with(json!({})), None));
}

#[test]
fn the_nodes_records_show_where_the_packet_was_lost() {
    let lost = |answers: &[FlowAnswer]| lost(json!({}), TimedOut, answers);
    assert_eq!(lost(&[nothing()]), "this machine > n1");
    assert_eq!(lost(&[sent(WEB, false), nothing()]), "n1 > n2");
    assert_eq!(lost(&[sent(WEB, false), sent(WEB, false)]), "n2 > pod shop/web");
    assert_eq!(lost(&[sent(WEB, false), sent(WEB, true)]), "n2 > n1");
    assert_eq!(lost(&[sent(WEB, true), sent(WEB, true)]), "n1 > this machine");
    assert_eq!(lost(&[sent("198.51.100.1:443", false)]), "n1 > 198.51.100.1:443");
}

#[test]
fn without_records_the_unread_stretches_are_named() {
    let last_hop = |answers: &[FlowAnswer]| joined(json!({}), TimedOut, answers).0.hops.pop().unwrap().detail;
    assert!(last_hop(&[]).contains("not read: from this machine to n1, from n1 to n2, from n2 to "));
    assert!(last_hop(&[sent(WEB, false)]).ends_with("not read: from n1 to n2, from n2 to pod shop/web"));
    assert!(!last_hop(&[sent(WEB, false), sent(WEB, false)]).contains("not read"));
}

#[test]
fn a_missing_record_is_no_proof_where_it_has_another_explanation() {
    let (not_on_n2, anywhere) = ([sent(WEB, false), nothing()], format!("this machine > {NODE_PORT}"));
    assert_eq!(lost(json!({}), Refused, &[nothing()]), anywhere);
    assert_eq!(lost(json!({}), TimedOut, &[FlowAnswer { has_other_unfinished: true, ..nothing() }]), anywhere);
    assert_eq!(lost(json!({}), TimedOut, &[FlowAnswer { unread: Some("unused".into()), ..nothing() }]), anywhere);
    assert_eq!(lost(stopped_at("link", "Unknown"), TimedOut, &not_on_n2), "n1 > pod shop/web");
    assert_eq!(lost(stopped_at("tunnel", "Unknown"), TimedOut, &not_on_n2), "n1 > n2");
    let balancer = json!({"target": {"address": "203.0.113.5"}});
    assert_eq!(lost(balancer, TimedOut, &[nothing()]), "this machine > 203.0.113.5:30080");
}

#[test]
fn a_closed_socket_does_not_explain_a_packet_that_never_came() {
    let lost = |step, result| joined(stopped_at(step, "Blocked"), result, &[nothing()]).1.lost_between;
    assert_eq!(lost("socket", TimedOut), Some(["this machine".into(), "n1".into()]));
    assert_eq!((lost("socket", Refused), lost("firewall", TimedOut)), (None, None));
}

#[test]
fn a_good_handshake_proves_only_its_own_endpoint() {
    let outcome = |verdict, web, spare, answers: &[FlowAnswer]| {
        let (trace, connect) = joined(stopped_at("socket", verdict).with(endpoints(web, spare)), Connected, answers);
        assert!(connect.details.iter().any(|sentence| sentence.contains("one of 2 endpoints")));
        (connect.agreement.unwrap(), trace.verdict)
    };
    let to_web = [sent(WEB, true)];
    assert_eq!(outcome("Blocked", "Delivered", "Blocked", &to_web), (Agrees, Blocked));
    assert_eq!(outcome("Blocked", "Delivered", "Blocked", &[]), (Agrees, Blocked));
    assert_eq!(outcome("Blocked", "Blocked", "Delivered", &to_web), (Disagrees, Delivered));
    assert_eq!(outcome("Blocked", "Blocked", "Blocked", &to_web), (Disagrees, Blocked));
    assert_eq!(outcome("Blocked", "Blocked", "Blocked", &[]), (Disagrees, Unknown));
    assert_eq!(outcome("Unknown", "Unknown", "Unknown", &to_web), (Settles, Unknown));
    assert_eq!(outcome("Unknown", "Unknown", "Delivered", &to_web), (Settles, Delivered));
}

#[test]
fn a_failure_at_a_healthy_endpoint_is_not_blamed_on_a_dead_one() {
    let one_dead = || stopped_at("socket", "Blocked").with(endpoints("Delivered", "Blocked"));
    assert_eq!(joined(one_dead(), TimedOut, &[sent(SPARE, false)]).1.agreement, Some(Agrees));
    let (trace, connect) = joined(one_dead(), TimedOut, &[sent(WEB, false)]);
    assert_eq!(connect.agreement, Some(Disagrees));
    assert!(trace.endpoints.iter().all(|endpoint| endpoint.verdict == Blocked));
}

#[test]
fn a_good_handshake_says_nothing_of_dns() {
    let verdict = |dns, firewall| {
        let hops = [hop("n1", "dns", dns), hop("n1", "firewall", firewall)];
        let traced = if firewall == "broken" { Blocked } else { Unknown };
        let (trace, connect) = joined(json!({"verdict": traced, "hops": hops}), Connected, &[]);
        (connect.agreement.unwrap(), trace.verdict)
    };
    assert_eq!(verdict("unknown", "ok"), (Agrees, Unknown));
    assert_eq!(verdict("unknown", "broken"), (Disagrees, Unknown));
    assert_eq!(verdict("ok", "broken"), (Disagrees, Delivered));
}

#[test]
fn a_good_handshake_says_nothing_of_other_nodes() {
    let outcome = |blocked: &[&str]| {
        let group = |nodes, verdict| json!({"nodes": nodes, "verdict": verdict, "conclusion": ""});
        let groups = json!({"groups": [group(blocked, "Blocked"), group(&["n3"], "Delivered")]});
        let (trace, connect) = joined(stopped_at("firewall", "Blocked").with(groups), Connected, &[]);
        assert!(connect.details.iter().any(|sentence| sentence.contains("whose hops are given")));
        (trace.verdict, trace.groups.into_iter().map(|group| group.nodes.join("+")).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(outcome(&["n1", "n2"]), (Blocked, "n2 n1 n3".into()));
    assert_eq!(outcome(&["n1"]), (Delivered, "n1 n3".into()));
}

#[test]
fn a_load_balancer_may_answer_by_itself() {
    let outcome = |answers: &[FlowAnswer]| {
        let balancer = stopped_at("firewall", "Blocked").with(json!({"target": {"address": "203.0.113.5"}}));
        let (trace, connect) = joined(balancer, Connected, answers);
        (connect.agreement.unwrap(), trace.verdict)
    };
    assert_eq!(outcome(&[nothing()]), (Inconclusive, Blocked));
    assert_eq!(outcome(&[sent(WEB, true)]), (Disagrees, Delivered));
}

#[test]
fn a_load_balancers_address_is_settled_by_whichever_node_it_leads_to() {
    let outcome = |step, answers: &[FlowAnswer]| {
        let groups = [json!({"nodes": ["n1", "n2"], "verdict": "Unknown", "conclusion": ""})];
        let balancer = json!({"target": {"address": "203.0.113.5"}, "groups": groups});
        let traced = stopped_at(step, "Unknown").with(balancer).with(endpoints("Delivered", "Delivered"));
        let (trace, connect) = joined(traced, Connected, answers);
        (connect.agreement.unwrap(), trace.verdict)
    };
    assert_eq!(outcome("address", &[nothing(), sent(WEB, true)]), (Settles, Delivered));
    assert_eq!(outcome("address", &[nothing(), nothing()]), (Inconclusive, Unknown));
    assert_eq!(outcome("link", &[nothing(), sent(WEB, true)]), (Settles, Unknown));
}

#[test]
fn a_nodes_external_address_is_connected_to_and_its_internal_one_is_looked_up() {
    let addresses =
        json!([{"type": "InternalIP", "address": "10.0.0.1"}, {"type": "ExternalIP", "address": "203.0.113.1"}]);
    let world = World::of([node("n1").with(json!({"status": {"addresses": addresses}}))]);
    let tried = |typed: &str| {
        let mut trace = trace_with(json!({}));
        let mut plan = Plan::of(&trace, true, |_| false).unwrap();
        plan.keep_external_address(&world.cluster, typed.parse().unwrap());
        let attempt = Attempt { result: TimedOut, source: Some(address(CLIENT)), error: None };
        let evidence = Evidence::new(&world.cluster, &trace, plan.clone(), attempt);
        assert_eq!(evidence.next_lookup().unwrap().server, address(NODE_PORT));
        let suggests_external = join(&mut trace, &evidence).details.concat().contains("external address 203.0.113.1");
        (plan.target.to_string(), suggests_external)
    };
    assert_eq!(tried("203.0.113.1"), ("203.0.113.1:30080".into(), false));
    assert_eq!(tried("10.0.0.1"), (NODE_PORT.into(), true));
}
