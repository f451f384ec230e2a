//! One entry for each decoder of what the API server or a user supplies. `cli/tests/dumps` runs them too.
//!
//! Each takes any bytes, and says whether they decoded to something.

use std::{collections::BTreeSet, sync::LazyLock};

use jiff::{SignedDuration, Timestamp};
use portdrift_audit::{
    engine::{Engine, Mode, Settings},
    ports::PortQuery,
    probe::{ProbeAnswer, Probes},
    trace::{Name, PortName, Target},
};
use portdrift_cluster::{
    Cluster, Version,
    object::{LabelSelector, Object},
};
use serde_json::Value;

/// A decoder's name, the decoder, and bytes that it accepts.
pub type Sample = (&'static str, fn(&[u8]) -> bool, Vec<u8>);

const STORED_REPORTS: [&str; 3] = [
    include_str!("../../released/34e88c2/portreport.json"),
    include_str!("../../released/4b38fd9/portreport-packed.json"),
    include_str!("../../released/4b38fd9/portreport-deflated.json"),
];
const REFUSAL: &str = "0/5 nodes are available: 1 node(s) had untolerated taint {a: b}, 2 Insufficient cpu, 2 node(s) \
                       didn't have free ports for the requested pod ports. preemption: 0/5 nodes are available.";
const MANIFEST: &str = "apiVersion: v1
kind: Pod
metadata: {name: web, labels: &labels {app: web}}
spec:
  nodeSelector: *labels
  containers:
    - name: app
      image: web
      ports: [{containerPort: 80, hostPort: 8080, protocol: TCP, hostIP: 10.0.0.1}]
      resources: {limits: {cpu: 100m, memory: 1Gi}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, ports: [{port: 80, nodePort: 30080}]}}
";

/// A real cluster, in which each decoded object is audited.
struct Example {
    items: Vec<Value>,
    objects: Vec<Object>,
    taken_at: Timestamp,
}

static EXAMPLE: LazyLock<Example> = LazyLock::new(|| {
    let snapshot: Value = serde_json::from_str(include_str!("../../../examples/lab-snapshot.json")).expect("JSON");
    let items = snapshot["items"].as_array().expect("a snapshot has items").clone();
    let objects = items.iter().filter_map(|item| parse_object(item.to_string().as_bytes())).collect();
    let taken_at = snapshot["takenAt"].as_str().and_then(|time| time.parse().ok()).expect("a snapshot has a time");
    Example { items, objects, taken_at }
});

fn parse_object(bytes: &[u8]) -> Option<Object> {
    let kind = serde_json::from_slice::<Value>(bytes).ok()?["kind"].as_str()?.parse().ok()?;
    Object::parse(kind, &mut serde_json::Deserializer::from_slice(bytes)).ok()
}

/// The audit and the list of ports unpack what the cache has only stored.
fn audit_with(object: Object) -> Cluster {
    let (now, mut cluster) = (EXAMPLE.taken_at, Cluster::new(EXAMPLE.taken_at));
    let name = |object: &Object| (object.kind(), object.meta().name.clone());
    let others = EXAMPLE.objects.iter().filter(|other| name(other) != name(&object));
    others.for_each(|other| cluster.apply(other.clone(), now));
    cluster.apply(object, now);
    let mut engine = Engine::new(Settings::new(Mode::File, SignedDuration::ZERO));
    engine.step(&cluster, BTreeSet::new(), Vec::new(), now);
    engine.result(&cluster, now);
    portdrift_audit::ports(&cluster, &Probes::new(), &PortQuery::default(), now);
    cluster
}

/// A `PortReport`, plain, packed or deflated.
fn report(bytes: &[u8]) -> bool {
    let Some(report @ Object::PortReport(_)) = parse_object(bytes) else { return false };
    let node = report.meta().name.clone();
    audit_with(report).scan(&node).is_some()
}

/// An object of any kind that the audit reads.
fn object(bytes: &[u8]) -> bool {
    parse_object(bytes).map(audit_with).is_some()
}

/// What kube-scheduler says of a pod that fits nowhere.
fn refusal(bytes: &[u8]) -> bool {
    ProbeAnswer::parse(&String::from_utf8_lossy(bytes)).is_some()
}

fn manifest(bytes: &[u8]) -> bool {
    let mut objects = 0;
    let count = |_| {
        objects += 1;
        Ok::<_, portdrift_manifest::Error>(())
    };
    portdrift_manifest::read(&String::from_utf8_lossy(bytes), count).map_err(|error| error.to_string()).is_ok()
        && objects > 0
}

/// One line each of a trace's target, a name, a port, a label selector and a version.
fn arguments(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let [target, name, port, selector, version] = text.lines().collect::<Vec<_>>()[..] else { return false };
    target.parse::<Target>().is_ok()
        & name.parse::<Name>().is_ok()
        & port.parse::<PortName>().is_ok()
        & selector.parse::<LabelSelector>().is_ok()
        & Version::parse(version).is_some()
}

pub fn samples() -> Vec<Sample> {
    let mut first_of_each_kind = EXAMPLE.items.clone();
    first_of_each_kind.dedup_by_key(|item| item["kind"].clone());
    let (reports, objects): (Vec<_>, Vec<_>) =
        first_of_each_kind.into_iter().partition(|item| item["kind"] == "PortReport");
    let stored = STORED_REPORTS.map(|text| serde_json::from_str::<Value>(text).expect("JSON"));

    let mut samples: Vec<Sample> = vec![
        ("refusal", refusal, REFUSAL.into()),
        ("manifest", manifest, MANIFEST.into()),
        ("arguments", arguments, b"n1:8080/udp\npod/shop/web\n80/TCP\napp in (a, b),!old,tier!=x\nv1.34.3+k3s1".into()),
    ];
    for item in reports.into_iter().chain(stored) {
        samples.push(("report", report, item.to_string().into()));
    }
    for item in objects {
        samples.push(("object", object, item.to_string().into()));
    }
    samples
}
