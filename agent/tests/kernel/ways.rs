//! The links on a connection's way, and what on them is not read. A real connection is the judge.

use std::{
    net::{SocketAddr, TcpStream},
    os::fd::OwnedFd,
    time::Duration,
};

use portdrift_audit::reachable_on_machine;
use portdrift_model::{
    Extent, Family, Flow, Port, Protocol,
    ports::Reachable,
    trace::{
        HopState, HopStep, Trace,
        TraceVerdict::{self, *},
    },
};

use crate::{
    cilium,
    node::{Node, ip, listen, load_nat, sh},
    pod::Pod,
};

const HOST_PORT: Port = Port::tcp(8080);
const ADDRESS: &str = "10.9.0.1";

/// A node whose port 8080 leads to port 80 of a pod.
struct Site {
    node: Node,
    pod: Pod,
    _server: OwnedFd,
}

impl Site {
    fn new() -> Self {
        let (node, mut pod) = (Node::new(), Pod::new());
        let target = SocketAddr::new(pod.address(Family::IPv4, 2), 80);
        load_nat("iptables-nft", &format!("-A PREROUTING -p tcp --dport 8080 -j DNAT --to {target}\n"));
        Self { _server: pod.serve(Port::tcp(80), ip("::")), node, pod }
    }

    fn trace(&mut self) -> Trace {
        self.node.trace(ip(ADDRESS), HOST_PORT, None)
    }

    /// The verdict must be `expected`, and REACHABLE and a real connection must not contradict it.
    #[track_caller]
    fn expect(&mut self, expected: TraceVerdict) -> Trace {
        let trace = self.trace();
        assert_eq!(trace.verdict, expected, "{trace:#?}");
        let reachable = match expected {
            Delivered => Reachable::Yes,
            Unknown => Reachable::Unknown,
            Blocked => Reachable::No,
        };
        assert_eq!(reachable_on_machine(&self.node.scan(), ip(ADDRESS), HOST_PORT).0, reachable);
        if expected != Unknown {
            let patience = Duration::from_millis(if expected == Delivered { 20_000 } else { 300 });
            let connect = || TcpStream::connect_timeout(&(ip(ADDRESS), HOST_PORT.number).into(), patience).is_ok();
            assert_eq!(self.node.as_client(connect), expected == Delivered, "{trace:#?}");
        }
        trace
    }
}

fn cause(trace: &Trace) -> (HopStep, &str) {
    let hop = trace.hops.iter().max_by_key(|hop| hop.state).filter(|hop| hop.state != HopState::Ok).unwrap();
    (hop.step, &hop.detail)
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_pods_link_that_is_cut_off_is_named_and_its_fix_mends_it() {
    for (fault, words) in [
        ("ip link set veth0 down", "veth0 is down"),
        ("ip link set veth0 nomaster", "is not a port of cni0"),
        ("bridge link set dev veth0 state 0", "not in the state forwarding"),
        ("tc qdisc add dev veth0 root pfifo limit 0", "has a limit of 0"),
    ] {
        let mut site = Site::new();
        site.expect(Delivered);
        sh(fault);
        let trace = site.expect(Blocked);
        assert!(matches!(cause(&trace), (HopStep::Link, detail) if detail.contains(words)), "{trace:#?}");
        sh(&trace.remedy);
        sh("timeout 20 sh -c 'until ip link show cni0 | grep -q \"state UP\"; do sleep 0.02; done'");
        site.expect(Delivered);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn ipv4_to_a_listener_on_the_ipv6_wildcard_is_delivered_only_if_the_socket_can_be_asked() {
    let mut site = Site::new();
    let target = SocketAddr::new(site.pod.address(Family::IPv4, 2), 81);
    let _server = site.pod.listen(Port::tcp(81), ip("::"));
    sh(&format!("iptables-nft -t nat -A PREROUTING -p tcp --dport 8081 -j DNAT --to {target}"));
    let trace = site.node.trace(ip(ADDRESS), Port::tcp(8081), None);
    assert_eq!((trace.verdict, cause(&trace).0), (Unknown, HopStep::Socket), "{trace:#?}");
    site.expect(Delivered);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_queue_with_room_is_no_doubt_and_one_without_is_at_any_depth() {
    let mut site = Site::new();
    sh("tc qdisc add dev veth0 root handle 1: tbf rate 1gbit burst 1m limit 1m");
    site.expect(Delivered);
    sh("tc qdisc add dev veth0 parent 1:1 pfifo limit 0");
    assert!(cause(&site.expect(Unknown)).1.contains("a pfifo queue on veth0"));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_pod_with_no_way_back_is_blocked_unless_the_node_masquerades() {
    let mut site = Site::new();
    site.pod.sh("ip route del default");
    assert!(matches!(cause(&site.expect(Blocked)), (HopStep::Route, detail) if detail.contains("no route back")));
    sh("iptables-nft -t nat -A POSTROUTING -o cni0 -j MASQUERADE");
    site.expect(Delivered);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn without_a_default_route_only_a_named_client_is_delivered() {
    let mut site = Site::new();
    sh("ip route del default");
    assert!(cause(&site.trace()).1.contains("no default route uses eth0"));
    let mut verdict = |client| site.node.trace(ip(ADDRESS), HOST_PORT, Some(ip(client))).verdict;
    assert_eq!((verdict("10.9.0.9"), verdict("192.0.2.7")), (Delivered, Blocked));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_empty_bridge_is_no_way_in() {
    let mut site = Site::new();
    sh(
        "iptables-nft -A FORWARD -i eth0 -j DROP; ip link add lxdbr0 up type bridge; ip addr add 10.7.0.1/24 dev lxdbr0",
    );
    site.expect(Blocked);
    assert!(!site.node.scan().paths.addresses.contains(&ip("10.7.0.1")));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_uplink_is_known_whatever_its_name() {
    let mut node = Node::new();
    sh("ip link set eth0 down; ip link set eth0 name br-mgmt up");
    load_nat("iptables-nft", "-A PREROUTING -i br-mgmt -p tcp --dport 80 -j DNAT --to 10.1.0.2:80\n");
    assert!(node.mappings().iter().any(|mapping| mapping.starts_with("80/TCP * > 10.1.0.2:80")));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_port_that_is_open_only_through_a_tunnel_is_not_closed_to_everyone() {
    let (mut node, kubelet) = (Node::new(), Port::tcp(10_250));
    let _server = listen(kubelet, ip(ADDRESS), false).unwrap();
    sh("ip link add mesh up type vxlan id 7 dstport 4789; ip addr add 10.6.0.1/24 dev mesh
        bridge fdb add 00:00:00:00:00:00 dev mesh dst 10.9.0.9; iptables-nft -A INPUT -p tcp -j DROP");
    let mut extent = || node.scan().paths.block(ip(ADDRESS), kubelet).map(|block| block.extent);
    assert_eq!(extent(), Some(Extent::Everyone));
    sh("iptables-nft -I INPUT -i mesh -j ACCEPT");
    assert_eq!(extent(), Some(Extent::Some));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn no_block_rests_on_a_rule_that_a_program_may_bypass() {
    let mut site = Site::new();
    sh("iptables-nft -A FORWARD -i cni0 -m mark ! --mark 0x1000000/0x1000000 -j DROP; tc qdisc add dev veth0 clsact");
    site.expect(Blocked);
    sh("tc filter add dev veth0 ingress u32 match u32 0 0");
    assert!(cause(&site.expect(Unknown)).1.contains("a tc filter on veth0"));
    assert!(site.node.scan().paths.block(ip(ADDRESS), HOST_PORT).unwrap().is_intended());
    sh("ip link set veth0 down");
    site.expect(Blocked);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_shared_address_space_behind_a_tun_link_is_no_outside_client() {
    let mut site = Site::new();
    sh("iptables-nft -A FORWARD -s 100.64.0.0/10 ! -i tailscale0 -j DROP");
    assert_eq!(site.trace().verdict, Unknown);
    sh("ip tuntap add tailscale0 mode tun; ip addr add 100.70.0.1/32 dev tailscale0");
    site.expect(Delivered);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_listener_gets_what_notrack_keeps_from_nat() {
    let mut site = Site::new();
    sh("iptables-nft -t raw -A PREROUTING -p tcp --dport 8080 -j NOTRACK");
    site.expect(Blocked);

    let _listener = listen(HOST_PORT, ip("0.0.0.0"), false).unwrap();
    let trace = site.expect(Delivered);
    assert!(trace.hops.iter().any(|hop| hop.detail == "delivered to the node itself"), "{trace:#?}");

    sh("iptables-nft -A INPUT -p tcp --dport 8080 -j DROP");
    assert_eq!(site.trace().verdict, Blocked);
    assert_ne!(reachable_on_machine(&site.node.scan(), ip(ADDRESS), HOST_PORT).0, Reachable::Yes);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn beside_portmap_cilium_may_still_deny_a_pods_ingress() {
    let mut site = Site::new();
    site.expect(Delivered);

    sh("ip link add cilium_host type veth peer name cilium_net; ip addr add 10.1.0.1/32 dev cilium_host");
    cilium::serve(&site.node, serde_json::json!([]));
    assert!(cause(&site.expect(Unknown)).1.contains("Cilium"));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_pod_reaches_itself_only_if_its_links_were_read_and_lo_is_up() {
    let mut site = Site::new();
    let [own, of_no_pod] = [2, 9].map(|host| site.pod.address(Family::IPv4, host));
    let mut to_itself = |address| {
        let flow = Flow { client: Some(address), server: SocketAddr::new(address, 80), protocol: Protocol::Tcp };
        site.node.follow(flow)[0].block().map(|block| (block.extent, block.text.clone()))
    };
    assert!(matches!(to_itself(of_no_pod), Some((Extent::Unknown, text)) if text.contains("could not be read")));
    assert_eq!(to_itself(own), None);

    site.pod.sh("ip link set lo down");
    assert!(matches!(to_itself(own), Some((Extent::Everyone, text)) if text.contains("lo is down")));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_rule_that_sends_packets_to_loopback_is_named_unless_the_node_routes_them() {
    let mut site = Site::new();
    let _proxy = listen(Port::tcp(3128), ip("127.0.0.1"), false).unwrap();
    sh("iptables-nft -t nat -I PREROUTING -p tcp --dport 8080 -j DNAT --to 127.0.0.1:3128");
    let trace = site.expect(Blocked);
    assert!(matches!(cause(&trace), (HopStep::Nat, detail) if detail.contains("127.0.0.1:3128")), "{trace:#?}");
    assert!(trace.remedy.contains("delete the rule"), "{trace:#?}");
    sh("sysctl -qw net.ipv4.conf.all.route_localnet=1");
    site.expect(Delivered);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_firewall_that_stops_neighbour_discovery_is_never_delivered_over_ipv6() {
    let closed = |program: &str, chain: &str, exception: &str| {
        let add = format!("ip6tables-{program} -A {chain}");
        format!("{add} -p tcp -j ACCEPT; {add} {exception} -j ACCEPT; ip6tables-{program} -P {chain} DROP")
    };
    let in_nft = |exception: &str| {
        format!(
            "nft 'table inet t {{ chain c {{ type filter hook input priority 0; policy drop; meta l4proto tcp accept; {exception} accept; }}; }}'"
        )
    };
    let by_type = "-p icmpv6 -m icmp6 --icmpv6-type neighbour-solicitation -m hl --hl-eq 255";
    for (firewall, works) in [
        (closed("nft", "INPUT", "-m conntrack --ctstate ESTABLISHED,RELATED"), false),
        (closed("legacy", "OUTPUT", "-p udp"), false),
        (in_nft("ct state established,related"), false),
        (closed("nft", "INPUT", by_type), true),
        (closed("legacy", "INPUT", by_type), true),
        (closed("nft", "INPUT", "-m conntrack --ctstate UNTRACKED"), true),
        (closed("nft", "INPUT", "-m pkttype --pkt-type multicast"), true),
        (in_nft("icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert }"), true),
    ] {
        let (mut node, address) = (Node::new(), ip("fd09::1"));
        let _server = listen(HOST_PORT, address, false).unwrap();
        sh(&firewall);
        let patience = Duration::from_millis(if works { 20_000 } else { 300 });
        let connect = || TcpStream::connect_timeout(&(address, HOST_PORT.number).into(), patience).is_ok();
        assert_eq!(node.as_client(connect), works, "{firewall}");
        let trace = node.trace(address, HOST_PORT, None);
        assert_eq!(trace.verdict == Delivered, works, "{firewall}: {trace:#?}");
        assert!(works || cause(&trace).1.contains("neighbour discovery fails"), "{trace:#?}");
    }
}
