//! Who held which port and when, and the findings that ended.

use jiff::Timestamp;
use portdrift_audit::words::{count, some_of};
use portdrift_model::history::{HeldPort, History, Limits};

use super::page::{BOLD, Page};

pub fn render(history: &History, page: &mut Page) {
    let rows = history.holders.iter().map(|held| {
        let since = format!("{}{}", if held.held_before { "before " } else { "" }, time(held.since));
        let node = held.node.clone().unwrap_or_else(|| "every node".to_owned());
        let (name, workload) = (held.holder.name.clone(), held.holder.workload.clone());
        [held.port.to_string(), node, some_of(&held.addresses), name, workload, since, until(held)]
            .map(|cell| vec![cell])
    });
    match history.total_holders {
        0 => page.line("No holder is recorded."),
        _ => page.table(["PORT", "NODE", "ADDRESS", "HOLDER", "WORKLOAD", "FROM", "UNTIL"], rows),
    }
    tell_rest(history.total_holders - history.holders.len(), "holder", page);
    page.line("");

    let rows = history.findings.iter().map(|finding| {
        let because = finding.resolved_because.iter().map(|because| format!("It ended because {because}."));
        [
            vec![finding.kind.to_string()],
            Vec::from_iter(finding.node.clone()),
            vec![time(finding.since)],
            Vec::from_iter(finding.resolved_at.map(time)),
            [finding.summary.clone()].into_iter().chain(because).collect(),
        ]
    });
    if history.total_findings == 0 {
        page.line("No finding ended.");
    } else {
        page.styled(BOLD, "Findings that ended").line("");
        page.table(["KIND", "NODE", "FROM", "UNTIL", "SUMMARY"], rows);
    }
    tell_rest(history.total_findings - history.findings.len(), "finding", page);
    page.line("");

    if !history.unread_nodes.is_empty() {
        page.line(format!("Sockets and rules are not read in full on {}.", some_of(&history.unread_nodes)));
    }
    if !history.unsaved_nodes.is_empty() {
        let nodes = some_of(&history.unsaved_nodes);
        page.line(format!("The present holders of {nodes} are too many to save; `portdrift ports` lists them."));
    }
    let Limits { days, holders, findings } = history.limits;
    page.line(format!(
        "Recorded since {}. The last {holders} holders and {findings} findings that ended are kept, for {days} days.",
        time(history.recorded_since)
    ));
}

fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

fn until(held: &HeldPort) -> String {
    match (held.last_seen.map(time), held.until.map(time)) {
        (None, None) => "still held".to_owned(),
        (None, Some(until)) => until,
        (Some(seen), None) => format!("not seen since {seen}"),
        (Some(seen), Some(until)) => format!("between {seen} and {until}"),
    }
}

fn tell_rest(rest: usize, noun: &str, page: &mut Page) {
    if rest > 0 {
        page.line(format!("Not shown: {}. Name a port or a node, or raise --limit.", count(rest, noun)));
    }
}
