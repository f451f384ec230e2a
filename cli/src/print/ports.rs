//! Host ports across the cluster, with the four views side by side.

use portdrift_audit::words::{count, some_of};
use portdrift_model::ports::Ports;

use super::page::Page;

pub fn render(ports: &Ports, page: &mut Page) {
    let rows = ports.ports.iter().flat_map(|used| {
        used.holders.iter().map(|holding| {
            let [api, scheduler, runtime, kernel] =
                [&holding.api, &holding.scheduler, &holding.runtime, &holding.kernel].map(Clone::clone);
            [
                vec![used.port.to_string()],
                vec![some_of(&holding.nodes)],
                vec![holding.workload.clone()],
                api,
                scheduler,
                runtime,
                kernel,
                holding.reachable.iter().map(ToString::to_string).chain(holding.obstacle.clone()).collect(),
            ]
        })
    });
    match ports.ports.iter().all(|used| used.holders.is_empty()) {
        true => page.line("No holder was found."),
        false => page.table(["PORT", "NODES", "HOLDER", "API", "SCHEDULER", "RUNTIME", "KERNEL", "REACHABLE"], rows),
    }
    for (port, free) in ports.ports.iter().filter_map(|used| Some((used.port, used.free_on.as_ref()?))) {
        page.line(match free.len() {
            0 => format!("{port} is not known to be free on any node."),
            number => format!("{port} is free on {}: {}", count(number, "node"), some_of(free)),
        });
    }
    if !ports.unread_nodes.is_empty() {
        page.line(format!(
            "Sockets and rules were not read in full on {}; `portdrift check` says why.",
            some_of(&ports.unread_nodes)
        ));
    }
}
