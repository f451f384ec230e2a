//! What a rule hands back: a finding, and what must still happen before it may be published.

use std::{collections::BTreeSet, fmt::Display, net::IpAddr};

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{
    Confidence, Evidence, Finding, Kind, Port, PortRef, Severity, SourceName, View, drift::Gap, printable,
};
use sha2::{Digest, Sha256};

use crate::{cluster::Pod, remedy::Remedy};

/// A mismatch seen once.
#[derive(Clone, Debug)]
pub struct Suspicion {
    /// As it would be published.
    pub finding: Finding,
    /// The latest time that the inputs themselves give for its start.
    pub began: Option<Timestamp>,
    /// How long normal work may look like this, where that is longer than the grace period.
    pub patience: SignedDuration,
    /// What settles it.
    pub proof: Proof,
    /// Nodes other than the finding's own whose objects it rests on.
    pub witnesses: Vec<String>,
}

/// What turns a suspicion into a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// A fresh scan of its node, and a fresh read of the API server.
    Scan,
    /// A fresh read of the API server.
    Api,
    /// Only a probe confirms it. After a fresh read it is published as suspected.
    Probe,
}

/// The result of auditing one scope.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The mismatches.
    pub suspicions: Vec<Suspicion>,
    /// What could not be judged.
    pub gaps: Vec<Gap>,
    /// The scope is a node with a usable report.
    pub audited: bool,
    /// The node's sources that failed.
    pub failed: Vec<SourceName>,
    /// The scope is a node whose report cannot be used.
    pub unread: bool,
    /// The ports that any scan request for this node must list.
    pub ports_in_question: BTreeSet<Port>,
    /// The rules need a new scan to go on.
    pub wants_scan: bool,
}

impl Suspicion {
    /// `cause` is what makes it this finding and no other, and so gives the id.
    pub(crate) fn new(kind: Kind, severity: Severity, cause: &[&dyn Display], summary: String) -> Self {
        let digest = cause
            .iter()
            .fold(Sha256::new_with_prefix(kind.to_string()), |hash, part| hash.chain_update(format!("\0{part}")));
        let finding = Finding {
            id: data_encoding::HEXLOWER.encode(&digest.finalize()[..8]),
            kind,
            severity,
            confidence: Confidence::Suspected,
            node: None,
            port: None,
            pod: None,
            process: None,
            since: Timestamp::UNIX_EPOCH,
            summary: printable(&summary),
            evidence: Vec::new(),
            remedy: String::new(),
            ignored_because: None,
            resolved_at: None,
        };
        Self { finding, began: None, patience: SignedDuration::ZERO, proof: Proof::Scan, witnesses: Vec::new() }
    }

    /// Whether its own timestamps show it to have outlasted normal work. A wait that they cannot show is not over.
    pub fn has_lasted(&self, grace: SignedDuration, now: Timestamp) -> bool {
        self.began.map_or(self.patience.is_zero(), |began| now.duration_since(began) >= grace.max(self.patience))
    }

    /// Whether it has outlasted normal work, for a watcher that has seen it without a break since `first_seen`.
    pub fn is_due(&self, first_seen: Timestamp, grace: SignedDuration, now: Timestamp) -> bool {
        now.duration_since(first_seen) >= grace
            && (self.patience.is_zero() || now.duration_since(self.began.unwrap_or(first_seen)) >= self.patience)
    }

    pub(crate) fn node(mut self, node: &str) -> Self {
        self.finding.node = Some(node.to_owned());
        self
    }

    pub(crate) fn port(mut self, port: Port, address: IpAddr) -> Self {
        self.finding.port =
            Some(PortRef { number: port.number, protocol: port.protocol, address: address.to_string() });
        self
    }

    pub(crate) fn declared_port(mut self, port: Option<&crate::cluster::HostPort>) -> Self {
        self.finding.port = port.map(crate::cluster::HostPort::reference);
        self
    }

    /// Names the pod that is hurt. The mismatch cannot be older than that pod.
    pub(crate) fn hurting(mut self, pod: Option<&Pod>) -> Self {
        self.finding.pod = pod.map(Pod::reference);
        self.not_before(pod.map(|pod| pod.since))
    }

    pub(crate) fn not_before(mut self, time: Option<Timestamp>) -> Self {
        self.began = self.began.max(time.filter(|time| *time > Timestamp::UNIX_EPOCH));
        self
    }

    pub(crate) fn process(mut self, name: Option<&str>) -> Self {
        self.finding.process = name.map(str::to_owned);
        self
    }

    pub(crate) fn patience(self, patience: SignedDuration) -> Self {
        Self { patience, ..self }
    }

    /// Keeps it out of a single look, which cannot show a wait that has no start.
    pub(crate) fn require_second_look(&mut self) {
        (self.began, self.patience) = (None, self.patience.max(SignedDuration::from_secs(1)));
    }

    pub(crate) fn proof(self, proof: Proof) -> Self {
        Self { proof, ..self }
    }

    /// Adds what a view holds, if anything.
    pub(crate) fn seen(self, view: View, detail: impl Into<Option<String>>) -> Self {
        self.evidence(view, detail.into(), false)
    }

    /// Adds what the view that is out of line holds.
    pub(crate) fn but(self, view: View, detail: String) -> Self {
        self.evidence(view, Some(detail), true)
    }

    fn evidence(mut self, view: View, detail: Option<String>, disagrees: bool) -> Self {
        self.finding.evidence.extend(detail.map(|detail| Evidence { view, detail: printable(&detail), disagrees }));
        self
    }

    pub(crate) fn remedy(mut self, remedy: Remedy) -> Self {
        self.finding.remedy = remedy.text();
        self
    }
}

impl Outcome {
    /// Whether a source that `kind` rests on is missing, so that a finding which is not seen has not been seen to end.
    pub fn is_blind_to(&self, kind: Kind) -> bool {
        use SourceName::{Conntrack, Links, Owners, Runtime, Sockets, Sysctl};
        let (needs, needs_mappings): (&[SourceName], bool) = match kind {
            Kind::AgentSilent => return false,
            Kind::LeakedMapping | Kind::MissingMapping | Kind::PortClaimedTwice => (&[Links], true),
            Kind::ListenerShadowed => (&[Links, Sockets, Owners], true),
            Kind::StaleUdpFlow => (&[Conntrack], true),
            Kind::PortSquatted | Kind::UndeclaredPort => (&[Sockets, Owners], false),
            Kind::OrphanSandbox => (&[Runtime], false),
            Kind::NodeAnnotationStale => (&[Links, Runtime], false),
            Kind::EphemeralOverlap => (&[Sysctl], false),
            _ => (&[], false),
        };
        self.unread
            || self
                .failed
                .iter()
                .any(|source| needs.contains(source) || (needs_mappings && SourceName::DATAPATHS.contains(source)))
    }

    /// Several sockets or families can show one cause. The first to be raised tells it.
    pub(crate) fn raise(&mut self, suspicion: Suspicion) {
        if !self.suspicions.iter().any(|known| known.finding.id == suspicion.finding.id) {
            self.suspicions.push(suspicion);
        }
    }

    pub(crate) fn gap(&mut self, node: Option<&str>, source: impl Display, reason: &str) {
        let gap = Gap { node: node.map(str::to_owned), source: source.to_string(), reason: printable(reason) };
        if !self.gaps.contains(&gap) {
            self.gaps.push(gap);
        }
    }
}
