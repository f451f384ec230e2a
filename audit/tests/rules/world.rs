//! A small cluster, and one look at it.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use portdrift_audit::{
    AuditResult, IgnoreRules,
    engine::{Engine, Mode, Settings},
    probe::Probes,
    trace::{Answers, Connection, trace},
    why::Inputs,
};
use portdrift_cluster::{Cluster, Symptoms};
use portdrift_model::{Finding, Kind, PodRef, Port, trace::Trace, why::Why};
use serde_json::Value;

pub use crate::objects::*;

pub struct World {
    pub cluster: Cluster,
    pub probes: Probes,
    pub ignore: IgnoreRules,
    pub symptoms: Symptoms,
}

impl World {
    /// A cache that begins now, as that of `check` does. It has the node n1.
    pub fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        Self::watched_since(NOW, objects)
    }

    pub fn watched_since(second: i64, objects: impl IntoIterator<Item = Value>) -> Self {
        let mut world = Self {
            cluster: Cluster::new(at(second)),
            probes: Probes::new(),
            ignore: IgnoreRules::default(),
            symptoms: Symptoms::default(),
        };
        let objects: Vec<_> = objects.into_iter().collect();
        let has_n1 = objects.iter().any(|object| object["kind"] == "Node" && object["metadata"]["name"] == "n1");
        (!has_n1).then(|| node("n1")).into_iter().chain(objects).for_each(|object| world.apply(second, object));
        world
    }

    pub fn apply(&mut self, second: i64, object: Value) {
        self.cluster.apply(parse(object), at(second));
    }

    pub fn delete(&mut self, second: i64, object: Value) {
        self.cluster.delete(parse(object), at(second));
    }

    pub fn look_at(&self, second: i64) -> AuditResult {
        let settings = Settings::new(Mode::File, SignedDuration::from_secs(30));
        let mut engine = Engine::new(Settings { ignore: self.ignore.clone(), ..settings });
        self.probes.iter().for_each(|(workload, result)| engine.set_probe(workload.clone(), result.clone()));
        assert!(
            engine.step(&self.cluster, BTreeSet::new(), Vec::new(), at(second)).is_empty(),
            "a file has no actions"
        );
        engine.result(&self.cluster, at(second))
    }

    pub fn findings_at(&self, second: i64) -> Vec<Finding> {
        self.look_at(second).findings.into_iter().map(|listed| listed.finding).collect()
    }

    pub fn kinds(&self) -> Vec<Kind> {
        self.findings_at(NOW).iter().map(|finding| finding.kind).collect()
    }

    #[track_caller]
    pub fn only(&self, kind: Kind) -> Finding {
        assert_eq!(self.kinds(), [kind]);
        self.findings_at(NOW).remove(0)
    }

    pub fn gap_sources(&self) -> Vec<String> {
        self.look_at(NOW).gaps.into_iter().map(|gap| gap.source).collect()
    }

    /// From the last reports.
    pub fn trace(&self, port: u16) -> Trace {
        let connection = Connection::to(&self.cluster, "n1", Port::tcp(port), None).unwrap();
        trace(&self.cluster, &connection.into(), &Answers::default(), at(NOW)).unwrap()
    }

    pub fn why(&self, name: &str) -> Why {
        self.why_of(&PodRef { namespace: "shop".into(), name: name.into() })
    }

    pub fn why_of(&self, pod: &PodRef) -> Why {
        portdrift_audit::why(self.inputs(&self.look_at(NOW)), pod).unwrap()
    }

    pub fn inputs<'a>(&'a self, audit: &'a AuditResult) -> Inputs<'a> {
        Inputs { cluster: &self.cluster, audit, symptoms: &self.symptoms, now: at(NOW) }
    }
}
