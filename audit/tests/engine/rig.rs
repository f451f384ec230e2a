//! Drives the engine against the stand-in server, a second at a time.

use jiff::SignedDuration;
use portdrift_audit::{
    AuditResult,
    engine::{Action, Answer, Engine, Mode, Reply, Settings, Task},
    probe::{Ghost, ProbeResult},
    sweep::SweepResult,
};
use portdrift_cluster::{Cluster, Lease, Listing, Query, SandboxOutcome, object::ObjectKind};
use portdrift_model::{Finding, Kind, PodRef, Port, ProxyRequest, why::Why};
use serde_json::{Value, json};
use strum::VariantArray;

pub use crate::objects::*;
use crate::server::{Event, Server};

pub const GRACE: i64 = 30;
/// More than a confirmation or the end of a finding takes.
pub const MOMENT: i64 = 10;

pub struct Rig {
    pub server: Server,
    pub cluster: Cluster,
    pub engine: Engine,
    pub settings: Settings,
    pub second: i64,
    /// Whether the watch delivers events.
    pub is_watching: bool,
    /// What a probe finds.
    pub ghosts: Vec<Ghost>,
    /// The ports that the scheduler's cache holds, for a sweep to find.
    pub cached_ports: Vec<(String, Port)>,
    /// Holds back the answers of sweeps.
    pub is_sweep_slow: bool,
    /// That of every kubelet.
    pub lease: Lease,
    /// Makes every scan request fail.
    pub scan_error: Option<String>,
    /// Each task that was asked for, with its second.
    pub asked: Vec<(i64, Task)>,
    /// What each scan request wanted of kube-proxy's rules, for a test to take.
    pub proxy_requests: Vec<(String, ProxyRequest)>,
    answers: Vec<Answer>,
}

pub fn settings(mode: Mode, grace: i64) -> Settings {
    Settings::new(mode, SignedDuration::from_secs(grace))
}

/// The pod web on n1 with hostPort 9000, and the report of n1 with `scan` laid over a healthy one.
pub fn web_report(scan: Value, failed: &[&str]) -> Value {
    report(json!({"sandboxes": [sandbox("web")], "mappings": [rule("web", 9000, "10.1.0.5", 1)]}).with(scan), failed)
}

pub fn without_its_rule() -> Value {
    web_report(json!({"mappings": []}), &[])
}

impl Rig {
    /// A controller with the default grace period, on the node n1 and `objects`.
    pub fn watching(objects: impl IntoIterator<Item = Value>) -> Self {
        Self::new(settings(Mode::Watch, GRACE), objects)
    }

    pub fn new(settings: Settings, objects: impl IntoIterator<Item = Value>) -> Self {
        let (server, ghosts, scan_error, asked, answers) = Default::default();
        let (cluster, engine) = (Cluster::new(at(NOW)), Engine::new(settings.clone()));
        let is_watching = settings.mode == Mode::Watch;
        let mut rig = Self {
            server,
            cluster,
            engine,
            settings,
            second: NOW,
            is_watching,
            cached_ports: Vec::new(),
            is_sweep_slow: false,
            lease: Lease::Live,
            ghosts,
            scan_error,
            asked,
            proxy_requests: Vec::new(),
            answers,
        };
        [node("n1")].into_iter().chain(objects).for_each(|object| rig.put(object));
        rig.relist();
        rig
    }

    pub fn put(&mut self, object: Value) {
        if object["kind"] == "PortReport" { self.server.report_now(object) } else { self.server.put(object) }
    }

    pub fn relist(&mut self) {
        self.server.events.clear();
        ObjectKind::VARIANTS.iter().for_each(|&kind| self.list(Listing::relist(kind), &Query::All(kind)));
    }

    fn list(&mut self, mut listing: Listing, query: &Query) {
        let now = at(self.second);
        self.server.read(query).into_iter().for_each(|object| listing.add(&mut self.cluster, parse(object), now));
        listing.finish(&mut self.cluster, (!matches!(query, Query::Object { .. })).then_some(self.server.version), now);
    }

    /// A new process, which has only what the old one saved.
    pub fn restart(&mut self) {
        self.start_from(serde_json::to_value(self.engine.saved_state()).unwrap());
    }

    pub fn start_from(&mut self, mut saved: Value) {
        portdrift_model::upgrade::saved_state(&mut saved);
        (self.cluster, self.engine) = (Cluster::new(at(self.second)), Engine::new(self.settings.clone()));
        self.answers.clear();
        self.relist();
        self.engine.adopt(serde_json::from_value(saved).unwrap(), at(self.second));
    }

    pub fn deliver(&mut self, Event { is_deletion, object }: Event) {
        let apply = if is_deletion { Cluster::delete } else { Cluster::apply };
        apply(&mut self.cluster, parse(object), at(self.second));
    }

    pub fn step(&mut self) {
        self.second += 1;
        self.server.answer_requests();
        while let Some(event) = self.is_watching.then(|| self.server.events.pop_front()).flatten() {
            self.deliver(event);
        }
        self.cluster.tidy(at(self.second));
        let answers = self.answers.extract_if(.., |it| !self.is_sweep_slow || it.task != Task::Sweep).collect();
        let changed = self.cluster.take_changed_nodes();
        for action in self.engine.step(&self.cluster, changed, answers, at(self.second)) {
            self.asked.push((self.second, action.task()));
            let answer = Answer { task: action.task(), reply: self.perform(action) };
            self.answers.push(answer);
        }
    }

    fn perform(&mut self, action: Action) -> Reply {
        match action {
            Action::Reread(Query::EventsOf(pod)) => {
                let mut attempt = last_attempt(&self.server.pod_events);
                attempt.outcome = self.server.events_error.clone().map_or(attempt.outcome, SandboxOutcome::Unread);
                self.cluster.set_sandbox_attempt(&pod, attempt, at(self.second));
                Reply::Done
            }
            Action::Reread(Query::LeaseOf(node)) => {
                self.cluster.set_lease(&node, self.lease.clone(), at(self.second));
                Reply::Done
            }
            Action::Reread(query) => {
                self.list(Listing::reread(&self.cluster, query.clone()), &query);
                Reply::Done
            }
            Action::Scan { .. } if self.scan_error.is_some() => Reply::Failed(self.scan_error.clone().unwrap()),
            Action::Scan { node, proxy, .. } => {
                self.proxy_requests.push((node.clone(), proxy));
                let report = self.server.request_scan(&node).unwrap();
                let generation = report["metadata"]["generation"].as_i64().unwrap();
                self.cluster.apply(parse(report), at(self.second));
                Reply::Requested { uid: String::new(), generation }
            }
            Action::Sweep(plan) => {
                let is_asked = |(node, port): &&(String, Port)| {
                    plan.batches.iter().any(|it| it.nodes.contains(node) && it.ports.contains(port))
                };
                let held = self.cached_ports.iter().filter(is_asked).cloned().collect();
                Reply::Swept(SweepResult { at: at(self.second), probes: plan.batches.len(), held })
            }
            Action::Probe(_) => {
                Reply::Probed(ProbeResult { at: at(self.second), probes: 3, ghosts: self.ghosts.clone() })
            }
        }
    }

    pub fn run(&mut self, seconds: i64) {
        (0..seconds).for_each(|_| self.step());
    }

    /// Checks the result after each second.
    pub fn run_checking(&mut self, seconds: i64, check: impl Fn(&Self)) {
        for _ in 0..seconds {
            self.step();
            check(self);
        }
    }

    #[track_caller]
    pub fn stays_quiet(&mut self, seconds: i64) {
        self.run_checking(seconds, |rig| assert_eq!(rig.kinds(), [], "after {} s", rig.second - NOW));
    }

    /// Runs a command to its end, and gives the seconds that took.
    pub fn settle(&mut self) -> i64 {
        let began = self.second;
        while self.second == began || !self.engine.is_settled(at(self.second)) {
            assert!(self.second - began < 600, "the command never ends");
            self.step();
        }
        self.second - began
    }

    pub fn result(&self) -> AuditResult {
        self.engine.result(&self.cluster, at(self.second))
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.result().findings.into_iter().map(|listed| listed.finding).collect()
    }

    pub fn kinds(&self) -> Vec<Kind> {
        self.findings().iter().map(|finding| finding.kind).collect()
    }

    /// Waits out the grace period, and gives the one finding.
    #[track_caller]
    pub fn finds(&mut self, kind: Kind) -> Finding {
        self.run(self.settings.grace.as_secs().max(15) + MOMENT);
        assert_eq!(self.kinds(), [kind]);
        self.findings().remove(0)
    }

    /// The finding as it is listed now, with its `since` unchanged.
    #[track_caller]
    pub fn still(&self, earlier: &Finding) -> Finding {
        let finding = self.findings().into_iter().find(|finding| finding.id == earlier.id);
        let finding = finding.unwrap_or_else(|| panic!("{} is not listed after {} s", earlier.kind, self.second - NOW));
        assert_eq!((finding.since.as_second(), self.result().resolved.len()), (earlier.since.as_second(), 0));
        finding
    }

    pub fn scans(&self) -> Vec<(i64, &str)> {
        let scans = self
            .asked
            .iter()
            .map(|(second, task)| if let Task::Scan(node) = task { Some((*second, node.as_str())) } else { None });
        scans.flatten().collect()
    }

    pub fn why(&self, name: &str) -> Why {
        let pod = PodRef { namespace: "shop".into(), name: name.into() };
        let (audit, symptoms) = (&self.result(), &Default::default());
        let inputs = portdrift_audit::why::Inputs { cluster: &self.cluster, audit, symptoms, now: at(self.second) };
        portdrift_audit::why(inputs, &pod).unwrap()
    }
}
