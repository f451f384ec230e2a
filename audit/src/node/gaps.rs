//! Which parts of a report are missing, and the gap that says why.

use portdrift_cluster::Unrecognised;
use portdrift_model::{Port, SourceName, SourceState, Undecoded, drift::Gap};

use super::view::NodeView;
use crate::coverage::unknown::{Hole, Read, Subjects};

impl NodeView<'_> {
    /// All that the report should hold and does not.
    pub fn gaps(&self) -> Vec<Gap> {
        let listed = self.scan.sources.iter().map(|source| source.name);
        let sources = listed.chain([SourceName::Sockets]).chain(SourceName::DATAPATHS);
        let mut gaps: Vec<_> = sources.filter_map(|name| self.source_works(name).err()).collect();
        // A node can do without any datapath, but not without a runtime.
        gaps.extend(self.sandboxes().err());
        gaps.extend(self.paths().err());
        gaps.extend(self.scan.undecoded.iter().map(|rule| self.undecoded_gap(rule)));
        gaps.extend(self.unrecognised.iter().map(|entry| match entry {
            Unrecognised::FailedSource { name, reason } => self.gap(name, reason),
            Unrecognised::Entry(port) => self.unrecognised_gap(*port),
        }));
        gaps.extend(self.scan.truncated.then(|| self.truncation_gap()));
        gaps
    }

    /// The report was cut to size, so a port is in it only while scan requests ask for that port.
    pub fn is_truncated(&self) -> bool {
        self.scan.truncated
    }

    /// Whether `port` was cut from the report.
    pub fn leaves_out(&self, port: Port) -> bool {
        !self.scan.kept(port)
    }

    pub(super) fn source_read(&self, name: SourceName) -> Read<()> {
        if self.scan.read(name) { Ok(()) } else { Err(self.source_gap(name)) }
    }

    /// The source was read, or the node has no such thing.
    pub(super) fn source_works(&self, name: SourceName) -> Read<()> {
        if self.scan.state(name) == SourceState::Failed { Err(self.source_gap(name)) } else { Ok(()) }
    }

    /// Every datapath that the node has, and the addresses at which they are tried.
    pub fn datapaths_read(&self) -> Read<()> {
        SourceName::DATAPATHS.into_iter().chain([SourceName::Links]).try_for_each(|name| self.source_works(name))
    }

    /// No socket or rule on `port` was left out of the report, or is of an unknown sort.
    pub(super) fn port_read(&self, port: Port) -> Read<()> {
        if self.leaves_out(port) {
            return Err(self.truncation_gap());
        }
        let mut unknown = [Some(port), None].into_iter();
        let unknown = unknown.find(|port| self.unrecognised.contains(&Unrecognised::Entry(*port)));
        unknown.map_or(Ok(()), |port| Err(self.unrecognised_gap(port)))
    }

    /// The ports for which `port_read` fails.
    pub(super) fn unread_ports(&self) -> impl Iterator<Item = Hole> {
        let cut = || (Subjects::OnPortsOtherThan(self.scan.complete.clone()), self.truncation_gap());
        let unrecognised = self.unrecognised.iter().filter_map(|entry| match *entry {
            Unrecognised::Entry(port) => {
                Some((port.map_or(Subjects::All, Subjects::OnPort), self.unrecognised_gap(port)))
            }
            Unrecognised::FailedSource { .. } => None,
        });
        self.scan.truncated.then(cut).into_iter().chain(unrecognised)
    }

    pub(super) fn source_gap(&self, name: SourceName) -> Gap {
        let reason = match self.scan.sources.iter().find(|source| source.name == name) {
            Some(source) => source.reason.as_deref().unwrap_or("it could not be read"),
            None => "the report does not say whether it was read",
        };
        self.gap(name, reason)
    }

    pub(super) fn undecoded_gap(&self, rule: &Undecoded) -> Gap {
        let ports = port_or_any(rule.port);
        self.gap(rule.datapath, &format!("a rule that may divert {ports} is not understood: {}", rule.detail))
    }

    fn unrecognised_gap(&self, port: Option<Port>) -> Gap {
        let ports = port_or_any(port);
        self.gap(
            "report",
            &format!(
                "the report has a socket or rule on {ports} that this release does not understand. Upgrade portdrift"
            ),
        )
    }

    pub(super) fn truncation_gap(&self) -> Gap {
        self.gap(
            "report",
            "the node has more ports than a report holds, so only declared ones are audited. Run `portdrift scan` on the node to see them all",
        )
    }
}

/// A gap that hides all of a list, if `read` has one.
pub(super) fn hole(read: Read<()>) -> Option<Hole> {
    read.err().map(|gap| (Subjects::All, gap))
}

fn port_or_any(port: Option<Port>) -> String {
    port.map_or_else(|| "any port".to_owned(), |port| port.to_string())
}
