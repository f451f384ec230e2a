//! What one client does to reach its goal, as far as the agents' answers show it by now.

use portdrift_cluster::Service;
use portdrift_model::{
    Port,
    trace::{HopState, HopStep},
};

use super::{
    dns::{self, Lookup},
    goal::{Aimed, Start},
};
use crate::{
    remedy::Remedy,
    trace::{
        asked::plan::{Goal, Try},
        connection::Connection,
        legs::atlas::Atlas,
    },
};

pub(crate) struct Attempt {
    /// For a name.
    pub lookup: Option<Lookup>,
    pub aimed: Aimed,
}

impl Attempt {
    pub fn of(atlas: &Atlas<'_>, each: &Try) -> Self {
        let attempt = Self::aim(atlas, each);
        for connection in attempt.connections().filter(|connection| connection.is_to_node()) {
            atlas.add_address(&connection.node, connection.address);
        }
        attempt
    }

    fn aim(atlas: &Atlas<'_>, Try { client, node, goal }: &Try) -> Self {
        let start = Start { cluster: atlas.cluster, client, node };
        let aimed = match goal {
            Goal::Settled(connection) => Ok(connection.clone()),
            Goal::Address(address, port) => start.to_address(*address, *port),
            Goal::Pods { name, addresses, port } => start.to_pods(name.clone(), addresses, *port),
            Goal::Service(key, port) => to_service(start, key, *port),
            Goal::Name { name, port, namespace } => {
                let (lookup, aimed) = dns::resolve(atlas, start, name, port.as_ref(), namespace);
                return Self { lookup: Some(lookup), aimed };
            }
        };
        Self { lookup: None, aimed }
    }

    /// Those to the name servers, and the one that was asked about.
    pub fn connections(&self) -> impl Iterator<Item = &Connection> {
        let to_servers = self
            .lookup
            .iter()
            .flat_map(|lookup| lookup.servers.iter().chain(&lookup.upstream).chain(&lookup.other_family));
        to_servers.chain([&self.aimed]).flatten()
    }
}

fn to_service(start: Start<'_>, key: &str, port: Port) -> Aimed {
    let gone = || {
        start.dead_end(
            HopStep::Service,
            HopState::Unknown,
            format!("Service {key} has just been deleted"),
            Remedy::default(),
        )
    };
    let service = start.cluster.any_service(key).ok_or_else(gone)?;
    if !service.is_headless {
        return start.to_service(service, service.cluster_addresses(), port);
    }
    // A port of a headless Service only names the one that its pods have.
    let declared = service.ports.iter().find(|it| it.numbered(it.port) == port);
    let pod = start.cluster.pods.all().find(|pod| service.selects(pod));
    let in_pod = declared.zip(pod).and_then(|(declared, pod)| Service::port_in_pod(declared, pod));
    start.to_headless(service, None, in_pod.unwrap_or(port))
}
