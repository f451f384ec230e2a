//! The rules on nodes that can be read only in part, and on Cilium's way of listing loopback hostPorts.

#![allow(clippy::unwrap_used)]

use jiff::{SignedDuration, Timestamp};
use portdrift_audit::{
    AuditResult,
    engine::{Engine, Mode, Settings},
};
use portdrift_cluster::{Cluster, object::Object};
use portdrift_model::Kind::{self, *};
use serde_json::{Value, json};

const MADE: &str = "2027-01-01T00:00:00Z";

fn patched(mut value: Value, patch: Value) -> Value {
    let Value::Object(fields) = patch else { return patch };
    for (key, field) in fields {
        value[&key] = patched(value[&key].take(), field);
    }
    value
}

/// Runs on n1 at 10.1.0.5, and declares 80/TCP.
fn web(host_network: bool, host_ip: &str) -> Value {
    let ports = json!([{"containerPort": 80, "hostPort": 80, "hostIP": host_ip}]);
    json!({"kind": "Pod", "metadata": {"name": "web", "namespace": "shop", "uid": "web", "creationTimestamp": MADE},
        "spec": {"nodeName": "n1", "hostNetwork": host_network, "containers": [{"ports": ports}]},
        "status": {"phase": "Running", "podIP": "10.1.0.5", "conditions": [{"type": "Ready", "status": "True"}]}})
}

fn port() -> Value {
    json!({"number": 80, "protocol": "TCP"})
}

fn sandbox(pod: &str) -> Value {
    json!({"id": format!("box{pod}"), "namespace": "shop", "name": pod, "uid": pod})
}

fn nginx() -> Value {
    json!({"port": port(), "address": "0.0.0.0", "state": "listening", "process": {"pid": 7, "name": "nginx"}})
}

fn rule(hint: Value, target: &str) -> Value {
    let place = json!({"priority": -100, "chain": 0, "rank": 0});
    json!({"port": port(), "address": "0.0.0.0", "target": format!("{target}:80"), "datapath": "iptables-nft",
        "origin": {"hostPort": hint}, "prerouting": place, "output": place, "location": "nat"})
}

fn own_rule() -> Value {
    rule(json!({"sandbox": "boxweb"}), "10.1.0.5")
}

/// Every source is read, but for `part` of the one called `failed`.
fn sources(failed: &str, part: Value) -> Value {
    let names =
        "sockets owners links iptables-nft iptables-legacy nftables cilium runtime cni conntrack sysctl".split(' ');
    let entry = |name| match name == failed {
        true => json!({"name": name, "state": "failed", "unreadPart": part}),
        false => json!({"name": name, "state": "ok"}),
    };
    names.map(entry).collect()
}

/// What is established after n1, which runs `pod`, has reported each of `scans` for a minute.
fn audit(pod: Value, scans: &[Value]) -> AuditResult {
    let mut now = MADE.parse::<Timestamp>().unwrap() + SignedDuration::from_hours(1);
    let mut cluster = Cluster::new(now);
    let mut engine = Engine::new(Settings::new(Mode::File, SignedDuration::from_secs(30)));
    let node = json!({"kind": "Node", "metadata": {"name": "n1", "uid": "n1", "creationTimestamp": MADE},
        "status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": "v1.34.3"}}});
    let parse = |object: &Value| Object::parse(object["kind"].as_str().unwrap().parse().unwrap(), object).unwrap();
    [node, pod].iter().for_each(|object| cluster.apply(parse(object), now));
    for scan in scans {
        let status = json!({"format": 1, "observedGeneration": 1, "sources": sources("", json!(null)),
            "links": [{"name": "eth0", "addresses": ["10.0.0.1"]}, {"name": "lo", "addresses": ["127.0.0.1"]}],
            "paths": {"pods": [{"address": "10.1.0.5", "ports": [port()], "listeners": [{"port": port(), "address": "::"}]}]},
            "ephemeral": {"range": {"first": 32_768, "last": 60_999}, "reserved": []}, "sandboxes": [sandbox("web")]});
        let status = patched(status, scan.clone());
        let report = json!({"kind": "PortReport", "metadata": {"name": "n1", "generation": 1}, "status": status});
        cluster.apply(parse(&report), now);
        for _ in 0..2 {
            engine.step(&cluster, ["n1".to_owned()].into(), Vec::new(), now);
            now += SignedDuration::from_secs(30);
        }
    }
    engine.result(&cluster, now)
}

/// The kinds that are seen, and those that are kept as not seen.
fn kinds(pod: Value, scans: &[Value]) -> [Vec<Kind>; 2] {
    let result = audit(pod, scans);
    [true, false].map(|seen| result.active().filter(|it| it.not_seen.is_none() == seen).map(|it| it.kind).collect())
}

#[test]
fn unread_sockets_hide_only_their_own_protocol_or_port() {
    for (host_network, mappings, kind) in
        [(true, json!([]), PortSquatted), (false, json!([own_rule()]), ListenerShadowed)]
    {
        let fault = json!({"listeners": [nginx()], "mappings": mappings});
        let without = |part, listeners| {
            json!({"sources": sources("sockets", part), "listeners": listeners, "mappings": mappings,
            "inspections": [{"port": port()}]})
        };
        let after = |scan| kinds(web(host_network, ""), &[fault.clone(), scan]);
        for other in [json!({"protocols": ["SCTP"]}), json!({"ports": [{"number": 81, "protocol": "TCP"}]})] {
            assert_eq!(after(without(other.clone(), json!([nginx()]))), [vec![kind], vec![]]);
            assert_eq!(
                after(without(other, json!([]))),
                [Vec::from_iter(host_network.then_some(NothingListening)), vec![]]
            );
        }
        for part in [json!({"protocols": ["TCP"]}), json!({"ports": [port()]}), json!({"later": 1}), json!(null)] {
            assert_eq!(after(without(part, json!([]))), [vec![], vec![kind]]);
        }
    }
}

#[test]
fn a_hung_sandbox_hides_no_other() {
    let scan = |part| {
        json!({"sources": sources("runtime", part), "sandboxes": [sandbox("web"), sandbox("old"), sandbox("hung")],
            "mappings": [own_rule()]})
    };
    let result = audit(web(false, ""), &[scan(json!({"sandboxes": ["boxhung"]}))]);
    let found: Vec<_> = result.active().map(|it| (it.kind, it.summary.starts_with("shop/old"))).collect();
    assert_eq!(found, [(OrphanSandbox, true)]);
    assert_eq!(result.gaps.iter().map(|gap| &*gap.source).collect::<Vec<_>>(), ["runtime"]);
    assert_eq!(kinds(web(false, ""), &[scan(json!(null))]), [[], []]);
}

#[test]
fn what_rests_on_a_hung_sandbox_is_kept_as_not_seen() {
    let hung = |id: &str| json!({"sources": sources("runtime", json!({"sandboxes": [id]}))});
    let orphan = json!({"sandboxes": [sandbox("web"), sandbox("old")], "mappings": [own_rule()]});
    assert_eq!(
        kinds(web(false, ""), &[orphan.clone(), patched(orphan, hung("boxold"))]),
        [vec![], vec![OrphanSandbox]]
    );

    // CRI-O's rule for the pod's earlier sandbox has the same UID, and only its address tells the two apart.
    let mut mappings = [rule(json!({"podUid": "web"}), "10.1.0.5"), rule(json!({"podUid": "web"}), "10.1.0.9")];
    mappings[1] = patched(mappings[1].take(), json!({"prerouting": {"rank": 1}, "output": {"rank": 1}}));
    let described = patched(sandbox("web"), json!({"addresses": ["10.1.0.5"]}));
    let scans = [
        json!({"sandboxes": [described], "mappings": mappings}),
        patched(hung("boxweb"), json!({"mappings": mappings})),
    ];
    assert_eq!(kinds(web(false, ""), &scans), [vec![], vec![LeakedMapping]]);
}

#[test]
fn an_unnamed_holder_counts_when_its_cgroup_is_the_hosts() {
    let held = |cgroup: Value| json!({"listeners": [patched(nginx(), json!({"process": null, "hostCgroup": cgroup}))]});
    let result = audit(web(true, ""), &[held(json!("/system/apid"))]);
    let found: Vec<_> = result.active().map(|it| (&*it.summary, it.process.as_deref())).collect();
    assert_eq!(found, [("shop/web cannot bind 80/TCP: a host process in the cgroup /system/apid holds it", None)]);
    assert!(result.active().all(|it| it.remedy.contains("/system/apid")));

    let shadowed = |cgroup| audit(web(false, ""), &[patched(held(cgroup), json!({"mappings": [own_rule()]}))]);
    assert_eq!(shadowed(json!("/system/apid")).active().map(|it| it.kind).collect::<Vec<_>>(), [ListenerShadowed]);
    // With no cgroup it may be the pod's own socket, and CRI-O's may only keep others off the port.
    for unknown in [audit(web(true, ""), &[held(json!(null))]), shadowed(json!("/system.slice/crio.service"))] {
        assert_eq!(unknown.active().count(), 0);
        assert_eq!(unknown.gaps.iter().map(|gap| &*gap.source).collect::<Vec<_>>(), ["owners"]);
    }
}

#[test]
fn ciliums_wildcard_stands_for_a_loopback_host_ip() {
    let daemon = patched(nginx(), json!({"address": "10.0.0.1"}));
    // An agent of release 0.1.0 says that every wildcard of Cilium's skips loopback.
    for skips in [false, true] {
        let entry = patched(own_rule(), json!({"datapath": "cilium", "skipsLoopback": skips}));
        let scan = [json!({"mappings": [entry], "listeners": [daemon]})];
        assert_eq!(kinds(web(false, "127.0.0.1"), &scan), [[], []]);
        assert_eq!(kinds(web(false, ""), &scan), [vec![ListenerShadowed], vec![]]);
    }
    assert_eq!(kinds(web(false, "127.0.0.1"), &[json!({})]), [vec![MissingMapping], vec![]]);
}
