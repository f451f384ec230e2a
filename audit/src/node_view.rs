//! One node as the rules see it, and whose each of its sockets and mappings is.

use std::net::IpAddr;

use jiff::Timestamp;
use portdrift_model::{Family, Mapping, Origin, Process, Sandbox, SandboxHint, Scan, Socket, SourceName};

use crate::{
    cluster::{Cluster, Node, Pod, Service},
    words::short_id,
};

/// Programs that hold a socket only to keep others off a port that they translate.
const PLACEHOLDERS: &[&str] = &[
    "kube-proxy",
    "kubelet",
    "hyperkube",
    "crio",
    "conmon",
    "ovnkube",
    "docker-proxy",
    "dockerd",
    "antrea-agent",
    "cilium-agent",
];

pub(crate) struct NodeView<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Node,
    pub scan: &'a Scan,
    pub now: Timestamp,
    /// The sandboxes are all there, and are those of this node's kubelet.
    pub knows_sandboxes: bool,
}

/// Who a socket belongs to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner<'a> {
    Pod(&'a Pod),
    /// A pod that was just deleted, and has time left to stop.
    Leaving,
    /// A process of no pod that the API server knows.
    Other,
    Unknown,
}

/// Who a mapping serves.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Standing<'a> {
    Pod(&'a Pod),
    /// A sandbox that runs, for a pod that the API server does not know.
    Sandbox(&'a Sandbox),
    /// A pod that was just deleted, and has time left to stop.
    Leaving,
    /// Nobody: its pod is gone.
    Leaked,
    /// A Service, if the API server knows it.
    Service(Option<&'a Service>),
    /// Something outside Kubernetes.
    Foreign,
    Unknown,
}

impl<'a> NodeView<'a> {
    pub fn new(cluster: &'a Cluster, node: &'a Node, scan: &'a Scan, now: Timestamp) -> Self {
        // A node can have a second runtime, such as Docker's containerd. It answers, and knows none of the pods.
        let mut serving = cluster.pods.on(&node.name).iter().filter(|pod| pod.is_serving()).peekable();
        let is_the_kubelets = scan.truncated
            || serving.peek().is_none()
            || serving.any(|pod| scan.sandboxes.iter().any(|it| pod.has_uid(&it.uid)));
        Self { cluster, node, scan, now, knows_sandboxes: scan.read(SourceName::Runtime) && is_the_kubelets }
    }

    pub fn name(&self) -> &'a str {
        &self.node.name
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
        self.cluster.pods.active_on(&self.node.name)
    }

    pub fn pod_with_uid(&self, uid: &str) -> Option<&'a Pod> {
        let pods = self.cluster.pods.on(self.name());
        pods.iter().find(|pod| pod.has_uid(uid)).or_else(|| {
            let sandbox = self.scan.sandboxes.iter().find(|sandbox| sandbox.uid == uid)?;
            pods.iter().find(|pod| mirrors(pod, sandbox))
        })
    }

    pub fn sandbox_of(&self, pod: &Pod) -> Option<&'a Sandbox> {
        self.scan.sandboxes.iter().find(|sandbox| pod.has_uid(&sandbox.uid) || mirrors(pod, sandbox))
    }

    pub fn sandbox_of_process(&self, process: &Process) -> Option<&'a Sandbox> {
        self.scan.sandboxes.iter().find(|sandbox| process.pod_uid.as_ref() == Some(&sandbox.uid))
    }

    /// The runtime's own account comes first, since the API server's lags behind a restarted sandbox.
    pub fn addresses_of(&self, pod: &'a Pod) -> &'a [IpAddr] {
        self.sandbox_of(pod)
            .map(|sandbox| &sandbox.addresses[..])
            .filter(|known| !known.is_empty())
            .unwrap_or(&pod.addresses)
    }

    /// The pod that has `address` as its own.
    pub fn pod_at(&self, address: IpAddr) -> Option<&'a Pod> {
        self.pods().find(|pod| !pod.needs.host_network && self.addresses_of(pod).contains(&address))
    }

    /// The addresses at which clients reach something that serves `address`: for a wildcard, all of its family.
    pub fn destinations(&self, address: IpAddr) -> impl Iterator<Item = IpAddr> + use<'a> {
        let covered = move |local: &IpAddr| {
            address.is_unspecified() && Family::of(*local) == Family::of(address) && !local.is_loopback()
        };
        self.scan.addresses().filter(covered).chain((!address.is_unspecified()).then_some(address))
    }

    pub fn owner(&self, socket: &'a Socket) -> Owner<'a> {
        let Some(process) = &socket.process else { return Owner::Unknown };
        let by_uid = process.pod_uid.as_deref().and_then(|uid| self.pod_with_uid(uid));
        let by_container =
            || self.pods().find(|pod| process.container_id.as_deref().is_some_and(|id| pod.has_container(id)));
        match by_uid.or_else(by_container) {
            Some(pod) => Owner::Pod(pod),
            None if process.pod_uid.as_deref().is_some_and(|uid| self.cluster.pods.is_departing(uid, self.now)) => {
                Owner::Leaving
            }
            None => Owner::Other,
        }
    }

    /// Whether `mapping` is for a Service's own address that only lodges on the node, as with kube-vip. What binds
    /// a wildcard has no clients there.
    pub fn is_virtual_address(&self, mapping: &Mapping) -> bool {
        let mut own = self.node.internal_addresses.iter().chain(&self.node.external_addresses);
        matches!(mapping.origin, Origin::ExternalIp { .. }) && !own.any(|address| *address == mapping.address)
    }

    pub fn is_placeholder(&self, socket: &Socket) -> bool {
        // The kubelet and kube-proxy have ports of their own too, which they never translate.
        let is_own_port = (10_248..=10_259).contains(&socket.port.number);
        !is_own_port && socket.process.as_ref().is_some_and(|process| PLACEHOLDERS.contains(&process.name.as_str()))
    }

    /// A UDP socket in the ephemeral range is as a rule a client that waits for replies.
    pub fn is_client(&self, socket: &Socket) -> bool {
        socket.port.protocol == portdrift_model::Protocol::Udp
            && self.scan.ephemeral.as_ref().is_some_and(|pool| pool.hands_out(socket.port.number))
    }

    pub fn standing(&self, mapping: &'a Mapping) -> Standing<'a> {
        let service = |named: &Option<String>, ports: fn(&Service) -> &Vec<_>| match named {
            Some(name) => self.cluster.services.get(name),
            None => self.cluster.services.values().find(|service| ports(service).contains(&mapping.port)),
        };
        match &mapping.origin {
            Origin::HostPort(hint) => self.host_port_standing(mapping, hint),
            Origin::NodePort { service: named } => Standing::Service(service(named, |it| &it.node_ports)),
            Origin::ExternalIp { service: named } => Standing::Service(service(named, |it| &it.external_ports)),
            Origin::Other { .. } => Standing::Foreign,
        }
    }

    fn host_port_standing(&self, mapping: &Mapping, hint: &SandboxHint) -> Standing<'a> {
        if let Some(sandbox) = self.hinted_sandbox(mapping, hint) {
            return match self.pod_with_uid(&sandbox.uid) {
                Some(pod) => Standing::Pod(pod),
                None if self.cluster.pods.is_departing(&sandbox.uid, self.now) => Standing::Leaving,
                None => Standing::Sandbox(sandbox),
            };
        }
        let names_sandbox = hint.sandbox.is_some() || hint.sandbox_hash.is_some();
        let runtime_disowns = names_sandbox && self.knows_sandboxes;
        let is_for = |pod: &&Pod| {
            let addresses = self.addresses_of(pod);
            pod.declares(mapping.port)
                && !pod.needs.host_network
                && hint.pod_uid.as_deref().is_none_or(|uid| pod.has_uid(uid))
                && (addresses.is_empty() || mapping.target.is_none_or(|target| addresses.contains(&target.ip())))
                // A sandbox is not ready while it is set up or torn down.
                && (!runtime_disowns || pod.is_leaving(self.now) || self.sandbox_of(pod).is_none())
        };
        let is_leaving = || match (&hint.pod_uid, mapping.target) {
            (Some(uid), _) => self.cluster.pods.is_departing(uid, self.now),
            (None, Some(target)) => !runtime_disowns && self.cluster.pods.is_departing_from(target.ip(), self.now),
            (None, None) => false,
        };
        if let Some(pod) = self.pods().find(is_for) {
            Standing::Pod(pod)
        } else if is_leaving() {
            Standing::Leaving
        } else if !self.is_pod_network(mapping, hint) {
            if self.scan.cni.is_some() { Standing::Foreign } else { Standing::Unknown }
        } else if runtime_disowns || self.cluster.has_api {
            Standing::Leaked
        } else {
            Standing::Unknown
        }
    }

    fn hinted_sandbox(&self, mapping: &Mapping, hint: &SandboxHint) -> Option<&'a Sandbox> {
        let reaches = |sandbox: &Sandbox| {
            sandbox.addresses.is_empty() || mapping.target.is_none_or(|target| sandbox.addresses.contains(&target.ip()))
        };
        self.scan.sandboxes.iter().find(|sandbox| match (&hint.sandbox, &hint.pod_uid, &hint.pod) {
            (Some(id), ..) => *id == sandbox.id,
            (None, Some(uid), _) => *uid == sandbox.uid && reaches(sandbox),
            (None, None, Some(pod)) => *pod == format!("{}/{}", sandbox.namespace, sandbox.name) && reaches(sandbox),
            (None, None, None) => false,
        })
    }

    /// Podman and nerdctl write the same rules for containers that are none of the kubelet's.
    fn is_pod_network(&self, mapping: &Mapping, hint: &SandboxHint) -> bool {
        let Some(network) = &hint.network else {
            // nerdctl puts its namespace before the id, where the kubelet's runtimes give the bare id.
            return hint.sandbox.as_ref().is_none_or(|id| !id.contains('-'));
        };
        let serves_a_pod = |other: &Mapping| {
            matches!(&other.origin, Origin::HostPort(theirs) if theirs.network == hint.network)
                && other.target.and_then(|target| self.pod_at(target.ip())).is_some()
        };
        self.scan.cni.as_ref().is_some_and(|cni| cni.name == *network)
            || mapping
                .target
                .is_some_and(|target| self.node.pod_ranges.iter().any(|range| range.contains(&target.ip())))
            || self.scan.mappings.iter().any(serves_a_pod)
    }

    /// Such as `nginx (pid 812, nginx.service)`.
    pub fn describe_owner(&self, socket: &'a Socket) -> String {
        let Some(process) = &socket.process else { return "a process that could not be identified".to_owned() };
        let home = match (self.owner(socket), self.sandbox_of_process(process), &process.container_id, &process.unit) {
            (Owner::Pod(pod), ..) => format!(", pod {pod}"),
            (_, Some(sandbox), ..) => format!(", sandbox of {}/{}", sandbox.namespace, sandbox.name),
            (_, _, Some(container), _) => format!(", container {}", short_id(container)),
            (.., Some(unit)) => format!(", {unit}"),
            _ => String::new(),
        };
        format!("{} (pid {}{home})", process.name, process.pid)
    }

    /// Such as `nginx (pid 812, nginx.service) is listening on 0.0.0.0:80`.
    pub fn describe_socket(&self, socket: &'a Socket) -> String {
        let local = std::net::SocketAddr::new(socket.address, socket.port.number);
        format!("{} is {} on {local}/{}", self.describe_owner(socket), socket.state, socket.port.protocol)
    }
}

/// An edited static pod has a new hash at once, and its mirror keeps the old one until the kubelet can replace it.
fn mirrors(pod: &Pod, sandbox: &Sandbox) -> bool {
    sandbox.is_static && pod.is_named(&sandbox.namespace, &sandbox.name)
}

/// Such as `iptables-nft nat/CNI-HOSTPORT-DNAT sends 0.0.0.0:80/TCP to 10.78.1.4:8080`.
pub(crate) fn describe_mapping(mapping: &Mapping) -> String {
    let to = match (&mapping.origin, mapping.target) {
        (Origin::NodePort { service } | Origin::ExternalIp { service }, _) => {
            service.as_ref().map_or_else(|| "a Service".to_owned(), |name| format!("Service {name}"))
        }
        (_, Some(target)) => target.to_string(),
        (_, None) => "a backend that it does not name".to_owned(),
    };
    let from = std::net::SocketAddr::new(mapping.address, mapping.port.number);
    let unreached = if mapping.prerouting.or(mapping.output).is_none() { ", but no packet reaches it" } else { "" };
    format!("{} {} sends {from}/{} to {to}{unreached}", mapping.datapath, mapping.location, mapping.port.protocol)
}
