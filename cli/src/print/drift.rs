//! The result of `check`, for someone who was paged: what is broken, the proof, and what to run.

use std::collections::{BTreeMap, HashMap};

use anstyle::AnsiColor;
use portdrift_audit::words::{count, some_of};
use portdrift_model::{
    Finding, NotSeen, Severity,
    drift::{Drift, FindingGroup},
};

pub use super::last_line::Listed;
use super::{
    last_line,
    page::{BOLD, DIM, Page},
};

/// The others of a group are named up to this many.
const MOST_MEMBERS: usize = 10;

/// Lists the findings of `drift`, each group once. The last line is about `open`, whichever is listed.
pub fn render(drift: &Drift, open: &Drift, listed: Listed, page: &mut Page) {
    let is_listed = |finding: &&Finding| listed != Listed::AboveInfo || finding.severity > Severity::Info;
    let findings: Vec<_> = drift.findings.iter().filter(is_listed).cloned().collect();
    render_findings(&findings, &drift.groups, page);
    render_unconfirmed(open, page);

    let mut gaps: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for gap in &drift.coverage.gaps {
        gaps.entry((gap.node.is_some(), &gap.source, &gap.reason)).or_default().extend(&gap.node);
    }
    if !gaps.is_empty() {
        page.styled(BOLD, "Not covered").line("");
        for ((_, source, reason), nodes) in gaps {
            let place = if nodes.is_empty() { String::new() } else { format!(" on {}", some_of(nodes)) };
            page.line(format!("  {source}{place}: {reason}"));
        }
        page.line("");
    }
    last_line::render(open, listed, page);
}

pub(super) fn render_findings(findings: &[Finding], groups: &[FindingGroup], page: &mut Page) {
    let groups: HashMap<_, _> = groups.iter().map(|group| (&group.id, group)).collect();
    let mut members: HashMap<_, Vec<_>> = HashMap::new();
    findings.iter().for_each(|finding| members.entry(&finding.group).or_default().push(finding));
    for first in findings {
        if let Some(members) = members.remove(&first.group) {
            render_cause(first, &members[1..], groups.get(&first.group).copied(), page);
            page.line("");
        }
    }
}

/// They get no fix, because they may still turn out to be normal work.
fn render_unconfirmed(drift: &Drift, page: &mut Page) {
    if drift.unconfirmed == 0 {
        return;
    }
    page.styled(BOLD, "Too new to confirm").line(" (run the check again in a few minutes)");
    let shown = drift.unconfirmed_findings.iter().take(MOST_MEMBERS);
    for finding in shown.clone() {
        let place = finding.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        page.line(format!("  {}{place}: {}", finding.kind, finding.summary));
    }
    if let more @ 1.. = drift.unconfirmed.saturating_sub(shown.len()) {
        page.line(format!("  and {more} more"));
    }
    page.line("");
}

/// One finding with its evidence, and the `others` that share its cause.
fn render_cause(finding: &Finding, others: &[&Finding], group: Option<&FindingGroup>, page: &mut Page) {
    let colour = match finding.severity {
        Severity::Critical => AnsiColor::Red,
        Severity::Warning => AnsiColor::Yellow,
        Severity::Info => AnsiColor::Cyan,
    };
    let place = match (group, &finding.node) {
        (Some(group), _) if group.nodes > 1 => format!(" on {}", count(group.nodes, "node")),
        (_, node) => node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default(),
    };
    let sight = if finding.not_seen.is_some() { ", not seen now" } else { "" };
    page.styled(colour.on_default().bold(), finding.severity.to_string().to_uppercase())
        .styled(BOLD, format!(" {}{place}", finding.kind))
        .styled(DIM, format!(" ({}{sight})", finding.confidence))
        .line("");
    page.line(format!("  {}", group.map_or(&finding.summary, |group| &group.summary)));
    if !others.is_empty() {
        for member in [finding].iter().chain(others).take(MOST_MEMBERS) {
            page.line(format!("    - {}", describe_member(member)));
        }
        if let Some(more @ 1..) = (others.len() + 1).checked_sub(MOST_MEMBERS) {
            page.line(format!("    - and {more} more; -o json lists them"));
        }
        page.styled(BOLD, "  Evidence for the first").line("");
    }
    render_victims(finding, page);
    for evidence in &finding.evidence {
        let (mark, style) = if evidence.disagrees { ('!', colour.on_default()) } else { (' ', DIM) };
        page.styled(style, format!("  {mark} {:<10}", evidence.view.to_string())).line(&evidence.detail);
    }
    if let Some(NotSeen { since, gap }) = &finding.not_seen {
        page.styled(DIM, "    not seen  ").line(format!("since {since:.0}: {}", gap.reason));
    }
    if let Some(reason) = &finding.ignored_because {
        page.styled(DIM, "    ignored   ").line(reason);
    }
    page.styled(BOLD, "  Fix").line("");
    for line in group.map_or(&finding.remedy, |group| &group.remedy).lines() {
        page.styled(if line.starts_with('#') { DIM } else { anstyle::Style::new() }, format!("    {line}")).line("");
    }
}

/// The summary names a single victim well enough.
fn render_victims(finding: &Finding, page: &mut Page) {
    if finding.affects.iter().filter(|victim| !victim.is_cause).count() < 2 {
        return;
    }
    for victim in finding.affects.iter().take(MOST_MEMBERS) {
        let label = if victim.is_cause { "caused by" } else { "affects" };
        let ignored = victim.ignored_because.as_ref().map(|reason| format!(" (ignored: {reason})"));
        page.styled(DIM, format!("    {label:<10}")).line(format!("{victim}{}", ignored.unwrap_or_default()));
    }
    let unlisted = finding.more_affected.as_ref().map_or(0, |more| more.count);
    if let more @ 1.. = finding.affects.len().saturating_sub(MOST_MEMBERS) + unlisted {
        page.styled(DIM, "    affects   ").line(format!("and {more} more"));
    }
}

/// Such as `shop/web, 8080/TCP on n1`.
fn describe_member(finding: &Finding) -> String {
    let (pod, port) =
        (finding.pod.as_ref().map(ToString::to_string), finding.port.as_ref().map(|it| it.port().to_string()));
    let what = some_of([pod, port].into_iter().flatten());
    let node = finding.node.as_ref().map(|node| if what.is_empty() { node.clone() } else { format!(" on {node}") });
    let sight = if finding.not_seen.is_some() { " (not seen now)" } else { "" };
    format!("{what}{}{sight}", node.unwrap_or_default())
}
