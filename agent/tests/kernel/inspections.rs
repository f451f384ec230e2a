//! The costly dumps: outgoing connections and tracked UDP flows.

use std::{
    net::{SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::fd::AsRawFd,
    thread::sleep,
    time::Duration,
};

use nix::sys::socket::{SockaddrStorage, connect};
use portdrift_model::{Port, Protocol, SocketState};

use crate::node::{Node, PORTMAP_ENTRY, bind, ip, load_nat, open, portmap};

#[test]
#[ignore = "needs root: run tests/run"]
fn an_outgoing_connection_occupies_its_port_and_an_accepted_one_does_not() {
    let mut node = Node::new();
    let server = TcpListener::bind("0.0.0.0:7000").unwrap();
    let outgoing = open(Protocol::Tcp, ip("0.0.0.0"));
    bind(&outgoing, ip("10.9.0.1"), 9100).unwrap();
    connect(outgoing.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(ip("10.9.0.2"), 7000))).unwrap();
    let _others = (server.accept().unwrap(), TcpStream::connect("127.0.0.1:7000").unwrap());
    assert!(TcpListener::bind("0.0.0.0:9100").is_err());

    let scan = node.inspect(&[Port::tcp(9100), Port::tcp(7000)]);
    let [connection] = &scan.inspection(Port::tcp(9100)).unwrap().connections[..] else { panic!("{scan:?}") };
    assert_eq!((connection.address, connection.state), (ip("10.9.0.1"), SocketState::Connected));
    assert_eq!(connection.process.as_ref().unwrap().pid, std::process::id());
    assert_eq!(scan.inspection(Port::tcp(7000)).unwrap().connections, []);
    assert_eq!(node.scan().inspections, []);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_udp_flow_keeps_the_receiver_of_a_rule_that_is_gone() {
    for (program, destination, old, new) in [
        ("iptables-nft", "10.9.0.1:5353", "10.9.0.2:1053", "10.9.0.2:2053"),
        ("ip6tables-legacy", "[fd09::1]:5353", "[fd09::2]:1053", "[fd09::2]:2053"),
    ] {
        let mut node = Node::new();
        let send_to = |pod: &str| {
            load_nat(program, &(PORTMAP_ENTRY.to_owned() + &portmap("a", "udp", 5353, None, pod)));
            let (receiver, sender) =
                (UdpSocket::bind(pod).unwrap(), node.as_client(|| UdpSocket::bind("[::]:0").unwrap()));
            receiver.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
            sender.send_to(b"?", destination).unwrap();
            receiver.recv_from(&mut [0]).unwrap().1
        };
        let old_sender = send_to(old);
        sleep(Duration::from_secs(2));
        let new_sender = send_to(new);

        let scan = node.inspect(&[Port::udp(5353)]);
        let [stale, fresh] = &scan.inspections[0].flows[..] else { panic!("{scan:?}") };
        assert_eq!((stale.receiver.to_string(), stale.sender, stale.senders), (old.into(), old_sender, 1));
        assert_eq!((fresh.receiver.to_string(), fresh.sender), (new.into(), new_sender));
        assert!(stale.idle_seconds > fresh.idle_seconds, "{stale:?} {fresh:?}");
    }
}
