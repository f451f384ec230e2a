//! A node that runs out of addresses or of room for connections, or on which no sandbox starts.

use portdrift_cluster::EventSubject;
use portdrift_model::{
    Confidence, Finding,
    Kind::*,
    Severity::*,
    drift::Topic,
    trace::{HopStep, TraceVerdict},
};
use serde_json::{Value, json};

use crate::world::*;

const NO_ADDRESS: &str = "failed to allocate for range 0: no IP addresses available in range set: 10.1.0.1-10.1.0.254";
const OLD_RANGE: &str = r#"failed to set bridge addr: "cni0" already has an IP address different from 10.1.0.1/24"#;

fn leaking(leaked: u32, size: Option<u32>) -> Value {
    let pool = json!({"size": size, "leaked": leaked, "examples": ["10.1.0.2"]});
    let runtime = json!({"name": "containerd", "version": "2", "socket": "/run/containerd/containerd.sock"});
    let leaks = json!({"directory": "/var/lib/cni/networks/pods", "newest": at(0), "pools": [pool]});
    report(json!({"runtime": runtime, "leakedLeases": leaks}), &[])
}

/// Each of `events` is the last one of its pod.
fn with_events(objects: impl IntoIterator<Item = Value>, events: &[Value]) -> World {
    let mut world = World::of(objects);
    for event in events {
        let pod = world.cluster.pods.all().find(|pod| *pod.name == event["involvedObject"]["name"]).unwrap();
        let subject = EventSubject::of(pod);
        world.cluster.set_sandbox_attempt(&subject, last_attempt(std::slice::from_ref(event)), at(NOW));
    }
    world
}

fn victims(finding: &Finding) -> Vec<&str> {
    finding.affects.iter().filter_map(|victim| Some(victim.pod.as_ref()?.name.as_str())).collect()
}

#[test]
fn leaked_leases_are_as_severe_as_their_harm() {
    let severity = |leaked| World::of([leaking(leaked, Some(253))]).only(LeakedAddress).severity;
    assert_eq!([143, 144, 253].map(severity), [Info, Warning, Warning]);
    let starved = World::of([leaking(253, Some(253)), starting("a", 0), starting("b", 0)]).only(LeakedAddress);
    assert_eq!((starved.severity, victims(&starved)), (Critical, vec!["a", "b"]));
    assert_eq!(World::of([leaking(252, Some(253)), starting("a", 0)]).only(LeakedAddress).severity, Warning);
}

#[test]
fn a_pool_that_the_configuration_does_not_name_is_the_nodes_pod_range() {
    let severity = |range| {
        let node = node("n1").with(json!({"spec": {"podCIDRs": [range]}}));
        World::of([node, leaking(200, None)]).only(LeakedAddress).severity
    };
    assert_eq!(["10.1.0.0/24", "10.7.0.0/24"].map(severity), [Warning, Info]);
}

#[test]
fn a_pod_that_gets_no_address_has_one_finding_whether_or_not_leases_have_leaked() {
    let with = |report| {
        let events = [sandbox_failure("web", "bridge", NO_ADDRESS, NOW), event("slow", "FailedMount", "", NOW)];
        with_events([report, starting("web", 0), starting("slow", 0)], &events)
    };
    let leak = with(leaking(250, Some(253))).only(LeakedAddress);
    assert_eq!((leak.severity, victims(&leak)), (Critical, vec!["web"]));
    assert!(leak.evidence.iter().any(|evidence| evidence.detail.ends_with(NO_ADDRESS)));
    let small_range = with(report(json!({}), &[])).only(PodNetworkBroken);
    assert!(small_range.summary.ends_with(NO_ADDRESS) && small_range.remedy.contains("a larger pod range"));
}

#[test]
fn a_bridge_with_an_old_range_is_one_finding_that_quotes_the_error() {
    let links = json!([{"name": "eth0", "addresses": ["10.0.0.1"]}, {"name": "cni0", "addresses": ["10.7.0.1"]}]);
    let objects = [report(json!({"links": links}), &[]), starting("a", 0), starting("b", 0)];
    let finding = with_events(objects, &[sandbox_failure("a", "bridge", OLD_RANGE, NOW)]).only(PodNetworkBroken);
    assert!(finding.summary.ends_with(OLD_RANGE) && !finding.summary.contains("23c2fc9e"), "{}", finding.summary);
    assert!(finding.remedy.contains("  ip address flush dev cni0 to 10.7.0.1\n"), "{}", finding.remedy);
    assert_eq!(victims(&finding), ["a", "b"]);
}

#[test]
fn a_sandbox_that_fails_for_its_own_pod_is_not_the_nodes_fault() {
    let of_runtime = |pod| event(pod, "FailedCreatePodSandBox", "rpc error: desc = failed to pull image pause", NOW);
    let pods = || [report(json!({}), &[]), starting("a", 0), starting("b", 0)];
    assert_eq!(with_events(pods(), &[of_runtime("a")]).kinds(), []);
    let shared = with_events(pods(), &[of_runtime("a"), of_runtime("b")]).only(PodNetworkBroken);
    assert_eq!(shared.confidence, Confidence::Suspected);
    let bad_sysctl =
        "rpc error: desc = runc create failed: write /proc/sys/net/ipv4/ip_local_port_range: invalid argument";
    assert_eq!(
        with_events(pods(), &["a", "b"].map(|pod| event(pod, "FailedCreatePodSandBox", bad_sysctl, NOW))).kinds(),
        []
    );
    let of_multus = sandbox_failure("a", "multus", "cannot find a network-attachment-definition (macvlan)", NOW);
    assert_eq!(with_events(pods(), &[of_multus]).kinds(), []);

    let beside_pod_of = |second| {
        let other = pod("other", 0).with(json!({"metadata": {"creationTimestamp": at(second)}}));
        let stuck = starting("a", 0).with(json!({"metadata": {"creationTimestamp": at(100)}}));
        let objects = [report(json!({"sandboxes": [sandbox("other")]}), &[]), other, stuck];
        with_events(objects, &[sandbox_failure("a", "calico", "connection refused", NOW)])
    };
    beside_pod_of(50).only(PodNetworkBroken);
    assert_eq!(beside_pod_of(150).kinds(), [], "a later pod has started");
}

#[test]
fn a_node_that_has_just_become_ready_has_time_to_start_its_network_plugin() {
    let ready_for = |seconds: i64| {
        let objects = [node("n1").with(readiness("True", NOW - seconds)), starting("a", 0)];
        with_events(objects, &[sandbox_failure("a", "flannel", "open /run/flannel/subnet.env", NOW)]).kinds()
    };
    assert_eq!((ready_for(45), ready_for(60)), (vec![], vec![PodNetworkBroken]));
}

#[test]
fn the_configuration_that_a_plugin_appends_to_its_error_is_not_quoted() {
    let error = r#"no route to host, config {\"token\": \"secret\"}"#;
    let finding = with_events([starting("a", 0)], &[sandbox_failure("a", "multus", error, NOW)]).only(PodNetworkBroken);
    assert!(finding.summary.contains("no route to host") && !json!(finding).to_string().contains("secret"));
}

fn serving_with(scan: Value) -> World {
    let healthy = json!({"sandboxes": [sandbox("web")], "mappings": [rule("web", 9000, "10.1.0.5", 0)]});
    World::of([pod("web", 9000), report(healthy.with(scan), &[])])
}

#[test]
fn a_conntrack_table_warns_before_it_drops_and_a_full_one_is_never_delivered() {
    for (level, severity, verdict) in [
        ("nearlyFull", Warning, TraceVerdict::Delivered),
        ("full", Warning, TraceVerdict::Unknown),
        ("dropping", Critical, TraceVerdict::Blocked),
    ] {
        let world = serving_with(json!({"conntrackPressure": {"level": level, "limit": 131_072}}));
        let (finding, trace) = (world.only(ConntrackFull), world.trace(9000));
        assert_eq!((finding.severity, trace.verdict), (severity, verdict), "{level}");
        assert_eq!(victims(&finding) == ["web"], severity == Critical);
        assert!(finding.remedy.contains("nf_conntrack_max=262144"));
        assert_eq!(trace.hops.iter().any(|hop| hop.step == HopStep::Conntrack), verdict != TraceVerdict::Delivered);
    }
    assert_eq!(serving_with(json!({})).kinds(), []);
}

#[test]
fn only_what_a_report_holds_is_claimed_as_checked() {
    let with_sources = |change: fn(&mut Vec<Value>)| {
        let mut report = report(json!({}), &[]);
        change(report["status"]["sources"].as_array_mut().unwrap());
        let look = World::of([report]).look_at(NOW);
        let has = |topic| look.checked.iter().any(|it| it.what == topic && it.nodes == 1);
        let not_judged: String = look.not_judged.iter().map(|it| it.what.as_str()).collect();
        ([has(Topic::AddressLeases), has(Topic::ConntrackTable)], not_judged)
    };
    assert_eq!(with_sources(|_| {}), ([true, true], String::new()));
    let (checked, not_judged) =
        with_sources(|all| all.retain(|it| it["name"] != "ipam" && it["name"] != "conntrack-table"));
    assert!(checked == [false, false] && not_judged.contains("an older agent"), "{not_judged}");
    let (checked, not_judged) = with_sources(|all| {
        all.iter_mut().filter(|it| it["name"] == "ipam").for_each(|it| it["state"] = json!("absent"))
    });
    assert!(checked == [false, true] && not_judged.contains("leases of the network plugin bridge"), "{not_judged}");
    assert_eq!(World::of([]).look_at(NOW).checked, [], "a dump with no reports");
}

#[test]
fn kube_proxys_rules_are_not_claimed_for_an_agent_that_reads_no_cluster_ips() {
    let is_claimed = |scan| {
        let look = World::of([report(scan, &[])]).look_at(NOW);
        look.checked.iter().any(|topic| topic.what == Topic::ServiceRules)
    };
    let current = proxy_sending("iptables", Some(&[5]));
    assert!(is_claimed(current.clone()));
    assert!(!is_claimed(current.with(json!({"proxy": {"datapath": null}}))));
}
