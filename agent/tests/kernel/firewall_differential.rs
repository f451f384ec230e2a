//! Random firewalls, marks, routes and sockets: a trace's verdict must be what a real connection meets.
//!
//! `PORTDRIFT_SEED` picks other arrangements, and `PORTDRIFT_ARRANGEMENTS` how many.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr, TcpListener, UdpSocket},
    os::fd::{AsRawFd, OwnedFd},
    time::{Duration, Instant},
};

use fastrand::Rng;
use jiff::Timestamp;
use nix::{
    fcntl::{F_SETFL, OFlag, fcntl},
    sys::socket::{SockaddrStorage, connect},
};
use portdrift_audit::trace::Connection;
use portdrift_cluster::Cluster;
use portdrift_model::{
    Family, Port, Protocol,
    trace::{HopState, TraceVerdict},
};

use crate::{
    node::{Node, ip, listen, open, sh, trace_of},
    pod::Pod,
    random_firewall::Rules,
};

const ARRANGEMENTS_PER_LOAD: u16 = 20;

/// A port, and the socket that its connections are for.
struct Arrangement {
    port: Port,
    server: Option<OwnedFd>,
}

impl Arrangement {
    fn new(random: &mut Rng, number: u16, rules: &mut Rules, pod: &Pod) -> Self {
        let (port, family) = (
            Port { number, protocol: random.choice([Protocol::Tcp, Protocol::Tcp, Protocol::Udp]).unwrap() },
            rules.family,
        );
        let is_mapped = random.u8(..3) > 0;
        let inner = if is_mapped { number + 20_000 } else { number };
        let (target, loopback) =
            (pod.address(family, random.choice([2, 2, 2, 2, 2, 2, 2, 2, 3, 4]).unwrap()), ["127.0.0.1", "::1"]);
        let own = if is_mapped { target } else { ip(if family == Family::IPv4 { "10.9.0.1" } else { "fd09::1" }) };
        let addresses = [
            Some(ip("::")),
            Some(ip("::")),
            Some(ip("::")),
            Some(own),
            Some(own),
            Some(ip("0.0.0.0")),
            Some(family.wildcard()),
            Some(ip(loopback[usize::from(family == Family::IPv6)])),
            None,
        ];
        let serve = |address| match is_mapped {
            true => pod.listen(Port { number: inner, ..port }, address),
            false => listen(port, address, false).unwrap(),
        };
        if is_mapped {
            rules.translate(random, port, SocketAddr::new(target, inner));
        }
        (0..random.u8(..6)).for_each(|_| rules.add(random, port, inner));
        Self { port, server: random.choice(addresses).unwrap().map(serve) }
    }

    fn connect(&self, address: IpAddr) -> OwnedFd {
        let socket = open(self.port.protocol, address);
        fcntl(&socket, F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        _ = connect(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(address, self.port.number)));
        if self.port.protocol == Protocol::Udp {
            UdpSocket::from(socket.try_clone().unwrap()).send(b"?").unwrap();
        }
        socket
    }

    fn is_reached_within(&self, time: Duration) -> bool {
        let Some(server) = &self.server else { return false };
        fcntl(server, F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let take = || match self.port.protocol {
            Protocol::Udp => UdpSocket::from(server.try_clone().unwrap()).recv(&mut [0]).is_ok(),
            _ => TcpListener::from(server.try_clone().unwrap()).accept().is_ok(),
        };
        let deadline = Instant::now() + time;
        while !take() {
            if Instant::now() >= deadline {
                return false;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        true
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn no_verdict_contradicts_a_real_connection() {
    let setting = |name, default: u16| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (seed, arrangements) = (setting("PORTDRIFT_SEED", 39_658), setting("PORTDRIFT_ARRANGEMENTS", 200));
    let (mut node, mut random) = (Node::new(), Rng::with_seed(seed.into()));
    let (pod, mut tally) = (Pod::new(), BTreeMap::<String, u16>::new());
    sh(
        "ipset create ip hash:net; ipset add ip 10.9.0.8/29; ipset create ip6 hash:ip family inet6; ipset add ip6 fd09::9",
    );
    for (family, flag) in [(Family::IPv4, "-4"), (Family::IPv6, "-6")] {
        sh(&format!(
            "ip {flag} route add blackhole {}; ip {flag} rule add fwmark 16 to {} prohibit",
            pod.address(family, 3),
            pod.address(family, 2)
        ));
    }
    for load in 0..arrangements / ARRANGEMENTS_PER_LOAD {
        let (family, address, client) = match random.u8(..3) {
            0 => (Family::IPv6, ip("fd09::1"), ip("fd09::9")),
            _ => (Family::IPv4, ip("10.9.0.1"), ip("10.9.0.9")),
        };
        let mut rules = Rules::new(&mut random, family);
        let numbers = (0..ARRANGEMENTS_PER_LOAD).map(|at| 5000 + load * ARRANGEMENTS_PER_LOAD + at);
        let all: Vec<_> = numbers.map(|number| Arrangement::new(&mut random, number, &mut rules, &pod)).collect();
        rules.load();
        let forwards = u8::from(random.u8(..15) > 0);
        sh(&format!("sysctl -qw net.ipv4.ip_forward={forwards} net.ipv6.conf.all.forwarding={forwards}"));

        // Where the answer for every client is open, the agent is asked about this one.
        let cluster = Cluster::of_machine("n1", node.scan(), Timestamp::now());
        let mut trace = |arrangement: &Arrangement| {
            let trace = trace_of(&cluster, &Connection::from_outside("n1", address, arrangement.port), None);
            let asks_again = trace.verdict == TraceVerdict::Unknown || random.u8(..10) == 0;
            if asks_again { node.trace(address, arrangement.port, Some(client)) } else { trace }
        };
        let mut traced: Vec<_> = all.iter().map(|arrangement| (arrangement, trace(arrangement))).collect();
        let _clients: Vec<_> = node.as_client(|| all.iter().map(|arrangement| arrangement.connect(address)).collect());
        // Once the others have arrived, a blocked connection has had its time too.
        traced.sort_by_key(|(_, trace)| trace.verdict);
        for (arrangement, trace) in traced {
            let is_delivered = trace.verdict == TraceVerdict::Delivered;
            let is_reached =
                arrangement.is_reached_within(Duration::from_millis(if is_delivered { 10_000 } else { 5 }));
            let number = arrangement.port.number;
            let own_rules = || {
                sh(&format!(
                    "for save in ip{0}tables-nft-save ip{0}tables-legacy-save 'nft list ruleset'; do $save 2>/dev/null | grep -E '{number}|^[*]|DROP \\[|chain|hook'; done",
                    if family == Family::IPv4 { "" } else { "6" }
                ))
            };
            assert!(
                trace.verdict == TraceVerdict::Unknown || is_reached == is_delivered,
                "seed {seed}: {} was reached: {is_reached}\n{trace:#?}\n{}",
                arrangement.port,
                own_rules()
            );
            if trace.verdict == TraceVerdict::Unknown {
                println!("{}", trace.conclusion);
            }
            let broken = trace.hops.iter().find(|hop| hop.state == HopState::Broken);
            *tally.entry(broken.map_or(trace.verdict.to_string(), |hop| hop.step.to_string())).or_default() += 1;
        }
    }
    println!("seed {seed}: {tally:?}");
    assert!(tally.get("Unknown").unwrap_or(&0) * 20 < arrangements, "{tally:?}");
    assert!(
        ["Delivered", "route", "firewall", "socket"].iter().all(|outcome| tally[*outcome] * 30 > arrangements),
        "{tally:?}"
    );
}
