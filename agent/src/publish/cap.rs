//! Cuts a scan down to the size that a report may have. A port is reported in full or not at all.

use std::collections::{BTreeMap, HashSet};

use portdrift_model::{Origin, Port, Scan, SourceName};
use serde::Serialize;

use crate::source::{SourceError, source_entry};

const MAX_UNDECODED: usize = 8;
/// Bytes for the brackets and keys of lists that are empty while the rest is measured.
const SLACK: usize = 64;

/// Fits `scan` into `limit` bytes of JSON. It keeps the `requested` ports first, then those that two parties claim,
/// then pods' ports, then other mapped ports, then listeners from the lowest up.
pub fn cap(mut scan: Scan, requested: &[Port], limit: usize) -> Scan {
    if size(&scan) <= limit {
        return scan;
    }
    // What an earlier cut left out stays out.
    let was_kept = std::mem::replace(&mut scan.truncated, true).then(|| std::mem::take(&mut scan.complete));
    let mut for_any_port = 0;
    scan.undecoded.retain(|rule| {
        for_any_port += usize::from(rule.port.is_none());
        rule.port.is_some() || for_any_port <= MAX_UNDECODED
    });
    drop_oversized_lists(&mut scan, limit);
    drop_oversized_paths(&mut scan, limit / 8);

    let mut bytes_left = limit.saturating_sub(size(&only(scan.clone(), &HashSet::new())) + SLACK);
    let mut ports: Vec<_> = costs(&scan, requested).into_iter().collect();
    ports.retain(|(port, _)| was_kept.as_ref().is_none_or(|kept| kept.binary_search(port).is_ok()));
    ports.sort_by_key(|(port, cost)| (cost.priority, *port));
    ports.retain(|(_, cost)| bytes_left.checked_sub(cost.bytes).map(|left| bytes_left = left).is_some());
    scan.complete = ports.into_iter().map(|(port, _)| port).collect();
    scan.complete.sort();
    let kept = scan.complete.iter().copied().collect();
    only(scan, &kept)
}

/// Part of these lists would look complete, so one that is too long makes its source fail.
fn drop_oversized_lists(scan: &mut Scan, limit: usize) {
    let bare = only(Scan { sandboxes: scan.sandboxes.clone(), ..Scan::default() }, &HashSet::new());
    let mut dropped = Vec::new();
    if size(&bare) > limit / 2 {
        scan.sandboxes.clear();
        dropped.push((SourceName::Runtime, "sandboxes"));
    }
    if size(&scan.links) > limit / 8 {
        scan.links.clear();
        dropped.push((SourceName::Links, "links and addresses"));
    }
    if size(&scan.ephemeral) > limit / 16 {
        scan.ephemeral = None;
        dropped.push((SourceName::Sysctl, "reserved ports"));
    }
    for (name, what) in dropped {
        let reason = format!(
            "the node has more {what} than fit in a report; run `portdrift check --node` on that node to see them all"
        );
        for entry in scan.sources.iter_mut().filter(|entry| entry.name == name) {
            *entry = source_entry::<()>(name, &Err(SourceError::Failed(reason.clone())));
        }
    }
}

fn drop_oversized_paths(scan: &mut Scan, limit: usize) {
    let paths = &mut scan.paths;
    // Pods that are left out count as not read.
    let mut room = limit;
    paths.pods.retain(|pod| room.checked_sub(size(pod)).map(|left| room = left).is_some());
    let blocks: Vec<_> = paths.blocked.iter().map(|blocked| (&blocked.block, &blocked.addresses)).collect();
    if size(&blocks) > limit {
        let reason = "the firewall closes ports with more rules than fit in a report; run `portdrift check --node` on that node to see them all";
        (paths.unread, paths.blocked) = (Some(reason.into()), Vec::new());
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Requested,
    Contested,
    Pod,
    Mapped,
    Other,
}

struct Cost {
    priority: Priority,
    bytes: usize,
}

fn costs(scan: &Scan, requested: &[Port]) -> BTreeMap<Port, Cost> {
    let mut costs = BTreeMap::new();
    let mut charge = |port: Port, priority: Priority, bytes: usize| {
        let cost = costs.entry(port).or_insert_with(|| Cost { priority, bytes: size(&port) + 1 });
        *cost = Cost { priority: cost.priority.min(priority), bytes: cost.bytes + bytes + 1 };
    };
    requested.iter().for_each(|&port| charge(port, Priority::Requested, 0));
    for declared in scan.sandboxes.iter().flat_map(|sandbox| &sandbox.ports) {
        charge(declared.port, Priority::Pod, size(declared) + r#","ports":[]"#.len());
    }
    let listening: HashSet<_> = scan.listeners.iter().map(|socket| socket.port).collect();
    let mut first_origins = BTreeMap::new();
    for mapping in &scan.mappings {
        let has_rival = **first_origins.entry(mapping.port).or_insert(&mapping.origin) != mapping.origin;
        let priority = match mapping.origin {
            _ if has_rival || listening.contains(&mapping.port) => Priority::Contested,
            Origin::HostPort(_) => Priority::Pod,
            _ => Priority::Mapped,
        };
        charge(mapping.port, priority, size(mapping));
    }
    scan.listeners.iter().for_each(|socket| charge(socket.port, Priority::Other, size(socket)));
    scan.inspections.iter().for_each(|inspection| charge(inspection.port, Priority::Other, size(inspection)));
    for (port, rule) in scan.undecoded.iter().filter_map(|rule| Some((rule.port?, rule))) {
        charge(port, Priority::Other, size(rule));
    }
    let paths = &scan.paths;
    let listed = paths.blocked.iter().flat_map(|blocked| &blocked.ports).chain(&paths.full_queues);
    listed.for_each(|port| charge(*port, Priority::Other, size(port)));
    paths
        .captures
        .iter()
        .for_each(|capture| charge(capture.port, Priority::Other, size(capture) + r#","captures":[]"#.len()));
    costs
}

fn only(mut scan: Scan, kept: &HashSet<Port>) -> Scan {
    scan.listeners.retain(|socket| kept.contains(&socket.port));
    scan.mappings.retain(|mapping| kept.contains(&mapping.port));
    scan.inspections.retain(|inspection| kept.contains(&inspection.port));
    scan.undecoded.retain(|rule| rule.port.is_none_or(|port| kept.contains(&port)));
    for sandbox in &mut scan.sandboxes {
        sandbox.ports.retain(|declared| kept.contains(&declared.port));
    }
    let paths = &mut scan.paths;
    paths.blocked.iter_mut().for_each(|blocked| blocked.ports.retain(|port| kept.contains(port)));
    paths.captures.retain(|capture| kept.contains(&capture.port));
    paths.full_queues.retain(|port| kept.contains(port));
    scan.listeners.shrink_to_fit();
    scan
}

pub fn size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

#[cfg(test)]
mod tests {
    use portdrift_model::{PortMapping, Sandbox, Socket, SocketState, SourceState};

    use super::*;

    const MAX_BYTES: usize = 128 * 1024;

    fn cap(scan: Scan, requested: &[Port]) -> Scan {
        super::cap(scan, requested, MAX_BYTES)
    }

    fn listeners(count: u16) -> Vec<Socket> {
        let (address, state) = ([0, 0, 0, 0].into(), SocketState::Listening);
        (1..=count)
            .map(|n| Socket {
                port: Port::tcp(n),
                address,
                dual_stack: false,
                state,
                device: None,
                process: None,
                host_cgroup: None,
            })
            .collect()
    }

    #[test]
    fn a_small_scan_is_left_alone() {
        let scan = Scan { listeners: listeners(100), ..Scan::default() };
        assert_eq!(cap(scan.clone(), &[Port::tcp(1)]), scan);
    }

    #[test]
    fn of_60000_listeners_the_requested_and_declared_ones_survive() {
        let (requested, free, declared) = (Port::tcp(59_000), Port::udp(9), Port::tcp(58_000));
        let ports = vec![PortMapping { port: declared, address: None, container_port: 1 }];
        let sandboxes = vec![Sandbox { ports, ..Sandbox::default() }];
        let capped = cap(Scan { listeners: listeners(60_000), sandboxes, ..Scan::default() }, &[requested, free]);
        assert!(capped.truncated && (MAX_BYTES * 9 / 10..=MAX_BYTES).contains(&size(&capped)));
        assert!([requested, free, declared].into_iter().all(|port| capped.kept(port)));
        assert!(!capped.kept(Port::tcp(57_000)));
        let reported: Vec<_> = capped.listeners.iter().map(|socket| socket.port).collect();
        assert_eq!(reported, capped.complete.iter().copied().filter(|&port| port != free).collect::<Vec<_>>());
    }

    #[test]
    fn too_many_sandboxes_are_a_failed_source_and_not_a_short_list() {
        let sandboxes = vec![Sandbox { id: "x".repeat(64), ..Sandbox::default() }; 2000];
        let capped =
            cap(Scan { sandboxes, sources: vec![source_entry(SourceName::Runtime, &Ok(()))], ..Scan::default() }, &[]);
        assert_eq!((capped.sandboxes.len(), capped.state(SourceName::Runtime)), (0, SourceState::Failed));
    }
}
