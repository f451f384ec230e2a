//! Sockets and their owners.

use std::{
    collections::BTreeSet,
    net::{SocketAddr, TcpStream, UdpSocket},
    os::fd::OwnedFd,
    process::{Command, Stdio},
};

use nix::sys::socket::{setsockopt, sockopt};
use portdrift_model::{Port, Protocol, Scan, SocketState, SourceName, SourceState};

use crate::node::{Node, bind, ip, listen, open, sh};

fn owner(scan: &Scan, port: Port) -> Option<(u32, &str)> {
    let process = scan.listeners.iter().find(|socket| socket.port == port)?.process.as_ref()?;
    Some((process.pid, &process.name))
}

#[test]
#[ignore = "needs root: run tests/run"]
fn listeners_are_those_that_ss_lists() {
    let mut node = Node::new();
    let mut held = Vec::new();
    let addresses = ["0.0.0.0", "127.0.0.1", "10.9.0.2", "::", "::", "::1", "fd09::1", "::ffff:10.9.0.1"];
    for (number, address) in (7000..).zip(addresses) {
        held.extend(
            [Port::tcp(number), Port::udp(number)].map(|port| listen(port, ip(address), number == 7003).unwrap()),
        );
    }
    let _connection = TcpStream::connect("127.0.0.1:7000").unwrap();
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    sender.connect("127.0.0.1:7000").unwrap();

    let line = |row: &str| {
        let columns: Vec<_> = row.split_whitespace().collect();
        format!("{} {}", columns[0].to_uppercase(), columns[4].replace("[::ffff:10.9.0.1]", "10.9.0.1"))
    };
    let expected: BTreeSet<_> = sh("ss -Hlntu").lines().map(line).collect();
    let scan = node.scan();
    let found = scan.listeners.iter().map(|socket| match socket.dual_stack {
        true => format!("{} *:{}", socket.port.protocol, socket.port.number),
        false => format!("{} {}", socket.port.protocol, SocketAddr::new(socket.address, socket.port.number)),
    });
    assert_eq!(found.collect::<BTreeSet<_>>(), expected);
    assert_eq!(expected.len(), held.len());
    assert!(scan.listeners.iter().all(|socket| socket.process.as_ref().unwrap().pid == std::process::id()));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_bound_socket_is_found_by_kernels_that_list_it() {
    let mut node = Node::new();
    let socket = open(Protocol::Tcp, ip("0.0.0.0"));
    bind(&socket, ip("0.0.0.0"), 7000).unwrap();
    let release: Vec<u32> = sh("uname -r").split(['.', '-']).take(2).map(|part| part.parse().unwrap()).collect();
    let expected = if release >= vec![6, 8] { vec![(Port::tcp(7000), SocketState::Bound)] } else { vec![] };
    assert_eq!(node.scan().listeners.iter().map(|socket| (socket.port, socket.state)).collect::<Vec<_>>(), expected);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_reuseport_group_is_one_entry_and_a_tied_socket_names_its_link() {
    let mut node = Node::new();
    let member = |_| {
        let socket = open(Protocol::Udp, ip("0.0.0.0"));
        setsockopt(&socket, sockopt::ReusePort, &true).unwrap();
        setsockopt(&socket, sockopt::BindToDevice, &"eth0".into()).unwrap();
        bind(&socket, ip("0.0.0.0"), 53).unwrap();
        socket
    };
    let _group: Vec<OwnedFd> = (0..4).map(member).collect();
    let devices: Vec<_> = node.scan().listeners.into_iter().map(|socket| socket.device).collect();
    assert_eq!(devices, [Some("eth0".into())]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_shared_socket_is_the_oldest_holders_until_that_lets_go() {
    let (mut node, port) = (Node::new(), Port::tcp(7000));
    let socket = listen(port, ip("0.0.0.0"), false).unwrap();
    let mut child = Command::new("sleep").arg("60").stdin(Stdio::from(socket.try_clone().unwrap())).spawn().unwrap();
    let shared = node.scan();
    drop(socket);
    let inherited = node.scan();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(owner(&shared, port).unwrap().0, std::process::id());
    assert_eq!(owner(&inherited, port), Some((child.id(), "sleep")));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_owner_is_found_behind_many_other_descriptors() {
    let mut node = Node::new();
    let _others: Vec<_> = (0..200).map(|_| open(Protocol::Tcp, ip("0.0.0.0"))).collect();
    let _late: Vec<_> = (7000..7010).map(|number| listen(Port::tcp(number), ip("0.0.0.0"), false)).collect();
    assert_eq!(owner(&node.scan(), Port::tcp(7009)).unwrap().0, std::process::id());
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_ephemeral_range_comes_with_all_its_reserved_ports() {
    let mut node = Node::new();
    sh("echo 20000 30000 >/proc/sys/net/ipv4/ip_local_port_range");
    let reserved: Vec<_> = (0..100).map(|at| format!("{}-{}", 20000 + 10 * at, 20001 + 10 * at)).collect();
    std::fs::write("/proc/sys/net/ipv4/ip_local_reserved_ports", reserved.join(",") + ",29000").unwrap();
    let ephemeral = node.scan().ephemeral.unwrap();
    assert_eq!([19999, 20991, 20992, 29000].map(|port| ephemeral.hands_out(port)), [false, false, true, false]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_bare_node_lists_every_source_and_is_left_without_tables() {
    let scan = Node::new().scan();
    let absent = scan.sources.iter().filter(|source| source.state == SourceState::Absent && source.reason.is_some());
    let absent: Vec<_> = absent.map(|source| source.name.to_string()).collect();
    assert_eq!(absent, ["iptables-nft", "iptables-legacy", "nftables", "cilium", "runtime", "cni", "ipam"]);
    for name in [SourceName::Sockets, SourceName::Owners, SourceName::Links, SourceName::Conntrack, SourceName::Sysctl]
    {
        assert!(scan.read(name), "{:?}", scan.sources);
    }
    assert_eq!(sh("cat /proc/net/ip_tables_names /proc/net/ip6_tables_names; nft list tables"), "");
}
