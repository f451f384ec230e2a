//! Whether each part of a node was read, and the gap that says why not.

use std::fmt::Display;

use portdrift_cluster::Unrecognised;
use portdrift_model::{Port, Sandbox, SourceName, SourceState, Undecoded, drift::Gap};

use crate::{
    node_view::{NodeView, lists_sandboxes},
    output::{RuleOutput, Subjects, gap},
};

/// Each of these fails with the gap that hides something.
impl NodeView<'_> {
    pub fn source_read(&self, name: SourceName) -> Result<(), Gap> {
        if self.scan.read(name) { Ok(()) } else { Err(self.source_gap(name)) }
    }

    pub fn sockets_read(&self, port: Port) -> Result<(), Gap> {
        if self.scan.knows_sockets(port) { Ok(()) } else { Err(self.source_gap(SourceName::Sockets)) }
    }

    /// The runtime has told the addresses and ports of `sandbox`.
    pub fn sandbox_read(&self, sandbox: &Sandbox) -> Result<(), Gap> {
        let is_unread = self.scan.unread_part(SourceName::Runtime).is_some_and(|it| it.sandboxes.contains(&sandbox.id));
        if is_unread { Err(self.source_gap(SourceName::Runtime)) } else { Ok(()) }
    }

    /// Every sandbox is listed.
    pub fn sandboxes_read(&self) -> Result<(), Gap> {
        if !lists_sandboxes(self.scan) {
            return Err(self.source_gap(SourceName::Runtime));
        }
        let reason = "the runtime that answers runs none of this node's pods: set cri.socket to the kubelet's";
        if self.knows_sandboxes { Ok(()) } else { Err(self.gap(SourceName::Runtime, reason)) }
    }

    /// Every datapath that the node has, and the addresses at which they are tried.
    pub fn datapaths_read(&self) -> Result<(), Gap> {
        let mut needed = SourceName::DATAPATHS.into_iter().chain([SourceName::Links]);
        needed
            .find(|name| self.scan.state(*name) == SourceState::Failed)
            .map_or(Ok(()), |name| Err(self.source_gap(name)))
    }

    /// No socket or rule on `port` was left out of the report, or is of an unknown sort.
    pub fn port_read(&self, port: Port) -> Result<(), Gap> {
        if !self.scan.kept(port) {
            return Err(self.truncation_gap());
        }
        let mut unknown = [Some(port), None].into_iter();
        let unknown = unknown.find(|port| self.unrecognised.contains(&Unrecognised::Entry(*port)));
        unknown.map_or(Ok(()), |port| Err(self.unrecognised_gap(port)))
    }

    /// The scan's mappings are the whole truth about `port`.
    pub fn mappings_read(&self, port: Port) -> Result<(), Gap> {
        self.datapaths_read()?;
        self.port_read(port)?;
        let undecoded = self.scan.undecoded.iter().find(|rule| rule.port.is_none_or(|affected| affected == port));
        undecoded.map_or(Ok(()), |rule| Err(self.undecoded_gap(rule)))
    }

    /// Says that subjects are unknown on the ports for which `port_read` fails.
    pub fn note_unread_ports(&self, out: &mut RuleOutput) {
        if self.scan.truncated {
            out.unknown(Subjects::OnPortsOtherThan(self.scan.complete.clone()), self.truncation_gap());
        }
        for entry in self.unrecognised {
            if let Unrecognised::Entry(port) = *entry {
                out.unknown(port.map_or(Subjects::All, Subjects::OnPort), self.unrecognised_gap(port));
            }
        }
    }

    /// The same for `sockets_read`.
    pub fn note_unread_sockets(&self, out: &mut RuleOutput) {
        let Some(part) = self.scan.unread_part(SourceName::Sockets) else {
            out.or_unknown(self.source_read(SourceName::Sockets), || Subjects::All);
            return;
        };
        let protocols = part.protocols.iter().copied().map(Subjects::OnProtocol);
        for subjects in protocols.chain(part.ports.iter().copied().map(Subjects::OnPort)) {
            out.unknown(subjects, self.source_gap(SourceName::Sockets));
        }
    }

    pub fn gap(&self, source: impl Display, reason: &str) -> Gap {
        gap(Some(&self.node.name), source, reason)
    }

    pub fn source_gap(&self, name: SourceName) -> Gap {
        let reason = match self.scan.sources.iter().find(|source| source.name == name) {
            Some(source) => source.reason.as_deref().unwrap_or("it could not be read"),
            None => "the report does not say whether it was read",
        };
        self.gap(name, reason)
    }

    pub fn undecoded_gap(&self, rule: &Undecoded) -> Gap {
        let ports = port_or_any(rule.port);
        self.gap(rule.datapath, &format!("a rule that may divert {ports} is not understood: {}", rule.detail))
    }

    pub fn unrecognised_gap(&self, port: Option<Port>) -> Gap {
        let ports = port_or_any(port);
        self.gap("report", &format!("this release does not know a socket or rule on {ports}: upgrade portdrift"))
    }

    pub fn truncation_gap(&self) -> Gap {
        self.gap(
            "report",
            "the node has more ports than a report holds, so only declared ones are audited: run `portdrift scan` on it",
        )
    }
}

fn port_or_any(port: Option<Port>) -> String {
    port.map_or_else(|| "any port".to_owned(), |port| port.to_string())
}
