//! Random arrangements of listeners and rules: whoever the scan says gets a connection must really get it.
//!
//! `PORTDRIFT_SEED` picks other arrangements.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr, TcpListener, UdpSocket},
    os::fd::{AsRawFd, OwnedFd},
    time::Duration,
};

use fastrand::Rng;
use nix::sys::socket::{SockaddrStorage, connect};
use portdrift_model::{Delivery, Family, Hook, Port, Protocol, Scan};

use crate::{
    nftables::{CRIO, PORTMAP, for_ipv6, nft},
    node::{BACK_ENDS, Node, PORTMAP_ENTRY, ip, listen, load_nat, open, portmap},
};

/// Loading rules is slow, so each load has many arrangements, each on a port number of its own.
const LOADS: u16 = 40;
const ARRANGEMENTS_PER_LOAD: u16 = 25;
const MAX_RULES: u16 = 5;
/// Rule number `n` of an arrangement sends traffic to this port plus `n`, on the node.
const FIRST_SINK: u16 = 2000;
const MARKER: u16 = 1999;
const ADDRESSES: [&str; 6] = ["10.9.0.1", "10.9.0.2", "127.0.0.1", "fd09::1", "fd09::2", "::1"];
const PROTOCOLS: [Protocol; 2] = [Protocol::Tcp, Protocol::Udp];

/// A socket that may get a connection.
struct Receiver {
    port: Port,
    address: IpAddr,
    socket: OwnedFd,
}

impl Receiver {
    fn new(port: Port, address: IpAddr, v6_only: bool) -> Option<Self> {
        Some(Self { port, address, socket: listen(port, address, v6_only)? })
    }

    /// Takes what has arrived.
    fn was_reached(&self) -> bool {
        let socket = self.socket.try_clone().unwrap();
        nix::fcntl::fcntl(&socket, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK)).unwrap();
        match self.port.protocol {
            Protocol::Udp => UdpSocket::from(socket).recv(&mut [0]).is_ok(),
            _ => TcpListener::from(socket).accept().is_ok(),
        }
    }
}

/// The rules of one load: for each iptables program, and for nft.
#[derive(Debug, Default)]
struct Rules {
    iptables: BTreeMap<String, String>,
    nft: String,
}

impl Rules {
    fn new(random: &mut Rng) -> Self {
        let mut rules = Self::default();
        for program in
            ["iptables", "ip6tables"].into_iter().flat_map(|name| BACK_ENDS.map(|end| format!("{name}-{end}")))
        {
            let kubenet = PORTMAP_ENTRY.replace("CNI-HOSTPORT-DNAT", "KUBE-HOSTPORTS");
            let mut entries: Vec<_> =
                PORTMAP_ENTRY.lines().chain(kubenet.lines()).filter(|_| random.u8(..10) > 0).collect();
            random.shuffle(&mut entries);
            rules.iptables.insert(program, entries.join("\n") + "\n");
        }
        for table in [PORTMAP, &for_ipv6(PORTMAP), CRIO, &for_ipv6(CRIO)] {
            rules.nft += &table.replace("-100", random.choice(["-110", "-100", "-90"]).unwrap());
        }
        rules
    }

    fn add(&mut self, random: &mut Rng, number: u16, index: u16) {
        let address = ip(random.choice(ADDRESSES).unwrap());
        let (host_ip, protocol) = (random.bool().then_some(address), random.choice(["tcp", "udp"]).unwrap());
        let (family, program, sink) = match Family::of(address) {
            Family::IPv4 => ("ip", "iptables", ip("10.9.0.1")),
            Family::IPv6 => ("ip6", "ip6tables", ip("fd09::1")),
        };
        let (target, id) = (SocketAddr::new(sink, FIRST_SINK + index), format!("{number}x{index}"));
        let only = |flag: &str| host_ip.map(|address| format!("{flag} {address}")).unwrap_or_default();
        let iptables = self.iptables.get_mut(&format!("{program}-{}", random.choice(BACK_ENDS).unwrap())).unwrap();
        let key =
            host_ip.map(|address| format!("{address} . ")).unwrap_or_default() + &format!("{protocol} . {number}");
        match random.u8(..8) {
            0..3 => *iptables += &portmap(&id, protocol, number, host_ip, &target.to_string()),
            3 => {
                let comment = format!("-m comment --comment \"k8s_a_b_{id}_0 hostport {number}\"");
                let jump = format!("-A KUBE-HOSTPORTS {comment} -p {protocol} --dport {number} -j KUBE-HP-{id}\n");
                *iptables =
                    format!("{jump}{iptables}-A KUBE-HP-{id} -p {protocol} {} -j DNAT --to {target}\n", only("-d"));
            }
            4 => {
                let chain = random.choice(["PREROUTING", "OUTPUT", "CNI-HOSTPORT-DNAT", "KUBE-HOSTPORTS"]).unwrap();
                let verdict = random.choice(["-j ACCEPT", "-j RETURN", "-g CNI-HOSTPORT-SETMARK"]).unwrap();
                *iptables = format!("-A {chain} -p {protocol} --dport {number} {} {verdict}\n{iptables}", only("-d"));
            }
            5 if !self.nft.contains(&format!("{{ {key} comment")) => {
                let (map, to) = (if host_ip.is_some() { "hostipports" } else { "hostports" }, target.port());
                self.nft += &format!(
                    "add element {family} crio-hostports {map} {{ {key} comment \"{id}\" : {sink} . {to} }}\n"
                );
            }
            _ => {
                let test = format!("{} {protocol} dport {number}", only(&format!("{family} daddr")));
                self.nft +=
                    &format!("add rule {family} cni_hostport hostports {test} dnat to {target} comment \"{id}\"\n");
            }
        }
    }

    fn load(&self) {
        nft(&format!("flush ruleset\n{}", self.nft));
        self.iptables.iter().for_each(|(program, rules)| load_nat(program, rules));
    }
}

fn random_listeners(random: &mut Rng, number: u16) -> Vec<Receiver> {
    let listener = |_| {
        let address = random.choice([&ADDRESSES[..], &["0.0.0.0", "::", "::"]].concat()).unwrap();
        Receiver::new(Port { number, protocol: random.choice(PROTOCOLS).unwrap() }, ip(address), random.bool())
    };
    (0..number % 5).filter_map(listener).collect()
}

/// The sockets that the scan allows to get the connection. `None` is a refusal.
fn predict(scan: &Scan, hook: Hook, destination: IpAddr, port: Port) -> Vec<Option<(u16, IpAddr)>> {
    match scan.deliver(hook, destination, port) {
        Delivery::Nobody => vec![None],
        Delivery::Listener(socket) => vec![Some((port.number, socket.address))],
        mapped => mapped.mappings().iter().map(|mapping| Some((mapping.target.unwrap().port(), ip("::")))).collect(),
    }
}

/// Connects, and returns once the kernel has dealt with all that was sent: a datagram sent after it has arrived.
fn send(node: &Node, hook: Hook, destination: IpAddr, port: Port, marker: &UdpSocket) {
    let sockets = || [port.protocol, Protocol::Udp].map(|protocol| open(protocol, destination));
    let [socket, follower] = if hook == Hook::Output { sockets() } else { node.as_client(sockets) };
    let outcome = connect(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(destination, port.number)));
    assert!(matches!(outcome, Ok(()) | Err(nix::Error::ECONNREFUSED)), "{outcome:?}");
    if port.protocol == Protocol::Udp {
        UdpSocket::from(socket).send(b"?").unwrap();
    }
    UdpSocket::from(follower).send_to(b".", (destination, MARKER)).unwrap();
    marker.recv(&mut [0]).unwrap();
}

#[test]
#[ignore = "needs root: run tests/run"]
fn predictions_agree_with_the_kernel_in_1000_arrangements() {
    let seed = std::env::var("PORTDRIFT_SEED").map_or(66568, |seed| seed.parse().unwrap());
    let (mut node, mut random) = (Node::new(), Rng::with_seed(seed));
    let marker = UdpSocket::bind(("::", MARKER)).unwrap();
    marker.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let sink_ports =
        (FIRST_SINK..FIRST_SINK + MAX_RULES).flat_map(|number| PROTOCOLS.map(|protocol| Port { number, protocol }));
    let sinks: Vec<_> = sink_ports.map(|port| Receiver::new(port, ip("::"), false).unwrap()).collect();
    let paths =
        ADDRESSES.map(ip).into_iter().flat_map(|address| [(Hook::Output, address), (Hook::Prerouting, address)]);
    let paths: Vec<_> = paths.filter(|(hook, address)| *hook == Hook::Output || !address.is_loopback()).collect();
    let mut tally = BTreeMap::<&str, usize>::new();

    for load in 0..LOADS {
        let numbers = (0..ARRANGEMENTS_PER_LOAD).map(|at| 5000 + load * ARRANGEMENTS_PER_LOAD + at);
        let mut rules = Rules::new(&mut random);
        for number in numbers.clone() {
            (0..random.u16(..=MAX_RULES)).for_each(|index| rules.add(&mut random, number, index));
        }
        let listeners: Vec<_> = numbers.clone().flat_map(|number| random_listeners(&mut random, number)).collect();
        rules.load();
        let scan = node.scan();
        assert!(scan.knows_mappings(Port::tcp(1)), "{:?} {:?}", scan.sources, scan.undecoded);

        for port in numbers.flat_map(|number| PROTOCOLS.map(|protocol| Port { number, protocol })) {
            for &(hook, destination) in &paths {
                send(&node, hook, destination, port, &marker);
                let candidates = sinks.iter().chain(listeners.iter().filter(|listener| listener.port == port));
                let mut reached = candidates.filter(|one| one.port.protocol == port.protocol && one.was_reached());
                let actual = reached.next().map(|receiver| (receiver.port.number, receiver.address));
                let allowed = predict(&scan, hook, destination, port);
                assert!(
                    allowed.contains(&actual),
                    "seed {seed}: {port} on {destination} at {hook:?} reached {actual:?}, not {allowed:?}\n{rules:#?}"
                );
                let outcome = match actual {
                    _ if allowed.len() > 1 => "ambiguous",
                    Some((number, _)) if number == port.number => "listener",
                    Some(_) => "mapped",
                    None => "refused",
                };
                *tally.entry(outcome).or_default() += 1;
            }
        }
    }
    println!("seed {seed}: {tally:?}");
    assert!(
        tally["mapped"] > 1000 && tally["listener"] > 1000 && tally["ambiguous"] * 10 < tally["mapped"],
        "{tally:?}"
    );
}
