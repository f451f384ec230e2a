//! `trace`, REACHABLE, exposure and the findings agree on whether a port works, in random arrangements of one node.

use std::collections::BTreeMap;

use fastrand::Rng;
use portdrift_model::{
    Kind, Port, PortSet, Protocol,
    ports::{Exposed, Reachable},
    trace::{HopState, HopStep, TraceVerdict},
};
use serde_json::{Value, json};

use crate::{
    firewalls::{blocked, service_rule},
    inventory::verdicts,
    pod_sockets::on,
    world::*,
};

const SEEDS: u64 = 500;
const PORT: u16 = 30_080;

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn random_block(rng: &mut Rng) -> Value {
    let extent = [
        json!({}),
        json!({}),
        json!({"extent": "some", "dependsOn": "the client's address"}),
        json!({"extent": "unknown", "dependsOn": "-m string"}),
        json!({"extent": "unknown", "dependsOn": "a tc filter on eth0", "notJudged": true}),
    ];
    let cause = [
        json!({}),
        json!({"cause": "rejected", "rule": {"afterNat": false}}),
        json!({"cause": "untracked", "rule": {"afterNat": false}}),
        json!({"cause": "forwardingOff", "rule": null}),
        json!({"cause": "link", "rule": null}),
        json!({"rule": {"owner": "networkPolicy"}}),
    ];
    let patch = pick(rng, &extent).with(pick(rng, &cause));
    if rng.u8(..3) == 0 { json!([]) } else { blocked(&[PORT], patch)["paths"]["blocked"].take() }
}

fn random_sockets(rng: &mut Rng, address: &str) -> Value {
    let listeners = pick(rng, &[on("::", 80), on("::", 80), on("127.0.0.1", 80), json!([])]);
    json!({"address": address, "ports": [tcp(80)], "listeners": listeners, "forwards": rng.u8(..8) == 0})
}

/// shop/web serves the port in one of several ways. A daemon, another pod or a rule that is not understood may have it too.
fn random_world(rng: &mut Rng) -> World {
    let mut blocks = random_block(rng);
    let (mut mappings, mut listeners, mut packs) = (Vec::new(), Vec::new(), Vec::new());
    let mut sandboxes = vec![sandbox("web")];
    let mut objects = match rng.u8(..5) {
        0 | 1 => {
            mappings.push(rule("web", PORT, "10.1.0.5", 1));
            vec![pod("web", PORT)]
        }
        2 => {
            listeners.extend(rng.bool().then(|| pod_listener("web", PORT)));
            vec![host_pod("web", PORT)]
        }
        3 => {
            mappings.push(service_rule("nodePort", "0.0.0.0", PORT));
            vec![pod("web", 0), node_port_service()]
        }
        _ => {
            let (ports, mapping) = (PortSet::new(Protocol::Tcp, &[PORT]), service_rule("nodePort", "0.0.0.0", 0));
            packs.push(json!({"ports": ports, "mappings": [mapping], "blocked": blocks}));
            blocks = json!([]);
            vec![
                pod("web", 0).with(json!({"metadata": {"labels": {"app": pick(rng, &["web", "none"])}}})),
                node_port_service(),
            ]
        }
    };
    let mut undecoded = Vec::new();
    match rng.u8(..6) {
        _ if mappings.is_empty() => {}
        0 => listeners.push(listener("nginx", PORT)),
        1 => {
            objects.push(pod("rival", PORT).with(json!({"status": {"podIP": "10.1.0.6"}})));
            sandboxes.push(sandbox("rival"));
            mappings.push(rule("rival", PORT, "10.1.0.6", 0).with(json!({"prerouting": {"priority": -110}})));
        }
        2 => undecoded.push(json!({"port": tcp(PORT), "datapath": "nftables", "detail": "a rule ends in a queue"})),
        _ => {}
    }
    // An agent says this only where the port has both a mapping and a listener.
    if blocks[0]["block"]["cause"] == "untracked" && !mappings.is_empty() && !listeners.is_empty() && rng.bool() {
        blocks[0]["block"]["cause"] = "diverted".into();
    }
    let pods = ["10.1.0.5", "10.1.0.6"].map(|address| random_sockets(rng, address));
    let scan = json!({"sandboxes": sandboxes, "mappings": mappings, "listeners": listeners, "nodePorts": packs,
        "undecoded": undecoded, "paths": {"blocked": blocks, "pods": pods}});
    World::of(objects.into_iter().chain([report(scan, &[])]))
}

#[test]
fn no_answer_contradicts_trace() {
    let mut seen = BTreeMap::<_, usize>::new();
    for seed in 0..SEEDS {
        let world = random_world(&mut Rng::with_seed(seed));
        let (trace, (exposed, reachable)) = (world.trace(PORT), verdicts(&world, PORT));
        let findings = world.findings_at(NOW);
        let on_port = findings.iter().filter(|it| it.affects.iter().any(|victim| victim.port == Some(Port::tcp(PORT))));
        let found = |kind| on_port.clone().find(|finding| finding.kind == kind);
        let cause = trace.hops.iter().find(|hop| hop.state == HopState::Broken);
        let is_stopped =
            cause.is_some_and(|hop| matches!(hop.step, HopStep::Firewall | HopStep::Route | HopStep::Link));
        let mut check = |claim: &'static str, applies: bool, holds: bool| {
            assert!(!applies || holds, "seed {seed}: {claim}\n{exposed:?} {reachable:?}\n{trace:#?}\n{findings:#?}");
            *seen.entry(claim).or_default() += usize::from(applies);
        };

        let is_delivered = trace.verdict == TraceVerdict::Delivered;
        let is_blocked = trace.verdict == TraceVerdict::Blocked;
        check("what is delivered is reachable", is_delivered, reachable == Some(Reachable::Yes));
        check("what is reachable is delivered", reachable == Some(Reachable::Yes), is_delivered);
        check("what is not reachable is blocked", reachable == Some(Reachable::No), is_blocked);
        check("what is delivered is exposed", is_delivered, exposed == Exposed::Yes);
        check("what is stopped on its way is not exposed", is_stopped, exposed == Exposed::No);

        // NOTRACK keeps the traffic from the pod, though a daemon may then take it.
        let blocked = found(Kind::PortBlocked);
        let is_diverted = blocked.is_some_and(|it| it.summary.contains("kept from NAT"))
            && world.cluster.reports["n1"].scan.as_ref().is_ok_and(|scan| !scan.listeners.is_empty());
        check("PortBlocked is blocked", blocked.is_some() && !is_diverted, is_blocked);
        check("a diverted port does not reach its pod", is_diverted, !trace.conclusion.contains("delivered to shop/"));
        let is_meant = trace.remedy.contains("on purpose");
        let is_served = trace.conclusion.contains("translated to");
        check("a mapping that is stopped is PortBlocked", is_stopped && is_served && !is_meant, blocked.is_some());

        let is_dead = found(Kind::NothingListening).is_some();
        check("NothingListening is not delivered", is_dead, !is_delivered);
        let ends_at_socket = cause.is_some_and(|hop| hop.step == HopStep::Socket);
        check("a closed socket is NothingListening", ends_at_socket, is_dead);
    }
    assert!(seen.values().all(|cases| *cases > 0), "a claim was never put to the test: {seen:#?}");
}
