//! The lists of `/history`.

use jiff::Timestamp;
use portdrift_model::history::{EndedFinding, HeldPort, History};

use super::{
    findings,
    table::{Table, joined, number, optional, text, time},
};

const HOLDER_COLUMNS: [&str; 11] =
    ["node", "addresses", "port", "protocol", "holder", "kind", "namespace", "workload", "since", "until", "note"];

/// Who held which port, and when.
pub fn holders(history: &History) -> Vec<u8> {
    let mut table = Table::new(HOLDER_COLUMNS);
    for held in &history.holders {
        table.add([
            optional(held.node.as_ref()),
            joined(&held.addresses, " "),
            number(Some(held.port.number)),
            text(held.port.protocol),
            text(&held.holder.name),
            text(held.holder.kind),
            optional(held.holder.namespace()),
            text(&held.holder.workload),
            time(Some(held.since)),
            time(held.until),
            joined(doubts_about(held), " | "),
        ]);
    }
    finish_with_caveats(table, history)
}

/// The findings that ended.
pub fn ended_findings(history: &History) -> Vec<u8> {
    let mut table = Table::new(findings::COLUMNS);
    for EndedFinding { finding, last_absent, last_seen } in &history.findings {
        table.add(findings::row(finding, inexact_times(*last_absent, *last_seen)));
    }
    finish_with_caveats(table, history)
}

/// The times in which changes may have been missed.
pub fn blind_times(history: &History) -> Vec<u8> {
    let mut table = Table::new(["node", "since", "until", "note"]);
    for blind in &history.blind_times {
        table.add([optional(blind.node.as_ref()), time(Some(blind.since)), time(blind.until), text(&blind.reason)]);
    }
    table.add_unknown_names(&history.unknown_nodes, &history.unknown_namespaces);
    table.finish()
}

fn doubts_about(held: &HeldPort) -> Vec<String> {
    let mut notes = inexact_times(held.last_absent, held.last_seen);
    if held.held_before && held.last_absent.is_none() {
        notes.insert(0, "it may have begun earlier".to_owned());
    }
    notes
}

fn inexact_times(last_absent: Option<Timestamp>, last_seen: Option<Timestamp>) -> Vec<String> {
    let start = last_absent.map(|time| format!("it may have begun as early as {time:.0}"));
    let end = last_seen.map(|time| format!("it may have ended as early as {time:.0}"));
    start.into_iter().chain(end).collect()
}

fn finish_with_caveats<const WIDTH: usize>(mut table: Table<WIDTH>, history: &History) -> Vec<u8> {
    for blind in &history.blind_times {
        let until = blind.until.map_or_else(|| "now".to_owned(), |time| format!("{time:.0}"));
        let note = format!("changes from {:.0} until {until} may be missing: {}", blind.since, blind.reason);
        table.add_note(blind.node.as_deref(), note);
    }
    for node in &history.trimmed_nodes {
        table.add_note(Some(node), "its oldest entries were dropped");
    }
    table.add_unknown_names(&history.unknown_nodes, &history.unknown_namespaces);
    table.finish()
}
