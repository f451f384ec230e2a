//! The conclusion about a connection, then its hops and the fix.

use anstyle::{AnsiColor, Style};
use portdrift_audit::words::{count, some_of};
use portdrift_model::trace::{HopState, Trace, TraceVerdict};

use super::page::{BOLD, DIM, Page};

pub fn render(trace: &Trace, page: &mut Page) {
    let color = match trace.verdict {
        TraceVerdict::Delivered => AnsiColor::Green,
        TraceVerdict::Unknown => AnsiColor::Yellow,
        TraceVerdict::Blocked => AnsiColor::Red,
    };
    page.styled(color.on_default().bold(), trace.verdict.to_string().to_uppercase());
    page.styled(BOLD, format!(" {}", trace.conclusion)).line("");
    // A connection that stays on one node needs no column for it.
    let crosses_nodes = trace.hops.iter().any(|hop| hop.node != trace.node);
    let node_width = trace.hops.iter().map(|hop| hop.node.len()).max().unwrap_or_default();
    for hop in &trace.hops {
        let node = if crosses_nodes { format!("{:<node_width$}  ", hop.node) } else { String::new() };
        let (mark, style) = match hop.state {
            HopState::Ok => (' ', Style::new()),
            HopState::Unknown => ('?', AnsiColor::Yellow.on_default()),
            HopState::Broken => ('!', AnsiColor::Red.on_default()),
        };
        page.styled(style, format!("  {mark} {node}{:<10}", hop.step.to_string())).line(&hop.detail);
    }
    if !trace.remedy.is_empty() {
        page.styled(BOLD, "  Fix").line("");
        trace.remedy.lines().for_each(|line| page.line(format!("    {line}")));
    }
    for group in &trace.groups {
        page.line("");
        page.styled(BOLD, format!("{} on {}:", group.verdict, count(group.nodes.len(), "node")));
        page.line(format!(" {}", some_of(&group.nodes)));
        page.line(format!("  {}", group.conclusion));
    }
    page.line("");
    for note in &trace.not_checked {
        page.styled(DIM, format!("Not checked: {note}")).line("");
    }
}
