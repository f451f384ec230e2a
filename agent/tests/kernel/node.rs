//! A throwaway node: a network namespace with an uplink to a client's namespace.

use std::{
    fs::File,
    io::Write,
    net::{IpAddr, SocketAddr},
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    process::{Command, Stdio},
    thread,
};

use jiff::Timestamp;
use nix::{
    sched::{CloneFlags, setns, unshare},
    sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrStorage, sockopt},
};
use portdrift_agent::{CriSocket, ScanOptions, Scanner};
use portdrift_audit::trace::{Answers, Connection, trace};
use portdrift_cluster::Cluster;
use portdrift_model::{
    Flow, Leg, Mapping, Origin, Port, Protocol, Proxy, ProxyRequest, Scan, Source, SourceName, TraceRequest,
    handshake::{FlowAnswer, FlowRequest},
    trace::Trace,
};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

pub const BACK_ENDS: [&str; 2] = ["nft", "legacy"];

/// The calling thread, and the programs that it starts, live in the node's namespace from `new` on.
pub struct Node {
    client: File,
    root: TempDir,
    scanner: Scanner,
    runtime: Runtime,
}

impl Node {
    /// Its addresses are 10.9.0.1, 10.9.0.2, fd09::1 and fd09::2. The client's end in 9.
    pub fn new() -> Self {
        let enter_new = || {
            unshare(CloneFlags::CLONE_NEWNET).expect("these tests make network namespaces: run them as root");
            sh("ip link set lo up; sysctl -qw net.ipv6.conf.default.accept_dad=0");
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        let client = thread::spawn(enter_new).join().unwrap();
        enter_new();
        let peer = format!("/proc/{}/fd/{}", std::process::id(), client.as_raw_fd());
        sh(&format!("ip link add eth0 type veth peer name eth0 netns {peer}"));
        let bring_up = |host| {
            sh(&format!("ip addr add 10.9.0.{host}/24 dev eth0; ip addr add fd09::{host}/64 dev eth0 nodad"));
            sh("ip link set eth0 up")
        };
        let root = tempfile::tempdir().unwrap();
        let scanner = Scanner::new(ScanOptions { host_root: root.path().into(), cri: CriSocket::Find });
        let node = Self { client, root, scanner, runtime: Builder::new_current_thread().enable_all().build().unwrap() };
        bring_up(1);
        bring_up(2);
        node.as_client(|| bring_up(9));
        sh("ip route add default via 10.9.0.9; ip route add default via fd09::9");
        node
    }

    /// Stands for the node's root directory.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn as_client<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        inside(&self.client, work)
    }

    pub fn scan(&mut self) -> Scan {
        self.inspect(&[])
    }

    pub fn inspect(&mut self, ports: &[Port]) -> Scan {
        self.runtime.block_on(self.scanner.scan(ports))
    }

    /// `scan` stands for what is known of the node's pods.
    pub fn read_proxy(&mut self, scan: &Scan) -> Proxy {
        *self.scanner.read_proxy(scan, &ProxyRequest::default())
    }

    pub fn look_up_flow(&mut self, client: SocketAddr, server: SocketAddr) -> FlowAnswer {
        self.scanner.look_up_flow(&FlowRequest { id: "fresh".into(), client, server })
    }

    /// The agent's own answer, for a connection that `trace` takes only in a cluster.
    pub fn follow(&mut self, flow: Flow) -> Vec<Leg> {
        let request = TraceRequest { id: "fresh".into(), flows: vec![flow], ..TraceRequest::default() };
        self.runtime.block_on(self.scanner.trace(&request)).paths.traced.unwrap().legs
    }

    /// What `portdrift trace` says on this node.
    pub fn trace(&mut self, address: IpAddr, port: Port, client: Option<IpAddr>) -> Trace {
        let mut connection = Connection::from_outside("n1", address, port);
        connection.client.address = client;
        let request = TraceRequest { id: "fresh".into(), flows: vec![connection.flow()], ..TraceRequest::default() };
        let scan = self.runtime.block_on(self.scanner.trace(&request));
        trace_of(&Cluster::of_machine("n1", scan, Timestamp::now()), &connection, Some("fresh"))
    }

    /// Each mapping as a line, after checking that every rule was understood.
    #[track_caller]
    pub fn mappings(&mut self) -> Vec<String> {
        let scan = self.scan();
        assert_eq!(scan.undecoded, []);
        assert!(scan.knows_mappings(Port::tcp(1)), "{:?}", scan.sources);
        scan.mappings.iter().map(describe).collect()
    }
}

pub fn trace_of(cluster: &Cluster, connection: &Connection, id: Option<&str>) -> Trace {
    let answers = Answers { id: id.map(Into::into), ..Answers::default() };
    trace(cluster, &connection.clone().into(), &answers, Timestamp::now()).unwrap()
}

/// Such as `80/TCP * > 10.1.0.2:8080 pod abc P0 O0`, with its rank in PREROUTING and OUTPUT.
pub fn describe(mapping: &Mapping) -> String {
    let who = match mapping.origin.clone() {
        Origin::HostPort(hint) => {
            let names = [hint.network, hint.sandbox, hint.sandbox_hash, hint.pod, hint.pod_uid];
            format!("pod {}", names.into_iter().flatten().collect::<Vec<_>>().join(" "))
        }
        Origin::NodePort { service } => format!("nodeport {}", service.unwrap_or_default()),
        Origin::ExternalIp { service } => format!("external {}", service.unwrap_or_default()),
        Origin::Other { name } => name,
    };
    let parts = [
        Some(format!("{} {}", mapping.port, mapping.address).replace("0.0.0.0", "*")),
        mapping.skips_loopback.then(|| "!lo".into()),
        mapping.target.map(|target| format!("> {target}")),
        Some(who),
        mapping.prerouting.map(|place| format!("P{}", place.rank)),
        mapping.output.map(|place| format!("O{}", place.rank)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

pub fn inside<T: Send>(namespace: &File, work: impl FnOnce() -> T + Send) -> T {
    let enter_and_work = || {
        setns(namespace, CloneFlags::CLONE_NEWNET).unwrap();
        work()
    };
    thread::scope(|scope| scope.spawn(enter_and_work).join().unwrap())
}

pub fn source(scan: &Scan, name: SourceName) -> &Source {
    scan.sources.iter().find(|source| source.name == name).unwrap()
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// Runs a shell script that must succeed, and gives its output.
pub fn sh(script: &str) -> String {
    feed(script, "")
}

pub fn feed(script: &str, input: &str) -> String {
    let mut shell = Command::new("sh");
    let mut child = shell.args(["-ec", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "failed: {script}\n{input}");
    String::from_utf8(output.stdout).unwrap()
}

/// Replaces the `nat` table of `program`, such as `ip6tables-nft`. Chains are declared as they are named.
pub fn load_nat(program: &str, rules: &str) {
    feed(&format!("{program}-restore --wait"), &table_text("nat", rules));
}

/// The input of `iptables-restore` for one table.
pub fn table_text(table: &str, rules: &str) -> String {
    let words: Vec<_> = rules.split_whitespace().collect();
    let named = words.windows(2).filter(|pair| ["-A", "-j", "-g"].contains(&pair[0])).map(|pair| pair[1]);
    let mut chains: Vec<_> = named.filter(|name| name.contains(['-', '_']) || *name == "DOCKER").collect();
    chains.sort_unstable();
    chains.dedup();
    let declared: String = chains.iter().map(|chain| format!(":{chain} - [0:0]\n")).collect();
    let rules: String = rules.lines().map(|line| format!("{}\n", line.trim())).collect();
    format!("*{table}\n{declared}{rules}COMMIT\n")
}

/// The rules that portmap writes for one hostPort, as `iptables-save` prints them.
pub fn portmap(sandbox: &str, protocol: &str, port: u16, host_ip: Option<IpAddr>, target: &str) -> String {
    let only = host_ip.map(|address| format!("-d {address}")).unwrap_or_default();
    let comment = format!(r#"-m comment --comment "dnat name: \"pods\" id: \"{sandbox}\"""#);
    let pod = target.parse::<SocketAddr>().unwrap().ip();
    format!(
        "-A CNI-HOSTPORT-DNAT -p {protocol} {comment} -m multiport --dports {port} -j CNI-DN-{sandbox}
         -A CNI-DN-{sandbox} -s {pod} {only} -p {protocol} -m {protocol} --dport {port} -j CNI-HOSTPORT-SETMARK
         -A CNI-DN-{sandbox} {only} -p {protocol} -m {protocol} --dport {port} -j DNAT --to-destination {target}\n"
    )
}

pub const PORTMAP_ENTRY: &str = "-A PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT
    -A OUTPUT -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT
    -A CNI-HOSTPORT-SETMARK -j MARK --set-xmark 0x2000/0x2000\n";

/// Runs the command that the agent suggests for deleting `mapping`.
pub fn remove(mapping: &Mapping) {
    let status = Command::new(mapping.program()).args(&mapping.removal).status().unwrap();
    assert!(status.success(), "{} {:?}", mapping.program(), mapping.removal);
}

/// A socket that is not bound yet.
pub fn open(protocol: Protocol, family_of: IpAddr) -> OwnedFd {
    let family = if family_of.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let kind = if protocol == Protocol::Udp { SockType::Datagram } else { SockType::Stream };
    socket::socket(family, kind, SockFlag::SOCK_CLOEXEC, None).unwrap()
}

/// A listener, or `None` if the port is taken.
pub fn listen(port: Port, address: IpAddr, v6_only: bool) -> Option<OwnedFd> {
    let listener = open(port.protocol, address);
    if address.is_ipv6() {
        socket::setsockopt(&listener, sockopt::Ipv6V6Only, &v6_only).unwrap();
    }
    bind(&listener, address, port.number).ok()?;
    if port.protocol == Protocol::Tcp {
        socket::listen(&listener, socket::Backlog::MAXCONN).ok()?;
    }
    Some(listener)
}

pub fn bind(socket: &OwnedFd, address: IpAddr, port: u16) -> nix::Result<()> {
    socket::bind(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(address, port)))
}
