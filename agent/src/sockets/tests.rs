use std::{
    net::{TcpListener, TcpStream, UdpSocket},
    process::Command,
};

use nix::sched::{CloneFlags, unshare};
use portdrift_model::SourceState;

use super::*;

fn enter_namespace() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
}

/// What the kernel answers for a protocol whose module it lacks.
const MISSING: Dump = |_, _, _| Err(io::ErrorKind::NotFound.into());

fn read(readers: Readers) -> (Vec<(Port, std::net::IpAddr, u32)>, Gaps) {
    let (mut listeners, mut gaps) = (Listeners { readers, ..Listeners::default() }, Gaps::default());
    listeners.begin(Freshness::Exact);
    let mut found: Vec<_> = listeners.read(&mut gaps).iter().map(|it| (it.port, it.address, it.inode)).collect();
    found.sort();
    (found, gaps)
}

#[test]
#[ignore = "needs root: run tests/run"]
fn without_sock_diag_the_same_sockets_are_listed() {
    enter_namespace();
    let addresses = ["0.0.0.0:7000", "127.0.0.2:7001", "[::1]:7002", "[::ffff:127.0.0.1]:7003"];
    let _held = addresses.map(|address| (TcpListener::bind(address).unwrap(), UdpSocket::bind(address).unwrap()));
    let client = TcpStream::connect("127.0.0.1:7000").unwrap();
    let readers = Readers { diag: MISSING, ..Readers::default() };
    let (found, mut gaps) = read(readers);
    assert_eq!((found.len(), &found), (8, &read(Readers::default()).0));
    let source = Port::tcp(client.local_addr().unwrap().port());
    let listeners = Listeners { readers, ..Listeners::default() };
    assert_eq!(listeners.connections(source, &[], &mut gaps).map(|found| found.len()), Some(1));
    assert_eq!(gaps.entry().state, SourceState::Ok);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn without_sock_diag_a_socket_that_may_be_dual_stack_costs_its_port() {
    enter_namespace();
    let _held = (TcpListener::bind("[::]:7000").unwrap(), TcpListener::bind("0.0.0.0:7001").unwrap());
    let entry = read(Readers { diag: MISSING, ..Readers::default() }).1.entry();
    assert_eq!((entry.state, entry.unread_part.unwrap().ports), (SourceState::Failed, vec![Port::tcp(7000)]));
    assert_eq!(read(Readers::default()).1.entry().state, SourceState::Ok);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_protocol_that_cannot_be_read_costs_only_itself() {
    enter_namespace();
    let _held = (TcpListener::bind("0.0.0.0:7000").unwrap(), UdpSocket::bind("0.0.0.0:7000").unwrap());
    let diag: Dump = |protocol, state, port| match protocol {
        Protocol::Udp => MISSING(protocol, state, port),
        _ => diag::dump(protocol, state, port),
    };
    let (found, gaps) = read(Readers { diag, fallback: MISSING });
    assert_eq!(found.iter().map(|socket| socket.0).collect::<Vec<_>>(), [Port::tcp(7000)]);
    let entry = gaps.entry();
    assert!(entry.reason.unwrap().contains("udp_diag"));
    assert_eq!((entry.state, entry.unread_part.unwrap().protocols), (SourceState::Failed, vec![Protocol::Udp]));
}
