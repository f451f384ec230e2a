//! What a rule hands back for a fault that it sees: a finding, and what must happen before that may be published.

use std::{
    collections::BTreeSet,
    fmt::Display,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    net::IpAddr,
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{HostPort, Pod, Query, Service};
use portdrift_model::{
    Confidence, Evidence, Finding, Frontend, Kind, PodRef, Port, PortRef, Sandbox, ServiceRef, Severity, Victim, View,
    printable,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::remedy::{Remedy, firewall::closed::ClosedPorts};

/// A mismatch that a rule sees now. Only the engine decides whether it has lasted and is proven.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Candidate {
    /// As it would be published.
    pub finding: Finding,
    pub confirmation: Confirmation,
    /// A link in its evidence is reasoned and not observed, so it stays suspected however often it is seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_inferred: bool,
    /// What the findings of its group have in common.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// Nodes besides that of its scope whose objects and reports it rests on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub related_nodes: Vec<String>,
    /// The UID of the pod that it ends with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject_pod: Option<String>,
    /// How many pods and nodes it stands for, where that is more than it names.
    pub reach: Reach,
    /// Other objects that it rests on.
    #[serde(skip)]
    pub objects: Vec<Query>,
    #[serde(skip)]
    pub timing: Timing,
    /// For a finding that stands for many faults, a number for each. One and the same must last the grace period.
    #[serde(skip)]
    pub faults: BTreeSet<u64>,
    /// The Service of its first victim, and its other victims, until `with_victims_listed` puts them into the finding.
    #[serde(skip)]
    pub service: Option<Arc<ServiceRef>>,
    #[serde(skip)]
    pub other_victims: Vec<Victim>,
    /// What its remedy was made from, where a filter may need a part of that.
    #[serde(skip)]
    pub closed_ports: Option<Arc<ClosedPorts>>,
}

/// What turns a candidate that has lasted into a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Confirmation {
    /// A fresh scan of its nodes, and then a fresh read of its objects. Without the right to ask, the last report does.
    Scan,
    /// The same, where the last report proves nothing, because the machine may be dead.
    AnsweredScan,
    /// A fresh read of its objects.
    Reread,
    /// Only a probe confirms it. After a fresh read it is published as suspected.
    Probe,
}

impl Confirmation {
    pub fn rests_on_scan(self) -> bool {
        matches!(self, Self::Scan | Self::AnsweredScan)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reach {
    pub pods: usize,
    pub nodes: usize,
}

/// How long normal work can look like a candidate, beyond the grace period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Timing {
    /// The latest time that the inputs themselves give for its start.
    pub began: Option<Timestamp>,
    /// Counted from `began`, or else from its first sight.
    pub min_age: SignedDuration,
    /// How long it must be seen without a break, however short the grace period is.
    pub min_watch: SignedDuration,
    /// A later look may shorten its wait, and never lengthens it.
    pub keeps_clock: bool,
    /// A digest of what its culprit has written. While that changes the culprit is at work, so every wait starts over.
    pub progress: u64,
    /// A gap says as much already, so a command does not wait for it, and it is not counted as unconfirmed.
    pub is_told_by_gap: bool,
}

/// A pod or a Service that has a part in a fault.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Party<'a> {
    Pod(&'a Pod),
    /// A pod that only the runtime knows.
    Sandbox(&'a Sandbox),
    Service(&'a Service),
}

impl Party<'_> {
    /// `victim`, with this pod or Service as the one that it names.
    pub fn in_place_of(self, victim: Victim) -> Victim {
        match self {
            Self::Pod(pod) => Victim { pod: Some(Arc::new(pod.reference())), service: None, ..victim },
            Self::Sandbox(Sandbox { namespace, name, .. }) => {
                let pod = PodRef { namespace: namespace.to_string(), name: name.to_string() };
                Victim { pod: Some(Arc::new(pod)), service: None, ..victim }
            }
            Self::Service(service) => Victim { pod: None, service: Some(service.reference.clone()), ..victim },
        }
    }
}

impl Display for Party<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Pod(pod) => write!(f, "{pod}"),
            Self::Sandbox(sandbox) => write!(f, "{}/{}", sandbox.namespace, sandbox.name),
            Self::Service(service) => write!(f, "Service {}", service.reference),
        }
    }
}

/// The id of the finding of `kind` about `subject`, which is what makes it this finding and no other.
pub(crate) fn id(kind: Kind, subject: &[&dyn Display]) -> String {
    let start = Sha256::new_with_prefix(kind.to_string());
    let digest = subject.iter().fold(start, |hash, part| hash.chain_update(format!("\0{part}")));
    data_encoding::HEXLOWER.encode(&digest.finalize()[..8])
}

impl Candidate {
    /// The group of kube-proxy's frontends that has to be listed to show whether it lasts.
    pub fn proxy_group(&self) -> Option<u8> {
        let port = self.finding.port.as_ref().filter(|_| self.finding.kind == Kind::ProxyStale)?;
        Some(Frontend { port: port.port(), address: port.address.parse().ok()? }.group())
    }

    /// The port that it says the scheduler wrongly refuses a waiting pod for.
    pub fn accused_port(&self) -> Option<Port> {
        let is_accusation = self.finding.kind == Kind::SchedulerStalePorts && self.finding.pod.is_some();
        self.finding.port.as_ref().filter(|_| is_accusation).map(|port| port.port())
    }

    pub fn new(kind: Kind, severity: Severity, subject: &[&dyn Display], summary: String) -> Self {
        let id = id(kind, subject);
        let finding = Finding {
            group: id.clone(),
            id,
            kind,
            severity,
            confidence: Confidence::Suspected,
            node: None,
            port: None,
            pod: None,
            affects: Arc::default(),
            more_affected: None,
            process: None,
            since: Timestamp::UNIX_EPOCH,
            summary: printable(&summary),
            evidence: Vec::new(),
            remedy: String::new(),
            ignored_because: None,
            resolved_at: None,
            resolved_because: None,
            not_seen: None,
        };
        Self {
            finding,
            confirmation: Confirmation::Scan,
            is_inferred: false,
            cause: None,
            related_nodes: Vec::new(),
            subject_pod: None,
            reach: Reach::default(),
            objects: Vec::new(),
            timing: Timing::default(),
            faults: BTreeSet::new(),
            service: None,
            other_victims: Vec::new(),
            closed_ports: None,
        }
    }

    /// Puts it into one group with all findings of its kind that give the same `cause`.
    pub fn group(mut self, cause: String) -> Self {
        self.finding.group = id(self.finding.kind, &[&"group", &cause]);
        self.cause = Some(printable(&cause));
        self
    }

    pub fn node(mut self, node: &str) -> Self {
        self.finding.node = Some(node.to_owned());
        self
    }

    pub fn port(mut self, port: Port, address: IpAddr) -> Self {
        self.finding.port =
            Some(PortRef { number: port.number, protocol: port.protocol, address: address.to_string() });
        self
    }

    pub fn declared_port(mut self, port: Option<&HostPort>) -> Self {
        self.finding.port = port.map(HostPort::reference);
        self
    }

    /// The mismatch cannot be older than this pod.
    pub fn affected_pod(mut self, pod: Option<&Pod>) -> Self {
        self.finding.pod = pod.map(Pod::reference);
        self.not_before(pod.map(|pod| pod.since))
    }

    /// Names the Service of its first victim.
    pub fn affected_service(self, service: Option<&Service>) -> Self {
        Self { service: service.map(|service| service.reference.clone()), ..self }
    }

    /// Names victims besides the one that its node, port and pod name.
    pub fn also_affects(mut self, victims: impl IntoIterator<Item = Victim>) -> Self {
        self.other_victims.extend(victims);
        self
    }

    /// Names other pods or Services that are hurt on the same node and port.
    pub fn also_hurts<'a>(self, parties: impl IntoIterator<Item = Party<'a>>) -> Self {
        let first = self.finding.first_victim();
        self.also_affects(parties.into_iter().map(|party| party.in_place_of(first.clone())))
    }

    /// Names pods that are hurt as a whole, each on its own node.
    pub fn hurts_pods<'a>(self, pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        let common = Victim { service: self.service.clone(), ..Victim::new(self.finding.severity) };
        let victim = |pod: &Pod| Victim {
            node: pod.node.as_deref().map(Arc::from),
            pod: Some(Arc::new(pod.reference())),
            ..common.clone()
        };
        self.also_affects(pods.into_iter().map(victim))
    }

    /// Names other ports on which its first victim is hurt.
    pub fn also_on_ports(self, ports: impl IntoIterator<Item = (Port, IpAddr)>) -> Self {
        let first = Victim { service: self.service.clone(), ..self.finding.first_victim() };
        let on = |(port, address)| Victim { port: Some(port), address: Some(address), ..first.clone() };
        self.also_affects(ports.into_iter().map(on))
    }

    /// Names the pod or Service that does the harm, so that its owners find the finding too.
    pub fn caused_by(self, party: Option<Party<'_>>) -> Self {
        let cause = party.map(|party| Victim { is_cause: true, ..party.in_place_of(self.finding.first_victim()) });
        self.also_affects(cause)
    }

    /// Fills in the finding's `affects`, once the rule has said all.
    pub fn with_victims_listed(mut self) -> Self {
        let first = Victim { service: self.service.take(), ..self.finding.first_victim() };
        let mut victims = std::mem::take(&mut self.other_victims);
        // A finding on several nodes names no node, while its victims do.
        let is_named_better =
            first.node.is_none() && first.pod.is_some() && victims.iter().any(|it| it.pod == first.pod);
        if !is_named_better {
            victims.insert(0, first);
        }
        self.add_victims(&victims);
        self
    }

    /// Adds to the finding's `affects` those that it lacks.
    pub fn add_victims(&mut self, more: &[Victim]) {
        self.finding.affects = Victim::distinct(self.finding.affects.iter().chain(more));
    }

    /// Puts a finding that names no node on `node`, with those of its victims that name none.
    pub fn place_on(&mut self, node: String) {
        let name: Arc<str> = node.as_str().into();
        let place = |victim: &Victim| Victim { node: victim.node.clone().or(Some(name.clone())), ..victim.clone() };
        self.finding.affects = self.finding.affects.iter().map(place).collect();
        self.finding.node = Some(node);
    }

    /// For a fault of this very pod, which its deletion ends whether or not its node can be read.
    pub fn ends_with(self, pod: &Pod) -> Self {
        Self { subject_pod: Some(pod.uid.to_string()), ..self }
    }

    pub fn process(mut self, name: Option<&str>) -> Self {
        self.finding.process = name.map(str::to_owned);
        self
    }

    /// Names objects that must be read again before it is published.
    pub fn rests_on(mut self, objects: impl IntoIterator<Item = Query>) -> Self {
        self.objects.extend(objects);
        self
    }

    /// Names the single faults that it stands for.
    pub fn made_of(mut self, faults: impl IntoIterator<Item = impl Hash>) -> Self {
        self.faults.extend(faults.into_iter().map(|it| BuildHasherDefault::<DefaultHasher>::default().hash_one(it)));
        self
    }

    pub fn confirmed_by(self, confirmation: Confirmation) -> Self {
        Self { confirmation, ..self }
    }

    /// It is published like any other, and never called confirmed.
    pub fn inferred(self) -> Self {
        Self { is_inferred: true, ..self }
    }

    pub fn not_before(mut self, time: Option<Timestamp>) -> Self {
        self.timing.began = self.timing.began.max(time.filter(|time| *time > Timestamp::UNIX_EPOCH));
        self
    }

    pub fn min_age(mut self, min_age: SignedDuration) -> Self {
        self.timing.min_age = min_age;
        self
    }

    /// For a wait whose start no object shows, so that it counts from the first sight.
    pub fn min_age_from_first_sight(mut self, min_age: SignedDuration) -> Self {
        if !min_age.is_zero() {
            self.timing = Timing { began: None, min_age, keeps_clock: true, ..self.timing };
        }
        self
    }

    /// Adds what a view holds, if anything.
    pub fn evidence(self, view: View, detail: impl Into<Option<String>>) -> Self {
        self.add_evidence(view, detail.into(), false)
    }

    /// Adds what the view that disagrees with the others holds.
    pub fn conflict(self, view: View, detail: String) -> Self {
        self.add_evidence(view, Some(detail), true)
    }

    fn add_evidence(mut self, view: View, detail: Option<String>, disagrees: bool) -> Self {
        self.finding.evidence.extend(detail.map(|detail| Evidence { view, detail: printable(&detail), disagrees }));
        self
    }

    pub fn remedy(mut self, remedy: Remedy) -> Self {
        self.finding.remedy = remedy.text();
        self
    }
}
