//! What the rules say of one node or workload. A subject is present, unknown, or else absent.

use std::{collections::BTreeSet, fmt::Display, sync::Arc};

use jiff::Timestamp;
use portdrift_cluster::Query;
use portdrift_model::{Frontend, Kind, Port, Protocol, drift::Gap, printable};

use crate::candidate::Candidate;

/// The subjects that a rule could not see.
#[derive(Clone, Debug)]
pub(crate) enum Subjects {
    All,
    /// Those that rest on a scan, unless they are about one pod and its UID is not among these.
    Scanned {
        pods: Vec<String>,
    },
    Id(String),
    OnPort(Port),
    OnProtocol(Protocol),
    OnPortsOtherThan(Vec<Port>),
    /// Those that rest on one of these nodes.
    OnNodes(Arc<BTreeSet<String>>),
    /// Those whose port and address are one of these frontends, or fall into one of these groups.
    Frontends {
        each: Vec<Frontend>,
        groups: Vec<u8>,
    },
}

#[derive(Clone, Debug)]
struct Unknown {
    /// `None` for every kind.
    kind: Option<Kind>,
    subjects: Subjects,
    gap: Gap,
    /// It keeps a finding, and drops a candidate.
    is_for_findings: bool,
}

/// What could be read of a scope, and what its rules want to have read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Coverage {
    /// The scope is a node with a usable report.
    pub audited: bool,
    pub gaps: Vec<Gap>,
    /// The ports that any scan request for this node must list.
    pub ports_in_question: BTreeSet<Port>,
    /// The groups of kube-proxy's frontends that any scan request must have listed.
    pub groups_in_question: Vec<u8>,
    /// The node has Service rules, which its agent reads only when it is asked.
    pub takes_turns: bool,
    /// The rules need a new scan to go on.
    pub wants_scan: bool,
    /// Objects that look out of date, though that is no finding.
    pub doubted: Vec<Query>,
    /// What the rules need and no watch brings, each with the time before which only a command reads it.
    pub wanted: Vec<(Query, Timestamp)>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RuleOutput {
    pub candidates: Vec<Candidate>,
    /// Faults that another finding tells better. They start no finding, and end none.
    pub duplicates: Vec<Candidate>,
    pub coverage: Coverage,
    /// How many nodes were tried for a pod, as a measure of the work done.
    pub cost: usize,
    ids: BTreeSet<String>,
    unknowns: Vec<Unknown>,
    /// The kind whose rule is running.
    speaker: Option<Kind>,
}

pub(crate) fn gap(node: Option<&str>, source: impl Display, reason: &str) -> Gap {
    Gap { node: node.map(str::to_owned), source: printable(&source.to_string()), reason: printable(reason) }
}

impl RuleOutput {
    /// Runs `rule`, whose unknown subjects are those of `kind`.
    pub fn for_kind(&mut self, kind: Kind, rule: impl FnOnce(&mut Self)) {
        self.speaker = Some(kind);
        rule(self);
        self.speaker = None;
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

    /// For a fault that another finding tells better. It starts no finding, and ends none.
    pub fn duplicate(&mut self, candidate: Candidate) {
        self.duplicates.push(candidate.with_victims_listed());
    }

    /// Says that `gap` hides `subjects`. That alone lists the gap only while it hides a finding.
    pub fn unknown(&mut self, subjects: Subjects, gap: Gap) {
        self.unknowns.push(Unknown { kind: self.speaker, subjects, gap, is_for_findings: false });
    }

    /// The same, where normal work is in the way. A mismatch that is no finding yet starts over.
    pub fn unknown_finding(&mut self, subjects: Subjects, gap: Gap) {
        self.unknowns.push(Unknown { kind: self.speaker, subjects, gap, is_for_findings: true });
    }

    /// The same, for a gap that is always listed.
    pub fn unknown_with_gap(&mut self, subjects: Subjects, gap: Gap) {
        self.gap(gap.clone());
        self.unknown(subjects, gap);
    }

    /// Gives what was read, or else says that `subjects` are unknown.
    pub fn or_unknown<T>(&mut self, read: Result<T, Gap>, subjects: impl FnOnce() -> Subjects) -> Option<T> {
        read.map_err(|gap| self.unknown(subjects(), gap)).ok()
    }

    pub fn gap(&mut self, gap: Gap) {
        if !self.coverage.gaps.contains(&gap) {
            self.coverage.gaps.push(gap);
        }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.candidates.iter().any(|candidate| candidate.finding.kind == kind)
    }

    pub fn hides_port(&self, kind: Kind, port: Port) -> bool {
        let mut of_kind = self.unknowns.iter().filter(|unknown| unknown.kind.is_none_or(|it| it == kind));
        of_kind.any(|unknown| match &unknown.subjects {
            Subjects::All => true,
            Subjects::OnPort(hidden) => port == *hidden,
            Subjects::OnProtocol(hidden) => port.protocol == *hidden,
            Subjects::OnPortsOtherThan(seen) => !seen.contains(&port),
            _ => false,
        })
    }

    /// The gap that hides an earlier candidate. With none, and not present, it is absent.
    pub fn hiding(&self, earlier: &Candidate, is_published: bool) -> Option<&Gap> {
        let finding = &earlier.finding;
        let port = finding.port.as_ref().map(|port| port.port());
        let covers = |unknown: &&Unknown| match &unknown.subjects {
            _ if unknown.kind.is_some_and(|kind| kind != finding.kind) => false,
            _ if unknown.is_for_findings && !is_published => false,
            Subjects::All => true,
            Subjects::Frontends { each, groups } => {
                let frontend = finding
                    .port
                    .as_ref()
                    .and_then(|it| Some(Frontend { port: it.port(), address: it.address.parse().ok()? }));
                frontend.is_some_and(|it| each.contains(&it) || groups.contains(&it.group()))
            }
            Subjects::Scanned { pods } => {
                earlier.confirmation.rests_on_scan()
                    && earlier.subject_pod.as_ref().is_none_or(|uid| pods.contains(uid))
            }
            Subjects::Id(id) => *id == finding.id,
            Subjects::OnPort(hidden) => port == Some(*hidden),
            Subjects::OnProtocol(hidden) => port.is_some_and(|port| port.protocol == *hidden),
            Subjects::OnPortsOtherThan(seen) => port.is_some_and(|port| !seen.contains(&port)),
            Subjects::OnNodes(nodes) => earlier.related_nodes.iter().any(|node| nodes.contains(node)),
        };
        self.unknowns.iter().find(covers).map(|unknown| &unknown.gap)
    }
}
