//! What a client wants to reach, and the connection that it makes for that.

use std::net::{IpAddr, SocketAddr};

use portdrift_cluster::{Cluster, Node, Pod, Service, object::TargetPort};
use portdrift_model::{
    Family, Port,
    trace::{Hop, HopState, HopStep, TraceClient},
};

use crate::{
    remedy::{Remedy, say},
    services::endpoints::explain,
    trace::{
        asked::{
            clients::in_family,
            node_address::{find_node, has_address},
            ports,
        },
        connection::{Connection, Destination},
        hops::verdict::Story,
    },
    words::some_of,
};

/// A connection to follow, or why the client cannot even begin one.
pub(crate) type Aimed = Result<Connection, Box<Story>>;

/// A client, and the node that its way begins on.
#[derive(Clone, Copy)]
pub(crate) struct Start<'a> {
    pub cluster: &'a Cluster,
    pub client: &'a TraceClient,
    pub node: &'a str,
}

impl Start<'_> {
    pub fn dead_end(self, step: HopStep, state: HopState, detail: String, remedy: Remedy) -> Box<Story> {
        Box::new(Story::of(Hop { node: self.node.to_owned(), step, state, detail }, remedy))
    }

    /// The first of `addresses` that the client has the family for.
    fn first_usable(self, owner: &str, addresses: &[IpAddr]) -> Result<(IpAddr, TraceClient), Box<Story>> {
        let usable = |address: &IpAddr| Some((*address, in_family(self.cluster, self.client, Family::of(*address))?));
        addresses.iter().find_map(usable).ok_or_else(|| {
            let detail =
                format!("the client has no address of the same family as {owner}, which has {}", some_of(addresses));
            self.dead_end(HopStep::Address, HopState::Broken, detail, say("Give both of them a common IP family."))
        })
    }

    /// Whatever has `address`.
    pub fn to_address(self, address: IpAddr, port: Port) -> Aimed {
        let cluster = self.cluster;
        let pod = self.client.pod.as_ref().and_then(|pod| cluster.pod(pod, Some(self.node)));
        if let Some(pod) = pod.filter(|pod| address.is_loopback() && !pod.requirements.host_network) {
            // Every pod has loopback in both families, whichever its own address has.
            let client = TraceClient { address: pod.addresses.first().copied(), ..self.client.clone() };
            return Ok(Connection {
                node: self.node.to_owned(),
                address,
                port,
                client,
                destination: Destination::Loopback,
            });
        }
        let is_on = |node: &&Node| address.is_loopback() || has_address(cluster, node, address) == Ok(true);
        let own_node = self.client.node.as_ref().and_then(|node| cluster.nodes.get(node)).filter(is_on);
        let node = own_node.or_else(|| {
            find_node(cluster, "", Some(address)).filter(|node| has_address(cluster, node, address) != Ok(false))
        });
        let has_it = |pod: &&Pod| pod.is_active() && !pod.requirements.host_network && pod.addresses.contains(&address);
        let destination = match (node, service_at(cluster, address, Some(port))) {
            (Some(_), _) => Destination::Node,
            (None, Some(service)) => return self.to_service(service, &[address], port),
            (None, None) => match cluster.pods.all().filter(has_it).min_by_key(|pod| pod.deadline) {
                Some(pod) => return self.to_pods(format!("pod {pod}"), &[SocketAddr::new(address, port.number)], port),
                None => Destination::Elsewhere,
            },
        };
        let (address, client) = self.first_usable("its target", &[address])?;
        Ok(Connection {
            node: node.map_or(self.node, |node| &node.name).to_owned(),
            address,
            port,
            client,
            destination,
        })
    }

    /// At one of `addresses`, which are its own.
    pub fn to_service(self, service: &Service, addresses: &[IpAddr], port: Port) -> Aimed {
        let name = format!("Service {}", service.key());
        if !service.ports.iter().any(|it| it.numbered(it.port) == port) {
            return Err(self.lacks_port(service, port));
        }
        let (address, client) = self.first_usable(&name, addresses)?;
        Ok(Connection {
            node: self.node.to_owned(),
            address,
            port,
            client,
            destination: Destination::Service(service.key()),
        })
    }

    fn lacks_port(self, service: &Service, port: Port) -> Box<Story> {
        let own = ports::list(service.ports.iter().map(|it| (it.numbered(it.port), &it.name)));
        let leading = service.ports.iter().find(|it| it.target_port == Some(TargetPort::Number(port.number)));
        let advice = match leading.filter(|it| it.protocol == port.protocol) {
            Some(leading) => format!("{port} is the port of its pods. Connect to {}, which leads there.", leading.port),
            None => format!("Connect to one of its ports, or add {port} to the Service."),
        };
        let detail = format!("Service {} has no port {port}; it has {own}", service.key());
        self.dead_end(HopStep::Service, HopState::Broken, detail, say(advice))
    }

    /// The client chooses among `addresses` by itself.
    pub fn to_pods(self, name: String, addresses: &[SocketAddr], port: Port) -> Aimed {
        let (first, client) = self.first_usable(&name, &addresses.iter().map(SocketAddr::ip).collect::<Vec<_>>())?;
        let addresses: Vec<_> = addresses.iter().copied().filter(|it| it.is_ipv4() == first.is_ipv4()).collect();
        let port = Port { number: addresses.first().map_or(port.number, SocketAddr::port), ..port };
        Ok(Connection {
            node: self.node.to_owned(),
            address: first,
            port,
            client,
            destination: Destination::Pods { name, addresses },
        })
    }

    /// Its name gives its ready endpoints, or with `hostname` only those that have it. Nothing translates the port.
    pub fn to_headless(self, service: &Service, hostname: Option<&str>, port: Port) -> Aimed {
        let (cluster, key) = (self.cluster, service.key());
        let named = hostname.map(|hostname| cluster.endpoints.with_hostname(&key, hostname));
        let is_named = |address: &IpAddr| {
            named.as_ref().is_none_or(|named| named.contains(address))
                || hostname == Some(&address.to_string().replace(['.', ':'], "-"))
        };
        let endpoints = cluster.endpoints.of_headless(&key).into_iter().flat_map(|slice| &slice.endpoints);
        let ready = endpoints.filter(|endpoint| endpoint.ready).map(|endpoint| endpoint.address).filter(is_named);
        let mut addresses: Vec<_> = ready.map(|address| SocketAddr::new(address, port.number)).collect();
        addresses.sort();
        addresses.dedup();
        if !addresses.is_empty() {
            return self.to_pods(format!("Service {key}"), &addresses, port);
        }
        let (state, detail, remedy) = match hostname {
            _ if !cluster.knows_endpoints_in(&service.namespace) => {
                (HopState::Unknown, format!("the endpoints of Service {key} are not known"), Remedy::default())
            }
            Some(hostname) => (
                HopState::Broken,
                format!("no ready pod of the headless Service {key} has the hostname {hostname}"),
                say("A pod has such a name only while it is ready, and only if its subdomain is the Service's name."),
            ),
            None => {
                let (cause, remedy) = explain(service, None, cluster.pods.all());
                (HopState::Broken, format!("the headless Service {key} has no ready endpoint: it {cause}"), remedy)
            }
        };
        Err(self.dead_end(HopStep::Service, state, detail, remedy))
    }
}

/// Several Services may share an external address, each with its own ports.
pub(crate) fn service_at(cluster: &Cluster, address: IpAddr, port: Option<Port>) -> Option<&Service> {
    let lacks_port = |service: &&Service| !service.ports.iter().any(|it| Some(it.numbered(it.port)) == port);
    cluster.all_services().filter(|service| service.has_address(address)).min_by_key(lacks_port)
}
