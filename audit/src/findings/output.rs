//! What the rules say of one node or workload. A subject is present, unknown, or else absent.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use ipnet::IpNet;
use jiff::Timestamp;
use portdrift_cluster::Query;
use portdrift_model::{
    Frontend, Kind, Port, Severity, Victim,
    drift::{Gap, Topic},
};

use crate::{
    coverage::unknown::{Checked, Partial, Subjects, Unknown, UnknownSort},
    findings::candidate::{Candidate, id},
};

/// Subjects that a rule could not see.
#[derive(Clone, Debug)]
struct Hidden {
    /// `None` for every kind.
    kind: Option<Kind>,
    subjects: Subjects,
    unknown: Unknown,
}

/// What could be read of a scope, and what its rules want to have read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Coverage {
    /// The scope is a node with a usable report.
    pub audited: bool,
    pub gaps: Vec<Gap>,
    pub not_judged: BTreeSet<String>,
    /// The topics whose inputs were all read.
    pub checked: Vec<Topic>,
    /// The ports that any scan request for this node must list.
    pub ports_in_question: BTreeSet<Port>,
    /// The groups of kube-proxy's frontends that any scan request must have listed.
    pub groups_in_question: Vec<u8>,
    /// By node, the ranges of other nodes' pods that any scan request must have followed.
    pub ranges_in_question: BTreeMap<String, Vec<IpNet>>,
    /// The rules need a new scan to go on.
    pub wants_scan: bool,
    /// Objects that look out of date, though that is no finding.
    pub doubted: Vec<Query>,
    /// What the rules need and no watch brings, each with the time before which only a command reads it.
    pub wanted: Vec<(Query, Timestamp)>,
}

/// A check that fails makes all that it is about unknown. The `on` methods only narrow that down, so a rule that
/// leaves one out keeps too many findings, and never resolves one.
#[derive(Clone, Debug, Default)]
pub(crate) struct RuleOutput {
    pub candidates: Vec<Candidate>,
    /// Faults that another finding tells better. They start no finding, and end none.
    pub duplicates: Vec<Candidate>,
    pub coverage: Coverage,
    /// How many nodes were tried for a pod, as a measure of the work done.
    pub cost: usize,
    ids: BTreeSet<String>,
    hidden: Vec<Hidden>,
    /// The kind whose rule is running.
    kind: Option<Kind>,
}

impl RuleOutput {
    /// Runs a rule of `kind`.
    pub fn for_kind(&mut self, kind: Kind, rule: impl FnOnce(&mut Self) -> Checked) {
        self.kind = Some(kind);
        self.on(|| Subjects::All, rule);
        self.kind = None;
    }

    /// Runs a check that is only about the findings on `port`.
    pub fn on_port(&mut self, port: Port, check: impl FnOnce(&mut Self) -> Checked) {
        self.on(|| Subjects::OnPort(port), check);
    }

    /// Runs a check that is only about the finding with this subject.
    pub fn on_finding(&mut self, subject: &[&dyn Display], check: impl FnOnce(&mut Self) -> Checked) {
        let kind = self.kind;
        self.on(|| kind.map_or(Subjects::All, |kind| Subjects::Id(id(kind, subject))), check);
    }

    /// Runs a check that is only about `subjects`. They are worked out only if it meets a gap.
    pub fn on(&mut self, subjects: impl Fn() -> Subjects, check: impl FnOnce(&mut Self) -> Checked) {
        let earlier = self.hidden.len();
        if let Err(unknown) = check(self) {
            self.hide(Subjects::All, unknown);
        }
        for hidden in self.hidden[earlier..].iter_mut().filter(|it| matches!(it.subjects, Subjects::All)) {
            hidden.subjects = subjects();
        }
    }

    /// Gives what was read. A fault may show in that part, and what the rest may hold stays unknown.
    pub fn part_read<T>(&mut self, partial: Partial<T>) -> T {
        let (read, holes) = partial.into_parts();
        holes.into_iter().for_each(|(subjects, gap)| self.hide(subjects, gap.into()));
        read
    }

    /// The same for a single value, which a check can do without.
    pub fn if_read<T>(&mut self, read: Result<T, impl Into<Unknown>>) -> Option<T> {
        read.map_err(|unknown| self.hide(Subjects::All, unknown.into())).ok()
    }

    fn hide(&mut self, subjects: Subjects, unknown: Unknown) {
        if unknown.sort == UnknownSort::Listed {
            self.gap(unknown.gap.clone());
        }
        self.hidden.push(Hidden { kind: self.kind, subjects, unknown });
    }

    /// Several sockets or families can show one fault. The first describes it, and each adds its victims.
    pub fn present(&mut self, candidate: Candidate) {
        let candidate = candidate.with_victims_listed();
        if self.ids.insert(candidate.finding.id.clone()) {
            self.candidates.push(candidate);
        } else if let Some(first) = self.candidates.iter_mut().rfind(|it| it.finding.id == candidate.finding.id) {
            first.add_victims(&candidate.finding.affects);
        }
    }

    /// If another finding tells the fault better, `candidate` starts no finding, and ends none.
    pub fn present_unless(&mut self, is_told: bool, candidate: Candidate) {
        if is_told { self.duplicates.push(candidate.with_victims_listed()) } else { self.present(candidate) }
    }

    /// Turns the candidates of `kind` whose cause is `text` into duplicates, and gives their victims.
    pub fn supersede(&mut self, kind: Kind, text: &str) -> Vec<Victim> {
        let superseded: Vec<_> = self.candidates.extract_if(.., |it| has_cause(it, kind, text)).collect();
        let victims = superseded.iter().flat_map(|it| it.finding.affects.iter().cloned()).collect();
        self.duplicates.extend(superseded);
        victims
    }

    /// Whether a candidate of `kind` that is above `info` has the cause `text`.
    pub fn has_alarm_about(&self, kind: Kind, text: &str) -> bool {
        self.candidates.iter().any(|it| has_cause(it, kind, text) && it.finding.severity > Severity::Info)
    }

    pub fn gap(&mut self, gap: Gap) {
        if !self.coverage.gaps.contains(&gap) {
            self.coverage.gaps.push(gap);
        }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.candidates.iter().any(|candidate| candidate.finding.kind == kind)
    }

    fn hidden_of(&self, kind: Kind) -> impl Iterator<Item = &Hidden> {
        self.hidden.iter().filter(move |hidden| hidden.kind.is_none_or(|it| it == kind))
    }

    pub fn hides_port(&self, kind: Kind, port: Port) -> bool {
        self.hidden_of(kind).any(|hidden| hidden.subjects.cover(port))
    }

    /// The gap that hides an earlier candidate. With none, and not present, it is absent.
    pub fn hiding(&self, earlier: &Candidate, is_published: bool) -> Option<&Gap> {
        let applies = |hidden: &&Hidden| is_published || hidden.unknown.sort != UnknownSort::Passing;
        let mut hidden = self.hidden_of(earlier.finding.kind).filter(applies);
        hidden.find(|hidden| is_among(earlier, &hidden.subjects)).map(|hidden| &hidden.unknown.gap)
    }
}

/// A finding with several victims is hidden by a gap on any of their ports.
fn is_among(candidate: &Candidate, subjects: &Subjects) -> bool {
    let finding = &candidate.finding;
    match subjects {
        Subjects::All => true,
        Subjects::Id(id) => *id == finding.id,
        Subjects::Scanned { pods } => {
            candidate.confirmation.rests_on_scan()
                && candidate.subject_pod.as_ref().is_none_or(|uid| pods.contains(uid))
        }
        Subjects::ServicesOn(protocol) => finding.affects.first().is_some_and(|victim| {
            victim.service.is_some() && victim.port.is_some_and(|port| port.protocol == *protocol)
        }),
        Subjects::OnNodes(nodes) => candidate.related_nodes.iter().any(|node| nodes.contains(node)),
        Subjects::Frontends { each, groups } => {
            let port = finding.port.as_ref();
            let frontend = port.and_then(|it| Some(Frontend { port: it.port(), address: it.address.parse().ok()? }));
            frontend.is_some_and(|it| each.contains(&it) || groups.contains(&it.group()))
        }
        Subjects::OnPort(_) | Subjects::OnProtocol(_) | Subjects::OnPortsOtherThan(_) => {
            finding.affects.iter().filter_map(|victim| victim.port).any(|port| subjects.cover(port))
        }
    }
}

fn has_cause(Candidate { finding, .. }: &Candidate, kind: Kind, text: &str) -> bool {
    finding.kind == kind && finding.evidence.iter().any(|proof| proof.disagrees && proof.detail == text)
}
