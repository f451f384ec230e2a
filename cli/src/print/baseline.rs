//! A baseline as YAML, with each port's holders in a comment for those who review it.

use portdrift_audit::{ports::Proposal, words::some_of};
use serde_json::json;

use super::page::Page;

pub fn unread_warning(proposal: &Proposal) -> String {
    format!("the baseline may lack ports of {}, which could not be read in full", some_of(&proposal.unread_nodes))
}

pub fn render(proposal: &Proposal, page: &mut Page) {
    page.line("# The ports that are expected to be exposed. Take out what should not be.");
    page.line("# Use it with `portdrift check --baseline FILE`, or as a values file of the chart.");
    if !proposal.unread_nodes.is_empty() {
        page.line(comment(&format!("Note: {}.", unread_warning(proposal))));
    }
    page.line("baseline:");
    for group in &proposal.baseline {
        // JSON is YAML, and quotes whatever a label holds.
        page.line(format!("  - name: {}  {}", json!(group.name), comment(&some_of(&group.nodes))));
        if !group.node_selector.is_empty() {
            page.line("    nodeSelector:");
            group
                .node_selector
                .iter()
                .for_each(|(key, value)| page.line(format!("      {}: {}", json!(key), json!(value))));
        }
        if !group.without_labels.is_empty() {
            page.line("    withoutLabels:");
            group.without_labels.iter().for_each(|key| page.line(format!("      - {}", json!(key))));
        }
        page.line(if group.ports.is_empty() { "    ports: []" } else { "    ports:" });
        for ports in &group.ports {
            page.line(format!("      - {:<16} {}", ports.to_string(), comment(&ports.holders)));
        }
    }
}

/// A process chooses its own name, and YAML forbids some characters even in a comment.
fn comment(text: &str) -> String {
    format!("# {}", text.replace(|c: char| c != ' ' && !c.is_ascii_graphic(), "?"))
}
