//! Firewalls and routes: what counts as a block, how it is quoted and undone, and what is too much to follow.

use std::{net::TcpStream, os::fd::OwnedFd};

use portdrift_model::{
    Block, Cause, Extent, Family, Paths, Port, RuleOwner,
    trace::{HopState, HopStep, TraceVerdict},
};

use crate::{
    nftables::nft,
    node::{BACK_ENDS, Node, PORTMAP_ENTRY, feed, ip, listen, load_nat, portmap, sh, table_text},
    pod::Pod,
};

pub const HOST_PORT: Port = Port::tcp(8001);
pub const DAEMON: Port = Port::tcp(10_250);

/// A node with a daemon, and a pod whose port 80 is a hostPort.
pub struct Serving {
    pub node: Node,
    pod: Pod,
    _sockets: [OwnedFd; 2],
}

impl Serving {
    pub fn new(back_end: &str) -> Self {
        let (node, mut pod) = (Node::new(), Pod::new());
        let target = format!("{}:80", pod.address(Family::IPv4, 2));
        load_nat(
            &format!("iptables-{back_end}"),
            &(PORTMAP_ENTRY.to_owned() + &portmap("a", "tcp", 8001, None, &target)),
        );
        let _sockets = [pod.serve(Port::tcp(80), ip("::")), listen(DAEMON, ip("0.0.0.0"), false).unwrap()];
        Self { node, pod, _sockets }
    }

    fn paths(&mut self) -> Paths {
        let paths = self.node.scan().paths;
        assert_eq!(paths.unread, None);
        paths
    }

    pub fn block(&mut self, port: Port) -> Option<Block> {
        self.paths().block(ip("10.9.0.1"), port).cloned()
    }

    /// Runs the fix that a trace prints.
    pub fn undo(&mut self, port: Port) {
        let remedy = self.node.trace(ip("10.9.0.1"), port, None).remedy;
        sh(&remedy);
        assert_eq!(self.block(port), None, "{remedy}");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_iptables_rule_is_quoted_as_iptables_prints_it_and_its_fix_finds_it() {
    for back_end in BACK_ENDS {
        let (mut serving, program) = (Serving::new(back_end), format!("iptables-{back_end}"));
        sh("ipset create closed bitmap:port range 1-1000; ipset add closed 80");
        for (table, chain, rule) in [
            ("filter", "FORWARD", "-p tcp --dport 80 -j DROP"),
            (
                "filter",
                "FORWARD",
                "-i eth+ ! -o docker0 -p tcp -m multiport --dports 70:90,443 -m comment --comment 'no \"web\"' -j REJECT",
            ),
            ("filter", "FORWARD", "-p tcp --syn --dport 80 -m state --state NEW -j REJECT --reject-with tcp-reset"),
            (
                "filter",
                "FORWARD",
                "-p tcp -m conntrack --ctstate DNAT --ctorigdst 10.9.0.1 --ctorigdstport 8001 -j DROP",
            ),
            ("filter", "FORWARD", "-p tcp --sport 80 -m mark ! --mark 0x10/0xf0 -j DROP"),
            ("filter", "FORWARD", "-p tcp --dport 80 -m set --match-set closed dst -j DROP"),
            ("mangle", "PREROUTING", "-d 10.9.0.1 -p tcp -m addrtype --dst-type LOCAL -j DROP"),
            ("raw", "PREROUTING", "-p tcp --dport 8001 -j CT --notrack"),
            ("raw", "PREROUTING", "-p tcp --dport 8001 -j NOTRACK"),
        ] {
            sh(&format!("{program} -t {table} -A {chain} {rule}"));
            let printed = sh(&format!("{program} -t {table} -S {chain} 2>/dev/null | tail -n1 | cut -d' ' -f3-"));
            assert_eq!(
                serving.block(HOST_PORT).unwrap().text,
                format!("{program} {table}/{chain}: {}", printed.trim())
            );
            serving.undo(HOST_PORT);
            sh(&format!("{program} -t {table} -F {chain}"));
        }
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_longest_prefix_of_an_ipset_decides_whether_it_matches() {
    let mut serving = Serving::new("nft");
    sh("ipset create closed hash:net");
    sh("iptables-nft -A INPUT -p tcp -m set --match-set closed dst -j REJECT --reject-with tcp-reset");
    for (entry, is_blocked) in [
        ("10.0.0.0/8", true),
        ("10.9.0.0/32 nomatch", true),
        ("10.9.0.2/32 nomatch", true),
        ("10.9.0.0/16 nomatch", false),
        ("10.9.0.0/24", true),
        ("10.9.0.0/30 nomatch", false),
    ] {
        sh(&format!("ipset add closed {entry}"));
        let connection = serving.node.as_client(|| TcpStream::connect(("10.9.0.1", DAEMON.number)));
        assert_eq!(connection.is_err(), is_blocked, "{entry}");
        assert_eq!(serving.block(DAEMON).map(|block| block.extent), is_blocked.then_some(Extent::Everyone), "{entry}");
    }
    sh("iptables-nft -R INPUT 1 -p tcp -m set --match-set closed dst --return-nomatch -j REJECT");
    assert_eq!(serving.node.trace(ip("10.9.0.1"), DAEMON, None).verdict, TraceVerdict::Unknown);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_nft_rule_is_quoted_as_nft_prints_it_and_its_fix_finds_it() {
    let mut serving = Serving::new("nft");
    nft("add table inet t\nadd chain inet t c { type filter hook forward priority 0; }
         add set inet t web { type inet_service; elements = { 80 }; }\n");
    for rule in [
        "tcp dport 80 drop",
        "iifname \"eth*\" oif cni0 tcp dport { 80, 443, 8000-8010 } reject comment \"no web\"",
        "ct state new ct status dnat tcp dport @web reject with icmpx admin-prohibited",
        "ip daddr != 192.0.2.0/24 meta mark 0 tcp dport 80 reject with tcp reset",
    ] {
        nft(&format!("add rule inet t c {rule}\n"));
        let printed = sh("nft list chain inet t c | sed -n 4p");
        assert_eq!(serving.block(HOST_PORT).unwrap().text, format!("nft inet t/c: {}", printed.trim()));
        serving.undo(HOST_PORT);
        nft("flush chain inet t c\n");
    }
    nft("add table netdev t\nadd chain netdev t in { type filter hook ingress device eth0 priority 0; }
         add rule netdev t in tcp dport 10250 drop\n");
    serving.undo(DAEMON);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn routes_and_settings_are_named_and_undone() {
    let mut serving = Serving::new("nft");
    let pod = serving.pod.address(Family::IPv4, 2);
    for (fault, text) in [
        ("sysctl -qw net.ipv4.ip_forward=0".to_owned(), "net.ipv4.ip_forward = 0".to_owned()),
        ("sysctl -qw net.ipv4.conf.cni0.forwarding=0".into(), "net.ipv4.conf.cni0.forwarding = 0".into()),
        (format!("ip route add blackhole {pod}"), format!("ip route: blackhole {pod}")),
        (format!("ip rule add pref 90 to {pod} prohibit"), format!("ip rule: 90: from all to {pod} prohibit")),
    ] {
        sh(&fault);
        assert_eq!((serving.block(HOST_PORT).unwrap().text, serving.block(DAEMON)), (text, None));
        serving.undo(HOST_PORT);
    }
    sh(&format!("ip route add blackhole {pod} proto bird"));
    let of_calico = serving.block(HOST_PORT).unwrap();
    assert_eq!((of_calico.cause, of_calico.undo.len()), (Cause::NoRoute, 0));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn only_a_rule_whose_outcomes_differ_leaves_a_doubt() {
    let mut serving = Serving::new("nft");
    let pods = format!("{}/24", serving.pod.address(Family::IPv4, 0));
    for (rules, extent) in [
        ("-A INPUT -m conntrack --ctstate INVALID -j DROP", None),
        ("-A OUTPUT -p tcp -m multiport --dports 8001,30000:32767,40000 -j DROP", None),
        ("-A OUTPUT -p tcp --dport 1024:65535 -j DROP", Some(Extent::Everyone)),
        ("-A INPUT -m length --length 9 -j ACCEPT", None),
        ("-A INPUT -m length --length 9 -j log-it\n-A log-it -j MARK --or-mark 0", None),
        ("-A INPUT -m length --length 9 -j REJECT\n-A INPUT -j DROP", Some(Extent::Everyone)),
        ("-A INPUT -m length --length 9 -j DROP", Some(Extent::Unknown)),
        ("-A INPUT -j log-it\n-A INPUT -j DROP\n-A log-it -j RETURN", Some(Extent::Everyone)),
        ("-A INPUT -g log-it\n-A INPUT -j DROP\n-A log-it -j RETURN", None),
        ("-A INPUT -j NFQUEUE", Some(Extent::Unknown)),
        ("-A INPUT -s 192.0.2.0/24 -j ACCEPT\n-A INPUT -j DROP", Some(Extent::Some)),
        ("-A INPUT -m limit --limit 5/s -j ACCEPT\n-A INPUT -j DROP", Some(Extent::Some)),
        ("-A INPUT -s 0.0.0.0/1 -j DROP\n-A INPUT -s 128.0.0.0/1 -j DROP", Some(Extent::Everyone)),
        (&format!("-A INPUT -s {pods} -j ACCEPT\n-A INPUT -i lo -j ACCEPT\n-A INPUT -j DROP"), Some(Extent::Everyone)),
    ] {
        feed("iptables-nft-restore", &table_text("filter", rules));
        assert_eq!(serving.block(DAEMON).map(|block| block.extent), extent, "{rules}");
    }

    feed("iptables-nft-restore", &table_text("filter", "-A INPUT -s 10.9.0.9 -j ACCEPT\n-A INPUT -j DROP"));
    let mut trace = |client: Option<&str>| serving.node.trace(ip("10.9.0.1"), DAEMON, client.map(ip));
    let (anyone, listed, other) = (trace(None), trace(Some("10.9.0.9")), trace(Some("10.9.0.8")));
    assert_eq!(
        [anyone.verdict, listed.verdict, other.verdict],
        [TraceVerdict::Unknown, TraceVerdict::Delivered, TraceVerdict::Blocked]
    );
    assert!(anyone.conclusion.contains("-s 10.9.0.9/32 -j ACCEPT"), "{anyone:?}");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_meter_and_a_huge_block_list_stop_only_some() {
    let mut serving = Serving::new("nft");
    let banned: Vec<_> =
        (0..60_000u32).map(|at| std::net::Ipv4Addr::from_bits(0x2000_0000 + 2 * at).to_string()).collect();
    nft("add table inet t\nadd chain inet t c { type filter hook input priority 0; }
        add set inet t flood { type ipv4_addr; flags dynamic; }\nadd set inet t banned { type ipv4_addr; }\n");
    banned.chunks(5000).for_each(|part| nft(&format!("add element inet t banned {{ {} }}\n", part.join(","))));
    for rule in ["update @flood { ip saddr limit rate over 10/second } drop", "ip saddr @banned drop"] {
        nft(&format!("flush chain inet t c\nadd rule inet t c {rule}\n"));
        assert_eq!(serving.block(DAEMON).unwrap().extent, Extent::Some, "{rule}");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn healthy_rule_sets_stop_nothing_that_they_are_not_meant_to() {
    for back_end in BACK_ENDS {
        let mut serving = Serving::new(back_end);
        sh("ipset create cali40all-hosts-net hash:net; ipset add cali40all-hosts-net 10.9.0.1");
        sh("ip link add docker0 up type bridge; ip addr add 172.17.0.1/16 dev docker0");
        feed(&format!("iptables-{back_end}-restore --noflush"), include_str!("rules/filters.iptables"));
        let paths = serving.paths();
        assert_eq!([HOST_PORT, DAEMON].map(|port| paths.block(ip("10.9.0.1"), port)), [None, None]);
        let refusal = paths.block(ip("10.9.0.1"), Port::tcp(30_080)).unwrap();
        assert_eq!((refusal.cause, refusal.is_intended()), (Cause::NoEndpoint, true));
        serving.node.as_client(|| TcpStream::connect("10.9.0.1:8001").unwrap());

        // A NetworkPolicy that lets nobody in.
        sh(&format!("iptables-{back_end} -I cali-tw-cni0 -m conntrack --ctstate NEW -j DROP"));
        assert_eq!(serving.block(HOST_PORT).unwrap().rule.unwrap().owner, RuleOwner::NetworkPolicy);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn rules_that_multiply_their_paths_end_in_a_gap() {
    let chains = |first: &str, last: &str| {
        let jumps = (0..10).flat_map(|at| std::iter::repeat_n(format!("-A c-{at} -j c-{}\n", at + 1), 5));
        format!("-A {first} -j c-0\n{}-A c-10 {last}\n", jumps.collect::<String>())
    };
    let mut serving = Serving::new("legacy");
    feed(
        "iptables-legacy-restore",
        &table_text("filter", &chains("INPUT", "-m statistic --mode random --probability 0.5 -j MARK --xor-mark 1")),
    );
    let block = serving.block(DAEMON).unwrap();
    assert!(block.extent == Extent::Unknown && block.text.contains("too many paths"), "{block:?}");
    load_nat("iptables-legacy", &chains("PREROUTING", "-p tcp --dport 1:200 -j DNAT --to 10.1.0.2"));
    let scan = serving.node.scan();
    assert!(scan.sources.iter().any(|it| it.reason.as_ref().is_some_and(|why| why.contains("too many paths"))));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_rule_with_no_test_for_a_local_address_captures_what_passes_through() {
    let mut serving = Serving::new("nft");
    assert_eq!(serving.paths().captures, []);
    let table = "table ip cni_hostport {\nchain hostports { udp dport 53 dnat to 10.1.0.2:53 comment \"b\"; }
        chain prerouting { type nat hook prerouting priority -100; TEST jump hostports; }\n}\n";
    nft(&table.replace("TEST", ""));
    let captures = serving.paths().captures;
    assert_eq!(
        captures.iter().map(|it| (it.port, it.service_addresses.len())).collect::<Vec<_>>(),
        [(Port::udp(53), 0)]
    );
    nft(&format!("delete table ip cni_hostport\n{}", table.replace("TEST", "fib daddr type local")));
    assert_eq!(serving.paths().captures, []);

    // kube-proxy's IPVS mode: its ACCEPT keeps a cluster IP from portmap's iptables rules, but not from another table.
    sh("ip link add kube-ipvs0 type bridge; ip addr add 10.96.0.10/32 dev kube-ipvs0; ipset create KUBE-CLUSTER-IP hash:ip,port
        ipset add KUBE-CLUSTER-IP 10.96.0.10,udp:53; ipset add KUBE-CLUSTER-IP 10.96.0.10,tcp:8001
        iptables-nft -t nat -N KUBE-SERVICES; iptables-nft -t nat -I PREROUTING -j KUBE-SERVICES
        iptables-nft -t nat -A KUBE-SERVICES -m set --match-set KUBE-CLUSTER-IP dst,dst -j ACCEPT");
    let captures = serving.paths().captures;
    assert_eq!(
        captures.iter().map(|it| (it.port, &it.service_addresses[..])).collect::<Vec<_>>(),
        [(Port::udp(53), &[ip("10.96.0.10")][..])]
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_accept_queue_is_full_until_its_server_accepts() {
    let Serving { mut node, _sockets: sockets, pod: _pod } = Serving::new("nft");
    for (socket, port) in sockets.iter().zip([HOST_PORT, DAEMON]) {
        nix::sys::socket::listen(socket, nix::sys::socket::Backlog::new(1).unwrap()).unwrap();
        let connect =
            || TcpStream::connect_timeout(&([10, 9, 0, 1], port.number).into(), std::time::Duration::from_millis(500));
        let waiting = node.as_client(|| [connect().unwrap(), connect().unwrap()]);
        assert!(node.as_client(connect).is_err());
        let trace = node.trace(ip("10.9.0.1"), port, None);
        assert_eq!(
            trace.hops.last().map(|hop| (hop.step, hop.state)),
            Some((HopStep::Socket, HopState::Broken)),
            "{trace:?}"
        );
        let server = std::net::TcpListener::from(socket.try_clone().unwrap());
        waiting.iter().for_each(|_| drop(server.accept().unwrap()));
        assert_eq!(node.trace(ip("10.9.0.1"), port, None).verdict, TraceVerdict::Delivered);
    }
}
