//! Who held which port and when, the findings that ended, and the times when portdrift could not see.

use jiff::Timestamp;
use portdrift_audit::words::{count, some_of};
use portdrift_model::history::{EndedFinding, HeldPort, History, Limits};

use super::page::{BOLD, Page};

pub fn render(history: &History, page: &mut Page) {
    let caveat = if history.total_blind_times > 0 { ", but one may have been missed in a blind time" } else { "" };
    let rows = history.holders.iter().map(|held| {
        let node = held.node.clone().unwrap_or_else(|| "every node".to_owned());
        let (name, workload) = (held.holder.name.clone(), held.holder.workload.clone());
        [held.port.to_string(), node, some_of(&held.addresses), name, workload, since(held), until(held)]
            .map(|cell| vec![cell])
    });
    match history.total_holders {
        0 => page.line(format!("No holder is recorded{caveat}.")),
        _ => page.table(["PORT", "NODE", "ADDRESS", "HOLDER", "WORKLOAD", "FROM", "UNTIL"], rows),
    }
    tell_rest(history.total_holders - history.holders.len(), "holder", page);
    page.line("");

    let rows = history.findings.iter().map(|EndedFinding { finding, last_absent, last_seen }| {
        let because = finding.resolved_because.iter().map(|because| format!("It ended because {because}."));
        [
            vec![finding.kind.to_string()],
            Vec::from_iter(finding.node.clone()),
            vec![range(*last_absent, finding.since)],
            Vec::from_iter(finding.resolved_at.map(|end| range(*last_seen, end))),
            [finding.summary.clone()].into_iter().chain(because).collect(),
        ]
    });
    if history.total_findings == 0 {
        page.line(if caveat.is_empty() {
            "No finding ended.".to_owned()
        } else {
            format!("No finding was seen to end{caveat}.")
        });
    } else {
        page.styled(BOLD, "Findings that ended").line("");
        page.table(["KIND", "NODE", "FROM", "UNTIL", "SUMMARY"], rows);
    }
    tell_rest(history.total_findings - history.findings.len(), "finding", page);
    page.line("");

    render_blind_times(history, page);
    if !history.unread_nodes.is_empty() {
        page.line(format!("Sockets and rules are not read in full on {}.", some_of(&history.unread_nodes)));
    }
    if !history.unsaved_nodes.is_empty() {
        let nodes = some_of(&history.unsaved_nodes);
        page.line(format!("The present holders of {nodes} are too many to save; `portdrift ports` lists them."));
    }
    if !history.trimmed_nodes.is_empty() {
        let nodes = some_of(&history.trimmed_nodes);
        page.line(format!(
            "The oldest entries of {nodes} were dropped. The record of other nodes may go further back."
        ));
    }
    let Limits { days, holders, findings, .. } = history.limits;
    page.line(format!(
        "Recorded from {} to {}. Up to {holders} holders and {findings} findings that ended are kept, for {days} days.",
        time(history.recorded_since),
        time(history.recorded_until)
    ));
}

fn render_blind_times(history: &History, page: &mut Page) {
    if history.total_blind_times == 0 {
        return;
    }
    let rows = history.blind_times.iter().map(|blind| {
        let node = blind.node.clone().unwrap_or_else(|| "every node".to_owned());
        let until = blind.until.map_or_else(|| "still blind".to_owned(), time);
        [node, time(blind.since), until, blind.reason.clone()].map(|cell| vec![cell])
    });
    page.styled(BOLD, "Blind times, in which changes may have been missed").line("");
    page.table(["NODE", "FROM", "UNTIL", "REASON"], rows);
    tell_rest(history.total_blind_times - history.blind_times.len(), "blind time", page);
    page.line("");
}

fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// With no `earliest`, the time is exact.
fn range(earliest: Option<Timestamp>, latest: Timestamp) -> String {
    earliest.map_or_else(|| time(latest), |earliest| format!("between {} and {}", time(earliest), time(latest)))
}

fn since(held: &HeldPort) -> String {
    match held.last_absent {
        None if held.held_before => format!("before {}", time(held.since)),
        earliest => range(earliest, held.since),
    }
}

fn until(held: &HeldPort) -> String {
    match (held.last_seen, held.until) {
        (earliest, Some(until)) => range(earliest, until),
        (Some(seen), None) => format!("not seen since {}", time(seen)),
        (None, None) => "still held".to_owned(),
    }
}

fn tell_rest(rest: usize, noun: &str, page: &mut Page) {
    if rest > 0 {
        page.line(format!("Not shown: {}. Name a port or a node, or raise --limit.", count(rest, noun)));
    }
}
