//! A node with ports that are easy to open together by mistake, and clients that show which of them answer.

use std::{
    collections::BTreeSet,
    fs::File,
    net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::fd::{AsRawFd, OwnedFd},
    thread,
    time::Duration,
};

use jiff::Timestamp;
use nix::{
    fcntl::{F_SETFL, OFlag, fcntl},
    libc::linger,
    sched::{CloneFlags, unshare},
    sys::socket::{SockaddrStorage, connect, setsockopt, sockopt},
};
use portdrift_audit::trace::Connection;
use portdrift_cluster::Cluster;
use portdrift_model::{Family, Port, Protocol, trace::Trace};

use crate::{
    node::{Node, bind, inside, ip, listen, load_nat, open, sh, trace_of},
    pod::Pod,
};

pub const FAMILIES: [Family; 2] = [Family::IPv4, Family::IPv6];
/// Two hostPorts share the pod's port 80, and the NodePort leads to the daemon on 9100.
pub const PORTS: [Port; 7] = [
    Port::tcp(8080),
    Port::udp(8080),
    Port::tcp(8081),
    Port::tcp(5432),
    Port::tcp(9100),
    Port::tcp(9101),
    Port::tcp(30_080),
];
/// A daemon that every firewall here must let through. Once it answers, the packets sent before have had their turn.
pub const CONTROL_PORT: u16 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Client {
    Ordinary,
    Stranger,
    Banned,
    /// A pod of the node, behind the link `cali1`.
    Neighbour,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Node(Port),
    /// The pod's own address.
    Pod(Port),
    /// A cluster IP whose port has a hostPort's number.
    Service,
}

pub type Answers = BTreeSet<(Client, Destination)>;

pub struct Site {
    pub node: Node,
    pod: Pod,
    neighbour: File,
    servers: Vec<(Port, OwnedFd)>,
    next_port: u16,
}

fn pick(family: Family, ipv4: &str, ipv6: &str) -> IpAddr {
    ip(if family == Family::IPv4 { ipv4 } else { ipv6 })
}

pub fn node_address(family: Family) -> IpAddr {
    pick(family, "10.9.0.1", "fd09::1")
}

fn service_address(family: Family) -> IpAddr {
    pick(family, "10.96.0.1", "fd96::1")
}

impl Client {
    pub const ALL: [Self; 4] = [Self::Ordinary, Self::Stranger, Self::Banned, Self::Neighbour];

    pub fn address(self, family: Family) -> IpAddr {
        match self {
            Self::Ordinary => pick(family, "10.9.0.9", "fd09::9"),
            Self::Stranger => pick(family, "10.9.0.7", "fd09::7"),
            Self::Banned => pick(family, "10.9.0.8", "fd09::8"),
            Self::Neighbour => pick(family, "10.8.0.2", "fd08::2"),
        }
    }
}

impl Site {
    pub fn new() -> Self {
        let (node, pod) = (Node::new(), Pod::new());
        let enter_new = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        let neighbour = thread::spawn(enter_new).join().unwrap();
        sh(&format!(
            "ip link add cali1 type veth peer name eth0 netns /proc/{}/fd/{}
             ip addr add 10.8.0.1/24 dev cali1; ip addr add fd08::1/64 dev cali1 nodad; ip link set cali1 up",
            std::process::id(),
            neighbour.as_raw_fd()
        ));
        inside(&neighbour, || {
            sh("ip addr add 10.8.0.2/24 dev eth0; ip addr add fd08::2/64 dev eth0 nodad; ip link set eth0 up
                ip route add default via 10.8.0.1; ip route add default via fd08::1")
        });
        node.as_client(|| {
            sh("for host in 7 8; do ip addr add 10.9.0.$host/24 dev eth0; ip addr add fd09::$host/64 dev eth0 nodad; done
                ip route add default via 10.9.0.1; ip route add default via fd09::1")
        });
        let in_pod = [Port::tcp(80), Port::udp(80), Port::tcp(5432), Port::tcp(8080), Port::tcp(CONTROL_PORT)];
        let on_node = [9100, 9101, CONTROL_PORT].map(Port::tcp);
        let in_pod = in_pod.map(|port| (port, pod.listen(port, ip("::"))));
        let on_node = on_node.map(|port| (port, listen(port, ip("::"), false).unwrap()));
        let site = Self { node, pod, neighbour, servers: in_pod.into_iter().chain(on_node).collect(), next_port: 0 };
        FAMILIES.into_iter().for_each(|family| site.translate(family));
        site
    }

    fn translate(&self, family: Family) {
        let (node, pod) = (node_address(family), self.pod.address(family, 2));
        let rules = [
            (node, "tcp", 8080, pod, 80),
            (node, "udp", 8080, pod, 80),
            (node, "tcp", 8081, pod, 80),
            (node, "tcp", 5432, pod, 5432),
            (node, "tcp", 30_080, node, 9100),
            (service_address(family), "tcp", 8080, pod, 80),
        ];
        let rules = rules.map(|(address, protocol, port, target, inner)| {
            let target = SocketAddr::new(target, inner);
            format!("-A PREROUTING -d {address} -p {protocol} --dport {port} -j DNAT --to {target}\n")
        });
        load_nat(if family == Family::IPv4 { "iptables-nft" } else { "ip6tables-nft" }, &rules.concat());
    }

    /// What `portdrift trace` says of each of the [`PORTS`], from one scan.
    pub fn traces(&mut self, family: Family) -> [(Port, Trace); PORTS.len()] {
        let cluster = Cluster::of_machine("n1", self.node.scan(), Timestamp::now());
        PORTS.map(|port| {
            let connection = Connection::from_outside("n1", node_address(family), port);
            (port, trace_of(&cluster, &connection, None))
        })
    }

    pub fn remedy(&mut self, family: Family, port: Port) -> String {
        self.node.trace(node_address(family), port, None).remedy
    }

    /// Makes a new connection from every client to every destination, and gives those that a server got.
    pub fn answers(&mut self, family: Family) -> Answers {
        let direct = [Port::tcp(80), Port::tcp(8080), Port::tcp(5432)].map(Destination::Pod);
        let destinations: Vec<_> =
            PORTS.map(Destination::Node).into_iter().chain(direct).chain([Destination::Service]).collect();
        let mut sent = Vec::new();
        for client in Client::ALL {
            for &destination in &destinations {
                // No source port comes again soon, so no packet is taken for part of an earlier connection.
                self.next_port = (self.next_port + 1) % 27_000;
                let source = SocketAddr::new(client.address(family), 33_000 + self.next_port);
                sent.push((client, destination, source));
            }
        }
        let pod = self.pod.address(family, 2);
        let send_all = |is_neighbour: bool| {
            let own = sent.iter().filter(|(client, ..)| (*client == Client::Neighbour) == is_neighbour);
            let sockets: Vec<_> = own.map(|&(_, destination, source)| send(pod, source, destination)).collect();
            for address in [node_address(family), pod].repeat(2) {
                let control = TcpStream::connect_timeout(&(address, CONTROL_PORT).into(), Duration::from_secs(20));
                close_at_once(&control.unwrap().into());
            }
            sockets
        };
        let _sockets = [self.node.as_client(|| send_all(false)), inside(&self.neighbour, || send_all(true))];
        let mut arrived = BTreeSet::new();
        for (port, server) in &self.servers {
            // The kernel picks a control connection's source port, which may be that of one that was dropped.
            arrived.extend(take_all(port.protocol, server).into_iter().filter(|_| port.number != CONTROL_PORT));
        }
        sent.into_iter().filter(|(.., source)| arrived.contains(source)).map(|(client, to, _)| (client, to)).collect()
    }
}

fn send(pod: IpAddr, source: SocketAddr, destination: Destination) -> OwnedFd {
    let family = Family::of(source.ip());
    let (address, port) = match destination {
        Destination::Node(port) => (node_address(family), port),
        Destination::Pod(port) => (pod, port),
        Destination::Service => (service_address(family), Port::tcp(8080)),
    };
    let socket = open(port.protocol, address);
    close_at_once(&socket);
    fcntl(&socket, F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    bind(&socket, source.ip(), source.port()).unwrap();
    _ = connect(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(address, port.number)));
    if port.protocol == Protocol::Udp {
        UdpSocket::from(socket.try_clone().unwrap()).send(b"?").unwrap();
    }
    socket
}

fn close_at_once(socket: &OwnedFd) {
    setsockopt(socket, sockopt::Linger, &linger { l_onoff: 1, l_linger: 0 }).unwrap();
}

/// The clients that wait at `server`.
fn take_all(protocol: Protocol, server: &OwnedFd) -> Vec<SocketAddr> {
    fcntl(server, F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    let take = || match protocol {
        Protocol::Udp => UdpSocket::from(server.try_clone().unwrap()).recv_from(&mut [0]).ok().map(|(_, peer)| peer),
        _ => {
            let (connection, peer) = TcpListener::from(server.try_clone().unwrap()).accept().ok()?;
            close_at_once(&connection.into());
            Some(peer)
        }
    };
    std::iter::from_fn(take).map(|peer| SocketAddr::new(peer.ip().to_canonical(), peer.port())).collect()
}

/// The connections that answer on one side only.
pub fn changes(before: &Answers, after: &Answers) -> Vec<(Client, Destination)> {
    before.symmetric_difference(after).copied().collect()
}

pub fn has_command(remedy: &str) -> bool {
    remedy.lines().any(|line| !line.starts_with('#'))
}
