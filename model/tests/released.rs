//! The public items of release 0.1.0. Most of this fails by not compiling.
//!
//! New fields and variants must stay possible, so nothing here builds a whole struct or matches a whole enum.

#![allow(clippy::unwrap_used)]

use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use kube::Resource;
use portdrift_model::{drift::*, ports::*, why::*, *};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

const REPORT: &str = include_str!("../../tests/released/portreport.json");

/// Compiles only if each type has these public fields with these types, and can be cloned, compared and sent as JSON.
macro_rules! has_fields {
    ($($name:ident { $($field:ident: $kind:ty),* })*) => {$(
        const _: fn($name) = |value| {
            is_wire_type(&value);
            $(let _: $kind = value.$field;)*
        };
    )*};
}

fn is_wire_type<T: Clone + std::fmt::Debug + PartialEq + Serialize + DeserializeOwned + schemars::JsonSchema>(_: &T) {}

has_fields! {
    Drift {
        api_version: String, generated_at: Timestamp, coverage: Coverage, findings: Vec<Finding>, total: usize,
        next: Option<usize>, ignored: usize, resolved: Vec<Finding>
    }
    Coverage { nodes: usize, audited: usize, gaps: Vec<Gap>, total_gaps: usize }
    Gap { node: Option<String>, source: String, reason: String }
    Evidence { view: View, detail: String, disagrees: bool }
    PodRef { namespace: String, name: String }
    PortRef { number: u16, protocol: Protocol, address: String }
    Finding {
        id: String, kind: Kind, severity: Severity, confidence: Confidence, node: Option<String>, port: Option<PortRef>,
        pod: Option<PodRef>, process: Option<String>, since: Timestamp, summary: String, evidence: Vec<Evidence>,
        remedy: String, ignored_because: Option<String>, resolved_at: Option<Timestamp>
    }
    Mapping {
        port: Port, address: IpAddr, target: Option<SocketAddr>, datapath: Datapath, origin: Origin,
        prerouting: Option<Place>, output: Option<Place>, skips_loopback: bool, location: String, removal: Vec<String>
    }
    SandboxHint {
        sandbox: Option<String>, sandbox_hash: Option<String>, network: Option<String>, pod: Option<String>,
        pod_uid: Option<String>
    }
    Place { priority: i32, chain: u32, rank: u32 }
    Undecoded { port: Option<Port>, datapath: Datapath, detail: String }
    Port { number: u16, protocol: Protocol }
    Ports { api_version: String, generated_at: Timestamp, ports: Vec<PortUse>, unread_nodes: Vec<String> }
    PortUse { port: Port, holders: Vec<Holding>, free_on: Option<Vec<String>> }
    Holding {
        workload: String, api: Vec<String>, scheduler: Vec<String>, runtime: Vec<String>, kernel: Vec<String>,
        nodes: Vec<String>
    }
    PortReportSpec { scan_request: Option<ScanRequest> }
    ScanRequest { nonce: String, ports: Vec<Port> }
    PortReportStatus {
        format: u32, agent_version: String, observed_generation: i64, written_at: Option<Timestamp>,
        listener_count: u32, mapping_count: u32, unread: String, scan: Scan
    }
    Runtime { name: String, version: String, socket: String }
    CniNetwork { name: String, plugins: Vec<String>, port_mappings: bool }
    Sandbox {
        id: String, namespace: String, name: String, uid: String, is_static: bool, host_network: bool,
        addresses: Vec<IpAddr>, ports: Vec<PortMapping>
    }
    PortMapping { port: Port, address: Option<IpAddr>, container_port: u16 }
    Scan {
        sources: Vec<Source>, listeners: Vec<Socket>, mappings: Vec<Mapping>, undecoded: Vec<Undecoded>,
        sandboxes: Vec<Sandbox>, links: Vec<Link>, runtime: Option<Runtime>, cni: Option<CniNetwork>,
        ephemeral: Option<EphemeralPorts>, inspections: Vec<Inspection>, truncated: bool, complete: Vec<Port>
    }
    Link { name: String, mac: Option<String>, addresses: Vec<IpAddr> }
    EphemeralPorts { range: PortRange, reserved: Vec<PortRange> }
    PortRange { first: u16, last: u16 }
    Inspection { port: Port, connections: Vec<Socket>, flows: Vec<UdpFlow> }
    UdpFlow { destination: IpAddr, receiver: SocketAddr, sender: SocketAddr, senders: u32, idle_seconds: u32 }
    Socket {
        port: Port, address: IpAddr, dual_stack: bool, state: SocketState, device: Option<String>,
        process: Option<Process>
    }
    Process { pid: u32, name: String, unit: Option<String>, pod_uid: Option<String>, container_id: Option<String> }
    Source { name: SourceName, state: SourceState, reason: Option<String> }
    Why {
        api_version: String, pod: PodRef, verdict: Verdict, conclusion: String, advice: Vec<String>,
        scheduler_message: Option<String>, gates: Vec<String>, not_checked: Vec<String>, probe: Vec<String>,
        groups: Vec<Group>, nodes: Vec<NodeVerdict>
    }
    NodeVerdict { node: String, fits: bool, reasons: Vec<Reason>, kernel: Vec<String> }
    Reason { filter: Filter, message: String, detail: String }
    Group { count: usize, nodes: Vec<String>, reasons: Vec<Reason> }
}

/// Checks that each variant is written and read as its word of `$names`.
macro_rules! spelt {
    ($name:ident: $($variant:ident)* = $names:expr) => {
        let (variants, names) = (vec![$($name::$variant),*], json!($names.split_whitespace().collect::<Vec<_>>()));
        assert_eq!(json!(variants), names);
        assert_eq!(serde_json::from_value::<Vec<$name>>(names.clone()).unwrap(), variants);
        assert_eq!(json!(variants.iter().map(ToString::to_string).collect::<Vec<_>>()), names);
    };
    ($name:ident: $($variant:ident)*) => { spelt!($name: $($variant)* = stringify!($($variant)*)) };
}

#[test]
fn variants_keep_their_spelling() {
    spelt!(Kind: SchedulerStalePorts SchedulerStaleCache LeakedMapping MissingMapping PortSquatted ListenerShadowed
        PortClaimedTwice OrphanSandbox StaleUdpFlow RolloutDeadlock PortsExhausted KubeletRejectedPod
        NodeAnnotationStale AgentSilent KubeletSilent UndeclaredPort EphemeralOverlap);
    spelt!(Verdict: SchedulerRight SchedulerWrong MessageOld NotChecked Fits FitsNowhere Gated Bound);
    spelt!(Filter: NodeUnschedulable NodeName TaintToleration NodeAffinity NodePorts NodeResourcesFit
        PodTopologySpread InterPodAffinity);
    spelt!(Family: IPv4 IPv6);
    spelt!(Protocol: Tcp Udp Sctp = "TCP UDP SCTP");
    spelt!(Severity: Info Warning Critical = "info warning critical");
    spelt!(Confidence: Suspected Confirmed = "suspected confirmed");
    spelt!(View: Api Scheduler Runtime Kernel = "api scheduler runtime kernel");
    spelt!(Datapath: IptablesNft IptablesLegacy Nftables Cilium = "iptables-nft iptables-legacy nftables cilium");
    spelt!(SocketState: Listening Bound Connected = "listening bound connected");
    spelt!(SourceState: Ok Absent Failed = "ok absent failed");
    spelt!(SourceName: Sockets Owners Links IptablesNft IptablesLegacy Nftables Cilium Runtime Cni Conntrack Sysctl =
        "sockets owners links iptables-nft iptables-legacy nftables cilium runtime cni conntrack sysctl");
    assert_eq!(("AgentSilent".parse(), "info".parse()), (Ok(Kind::AgentSilent), Ok(Severity::Info)));
    assert!(Severity::Info < Severity::Warning && Severity::Warning < Severity::Critical);
}

#[test]
fn origins_keep_their_json() {
    let origin = |value| serde_json::from_value::<Origin>(value).unwrap();
    assert!(matches!(origin(json!({"hostPort": {}})), Origin::HostPort(hint) if hint == SandboxHint::default()));
    assert!(matches!(origin(json!({"nodePort": {"service": "a/b"}})), Origin::NodePort { service: Some(_), .. }));
    assert!(matches!(origin(json!({"externalIp": {}})), Origin::ExternalIp { service: None, .. }));
    assert!(matches!(origin(json!({"other": {"name": "Docker"}})), Origin::Other { name, .. } if name == "Docker"));
}

/// Whether `now` has every value of `then`.
fn contains(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| contains(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| contains(now, then))
        }
        _ => now == then,
    }
}

#[track_caller]
fn read_without_loss<T: Serialize + DeserializeOwned>(text: &str) -> T {
    let value: T = serde_json::from_str(text).unwrap();
    assert!(contains(&json!(value), &serde_json::from_str(text).unwrap()), "{:#}", json!(value));
    value
}

#[test]
fn recorded_documents_are_read_and_written_without_loss() {
    let drift: Drift = read_without_loss(include_str!("../../tests/released/drift.json"));
    let ports: Ports = read_without_loss(include_str!("../../tests/released/ports.json"));
    let why: Why = read_without_loss(include_str!("../../tests/released/why.json"));
    assert_eq!([&drift.api_version, &ports.api_version, &why.api_version], [API_VERSION; 3]);
    assert_eq!(why.pod.to_string(), "shop/sessions");
    assert_eq!(drift.findings[0].port.as_ref().map(PortRef::port), Some(Port::tcp(8080)));

    let report: PortReport = read_without_loss(REPORT);
    let (spec, status): (PortReportSpec, PortReportStatus) = (report.spec, report.status.unwrap());
    assert!(status.format <= REPORT_FORMAT);
    assert_eq!(PortReport::new("n1", spec).metadata.name.as_deref(), Some("n1"));
    assert_eq!(PortReport::url_path(&(), None), "/apis/portdrift.dev/v1/portreports");
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn a_scan_answers_as_it_did() {
    let scan = serde_json::from_str::<PortReport>(REPORT).unwrap().status.unwrap().scan;
    let (node, shadowed) = (ip("10.77.0.11"), Port::tcp(8443));
    assert!(scan.read(SourceName::Sockets) && scan.kept(shadowed) && scan.knows_mappings(shadowed));
    assert_eq!(scan.state(SourceName::Cilium), SourceState::Absent);
    assert!(SourceName::DATAPATHS.contains(&SourceName::Cilium) && scan.addresses().any(|address| address == node));
    assert_eq!(scan.inspection(Port::udp(1)), None::<&Inspection>);
    assert!(!Scan::default().knows_mappings(shadowed));

    let delivery = scan.deliver(Hook::toward(node), node, shadowed);
    let Delivery::Mapped(mapping) = delivery else { panic!("{delivery:?}") };
    assert_eq!(delivery.mappings(), Delivery::Ambiguous(vec![mapping]).mappings());
    assert_eq!((mapping.family(), mapping.program()), (Family::IPv4, "iptables-nft"));
    assert!(mapping.covers(node) && mapping.place(Hook::Output).is_some());
    assert!(scan.listener(node, shadowed).is_some_and(|socket| socket.holds(node)));
    assert!(matches!(scan.deliver(Hook::Prerouting, node, Port::tcp(10250)), Delivery::Listener(_)));
    assert_eq!(scan.deliver(Hook::Prerouting, node, Port::tcp(1)), Delivery::Nobody);

    let ephemeral = scan.ephemeral.unwrap();
    assert!(ephemeral.hands_out(40000) && !ephemeral.range.contains(80));
}

#[test]
fn ports_and_text_are_parsed_and_printed_as_they_were() {
    let pattern: PortPattern = "53/udp".parse().unwrap();
    assert_eq!((pattern.number, pattern.protocol), (53u16, Some(Protocol::Udp)));
    assert!(pattern.matches(Port::udp(53)) && !pattern.matches(Port::tcp(53)));
    assert_eq!((Port::udp(53).to_string().as_str(), Protocol::default()), ("53/UDP", Protocol::Tcp));
    assert_eq!(Family::of(ip("fd00::1")).wildcard(), ip("::"));
    assert_eq!(printable("a\n"), r"a\n");
}
