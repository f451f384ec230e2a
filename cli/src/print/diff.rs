//! What changed between two files.

use std::collections::BTreeMap;

use anstyle::AnsiColor;
use portdrift_audit::words::{count, some_of};
use portdrift_model::history::{BoundHolder, Diff};

use super::page::{BOLD, DIM, Page};

pub fn render(diff: &Diff, page: &mut Page) {
    // A daemon that changed on every node is one row.
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for change in &diff.holders {
        let node = change.node.as_deref().unwrap_or("every node");
        rows.entry((change.port, &change.before, &change.after)).or_default().push(node);
    }
    if !rows.is_empty() {
        page.styled(BOLD, "Holders").line("");
        let rows = rows.into_iter().map(|((port, before, after), nodes)| {
            [vec![port.to_string()], vec![some_of(nodes)], describe(before), describe(after)]
        });
        page.table(["PORT", "NODES", "BEFORE", "AFTER"], rows);
        page.line("");
    }
    let findings = &diff.findings;
    for (title, mark, style, findings) in [
        ("New findings", '+', AnsiColor::Red.on_default(), &findings.added),
        ("Resolved findings", '-', AnsiColor::Green.on_default(), &findings.resolved),
        ("Findings with another severity", '~', AnsiColor::Yellow.on_default(), &findings.changed),
        ("Findings that the second file cannot show", '?', DIM, &findings.not_seen_after),
        ("Findings that the first file cannot show", '?', DIM, &findings.not_seen_before),
    ] {
        if findings.is_empty() {
            continue;
        }
        page.styled(BOLD, title).line("");
        for finding in findings {
            let place = finding.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
            page.styled(style, format!("  {mark} {} {}{place}: ", finding.severity, finding.kind))
                .line(&finding.summary);
        }
        page.line("");
    }
    for (nodes, what) in [(&diff.added_nodes, "Added"), (&diff.removed_nodes, "Removed")] {
        if !nodes.is_empty() {
            page.line(format!("{what} {}: {}", count(nodes.len(), "node"), some_of(nodes)));
        }
    }
    diff.not_compared.iter().for_each(|reason| page.line(format!("Not compared: {reason}")));
    let is_whole =
        diff.not_compared.is_empty() && findings.not_seen_after.is_empty() && findings.not_seen_before.is_empty();
    let result = match diff.is_empty() {
        true if is_whole => "No change.".to_owned(),
        true => "No change in what could be compared.".to_owned(),
        false => {
            let (holders, added) = (count(diff.holders.len(), "change"), count(findings.added.len(), "new finding"));
            format!("{holders} of holder, {added}, {} resolved.", findings.resolved.len())
        }
    };
    page.styled(BOLD, result).line(format!(" From {:.0} to {:.0}.", diff.before, diff.after));
}

fn describe(holders: &[BoundHolder]) -> Vec<String> {
    let line = |it: &BoundHolder| format!("{} on {}, exposed: {}", it.holder.name, some_of(&it.addresses), it.exposed);
    holders.iter().map(line).collect()
}
