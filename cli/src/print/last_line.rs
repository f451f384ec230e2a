//! The last line of `check`: what was found, what was checked, and what was not.

use std::collections::HashSet;

use portdrift_audit::words::{count, some_of};
use portdrift_model::{
    Finding, Severity,
    drift::{Coverage, Drift, NotJudged},
};

use super::page::{BOLD, Page};

const MOST_NOT_JUDGED: usize = 3;

/// Which findings stand above the last line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listed {
    AboveInfo,
    AllOpen,
    Ignored,
}

pub(super) fn render(open: &Drift, listed: Listed, page: &mut Page) {
    let (counted, info): (Vec<_>, Vec<_>) =
        open.findings.iter().partition(|finding| listed == Listed::AllOpen || finding.severity > Severity::Info);
    let if_any = |number: usize, sentence: String| (number > 0).then_some(sentence);
    let not_seen = counted.iter().filter(|finding| finding.not_seen.is_some()).count();
    let ignored = match listed {
        Listed::Ignored => format!("{} ignored, listed above", open.ignored),
        _ => format!("{} ignored (--show-ignored lists them)", open.ignored),
    };
    let coverage = &open.coverage;
    let sentences = [
        if_any(not_seen, format!("{not_seen} not seen now")),
        (listed == Listed::Ignored && !counted.is_empty()).then(|| "Leave out --show-ignored to list them".to_owned()),
        if_any(info.len(), format!("{} (--show-info lists them)", count(info.len(), "info finding"))),
        if_any(open.ignored, ignored),
        if_any(open.unconfirmed, format!("{} too new to confirm", open.unconfirmed)),
        if_any(coverage.not_ready_nodes.len(), format!("NotReady: {}", some_of(&coverage.not_ready_nodes))),
        Some(nodes_read(coverage)),
        also_checked(coverage).filter(|_| counted.is_empty()),
        not_judged(&coverage.not_judged),
    ];
    let rest: String = sentences.into_iter().flatten().map(|sentence| format!(" {sentence}.")).collect();
    page.styled(BOLD, format!("{}.", verdict(open, &counted))).line(rest);
}

/// "No drift found" is a claim, so it is made only when nothing is hidden or left out.
fn verdict(open: &Drift, counted: &[&Finding]) -> String {
    let coverage = &open.coverage;
    match counted.len() {
        0 if coverage.total_gaps > 0 || coverage.audited < coverage.nodes => {
            "No drift in what could be read".to_owned()
        }
        0 if open.unconfirmed > 0 => "No drift confirmed".to_owned(),
        0 if open.ignored > 0 => "No drift, apart from ignored findings".to_owned(),
        0 => "No drift found".to_owned(),
        total => {
            let tally = [Severity::Critical, Severity::Warning, Severity::Info].map(|severity| {
                let number = counted.iter().filter(|finding| finding.severity == severity).count();
                (number > 0).then(|| format!("{number} {severity}"))
            });
            let causes = counted.iter().map(|finding| &finding.group).collect::<HashSet<_>>().len();
            let causes = if causes < total { format!(" with {}", count(causes, "cause")) } else { String::new() };
            format!("{}{causes}: {}", count(total, "finding"), some_of(tally.iter().flatten()))
        }
    }
}

fn nodes_read(coverage: &Coverage) -> String {
    let if_any = |number: usize, what: &str| if number > 0 { format!("; {number} {what}") } else { String::new() };
    let in_part = if_any(coverage.audited.saturating_sub(coverage.read_in_full), "read only in part");
    let unaudited = if_any(coverage.nodes.saturating_sub(coverage.audited), "not audited");
    format!("Ports read on {} of {}{in_part}{unaudited}", coverage.audited, count(coverage.nodes, "node"))
}

/// A topic that was read on only some of the nodes says so.
fn also_checked(coverage: &Coverage) -> Option<String> {
    let topics = coverage.checked.iter().map(|topic| match topic.nodes {
        nodes if nodes == 0 || nodes == coverage.nodes => topic.what.to_string(),
        nodes => format!("{} (on {})", topic.what, count(nodes, "node")),
    });
    (!coverage.checked.is_empty()).then(|| format!("Also checked: {}", topics.collect::<Vec<_>>().join(", ")))
}

fn not_judged(all: &[NotJudged]) -> Option<String> {
    let describe = |item: &NotJudged| match item.nodes {
        0 => item.what.clone(),
        nodes => format!("{} (on {})", item.what, count(nodes, "node")),
    };
    let mut shown: Vec<_> = all.iter().take(MOST_NOT_JUDGED).map(describe).collect();
    if let more @ 1.. = all.len() - shown.len() {
        shown.push(format!("and {more} more, which -o json lists"));
    }
    (!all.is_empty()).then(|| format!("Not judged: {}", shown.join("; ")))
}
