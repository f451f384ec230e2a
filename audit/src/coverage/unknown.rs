//! What could not be read: whole answers that fail with a gap, and partial ones that carry their gaps along.

use std::{collections::BTreeSet, fmt::Display, sync::Arc};

use portdrift_model::{Frontend, Port, Protocol, drift::Gap, printable};

/// A value, or the gap that hides it.
pub(crate) type Read<T> = Result<T, Gap>;

/// How a rule ends. With `Ok`, whatever it did not present is absent.
pub(crate) type Checked = Result<(), Unknown>;

pub(crate) fn gap(node: Option<&str>, source: impl Display, reason: &str) -> Gap {
    Gap { node: node.map(str::to_owned), source: printable(&source.to_string()), reason: printable(reason) }
}

/// Why a rule cannot tell. `?` makes one from a gap, which is then listed in the coverage.
#[derive(Clone, Debug)]
pub(crate) struct Unknown {
    pub gap: Gap,
    pub sort: UnknownSort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UnknownSort {
    Listed,
    Unlisted,
    Passing,
}

impl From<Gap> for Unknown {
    fn from(gap: Gap) -> Self {
        Self { gap, sort: UnknownSort::Listed }
    }
}

impl Unknown {
    /// For what a healthy cluster has too. The gap is listed only while it hides a finding.
    pub fn unlisted(gap: Gap) -> Self {
        Self { gap, sort: UnknownSort::Unlisted }
    }

    /// The same, where normal work is in the way. A mismatch that is no finding yet starts over.
    pub fn passing(gap: Gap) -> Self {
        Self { gap, sort: UnknownSort::Passing }
    }

    pub fn listed_if(is_listed: bool, gap: Gap) -> Self {
        if is_listed { gap.into() } else { Self::unlisted(gap) }
    }
}

/// The findings that a gap hides.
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
    /// Those whose first victim is a Service's port of this protocol.
    ServicesOn(Protocol),
    OnPortsOtherThan(Vec<Port>),
    /// Those that rest on one of these nodes.
    OnNodes(Arc<BTreeSet<String>>),
    /// Those whose port and address are one of these frontends, or fall into one of these groups.
    Frontends {
        each: Vec<Frontend>,
        groups: Vec<u8>,
    },
}

impl Subjects {
    /// Whether they take in every finding on `port`.
    pub fn cover(&self, port: Port) -> bool {
        match self {
            Self::All => true,
            Self::OnPort(hidden) => port == *hidden,
            Self::OnProtocol(hidden) => port.protocol == *hidden,
            Self::OnPortsOtherThan(seen) => !seen.contains(&port),
            Self::Scanned { .. } | Self::ServicesOn(_) | Self::Id(_) | Self::OnNodes(_) | Self::Frontends { .. } => {
                false
            }
        }
    }
}

/// What is missing from a list, and why.
pub(crate) type Hole = (Subjects, Gap);

/// A list that may lack entries. Whoever takes the entries is handed the gaps too.
#[must_use]
pub(crate) struct Partial<T> {
    read: T,
    holes: Vec<Hole>,
}

impl<T> Partial<T> {
    pub fn new(read: T, holes: impl IntoIterator<Item = Hole>) -> Self {
        Self { read, holes: holes.into_iter().collect() }
    }

    /// Fails unless nothing is missing.
    pub fn whole(self) -> Read<T> {
        self.holes.into_iter().next().map_or(Ok(self.read), |(_, gap)| Err(gap))
    }

    /// For evidence that counts only when it is there. That an entry is missing from it proves nothing.
    pub fn into_evidence(self) -> T {
        self.read
    }

    pub fn into_parts(self) -> (T, Vec<Hole>) {
        (self.read, self.holes)
    }
}
