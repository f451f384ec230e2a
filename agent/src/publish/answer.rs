//! What a request brought, carried into the later scans for as long as it holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use portdrift_model::{
    Inspection, Mapping, Origin, Port, Protocol, Scan, Socket, Source, SourceName, SourceState, TraceRequest,
    TracedPath,
};

/// The inspections that were made, each with the state of its port at the time.
#[derive(Default)]
pub struct Answer {
    inspections: BTreeMap<Port, (Inspection, PortState)>,
    conntrack: Option<Source>,
}

type PortState = (Vec<Socket>, Vec<Mapping>);

impl Answer {
    /// Takes the inspections of `scan`, and gives it the earlier ones whose port has not changed.
    pub fn carry_into(&mut self, scan: &mut Scan) {
        let conntrack = scan.sources.iter().find(|source| source.name == SourceName::Conntrack);
        if !scan.inspections.is_empty() && self.failure().is_none() {
            self.conntrack = conntrack.cloned();
        }
        for found in std::mem::take(&mut scan.inspections) {
            let state = port_state(scan, found.port);
            self.inspections.insert(found.port, (found, state));
        }
        self.inspections.retain(|port, (_, then)| *then == port_state(scan, *port));
        scan.inspections = self.inspections.values().map(|(inspection, _)| inspection.clone()).collect();
        // Their empty list of flows means "none" only if that dump worked.
        if let Some(then) = self.failure().filter(|_| !scan.inspections.is_empty()) {
            scan.sources.iter_mut().filter(|now| now.name == then.name).for_each(|now| *now = then.clone());
        }
    }

    fn failure(&self) -> Option<&Source> {
        self.conntrack.as_ref().filter(|then| then.state == SourceState::Failed)
    }
}

/// A scan's lists are in order of port.
fn port_state(scan: &Scan, port: Port) -> PortState {
    fn on<T: Clone>(list: &[T], port: Port, port_of: fn(&T) -> Port) -> Vec<T> {
        let rest = &list[list.partition_point(|it| port_of(it) < port)..];
        rest.iter().take_while(|it| port_of(it) == port).cloned().collect()
    }
    (on(&scan.listeners, port, |socket| socket.port), on(&scan.mappings, port, |mapping| mapping.port))
}

/// The pods' UDP ports that have no current inspection.
pub fn uninspected_udp_ports(scan: &Scan) -> impl Iterator<Item = Port> {
    let mapped = scan.mappings.iter().filter(|it| matches!(it.origin, Origin::HostPort(_))).map(|it| it.port);
    let declared = scan.sandboxes.iter().flat_map(|sandbox| &sandbox.ports).map(|declared| declared.port);
    let mut ports: BTreeSet<_> = mapped.chain(declared).filter(|port| port.protocol == Protocol::Udp).collect();
    scan.inspections.iter().for_each(|inspection| _ = ports.remove(&inspection.port));
    ports.into_iter()
}

/// The answer to the last trace. Its asker may read the report only after a later write.
#[derive(Default)]
pub struct LastTrace {
    asked: Option<TraceRequest>,
    answer: Option<(Box<TracedPath>, Instant)>,
}

impl LastTrace {
    const LIFETIME: Duration = Duration::from_secs(60);

    /// Notes that `request` is being answered, and says whether it differs from the last one.
    pub fn begin(&mut self, request: &TraceRequest) -> bool {
        self.asked.replace(request.clone()).as_ref() != Some(request)
    }

    /// Takes the answer that `scan` has, or else gives it the last one.
    pub fn keep_in(&mut self, scan: &mut Scan, now: Instant) {
        let paths = &mut scan.paths;
        self.answer = paths.traced.take().map(|answer| (answer, now)).or(self.answer.take());
        paths.traced = self.answer.clone().filter(|(_, at)| now < *at + Self::LIFETIME).map(|(answer, _)| answer);
    }
}

#[cfg(test)]
mod tests {
    use super::{super::status::tests::scan_with, *};

    #[test]
    fn an_inspection_lasts_until_its_own_port_changes() {
        let port = Port::udp(53);
        let inspections = vec![Inspection { port, connections: Vec::new(), flows: Vec::new() }];
        let mut answer = Answer::default();
        answer.carry_into(&mut Scan { inspections, ..scan_with(&[port]) });
        let mut is_carried = |ports: &[Port]| {
            let mut later = scan_with(ports);
            answer.carry_into(&mut later);
            later.inspection(port).is_some()
        };
        assert!(is_carried(&[port, Port::tcp(80)]));
        assert!(!is_carried(&[]));
        assert!(!is_carried(&[port]));
    }
}
