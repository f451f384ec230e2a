//! Turns scans into the status to write, and says which differences are worth a write. No I/O.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use portdrift_model::{
    Inspection, Mapping, Port, PortReportStatus, REPORT_FORMAT, Scan, Socket, Source, SourceName, SourceState,
    TraceRequest, TracedPath,
};

use super::cap::cap;
use crate::{scanner::claimed_ports, sockets::looks_like_client};

/// The inspections that answered the last request, each with the state of its port at the time.
#[derive(Default)]
pub struct Answer {
    inspections: Vec<(Inspection, PortState)>,
    conntrack: Option<Source>,
}

type PortState = (Vec<Socket>, Vec<Mapping>);

impl Answer {
    pub fn new(scan: &Scan) -> Self {
        Self {
            inspections: scan.inspections.iter().map(|found| (found.clone(), port_state(scan, found.port))).collect(),
            conntrack: scan.sources.iter().find(|source| source.name == SourceName::Conntrack).cloned(),
        }
    }

    /// Puts the inspections whose port has not changed into a later `scan`, and forgets the others.
    pub fn carry_into(&mut self, scan: &mut Scan) {
        self.inspections.retain(|(inspection, then)| *then == port_state(scan, inspection.port));
        scan.inspections = self.inspections.iter().map(|(inspection, _)| inspection.clone()).collect();
        // Their empty list of flows means "none" only if that dump worked.
        if let Some(then) = self.conntrack.as_ref().filter(|then| then.state == SourceState::Failed)
            && !scan.inspections.is_empty()
        {
            scan.sources.iter_mut().filter(|now| now.name == then.name).for_each(|now| *now = then.clone());
        }
    }
}

/// The answer to the last trace. Its asker may read the report only after a later write.
#[derive(Default)]
pub struct LastTrace(Option<(Box<TracedPath>, Instant)>);

impl LastTrace {
    const LIFETIME: Duration = Duration::from_secs(60);

    pub fn is_new(&self, request: &TraceRequest) -> bool {
        self.0.as_ref().is_none_or(|(answer, _)| answer.id != request.id)
    }

    /// Takes the answer that `scan` has, or else gives it the last one.
    pub fn keep_in(&mut self, scan: &mut Scan, now: Instant) {
        let Some(paths) = &mut scan.paths else { return };
        self.0 = paths.traced.take().map(|answer| (answer, now)).or(self.0.take());
        paths.traced = self.0.clone().filter(|(_, at)| now < *at + Self::LIFETIME).map(|(answer, _)| answer);
    }
}

fn port_state(scan: &Scan, port: Port) -> PortState {
    let listeners = scan.listeners.iter().filter(|socket| socket.port == port);
    (listeners.cloned().collect(), scan.mappings.iter().filter(|mapping| mapping.port == port).cloned().collect())
}

/// The status that reports `scan`, which began when the report was at `generation`.
pub fn status(scan: Scan, requested: &[Port], generation: i64, now: Timestamp) -> PortReportStatus {
    let failed = scan.sources.iter().filter(|source| source.state == SourceState::Failed);
    PortReportStatus {
        format: REPORT_FORMAT,
        agent_version: env!("CARGO_PKG_VERSION").into(),
        observed_generation: generation,
        written_at: Timestamp::from_second(now.as_second()).ok(),
        listener_count: scan.listeners.len() as u32,
        mapping_count: scan.mappings.len() as u32,
        unread: failed.map(|source| source.name.to_string()).collect::<Vec<_>>().join(","),
        scan: cap(scan, requested),
    }
}

/// The part of `scan` whose change is worth a write. Sockets that may be clients' are written only with other changes.
pub fn significant_part(scan: &Scan, requested: &[Port]) -> Scan {
    let (mut part, claimed) = (scan.clone(), claimed_ports(scan, requested));
    part.listeners.retain(|socket| {
        claimed.contains(&socket.port) || !looks_like_client(socket.port, socket.state, scan.ephemeral.as_ref())
    });
    // The request for a trace brings a write of its own, and the end of the answer needs none.
    part.paths.iter_mut().for_each(|paths| paths.traced = None);
    cap(part, requested)
}

#[cfg(test)]
mod tests {
    use portdrift_model::{EphemeralPorts, PortRange, SocketState};

    use super::*;

    fn scan_with(ports: &[Port]) -> Scan {
        let (address, state) = ([0, 0, 0, 0].into(), SocketState::Listening);
        let socket =
            |&port| Socket { port, address, dual_stack: false, state, device: None, process: None, host_cgroup: None };
        let ephemeral = EphemeralPorts { range: PortRange { first: 32768, last: 60999 }, reserved: Vec::new() };
        Scan { listeners: ports.iter().map(socket).collect(), ephemeral: Some(ephemeral), ..Scan::default() }
    }

    #[test]
    fn a_clients_socket_is_worth_a_write_only_on_a_port_in_question() {
        let differs = |port, requested: &[Port]| {
            significant_part(&scan_with(&[port]), requested) != significant_part(&scan_with(&[]), requested)
        };
        assert!(!differs(Port::udp(40000), &[]));
        assert!(differs(Port::udp(40000), &[Port::udp(40000)]));
        assert!(differs(Port::udp(53), &[]));
        assert!(differs(Port::tcp(40000), &[]));
    }

    #[test]
    fn an_inspection_lasts_until_its_own_port_changes() {
        let port = Port::udp(53);
        let inspections = vec![Inspection { port, connections: Vec::new(), flows: Vec::new() }];
        let mut answer = Answer::new(&Scan { inspections, ..scan_with(&[port]) });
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
