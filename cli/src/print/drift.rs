//! The result of `check`, for someone who was paged: what is broken, the proof, and what to run.

use std::collections::BTreeMap;

use anstyle::AnsiColor;
use portdrift_audit::words::{count, some_of};
use portdrift_model::{Finding, Severity, drift::Drift};

use super::{BOLD, DIM, Page};

pub fn render(drift: &Drift, page: &mut Page) {
    for finding in &drift.findings {
        render_finding(finding, page);
        page.line("");
    }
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
    let tally = [Severity::Critical, Severity::Warning, Severity::Info].map(|severity| {
        let number = drift.findings.iter().filter(|finding| finding.severity == severity).count();
        (number > 0).then(|| format!("{number} {severity}"))
    });
    let found = match drift.findings.len() {
        0 => "No drift found".to_owned(),
        total => format!("{}: {}", count(total, "finding"), some_of(tally.iter().flatten())),
    };
    let ignored = if drift.ignored > 0 {
        format!(" {} ignored (--show-ignored lists them).", drift.ignored)
    } else {
        String::new()
    };
    let coverage = &drift.coverage;
    page.styled(BOLD, format!("{found}.")).line(format!(
        " Ports read on {} of {}.{ignored}",
        coverage.audited,
        count(coverage.nodes, "node")
    ));
}

fn render_finding(finding: &Finding, page: &mut Page) {
    let colour = match finding.severity {
        Severity::Critical => AnsiColor::Red,
        Severity::Warning => AnsiColor::Yellow,
        Severity::Info => AnsiColor::Cyan,
    };
    let place = finding.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    page.styled(colour.on_default().bold(), finding.severity.to_string().to_uppercase())
        .styled(BOLD, format!(" {}{place}", finding.kind))
        .styled(DIM, format!(" ({})", finding.confidence))
        .line("");
    page.line(format!("  {}", finding.summary));
    for evidence in &finding.evidence {
        let (mark, style) = if evidence.disagrees { ('!', colour.on_default()) } else { (' ', DIM) };
        page.styled(style, format!("  {mark} {:<10}", evidence.view.to_string())).line(&evidence.detail);
    }
    if let Some(reason) = &finding.ignored_because {
        page.styled(DIM, "    ignored   ").line(reason);
    }
    page.styled(BOLD, "  Fix").line("");
    for line in finding.remedy.lines() {
        page.styled(if line.starts_with('#') { DIM } else { anstyle::Style::new() }, format!("    {line}")).line("");
    }
}
