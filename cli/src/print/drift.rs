//! The result of `check`, for someone who was paged: what is broken, the proof, and what to run.

use std::collections::{BTreeMap, HashMap, HashSet};

use anstyle::AnsiColor;
use portdrift_audit::words::{count, some_of};
use portdrift_model::{
    Finding, NotSeen, Severity,
    drift::{Drift, FindingGroup},
};

use super::page::{BOLD, DIM, Page};

/// The others of a group are named up to this many.
const MOST_MEMBERS: usize = 10;

/// Lists the findings of `drift`, each group once. The last line is about `open`, whichever is listed.
pub fn render(drift: &Drift, open: &Drift, lists_ignored: bool, page: &mut Page) {
    render_findings(&drift.findings, &drift.groups, page);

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
    render_last_line(open, lists_ignored, page);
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

/// "No drift found" is a claim that the ports work, so it is made only when nothing is hidden or left out.
fn render_last_line(open: &Drift, lists_ignored: bool, page: &mut Page) {
    let coverage = &open.coverage;
    let tally = [Severity::Critical, Severity::Warning, Severity::Info].map(|severity| {
        let number = open.findings.iter().filter(|finding| finding.severity == severity).count();
        (number > 0).then(|| format!("{number} {severity}"))
    });
    let causes = open.findings.iter().map(|finding| &finding.group).collect::<HashSet<_>>().len();
    let found = match open.findings.len() {
        0 if coverage.total_gaps > 0 || coverage.audited < coverage.nodes => {
            "No drift in what could be read".to_owned()
        }
        0 if open.unconfirmed > 0 => "No drift confirmed".to_owned(),
        0 if open.ignored > 0 => "No drift but what is ignored".to_owned(),
        0 => "No drift found".to_owned(),
        total => {
            let causes = if causes < total { format!(" with {}", count(causes, "cause")) } else { String::new() };
            format!("{}{causes}: {}", count(total, "finding"), some_of(tally.iter().flatten()))
        }
    };
    let told = |number: usize, what: &str| if number > 0 { format!(" {number} {what}.") } else { String::new() };
    let ignored = match lists_ignored {
        true if open.findings.is_empty() => told(open.ignored, "ignored, listed above"),
        true => format!(" Leave out --show-ignored to list them.{}", told(open.ignored, "ignored, listed above")),
        false => told(open.ignored, "ignored (--show-ignored lists them)"),
    };
    let (not_seen, unconfirmed) = (told(open.not_seen, "not seen now"), told(open.unconfirmed, "too new to confirm"));
    let unaudited = match coverage.nodes.saturating_sub(coverage.audited) {
        0 => String::new(),
        number => format!("; {number} not audited"),
    };
    let in_part = match coverage.audited.saturating_sub(coverage.read_in_full) {
        0 => String::new(),
        number => format!("; {number} read only in part"),
    };
    let nodes = format!("Ports read on {} of {}{in_part}{unaudited}.", coverage.audited, count(coverage.nodes, "node"));
    let not_judged = match &coverage.not_judged[..] {
        [] => String::new(),
        [first, others @ ..] => {
            let more = if others.is_empty() { String::new() } else { format!(" -o json lists {} more.", others.len()) };
            format!(" Not judged on {}: {}.{more}", count(first.nodes, "node"), first.what)
        }
    };
    page.styled(BOLD, format!("{found}.")).line(format!("{not_seen}{ignored}{unconfirmed} {nodes}{not_judged}"));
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
