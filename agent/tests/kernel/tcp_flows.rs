//! What the conntrack table shows of a TCP handshake. `trace --connect` draws its conclusions from these facts.

use std::{
    net::{SocketAddr, TcpListener},
    os::fd::{AsRawFd, OwnedFd},
};

use nix::sys::{
    socket::{SockaddrStorage, connect, setsockopt, sockopt::SendTimeout},
    time::TimeVal,
};
use portdrift_model::{Protocol, handshake::FlowEntry};

use crate::node::{Node, bind, open, sh};

/// The socket is kept, since closing it would change the entry.
fn knock(node: &Node, client: SocketAddr, server: SocketAddr) -> OwnedFd {
    node.as_client(|| {
        let socket = open(Protocol::Tcp, client.ip());
        bind(&socket, client.ip(), client.port()).unwrap();
        setsockopt(&socket, SendTimeout, &TimeVal::new(1, 0)).unwrap();
        _ = connect(socket.as_raw_fd(), &SockaddrStorage::from(server));
        socket
    })
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_entry_shows_that_the_first_packet_passed_and_whether_a_reply_came() {
    let address = |text: &str| text.parse::<SocketAddr>().unwrap();
    let client = |port| SocketAddr::from(([10, 9, 0, 9], port));
    let (front, back) = (address("10.9.0.1:80"), address("10.9.0.2:8080"));
    let mut node = Node::new();
    let listener = TcpListener::bind(back).unwrap();

    let _untracked = knock(&node, client(4000), back);
    assert!(node.look_up_flow(client(4000), back).unread.is_some());

    sh("iptables-nft -t nat -A PREROUTING -p tcp --dport 80 -j DNAT --to 10.9.0.2:8080
        iptables-nft -t nat -A INPUT -p tcp --sport 4001 -j SNAT --to 10.9.0.9:5001
        iptables-nft -A INPUT -p tcp --sport 4002 -j DROP
        iptables-nft -t raw -A OUTPUT -p tcp --dport 4003 -j DROP");
    let _answered = knock(&node, client(4001), front);
    let translated = FlowEntry { client: client(5001), server: back, has_reply: true };
    assert_eq!(node.look_up_flow(client(4001), front).entry, Some(translated));

    let _dropped = knock(&node, client(4002), front);
    let answer = node.look_up_flow(client(4002), front);
    assert_eq!((answer.unread, answer.entry, answer.has_other_unfinished), (None, None, false));

    let _unanswered = knock(&node, client(4003), front);
    assert_eq!(node.look_up_flow(client(4003), front).entry.map(|entry| entry.has_reply), Some(false));
    assert!(node.look_up_flow(client(4002), front).has_other_unfinished);

    // A reset removes the entry, so after a refusal a missing entry proves nothing.
    let _accepted = (listener.accept().unwrap(), listener.accept().unwrap());
    drop(listener);
    let _refused = knock(&node, client(4004), front);
    let answer = node.look_up_flow(client(4004), front);
    assert_eq!((answer.unread, answer.entry), (None, None));
}
