//! Turns scans into the status to write, and says which differences are worth a write. No I/O.

use std::{collections::HashSet, io::Write};

use flate2::{Compression, write::DeflateEncoder};
use jiff::Timestamp;
use portdrift_model::{MAX_INFLATED_BYTES, PodSockets, Port, PortReportStatus, REPORT_FORMAT, Scan, SourceState};

use super::{
    cap::{cap, size},
    node_ports,
};
use crate::{scanner::claimed_ports, sockets::looks_like_client};

/// The largest scan that is written as it is, and the largest that a deflated one may become.
const MAX_PLAIN_BYTES: usize = 128 * 1024;
const MAX_DEFLATED_BYTES: usize = 240 * 1024;
/// The API server's work grows with the number of fields, and a trace waits for it.
const MOST_PLAIN_LEGS: usize = 16;

/// The status that reports `scan`, which began when the report was at `generation`.
pub fn status(mut scan: Scan, requested: &[Port], generation: i64, now: Timestamp) -> PortReportStatus {
    let failed = scan.sources.iter().filter(|source| source.state == SourceState::Failed);
    let unread = failed.map(|source| source.name.to_string()).collect::<Vec<_>>().join(",");
    let (listener_count, mapping_count) = (scan.listeners.len() as u32, scan.mappings.len() as u32);
    node_ports::pack(&mut scan, requested);
    let (scan, deflated) = fit(scan, requested);
    PortReportStatus {
        format: REPORT_FORMAT,
        agent_version: env!("CARGO_PKG_VERSION").into(),
        observed_generation: generation,
        written_at: Timestamp::from_second(now.as_second()).ok(),
        listener_count,
        mapping_count,
        unread,
        deflated,
        flow: None,
        scan,
    }
}

/// Deflates a scan that is too large, and cuts one that stays so.
fn fit(mut scan: Scan, requested: &[Port]) -> (Scan, Option<String>) {
    let mut limit = MAX_INFLATED_BYTES;
    let has_long_trace = scan.paths.traced.as_ref().is_some_and(|traced| traced.legs.len() > MOST_PLAIN_LEGS);
    while limit > MAX_PLAIN_BYTES && (has_long_trace || size(&scan) > MAX_PLAIN_BYTES) {
        scan = cap(scan, requested, limit);
        if let Some(deflated) = deflate(&scan).filter(|text| text.len() <= MAX_DEFLATED_BYTES) {
            // `kubectl get` shows these.
            return (Scan { runtime: scan.runtime, truncated: scan.truncated, ..Scan::default() }, Some(deflated));
        }
        limit /= 2;
    }
    (cap(scan, requested, MAX_PLAIN_BYTES), None)
}

fn deflate(scan: &Scan) -> Option<String> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&serde_json::to_vec(scan).ok()?).ok()?;
    Some(data_encoding::BASE64.encode(&encoder.finish().ok()?))
}

/// The part of `scan` whose change is worth a write. Sockets that may be clients', and all that changes with the
/// Services' endpoints, are written only with other changes.
pub fn significant_part(scan: &Scan, requested: &[Port]) -> Scan {
    let (mut part, claimed) = (scan.clone(), claimed_ports(scan, requested));
    part.listeners.retain(|socket| {
        claimed.contains(&socket.port) || !looks_like_client(socket.port, socket.state, scan.ephemeral.as_ref())
    });
    node_ports::remove(&mut part, &node_ports::untouched(scan, requested));
    let targets: HashSet<_> = scan.mappings.iter().filter_map(|mapping| Some(mapping.target?.ip())).collect();
    let is_well = |pod: &PodSockets| pod.ports.iter().all(|port| pod.listener(*port).is_some_and(|it| !it.overflows));
    let paths = &mut part.paths;
    paths.pods.retain(|pod| targets.contains(&pod.address) || !is_well(pod));
    // The request for a trace brings a write of its own, and the end of the answer needs none.
    paths.traced = None;
    cap(part, requested, MAX_INFLATED_BYTES)
}

#[cfg(test)]
pub(super) mod tests {
    use portdrift_model::{EphemeralPorts, PortRange, Socket, SocketState};

    use super::*;

    pub fn scan_with(ports: &[Port]) -> Scan {
        let (address, state) = ([0, 0, 0, 0].into(), SocketState::Listening);
        let socket =
            |&port| Socket { port, address, dual_stack: false, state, device: None, process: None, host_cgroup: None };
        let ephemeral = EphemeralPorts { range: PortRange { first: 32768, last: 60999 }, reserved: Vec::new() };
        let mut listeners: Vec<_> = ports.iter().map(socket).collect();
        listeners.sort();
        Scan { listeners, ephemeral: Some(ephemeral), ..Scan::default() }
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

    fn with_node_ports(numbers: impl Iterator<Item = u16>, listeners: &[Port]) -> Scan {
        let mapping = |number| {
            let place = serde_json::json!({"priority": -100, "chain": 1, "rank": 0});
            serde_json::from_value(serde_json::json!({"port": Port::tcp(number), "address": "0.0.0.0",
                "datapath": "iptables-nft", "origin": {"nodePort": {"service": format!("shop/s{number}")}},
                "prerouting": place, "output": place, "location": "nat/KUBE-NODEPORTS"}))
        };
        Scan { mappings: numbers.map(mapping).collect::<Result<_, _>>().unwrap(), ..scan_with(listeners) }
    }

    #[test]
    fn a_node_port_is_worth_a_write_only_where_something_else_has_its_port() {
        let differs = |listeners: &[Port]| {
            let [before, after] = [30_000..30_001, 30_000..30_002].map(|it| with_node_ports(it, listeners));
            significant_part(&before, &[]) != significant_part(&after, &[])
        };
        assert_eq!((differs(&[Port::tcp(30_000)]), differs(&[Port::tcp(30_001)])), (false, true));
    }

    #[test]
    fn all_node_ports_take_under_a_kilobyte_and_come_back() {
        let scan = with_node_ports((30_000..32_768).filter(|number| number % 7 != 0), &[Port::tcp(30_001)]);
        let packed = status(scan.clone(), &[], 1, Timestamp::UNIX_EPOCH);
        let packed: PortReportStatus = serde_json::from_value(serde_json::json!(packed)).unwrap();
        assert_eq!((packed.format, &packed.scan.mappings[..]), (2, &scan.mappings[..2][1..]));
        assert!(size(&packed.scan.node_ports) < 1000);
        let ports = |scan: &Scan| scan.mappings.iter().map(|mapping| mapping.port).collect::<Vec<_>>();
        assert_eq!(ports(&packed.scan.unpacked(|_| true)), ports(&scan));
        let few = status(with_node_ports(30_000..30_008, &[]), &[], 1, Timestamp::UNIX_EPOCH);
        assert_eq!((few.format, few.scan.mappings.len()), (2, 8));
    }
}
