//! A node's sockets, and whose each of them is.

use std::net::{IpAddr, SocketAddr};

use portdrift_cluster::Pod;
use portdrift_model::{Port, Protocol, Socket, SourceName, UdpFlow, listener_at};

use super::{gaps::hole, view::NodeView};
use crate::{
    coverage::unknown::{Partial, Read, Subjects},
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

/// Who a socket belongs to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SocketOwner<'a> {
    Pod(&'a Pod),
    /// A pod that was just deleted, and has time left to stop.
    Leaving,
    /// A process of no pod that the API server knows.
    Other,
}

impl<'a> SocketOwner<'a> {
    pub fn pod(self) -> Option<&'a Pod> {
        if let Self::Pod(pod) = self { Some(pod) } else { None }
    }
}

/// The sockets on one port.
#[derive(Clone, Copy)]
pub(crate) struct PortSockets<'a> {
    port: Port,
    of_node: &'a [Socket],
}

impl<'a> PortSockets<'a> {
    pub fn iter(self) -> impl Iterator<Item = &'a Socket> + Clone {
        self.of_node.iter().filter(move |socket| socket.port == self.port)
    }

    pub fn is_empty(self) -> bool {
        self.iter().next().is_none()
    }

    /// The one that takes untranslated traffic to `destination`.
    pub fn listener(self, destination: IpAddr) -> Option<&'a Socket> {
        listener_at(self.iter(), destination)
    }
}

impl<'a> NodeView<'a> {
    pub fn sockets(&self, port: Port) -> Read<PortSockets<'a>> {
        self.sockets_in_part(port).whole()
    }

    pub fn sockets_in_part(&self, port: Port) -> Partial<PortSockets<'a>> {
        let listed = if self.scan.knows_sockets(port) { Ok(()) } else { Err(self.source_gap(SourceName::Sockets)) };
        Partial::new(
            PortSockets { port, of_node: &self.scan.listeners },
            hole(listed.and_then(|()| self.port_read(port))),
        )
    }

    pub fn all_sockets(&self) -> Partial<&'a [Socket]> {
        let unread = match self.scan.unread_part(SourceName::Sockets) {
            None => Vec::from_iter(hole(self.source_read(SourceName::Sockets))),
            Some(part) => {
                let protocols = part.protocols.iter().copied().map(Subjects::OnProtocol);
                let subjects = protocols.chain(part.ports.iter().copied().map(Subjects::OnPort));
                subjects.map(|subjects| (subjects, self.source_gap(SourceName::Sockets))).collect()
            }
        };
        Partial::new(&self.scan.listeners, unread.into_iter().chain(self.unread_ports()))
    }

    /// The outgoing connections that have `port` as their source port.
    pub fn connections_from(&self, port: Port) -> Read<&'a [Socket]> {
        let reason = || format!("the outgoing connections from {port} are read only on a scan request");
        let inspection = self.scan.inspection(port).ok_or_else(|| self.gap(SourceName::Sockets, &reason()))?;
        Ok(&inspection.connections)
    }

    /// The tracked UDP flows to `port`.
    pub fn flows_to(&self, port: Port) -> Read<&'a [UdpFlow]> {
        self.source_works(SourceName::Conntrack)?;
        let reason = || {
            format!(
                "the flows to {port} are read only on a scan request, and the agent has answered none since the port changed"
            )
        };
        let inspection = self.scan.inspection(port).ok_or_else(|| self.gap(SourceName::Conntrack, &reason()))?;
        Ok(&inspection.flows)
    }

    /// The kernel's own sockets have no owner, so a healthy node has some that this fails for.
    pub fn owner(&self, socket: &Socket) -> Read<SocketOwner<'a>> {
        let Some(process) = &socket.process else {
            let reason = || format!("the owner of the socket on {} could not be identified", socket.port);
            let is_hosts = socket.host_cgroup.is_some();
            return if is_hosts { Ok(SocketOwner::Other) } else { Err(self.gap(SourceName::Owners, &reason())) };
        };
        let uid = process.pod_uid.as_deref();
        let by_container =
            || self.pods().find(|pod| process.container_id.as_deref().is_some_and(|id| pod.has_container(id)));
        Ok(match uid.and_then(|uid| self.pod_with_uid(uid)).or_else(by_container) {
            Some(pod) => SocketOwner::Pod(pod),
            None if uid.is_some_and(|uid| self.cluster.pods.is_departing(uid, self.now)) => SocketOwner::Leaving,
            None => SocketOwner::Other,
        })
    }

    /// Every socket that has an owner shows it.
    pub fn owners_read(&self) -> Read<()> {
        self.source_read(SourceName::Owners)
    }

    pub fn is_socket_of(&self, socket: &Socket, pod: &Pod) -> Read<bool> {
        Ok(self.owner(socket)?.pod().is_some_and(|owner| owner.uid == pod.uid))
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

    /// Whether the kernel may have picked its port.
    pub fn is_ephemeral(&self, socket: &Socket) -> Read<bool> {
        Ok(self.ephemeral_ports()?.hands_out(socket.port.number))
    }

    /// A UDP socket in the ephemeral range is usually a client that waits for replies.
    pub fn is_client(&self, socket: &Socket) -> Read<bool> {
        Ok(socket.port.protocol == Protocol::Udp && self.is_ephemeral(socket)?)
    }

    /// Such as `nginx (pid 812, nginx.service)`.
    pub fn describe_owner(&self, socket: &Socket) -> String {
        let Some(process) = &socket.process else {
            let in_cgroup = socket.host_cgroup.as_ref().map(|cgroup| format!("a host process in the cgroup {cgroup}"));
            return in_cgroup.unwrap_or_else(|| "a process that could not be identified".to_owned());
        };
        let home = match (self.owner(socket), self.sandbox_of_process(process), &process.container_id, &process.unit) {
            (Ok(SocketOwner::Pod(pod)), ..) => format!(", pod {pod}"),
            (_, Some(sandbox), ..) => format!(", sandbox of {}/{}", sandbox.namespace, sandbox.name),
            (_, _, Some(container), _) => format!(", container {}", short_id(container)),
            (.., Some(unit)) => format!(", {unit}"),
            _ => String::new(),
        };
        format!("{} (pid {}{home})", process.name, process.pid)
    }

    /// Such as `nginx (pid 812, nginx.service) is listening on 0.0.0.0:80`.
    pub fn describe_socket(&self, socket: &Socket) -> String {
        let local = SocketAddr::new(socket.address, socket.port.number);
        format!("{} is {} on {local}/{}", self.describe_owner(socket), socket.state, socket.port.protocol)
    }
}
