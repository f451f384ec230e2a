//! A report of any shape, as the agent makes it, loses nothing in the API server or in a snapshot.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::Timestamp;
use portdrift_cluster::{
    Cluster,
    object::{Object, ObjectKind},
};
use portdrift_model::{Port, PortReportStatus, Scan};
use serde_json::{Value, json};

use super::{FORMAT, Header, Snapshot, item, kinds};
use crate::files::{documents::prune, dump};

const CRD: &str = include_str!("../../../../deploy/helm/portdrift/files/crd.json");
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const SEEDS: u64 = 60;
/// This seed's node has more sockets than even a deflated report holds.
const TRUNCATED_SEED: u64 = 0;

const ODD_TEXTS: [&str; 9] = [
    "",
    "null",
    "nginx",
    "a\"b\\c",
    "tab\tline\nend\r\0\u{1b}[31m",
    "\n---\nkind: Node\n",
    "\n==== START logs for container a of pod b/c ====\n",
    "<é&\u{fffd}\u{2028}\u{feff}🦀>",
    "Name: web",
];

struct Maker(Rng);

impl Maker {
    fn text(&mut self) -> &'static str {
        self.0.choice(ODD_TEXTS).unwrap()
    }

    fn one_of(&mut self, words: &'static str) -> &'static str {
        self.0.choice(words.split(' ').collect::<Vec<_>>()).unwrap()
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.0.bool().then(|| make(self))
    }

    /// It is often empty.
    fn list<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.usize(..3)).map(|_| make(self)).collect()
    }

    fn port(&mut self) -> Value {
        json!({"number": self.0.u16(..), "protocol": self.one_of("TCP UDP SCTP")})
    }

    fn address(&mut self) -> &'static str {
        self.one_of("0.0.0.0 :: 10.0.0.1 127.0.0.1 fd00::1")
    }

    fn target(&mut self) -> &'static str {
        self.one_of("10.1.0.5:80 [fd00::5]:80")
    }

    fn datapath(&mut self) -> &'static str {
        self.one_of("iptables-nft iptables-legacy nftables cilium ipvs")
    }

    fn source(&mut self, name: &str) -> Value {
        let part = |it: &mut Self| json!({"ports": it.list(Self::port), "sandboxes": it.list(Self::text)});
        json!({"name": name, "state": self.one_of("ok ok absent failed"), "reason": self.maybe(Self::text),
            "unreadPart": self.maybe(part)})
    }

    fn socket(&mut self) -> Value {
        let process = |it: &mut Self| {
            json!({"pid": it.0.u32(..1 << 22), "name": it.text(), "unit": it.maybe(Self::text), "userId": it.0.u32(..),
                "podUid": it.maybe(Self::text), "containerId": it.maybe(Self::text), "started": it.0.u32(..)})
        };
        json!({"port": self.port(), "address": self.address(), "dualStack": self.0.bool(),
            "state": self.one_of("listening bound connected"), "device": self.maybe(Self::text),
            "process": self.maybe(process), "hostCgroup": self.maybe(Self::text)})
    }

    fn mapping(&mut self) -> Value {
        let origin = match self.0.u8(..4) {
            0 => json!({"hostPort": {"sandbox": self.maybe(Self::text), "pod": self.maybe(Self::text)}}),
            1 => json!({"nodePort": {"service": self.maybe(Self::text)}}),
            2 => json!({"externalIp": {"service": self.maybe(Self::text)}}),
            _ => json!({"other": {"name": self.text()}}),
        };
        let place = |it: &mut Self| json!({"priority": it.0.i32(..), "chain": it.0.u32(..), "rank": it.0.u32(..9)});
        json!({"port": self.port(), "address": self.address(), "target": self.maybe(Self::target),
            "datapath": self.datapath(), "origin": origin, "prerouting": self.maybe(place), "output": self.maybe(place),
            "location": self.text(), "removal": self.list(Self::text)})
    }

    fn sandbox(&mut self) -> Value {
        let port = |it: &mut Self| json!({"port": it.port(), "address": it.maybe(Self::address), "containerPort": 80});
        json!({"id": self.text(), "namespace": self.text(), "name": self.text(), "uid": self.text(),
            "hostNetwork": self.0.bool(), "addresses": self.list(Self::address), "ports": self.list(port)})
    }

    fn block(&mut self) -> Value {
        let rule = |it: &mut Self| {
            json!({"datapath": it.datapath(), "family": "ip", "table": it.text(), "chain": it.text(),
                "owner": it.one_of("ufw kubeProxy administrator"), "afterNat": it.0.bool()})
        };
        let step = |it: &mut Self| {
            json!({"datapath": it.datapath(), "family": "ip", "table": it.text(), "tableHandle": it.0.u32(..),
                "chain": it.text(), "rule": it.maybe(|it| json!({"number": 3, "pattern": it.text()})),
                "action": it.one_of("accept delete ufw"), "selector": it.one_of("connection source")})
        };
        let fix = |it: &mut Self| json!({"steps": it.list(step), "obstacle": it.maybe(Self::text)});
        json!({"extent": self.one_of("everyone some unknown"), "text": self.text(), "rule": self.maybe(rule),
            "cause": self.one_of("dropped noRoute noEndpoint noLocalEndpoint"), "undo": self.list(Self::text),
            "fix": self.maybe(fix)})
    }

    fn paths(&mut self) -> Value {
        let blocked = |it: &mut Self| json!({"block": it.block(), "addresses": it.list(Self::address), "ports": it.list(Self::port)});
        let capture = |it: &mut Self| json!({"port": it.port(), "target": it.target(), "text": it.text()});
        let listener = |it: &mut Self| json!({"port": it.port(), "address": it.address()});
        let pod = |it: &mut Self| json!({"address": it.address(), "ports": it.list(Self::port), "listeners": it.list(listener)});
        let flow = |it: &mut Self| json!({"client": null, "server": it.target(), "protocol": "TCP"});
        let leg = |it: &mut Self| json!({"flow": flow(it), "target": it.target(), "steps": [{"stop": it.block()}]});
        let traced = |it: &mut Self| json!({"id": it.text(), "legs": it.list(leg)});
        json!({"unread": self.maybe(Self::text), "addresses": self.list(Self::address), "blocked": self.list(blocked),
            "captures": self.list(capture), "pods": self.list(pod), "fullQueues": self.list(Self::port),
            "traced": self.maybe(traced)})
    }

    fn proxy(&mut self) -> Value {
        let entry = |it: &mut Self| {
            json!({"frontend": {"port": it.port(), "address": it.address()}, "service": it.maybe(Self::text),
                "digest": it.0.u32(..1 << 31), "endpointCount": 2, "endpoints": it.list(Self::target)})
        };
        json!({"readAt": NOW, "unread": self.maybe(Self::text), "mode": self.maybe(|it| it.one_of("iptables ipvs")),
            "digests": self.list(|it| it.0.u32(..1 << 31)), "entries": self.list(entry)})
    }

    /// Adds a run of NodePorts that are alike, and may be blocked or have no rule.
    fn add_node_ports(&mut self, scan: &mut Value, first: u16) {
        let ports: Vec<_> = (first..first + self.0.u16(..40)).map(Port::tcp).collect();
        if self.0.bool() {
            let blocked = json!({"block": self.block(), "addresses": self.list(Self::address), "ports": ports});
            scan["paths"]["blocked"].as_array_mut().unwrap().push(blocked);
        }
        if self.0.u8(..4) > 0 {
            let mut mapping = self.mapping();
            mapping["origin"] = json!({"nodePort": {"service": "shop/web"}});
            for port in ports {
                mapping["port"] = json!(port);
                scan["mappings"].as_array_mut().unwrap().push(mapping.clone());
            }
        }
    }

    fn scan(&mut self, sockets: usize) -> Scan {
        let sources = ["sockets", "links", "iptables-nft", "runtime", "cni"].map(|name| self.source(name));
        let undecoded =
            |it: &mut Self| json!({"port": it.maybe(Self::port), "datapath": it.datapath(), "detail": it.text()});
        let link = |it: &mut Self| json!({"name": it.text(), "addresses": it.list(Self::address)});
        let runtime = |it: &mut Self| json!({"name": it.text(), "version": it.text(), "socket": it.text()});
        let cni = |it: &mut Self| json!({"name": it.text(), "plugins": it.list(Self::text), "portMappings": true});
        let inspection = |it: &mut Self| json!({"port": it.port(), "connections": it.list(Self::socket)});
        let mut scan = json!({"sources": sources, "listeners": (0..sockets).map(|_| self.socket()).collect::<Value>(),
            "mappings": self.list(Self::mapping), "undecoded": self.list(undecoded), "links": self.list(link),
            "sandboxes": self.list(Self::sandbox), "runtime": self.maybe(runtime), "cni": self.maybe(cni),
            "ephemeral": {"range": {"first": 32768, "last": 60999}}, "inspections": self.list(inspection),
            "paths": self.paths(), "proxy": self.proxy()});
        self.add_node_ports(&mut scan, 30_000);
        self.add_node_ports(&mut scan, 31_000);
        serde_json::from_value(scan).unwrap()
    }
}

fn status(seed: u64) -> PortReportStatus {
    let mut maker = Maker(Rng::with_seed(seed));
    let sockets = match seed {
        TRUNCATED_SEED => 12_000,
        _ if seed.is_multiple_of(10) => 1200,
        _ => maker.0.usize(..4),
    };
    let requested = maker.list(|it| Port::tcp(it.0.u16(30_000..30_040)));
    portdrift_agent::status(maker.scan(sockets), &requested, 1, NOW)
}

fn report(status: Value) -> Object {
    Object::parse(ObjectKind::PortReport, &json!({"metadata": {"name": "n1"}, "status": status})).unwrap()
}

/// As a live command or the controller has it.
fn read_live(report: &Object) -> Scan {
    let mut cluster = Cluster::new(NOW);
    cluster.apply(report.clone(), NOW);
    cluster.reports["n1"].scan.clone().unwrap()
}

fn snapshot_of(report: &Object) -> Snapshot {
    let header = json!({"format": FORMAT, "takenAt": NOW, "kinds": kinds()});
    Snapshot::new(serde_json::from_value::<Header>(header).unwrap(), vec![item(report).unwrap()])
}

fn read_file(text: &str) -> Result<Scan, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    dump::load(&[file.path().to_owned()], &[]).unwrap().cluster.reports["n1"].scan.clone()
}

/// Fails for what the API server would prune, fill in or refuse.
fn assert_schema_keeps(schema: &Value, value: &Value, path: &str) {
    assert!(!value.is_null(), "{path} is null");
    let (Some(properties), Some(fields)) = (schema["properties"].as_object(), value.as_object()) else {
        assert!(value.as_object().is_none_or(|fields| fields.is_empty()), "the fields of {path} are pruned");
        return value.as_array().into_iter().flatten().for_each(|it| assert_schema_keeps(&schema["items"], it, path));
    };
    for (key, field) in fields {
        let property = properties.get(key).unwrap_or_else(|| panic!("{path}.{key} is pruned"));
        assert_schema_keeps(property, field, &format!("{path}.{key}"));
    }
    for key in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        assert!(fields.contains_key(key), "{path}.{key} is required");
    }
    for (key, property) in properties.iter().filter(|(key, _)| !fields.contains_key(*key)) {
        assert!([json!(null), json!([])].contains(&property["default"]), "{path}.{key} is filled in");
    }
}

fn shapes(status: &PortReportStatus, scan: &Scan) -> impl Iterator<Item = &'static str> + use<> {
    let shapes = [
        ("plain", status.deflated.is_none() && scan.node_ports.is_empty()),
        ("packed", !scan.node_ports.is_empty()),
        ("packed and blocked", scan.node_ports.iter().any(|packed| !packed.blocked.is_empty())),
        ("deflated", status.deflated.is_some() && !scan.truncated),
        ("truncated", scan.truncated),
        ("failed source", !status.unread.is_empty()),
    ];
    shapes.into_iter().filter(|(_, has_shape)| *has_shape).map(|(shape, _)| shape)
}

#[test]
fn a_report_of_any_shape_is_stored_and_read_whole() {
    let crd: Value = serde_json::from_str(CRD).unwrap();
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
    assert!(schema["properties"]["paths"]["default"].is_null(), "an unread firewall would look open");
    let mut seen = BTreeSet::new();
    for seed in 0..SEEDS {
        let status = status(seed);
        assert_schema_keeps(schema, &json!(status), &format!("seed {seed}: status"));
        let report = report(json!(status));
        let live = read_live(&report);
        seen.extend(shapes(&status, &live));

        let (snapshot, live) = (snapshot_of(&report), Ok(live));
        assert_eq!(read_file(&serde_json::to_string_pretty(&snapshot).unwrap()), live, "seed {seed}");
        let mut as_released = json!(snapshot);
        prune(&mut as_released["items"]);
        assert_eq!(read_file(&as_released.to_string()), live, "seed {seed}, as 4b38fd9 wrote it");
    }
    assert_eq!(seen.len(), 6, "some shape was not tried: {seen:?}");
}
