//! Turns a question into what is to be tried: who connects to what, and on which node the way begins.

use std::net::{IpAddr, SocketAddr};

use portdrift_cluster::{Cluster, Node, Pod, Service};
use portdrift_model::{Family, Port, trace::TraceClient};

use super::{
    clients::{self, MOST_TRACED_NODES},
    error::TraceError,
    node_address::{choose_address, find_node, named_node},
    ports,
    question::{Name, PortName, Question},
};
use crate::{
    names::{near_nodes, near_services},
    policy::{Direction, Judge, Party, Ruling},
    trace::{
        aim::goal::service_at,
        connection::{Connection, Destination, describe_client},
        records::{self, Record},
    },
    words::count,
};

/// All that one trace tries.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) tries: Vec<Try>,
    /// The answer lists its nodes in groups.
    pub(crate) is_grouped: bool,
    /// Who was left out.
    pub(crate) left_out: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Try {
    pub client: TraceClient,
    /// The node that the way begins on.
    pub node: String,
    pub goal: Goal,
}

#[derive(Clone, Debug)]
pub(crate) enum Goal {
    /// A port of a node.
    Settled(Connection),
    Address(IpAddr, Port),
    /// By its `namespace/name`.
    Service(String, Port),
    Pods {
        name: String,
        addresses: Vec<SocketAddr>,
        port: Port,
    },
    /// Each client's own search path says what it gives. `namespace` stands in where the client is no pod.
    Name {
        name: String,
        port: Option<PortName>,
        namespace: String,
    },
}

impl From<Connection> for Plan {
    fn from(connection: Connection) -> Self {
        Self { tries: vec![Try::settled(connection)], is_grouped: false, left_out: None }
    }
}

impl Try {
    fn settled(connection: Connection) -> Self {
        Self {
            client: connection.client.clone(),
            node: connection.first_node().to_owned(),
            goal: Goal::Settled(connection),
        }
    }
}

impl Connection {
    /// To a port of the node that has the name or address `host`.
    pub fn to(cluster: &Cluster, host: &str, port: Port, client: Option<IpAddr>) -> Result<Self, TraceError> {
        let (node, named) = named_node(cluster, host)?;
        let client = client.map(|address| clients::at_address(cluster, address.to_canonical(), Some(node)));
        to_node(cluster, node, named, port, &client.unwrap_or_default())
    }
}

fn to_node(
    cluster: &Cluster,
    node: &Node,
    named: Option<IpAddr>,
    port: Port,
    client: &TraceClient,
) -> Result<Connection, TraceError> {
    let address = choose_address(cluster, node, named, port, client.address.map(Family::of));
    let fitting =
        address.and_then(|address| Some((address, clients::in_family(cluster, client, Family::of(address))?)));
    match (fitting, client.address) {
        (Some((address, client)), _) => {
            Ok(Connection { node: node.name.clone(), address, port, client, destination: Destination::Node })
        }
        (None, Some(client)) => {
            let node = named.map_or_else(|| node.name.clone(), |address| address.to_string());
            Err(TraceError::OtherFamily { node, family: Family::of(client), client })
        }
        (None, None) => Err(match (address, describe_client(client)) {
            (Some(address), Some(client)) => {
                TraceError::Unclear(format!("{client} has no {} address to connect from", Family::of(address)))
            }
            _ => TraceError::NoAddress(node.name.clone()),
        }),
    }
}

struct Planner<'a> {
    cluster: &'a Cluster,
    question: &'a Question,
    port: Option<&'a PortName>,
}

impl Plan {
    /// Fails if a name is not found, or the question leaves too much open.
    pub fn of(cluster: &Cluster, question: &Question) -> Result<Self, TraceError> {
        let planner = Planner { cluster, question, port: question.target.port.as_ref() };
        let Some(name) = &question.target.name else {
            return planner.to_nodes(cluster.nodes.values().collect(), ports::numbered("the nodes", planner.port)?);
        };
        match name {
            Name::Address(address) => planner.to_address(*address),
            Name::Node(host) => planner.to_host(host),
            Name::Host(host) if !cluster.has_api || find_node(cluster, host, None).is_some() => planner.to_host(host),
            Name::Host(name) => planner.to_name(name),
            Name::Object { kind, namespace, name } => {
                let namespace = namespace.as_deref().unwrap_or(&question.namespace);
                if *kind == "Service" {
                    planner.to_service(namespace, name)
                } else {
                    planner.to_pods(kind, namespace, name)
                }
            }
        }
    }

    /// Whether it needs so few nodes that their agents can be asked.
    pub fn can_be_live(&self) -> bool {
        self.tries.len() <= MOST_TRACED_NODES
    }

    /// The node, if it is about one port of one node.
    pub fn only_node(&self) -> Option<&str> {
        if let [Try { goal: Goal::Settled(connection), .. }] = &self.tries[..] { Some(&connection.node) } else { None }
    }

    fn limited(mut tries: Vec<Try>) -> Result<Self, TraceError> {
        let more = tries.len().saturating_sub(MOST_TRACED_NODES);
        tries.truncate(MOST_TRACED_NODES);
        let left_out =
            (more > 0).then(|| format!("{}: a trace tries at most {MOST_TRACED_NODES}", count(more, "further node")));
        Self::whole(tries).map(|plan| Self { left_out, ..plan })
    }

    fn whole(tries: Vec<Try>) -> Result<Self, TraceError> {
        if tries.is_empty() {
            return Err(TraceError::NoNodes);
        }
        Ok(Self { is_grouped: tries.len() > 1, tries, left_out: None })
    }
}

impl Planner<'_> {
    /// `None` if the question names no client.
    fn named_clients(&self, near: Option<&Node>) -> Result<Option<Vec<TraceClient>>, TraceError> {
        let named = |name| clients::named(self.cluster, name, &self.question.namespace, near);
        self.question.client.as_ref().map(named).transpose()
    }

    /// The client, if the question names one outside the cluster.
    fn outside_client(&self) -> Result<Option<TraceClient>, TraceError> {
        Ok(self.named_clients(None)?.into_iter().flatten().find(|client| client.node.is_none()))
    }

    fn to_host(&self, host: &str) -> Result<Plan, TraceError> {
        let (node, named) = named_node(self.cluster, host)?;
        let port = ports::numbered(host, self.port)?;
        let clients = self.named_clients(Some(node))?.unwrap_or_else(|| vec![TraceClient::default()]);
        let tries = clients.iter().map(|client| to_node(self.cluster, node, named, port, client).map(Try::settled));
        Plan::limited(tries.collect::<Result<_, _>>()?)
    }

    fn to_nodes(&self, nodes: Vec<&Node>, port: Port) -> Result<Plan, TraceError> {
        let client = |node| Ok(self.named_clients(Some(node))?.into_iter().flatten().next().unwrap_or_default());
        let tries =
            nodes.into_iter().map(|node| to_node(self.cluster, node, None, port, &client(node)?).map(Try::settled));
        Ok(Plan { is_grouped: true, ..Plan::whole(tries.collect::<Result<_, _>>()?)? })
    }

    fn to_address(&self, address: IpAddr) -> Result<Plan, TraceError> {
        let (cluster, text) = (self.cluster, address.to_string());
        let typed_port = ports::numbered(&text, self.port);
        if address.is_loopback() && self.named_clients(None)?.iter().flatten().any(|client| client.pod.is_some()) {
            return self.for_clients(&Goal::Address(address, typed_port?), &self.question.namespace, None);
        }
        if !cluster.has_api || find_node(cluster, "", Some(address)).is_some() {
            return self.to_host(&text);
        }
        let outside = self.outside_client()?;
        let is_from_outside = outside.is_some() || self.question.client.is_none();
        if let Some(service) =
            cluster.all_services().find(|it| it.proxy_addresses.contains(&address)).filter(|_| is_from_outside)
        {
            return self.to_node_ports(service, ports::of_service(service, self.port)?);
        }
        if let Some(service) = service_at(cluster, address, typed_port.clone().ok()) {
            let port = ports::of_service(service, self.port)?;
            let is_external = !service.cluster_addresses().contains(&address);
            return match outside.or((is_external && is_from_outside).then(TraceClient::default)) {
                Some(client) => self.enter_at(self.entry_nodes(service), &client, &Goal::Address(address, port)),
                None => {
                    self.for_clients(&Goal::Address(address, port), &service.namespace, self.backend(service, port))
                }
            };
        }
        let has_it = |pod: &&Pod| pod.is_active() && pod.addresses.contains(&address);
        match (cluster.pods.all().find(has_it), outside) {
            (Some(pod), outside) => {
                let port = ports::of_pod(pod, self.port)?;
                self.to_pod_goal(&Goal::Address(address, port), pod, port, outside)
            }
            (None, None) => self.for_clients(&Goal::Address(address, typed_port?), &self.question.namespace, None),
            (None, Some(_)) => self.to_host(&text),
        }
    }

    fn to_service(&self, namespace: &str, name: &str) -> Result<Plan, TraceError> {
        let key = format!("{namespace}/{name}");
        let near =
            || near_services(self.cluster, namespace, name).into_iter().map(|key| format!("svc/{key}")).collect();
        let service =
            self.cluster.any_service(&key).ok_or_else(|| TraceError::not_found(format!("Service {key}"), near()))?;
        let port = ports::of_service(service, self.port)?;
        if let Some(client) = self.outside_client()? {
            let fits = |address: &&IpAddr| clients::in_family(self.cluster, &client, Family::of(**address)).is_some();
            return match service.external_addresses.iter().find(fits) {
                Some(address) => self.enter_at(self.entry_nodes(service), &client, &Goal::Address(*address, port)),
                None => self.to_node_ports(service, port),
            };
        }
        let goal = match service.external_name {
            Some(_) => Goal::Name {
                name: format!("{name}.{namespace}"),
                port: self.port.cloned(),
                namespace: namespace.to_owned(),
            },
            None => Goal::Service(key, port),
        };
        self.for_clients(&goal, namespace, self.backend(service, port))
    }

    fn to_node_ports(&self, service: &Service, port: Port) -> Result<Plan, TraceError> {
        let node_port = service.ports.iter().find(|it| it.numbered(it.port) == port).and_then(|it| it.node_port);
        let number = node_port.ok_or_else(|| {
            let problem = format!("Service {} has no NodePort or external address for {port}", service.key());
            TraceError::Unclear(format!(
                "{problem}, so a client outside the cluster cannot use it; name a pod as the client"
            ))
        })?;
        let plan = self.to_nodes(self.entry_nodes(service), Port { number, ..port })?;
        Ok(Plan { is_grouped: true, ..Plan::limited(plan.tries)? })
    }

    fn to_pods(&self, kind: &str, namespace: &str, name: &str) -> Result<Plan, TraceError> {
        let pods = clients::pods_of(self.cluster, kind, namespace, name)?;
        let first = *pods.first().ok_or_else(|| TraceError::NoAddress(name.to_owned()))?;
        let port = ports::of_pod(first, self.port)?;
        let addresses =
            pods.iter().flat_map(|pod| &pod.addresses).map(|it| SocketAddr::new(*it, port.number)).collect();
        let name = format!("{} {namespace}/{name}", if kind == "Pod" { "pod" } else { kind });
        self.to_pod_goal(&Goal::Pods { name, addresses, port }, first, port, self.outside_client()?)
    }

    fn to_pod_goal(
        &self,
        goal: &Goal,
        pod: &Pod,
        port: Port,
        outside: Option<TraceClient>,
    ) -> Result<Plan, TraceError> {
        match outside {
            Some(client) => self.enter_at(
                Vec::from_iter(pod.node.as_deref().and_then(|it| self.cluster.nodes.get(it))),
                &client,
                goal,
            ),
            None => self.for_clients(goal, pod.namespace(), Some((pod, port))),
        }
    }

    fn to_name(&self, name: &str) -> Result<Plan, TraceError> {
        let (cluster, namespace) = (self.cluster, &self.question.namespace);
        let goal = |name: String| Goal::Name { name, port: self.port.cloned(), namespace: namespace.clone() };
        if self.question.client.is_some() && self.outside_client()?.is_none() {
            return self.for_clients(&goal(name.to_owned()), namespace, None);
        }
        let found = records::look_up(cluster, &records::usual_resolver(cluster, namespace, None), name);
        match found.filter(|_| self.question.client.is_none()) {
            Some((_, Record::Service(service, _))) => {
                // The clients may be of other namespaces, whose search paths would not find a short name.
                let name = if name.contains('.') { name.to_owned() } else { format!("{name}.{namespace}") };
                self.for_clients(
                    &goal(name),
                    &service.namespace,
                    self.backend(service, ports::of_service(service, self.port)?),
                )
            }
            Some((_, Record::Address(_))) => self.for_clients(&goal(name.to_owned()), namespace, None),
            None => Err(self.unknown_name(name)),
        }
    }

    fn unknown_name(&self, name: &str) -> TraceError {
        let first_label = name.split('.').next().unwrap_or(name);
        let services = near_services(self.cluster, &self.question.namespace, first_label);
        match named_node(self.cluster, name) {
            Err(error)
                if services.is_empty() && (!name.contains('.') || !near_nodes(self.cluster, name).is_empty()) =>
            {
                error
            }
            _ if services.is_empty() => TraceError::NotFound {
                what: format!("node or Service {name}"),
                hint: "; for a name outside the cluster, name a pod as the client".to_owned(),
            },
            _ => TraceError::not_found(
                format!("node or Service {name}"),
                services.iter().map(|key| format!("svc/{key}")).collect(),
            ),
        }
    }

    /// One of the Service's pods, and its port.
    fn backend(&self, service: &Service, port: Port) -> Option<(&Pod, Port)> {
        let port = service.ports.iter().find(|it| it.numbered(it.port) == port)?;
        let pod = self.cluster.pods.all().find(|pod| pod.ready && service.selects(pod))?;
        Some((pod, Service::port_in_pod(port, pod)?))
    }

    /// The nodes that a load balancer sends a Service's traffic to.
    fn entry_nodes(&self, service: &Service) -> Vec<&Node> {
        let nodes = self.cluster.nodes.values();
        let has_pod =
            |node: &&Node| self.cluster.pods.active_on(&node.name).any(|pod| pod.ready && service.selects(pod));
        let with_pods: Vec<_> = nodes.clone().filter(has_pod).collect();
        if service.is_local && !with_pods.is_empty() { with_pods } else { nodes.collect() }
    }

    fn enter_at(&self, nodes: Vec<&Node>, client: &TraceClient, goal: &Goal) -> Result<Plan, TraceError> {
        Plan::limited(
            nodes
                .into_iter()
                .map(|node| Try { client: client.clone(), node: node.name.clone(), goal: goal.clone() })
                .collect(),
        )
    }

    /// With no client named, it takes those pods that are most likely meant to reach `server`.
    fn for_clients(&self, goal: &Goal, namespace: &str, server: Option<(&Pod, Port)>) -> Result<Plan, TraceError> {
        fn party(pod: &Pod) -> Party<'_> {
            Party { pod: Some(pod), node: pod.node.as_deref(), address: None }
        }
        let judge = Judge::new(self.cluster);
        let is_forbidden = |pod: &Pod| {
            let denies = |direction, (server, port)| {
                matches!(judge.ruling(direction, party(pod), party(server), port), Ruling::Denied { .. })
            };
            server.is_some_and(|server| denies(Direction::Egress, server) || denies(Direction::Ingress, server))
        };
        let is_server = |pod: &Pod| server.is_some_and(|(server, _)| server.workload == pod.workload);
        let clients = match self.named_clients(None)? {
            Some(clients) => clients,
            None => clients::typical(
                self.cluster,
                |pod| (pod.namespace() != namespace, is_server(pod), pod.workload.is_static()),
                is_forbidden,
            ),
        };
        let tries = clients
            .into_iter()
            .filter_map(|client| Some(Try { node: client.node.clone()?, client, goal: goal.clone() }));
        Plan::limited(tries.collect())
    }
}
