//! The lists of `/drift`. Evidence and fixes have many lines, so only JSON has them.

use portdrift_model::{Finding, drift::Drift};

use super::table::{Cell, Table, joined, number, optional, text, time};

pub(super) const COLUMNS: [&str; 13] = [
    "id",
    "severity",
    "kind",
    "confidence",
    "node",
    "port",
    "protocol",
    "pod",
    "since",
    "resolvedAt",
    "summary",
    "affects",
    "note",
];

/// The open findings, and the gaps that could hide others.
pub fn findings(drift: &Drift) -> Vec<u8> {
    let mut table = list(drift, &drift.findings);
    for finding in &drift.unconfirmed_findings {
        table.add_note(finding.node.as_deref(), format!("too new to confirm: {}: {}", finding.kind, finding.summary));
    }
    if drift.unconfirmed > drift.unconfirmed_findings.len() {
        let rest = drift.unconfirmed - drift.unconfirmed_findings.len();
        table.add_note(None, format!("too new to confirm: {rest} more"));
    }
    for gap in &drift.coverage.gaps {
        table.add_note(gap.node.as_deref(), format!("not checked: {}", gap.reason));
    }
    table.finish()
}

/// The findings that ended in the last day.
pub fn resolved(drift: &Drift) -> Vec<u8> {
    list(drift, &drift.resolved).finish()
}

/// What could not be read.
pub fn gaps(drift: &Drift) -> Vec<u8> {
    let mut table = Table::new(["node", "source", "note"]);
    for gap in &drift.coverage.gaps {
        table.add([optional(gap.node.as_ref()), text(&gap.source), text(&gap.reason)]);
    }
    table.add_unknown_names(&drift.unknown_nodes, &[]);
    table.finish()
}

fn list(drift: &Drift, findings: &[Finding]) -> Table<{ COLUMNS.len() }> {
    let mut table = Table::new(COLUMNS);
    for finding in findings {
        table.add(row(finding, Vec::new()));
    }
    table.add_unknown_names(&drift.unknown_nodes, &drift.unknown_namespaces);
    table
}

/// `notes` follow those that the finding has itself.
pub(super) fn row(finding: &Finding, notes: Vec<String>) -> [Cell; COLUMNS.len()] {
    let unlisted = finding.more_affected.iter().map(|more| format!("{} more", more.count));
    let victims = finding.affects.iter().map(ToString::to_string).chain(unlisted);
    let own_notes = [
        finding.ignored_because.as_ref().map(|reason| format!("ignored: {reason}")),
        finding.not_seen.as_ref().map(|it| format!("not seen since {:.0}: {}", it.since, it.gap.reason)),
        finding.resolved_because.as_ref().map(|reason| format!("it ended because {reason}")),
    ];
    [
        text(&finding.id),
        text(finding.severity),
        text(finding.kind),
        text(finding.confidence),
        optional(finding.node.as_ref()),
        number(finding.port.as_ref().map(|port| port.number)),
        optional(finding.port.as_ref().map(|port| port.protocol)),
        optional(finding.pod.as_ref()),
        time(Some(finding.since)),
        time(finding.resolved_at),
        text(&finding.summary),
        joined(victims, " | "),
        joined(own_notes.into_iter().flatten().chain(notes), " | "),
    ]
}
