//! Takes the Services' ports that nothing else touches out of a scan. They are alike on every node, and change with
//! their endpoints.

use std::collections::{BTreeMap, HashSet};

use portdrift_model::{Block, BlockedPorts, Cause, Mapping, NodePorts, Origin, Port, PortSet, Protocol, Scan};

/// So few are left as they are, and so are this many of those that a firewall closes, for a finding to name.
const FEW: usize = 8;

/// All that a scan says of one NodePort, without its number.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    mappings: Vec<Mapping>,
    blocks: Vec<(Block, Vec<std::net::IpAddr>)>,
}

fn is_for_service(mapping: &Mapping) -> bool {
    matches!(mapping.origin, Origin::NodePort { .. } | Origin::ExternalIp { .. })
}

fn lacks_endpoints(block: &Block) -> bool {
    matches!(block.cause, Cause::NoEndpoint | Cause::NoLocalEndpoint)
}

/// The ports that only Services use, and that nobody asked about.
pub fn untouched(scan: &Scan, requested: &[Port]) -> HashSet<Port> {
    let refused = scan.paths.blocked.iter().filter(|it| lacks_endpoints(&it.block));
    let mapped = scan.mappings.iter().filter(|mapping| is_for_service(mapping)).map(|mapping| mapping.port);
    let mut ports: HashSet<_> = mapped.chain(refused.flat_map(|it| it.ports.iter().copied())).collect();
    let touched = (scan.mappings.iter().filter(|mapping| !is_for_service(mapping)).map(|mapping| mapping.port))
        .chain(scan.listeners.iter().map(|socket| socket.port))
        .chain(scan.sandboxes.iter().flat_map(|sandbox| &sandbox.ports).map(|declared| declared.port))
        .chain(requested.iter().copied());
    touched.for_each(|port| _ = ports.remove(&port));
    ports
}

/// Forgets `ports`. A block stays, with no port if need be, unless somebody means it.
pub fn remove(scan: &mut Scan, ports: &HashSet<Port>) {
    scan.mappings.retain(|mapping| !ports.contains(&mapping.port));
    let paths = &mut scan.paths;
    paths.blocked.iter_mut().for_each(|blocked| blocked.ports.retain(|port| !ports.contains(port)));
    paths.blocked.retain(|blocked| !blocked.ports.is_empty() || !blocked.block.is_intended());
}

/// Moves the untouched NodePorts that have many of their shape into `node_ports`.
pub fn pack(scan: &mut Scan, requested: &[Port]) {
    let mut by_shape = BTreeMap::<(Shape, Protocol), Vec<u16>>::new();
    for (port, shape) in shapes(scan, &untouched(scan, requested)) {
        by_shape.entry((shape, port.protocol)).or_default().push(port.number);
    }
    let mut packed = HashSet::new();
    for ((Shape { mappings, blocks }, protocol), numbers) in by_shape {
        let named = if blocks.iter().all(|(block, _)| block.is_intended()) { 0 } else { FEW };
        if numbers.len() > FEW {
            let ports = PortSet::new(protocol, &numbers[named..]);
            packed.extend(ports.iter());
            let blocked = blocks.into_iter().map(|(block, addresses)| BlockedPorts { block, addresses, ports: vec![] });
            scan.node_ports.push(NodePorts { ports, mappings, blocked: blocked.collect() });
        }
    }
    remove(scan, &packed);
}

fn shapes(scan: &Scan, untouched: &HashSet<Port>) -> BTreeMap<Port, Shape> {
    let mut shapes: BTreeMap<_, _> = untouched.iter().map(|port| (*port, Shape::default())).collect();
    for mapping in &scan.mappings {
        match (&mapping.origin, shapes.get_mut(&mapping.port)) {
            (Origin::NodePort { .. }, Some(shape)) => {
                let (port, origin) = (Port { number: 0, ..mapping.port }, Origin::NodePort { service: None });
                shape.mappings.push(Mapping { port, origin, ..mapping.clone() });
            }
            _ => _ = shapes.remove(&mapping.port),
        }
    }
    for blocked in &scan.paths.blocked {
        let mut block = blocked.block.clone();
        // Its text names the port and the Service.
        if lacks_endpoints(&block) {
            let endpoint = if block.cause == Cause::NoEndpoint { "endpoint" } else { "endpoint on this node" };
            (block.text, block.undo) = (format!("kube-proxy has no {endpoint} for it"), Vec::new());
        }
        for port in &blocked.ports {
            shapes.entry(*port).and_modify(|shape| shape.blocks.push((block.clone(), blocked.addresses.clone())));
        }
    }
    shapes
}
