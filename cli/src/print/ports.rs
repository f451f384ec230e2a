//! Host ports across the cluster. For one port, the four views stand side by side too.

use portdrift_audit::words::{count, some_of};
use portdrift_model::{
    View,
    ports::{Holding, PortListing},
};

use super::page::Page;

pub fn render(ports: &PortListing, page: &mut Page) {
    let holdings = || ports.ports.iter().flat_map(|used| used.holders.iter().map(move |holding| (used, holding)));
    let rows = holdings().map(|(used, holding)| {
        let reachable = holding.reachable.map_or("unknown".to_owned(), |reachable| reachable.to_string());
        let cells = [
            used.port.number.to_string(),
            used.port.protocol.to_string(),
            few(&holding.addresses),
            some_of(&holding.nodes),
            few(&holding.held_by),
            holding.workload.clone(),
            holding.exposed.to_string(),
            holding.obstacle.as_ref().map_or(reachable.clone(), |obstacle| format!("{reachable}: {obstacle}")),
        ];
        cells.map(|cell| Vec::from_iter(Some(cell).filter(|cell| !cell.is_empty())))
    });
    if holdings().next().is_none() {
        let is_whole = ports.unread_nodes.is_empty() && ports.not_checked.is_empty();
        page.line(if is_whole { "No holder was found." } else { "No holder was found in what could be read." });
    } else {
        page.table(["PORT", "PROTOCOL", "ADDRESS", "NODES", "HOLDER", "WORKLOAD", "EXPOSED", "REACHABLE"], rows);
    }
    if holdings().any(|(used, _)| used.free_on.is_some()) {
        page.line("");
        page.table(["NODES", "API", "SCHEDULER", "RUNTIME", "KERNEL"], holdings().map(|(_, holding)| views(holding)));
        page.line("");
    }
    for (port, free) in ports.ports.iter().filter_map(|used| Some((used.port, used.free_on.as_ref()?))) {
        page.line(match free.len() {
            0 => format!("{port} is not known to be free on any node."),
            number => format!("{port} is free on {}: {}", count(number, "node"), some_of(free)),
        });
    }
    if !ports.unread_nodes.is_empty() {
        page.line(format!(
            "Sockets, rules or sandboxes were not read in full on {}; `portdrift check` says why.",
            some_of(&ports.unread_nodes)
        ));
    }
    ports.not_checked.iter().for_each(|reason| page.line(format!("Not checked: {reason}")));
}

/// A DaemonSet has a pod, and a daemon may have an address, for each node.
fn few(items: &[impl std::fmt::Display]) -> String {
    match items {
        [first, _, _, ..] => format!("{first} and {} more", items.len() - 1),
        _ => some_of(items),
    }
}

fn views(holding: &Holding) -> [Vec<String>; 5] {
    let lines = |view, lines: &[String]| {
        let mut lines = lines.to_vec();
        if holding.unread.contains(&view) {
            lines.push(if lines.is_empty() { "not read" } else { "not read in full" }.to_owned());
        }
        lines
    };
    let mut kernel = lines(View::Kernel, &holding.kernel);
    kernel.extend((!holding.pids.is_empty()).then(|| format!("(pid {})", some_of(&holding.pids))));
    [
        vec![some_of(&holding.nodes)],
        lines(View::Api, &holding.api),
        lines(View::Scheduler, &holding.scheduler),
        lines(View::Runtime, &holding.runtime),
        kernel,
    ]
}
