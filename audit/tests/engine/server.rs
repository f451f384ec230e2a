//! A stand-in for the API server and the agents: versioned objects, their events, and answers to scan requests.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use portdrift_cluster::{Query, object::ObjectKind};
use serde_json::{Value, json};

use crate::objects::{With, at};

type Key = (ObjectKind, String, String);

pub struct Event {
    pub is_deletion: bool,
    pub object: Value,
}

#[derive(Default)]
pub struct Server {
    objects: BTreeMap<Key, Value>,
    pub version: u64,
    /// Not delivered to the watch yet.
    pub events: VecDeque<Event>,
    /// By node, the report that its next scan gives.
    pub kernels: BTreeMap<String, Value>,
    /// Nodes whose agent does nothing.
    pub silent: BTreeSet<String>,
    /// The Events of whichever pod is asked about.
    pub pod_events: Vec<Value>,
    /// Makes every read of Events fail.
    pub events_error: Option<String>,
    asked: BTreeSet<String>,
}

fn key(object: &Value) -> Key {
    let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default().to_owned();
    (object["kind"].as_str().unwrap().parse().unwrap(), field("namespace"), field("name"))
}

impl Server {
    pub fn put(&mut self, object: Value) {
        let object = self.stamp(object);
        self.objects.insert(key(&object), object.clone());
        self.events.push_back(Event { is_deletion: false, object });
    }

    pub fn delete(&mut self, object: &Value) {
        if let Some(object) = self.objects.remove(&key(object)) {
            let object = self.stamp(object);
            self.events.push_back(Event { is_deletion: true, object });
        }
    }

    fn stamp(&mut self, object: Value) -> Value {
        self.version += 1;
        object.with(json!({"metadata": {"resourceVersion": self.version.to_string()}}))
    }

    pub fn read(&self, query: &Query) -> Vec<Value> {
        if let Query::Object { kind, namespace, name } = query {
            return Vec::from_iter(self.objects.get(&(*kind, namespace.clone(), name.clone())).cloned());
        }
        let of_kind = self.objects.iter().filter(|((kind, ..), _)| *kind == query.kind()).map(|(_, object)| object);
        let is_asked = |object: &&Value| match query {
            Query::PodsOn(node) => object["spec"]["nodeName"] == **node,
            Query::UnboundPods => object["spec"]["nodeName"].as_str().is_none_or(str::is_empty),
            Query::SlicesOf(key) => {
                let metadata = &object["metadata"];
                let service = metadata["labels"]["kubernetes.io/service-name"].as_str();
                metadata["namespace"].as_str().zip(service) == key.split_once('/')
            }
            _ => true,
        };
        of_kind.filter(is_asked).cloned().collect()
    }

    fn report(&self, node: &str) -> Option<Value> {
        self.read(&Query::object(ObjectKind::PortReport, "", node)).pop()
    }

    /// Changes a node, and has its agent write what it now sees.
    pub fn report_now(&mut self, report: Value) {
        let node = key(&report).2;
        self.kernels.insert(node.clone(), report);
        self.scan(&node);
    }

    pub fn scan(&mut self, node: &str) {
        let generation = self.report(node).map_or(json!(1), |report| report["metadata"]["generation"].clone());
        let answer = json!({"metadata": {"generation": generation}, "status": {"observedGeneration": generation}});
        let mut report = self.kernels[node].clone().with(answer);
        // A new reading has another time, and a node's clock need not be right.
        report.pointer_mut("/status/proxy/readAt").into_iter().for_each(|time| *time = json!(at(self.version as i64)));
        self.put(report);
    }

    /// Gives the patched report.
    pub fn request_scan(&mut self, node: &str) -> Option<Value> {
        let report = self.report(node)?;
        let generation = report["metadata"]["generation"].as_i64().unwrap() + 1;
        self.put(report.with(json!({"metadata": {"generation": generation}})));
        self.asked.insert(node.to_owned());
        self.report(node)
    }

    pub fn answer_requests(&mut self) {
        for node in &self.asked - &self.silent {
            self.asked.remove(&node);
            self.scan(&node);
        }
    }
}
