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
    render_endpoints(trace, page);
    for warning in trace.warnings.iter().filter(|warning| !trace.conclusion.contains(*warning)) {
        page.styled(AnsiColor::Yellow.on_default(), "  Warning: ").line(warning);
    }
    if let Some(connect) = &trace.connect {
        page.styled(BOLD, "  Handshake").line("");
        connect.details.iter().chain(&connect.left_behind).for_each(|sentence| page.line(format!("    {sentence}")));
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

/// The hops are those of one endpoint, so each that fails gets a line with its own cause.
fn render_endpoints(trace: &Trace, page: &mut Page) {
    const MOST_LISTED: usize = 20;
    let (delivered, failing): (Vec<_>, Vec<_>) =
        trace.endpoints.iter().partition(|endpoint| endpoint.verdict == TraceVerdict::Delivered);
    if failing.is_empty() {
        return;
    }
    page.styled(BOLD, "  Endpoints").line("");
    for endpoint in failing.iter().take(MOST_LISTED) {
        page.line(format!(
            "    {:<10}{} at {}: {}",
            endpoint.verdict.to_string(),
            endpoint.name,
            endpoint.address,
            endpoint.cause
        ));
    }
    if failing.len() > MOST_LISTED {
        page.line(format!("    and {} more; -o json lists them all", failing.len() - MOST_LISTED));
    }
    if !delivered.is_empty() {
        page.line(format!("    Delivered {}", some_of(delivered.iter().map(|endpoint| &endpoint.name))));
    }
}
