//! One node as the rules see it, what is known of it, and whose each of its sockets is.

use std::{net::IpAddr, rc::Rc};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Node, Pod, Unrecognised};
use portdrift_model::{Family, Mapping, Origin, Process, Sandbox, Scan, Socket, SourceName, drift::Gap};

use crate::{node_index::NodeIndex, output::gap, words::short_id};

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

#[derive(Clone)]
pub(crate) struct NodeView<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Node,
    pub scan: &'a Scan,
    pub unrecognised: &'a [Unrecognised],
    pub now: Timestamp,
    /// The sandboxes are all there, and are those of this node's kubelet. Some may lack details: see `sandbox_read`.
    pub knows_sandboxes: bool,
    pub index: Rc<NodeIndex<'a>>,
}

/// Who a socket belongs to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SocketOwner<'a> {
    Pod(&'a Pod),
    /// A pod that was just deleted, and has time left to stop.
    Leaving,
    /// A process of no pod that the API server knows.
    Other,
    Unknown,
}

impl<'a> NodeView<'a> {
    /// Whether or not its agent still works. Rules get their view from `coverage::read_node`.
    pub fn of_last_report(cluster: &'a Cluster, node: &'a Node, now: Timestamp) -> Result<Self, Gap> {
        let unusable = |reason: &str| gap(Some(&node.name), "report", reason);
        let report = cluster.reports.get(&node.name).ok_or_else(|| unusable("the node has no report"))?;
        let scan = report.scan.as_ref().map_err(|reason| unusable(reason))?;
        // A node can have a second runtime, such as Docker's containerd. It answers, and knows none of the pods.
        let mut serving = cluster.pods.on(&node.name).iter().filter(|pod| pod.is_serving()).peekable();
        let is_the_kubelets = scan.truncated
            || serving.peek().is_none()
            || serving.any(|pod| scan.sandboxes.iter().any(|it| pod.has_uid(&it.uid)));
        let knows_sandboxes = lists_sandboxes(scan) && is_the_kubelets;
        let index = Rc::new(NodeIndex::new(cluster.pods.on(&node.name), &scan.sandboxes));
        Ok(Self { cluster, node, scan, unrecognised: &report.unrecognised, now, knows_sandboxes, index })
    }

    pub fn name(&self) -> &'a str {
        &self.node.name
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
        self.cluster.pods.active_on(&self.node.name)
    }

    pub fn pod_with_uid(&self, uid: &str) -> Option<&'a Pod> {
        self.index.pods_by_uid.get(uid).copied().or_else(|| {
            let pods = self.cluster.pods.on(self.name());
            let mirror = || {
                let sandbox = self.index.sandboxes_by_uid.get(uid)?;
                pods.iter().find(|pod| mirrors(pod, sandbox))
            };
            pods.iter().find(|pod| pod.has_uid(uid)).or_else(mirror)
        })
    }

    pub fn sandbox_of(&self, pod: &Pod) -> Option<&'a Sandbox> {
        let of_static_pod = || self.scan.sandboxes.iter().find(|it| pod.has_uid(&it.uid) || mirrors(pod, it));
        self.index.sandboxes_by_uid.get(&*pod.uid).copied().or_else(of_static_pod)
    }

    pub fn sandbox_of_process(&self, process: &Process) -> Option<&'a Sandbox> {
        self.index.sandboxes_by_uid.get(process.pod_uid.as_deref()?).copied()
    }

    /// How long a sandbox with no pod may still be stopping, if its pod's deletion was not seen.
    pub fn stop_time(&self, sandbox: &Sandbox) -> SignedDuration {
        let is_unexplained = self.pod_with_uid(&sandbox.uid).is_none() && !self.cluster.pods.has_departed(&sandbox.uid);
        let seconds = sandbox.termination_grace_seconds.filter(|_| is_unexplained);
        SignedDuration::from_secs(seconds.unwrap_or(0).min(86_400).into())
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
        self.pods().find(|pod| !pod.requirements.host_network && self.addresses_of(pod).contains(&address))
    }

    /// The addresses at which clients reach something that serves `address`: for a wildcard, all of its family.
    pub fn destinations(&self, address: IpAddr) -> impl Iterator<Item = IpAddr> + use<'a> {
        let covered = move |local: &IpAddr| {
            address.is_unspecified() && Family::of(*local) == Family::of(address) && !local.is_loopback()
        };
        self.scan.addresses().filter(covered).chain((!address.is_unspecified()).then_some(address))
    }

    pub fn owner(&self, socket: &'a Socket) -> SocketOwner<'a> {
        let Some(process) = &socket.process else {
            return if socket.host_cgroup.is_some() { SocketOwner::Other } else { SocketOwner::Unknown };
        };
        let by_uid = process.pod_uid.as_deref().and_then(|uid| self.pod_with_uid(uid));
        let by_container =
            || self.pods().find(|pod| process.container_id.as_deref().is_some_and(|id| pod.has_container(id)));
        match by_uid.or_else(by_container) {
            Some(pod) => SocketOwner::Pod(pod),
            None if process.pod_uid.as_deref().is_some_and(|uid| self.cluster.pods.is_departing(uid, self.now)) => {
                SocketOwner::Leaving
            }
            None => SocketOwner::Other,
        }
    }

    /// Whether `mapping` is for a Service's own address that is only parked on the node, as with kube-vip. What binds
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

    /// Whether its process is hidden, and its cgroup is that of a program that holds or starts placeholders.
    pub fn may_be_placeholder(&self, socket: &Socket) -> bool {
        let mut names = PLACEHOLDERS.iter().chain(&["docker", "k3s", "rke2", "kubelite", "podruntime"]);
        socket.host_cgroup.as_ref().is_some_and(|cgroup| names.any(|name| cgroup.contains(name)))
    }

    /// A UDP socket in the ephemeral range is usually a client that waits for replies.
    pub fn is_client(&self, socket: &Socket) -> bool {
        socket.port.protocol == portdrift_model::Protocol::Udp
            && self.scan.ephemeral.as_ref().is_some_and(|pool| pool.hands_out(socket.port.number))
    }

    /// Such as `nginx (pid 812, nginx.service)`.
    pub fn describe_owner(&self, socket: &'a Socket) -> String {
        let Some(process) = &socket.process else {
            let in_cgroup = socket.host_cgroup.as_ref().map(|cgroup| format!("a host process in the cgroup {cgroup}"));
            return in_cgroup.unwrap_or_else(|| "a process that could not be identified".to_owned());
        };
        let home = match (self.owner(socket), self.sandbox_of_process(process), &process.container_id, &process.unit) {
            (SocketOwner::Pod(pod), ..) => format!(", pod {pod}"),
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

/// A sandbox that gives no status is still listed.
pub(crate) fn lists_sandboxes(scan: &Scan) -> bool {
    scan.read(SourceName::Runtime) || scan.unread_part(SourceName::Runtime).is_some()
}

/// An edited static pod has a new hash at once, and its mirror keeps the old one until the kubelet can replace it.
fn mirrors(pod: &Pod, sandbox: &Sandbox) -> bool {
    sandbox.is_static && pod.is_named(&sandbox.namespace, &sandbox.name)
}
