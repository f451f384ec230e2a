//! Both ways to a pod's listeners, against the real kernel. The test's thread stands for the pod's network.

use std::{
    io::{BufRead, BufReader},
    net::{SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    process::{Child, Command, Stdio},
};

use nix::{
    libc,
    sched::{CloneFlags, unshare},
    sys::socket::{
        self, AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage,
        sockopt::{BindToDevice, Ipv6V6Only, ReusePort},
    },
};

use super::*;

struct Pod {
    processes: Vec<Child>,
    namespace: Namespace,
    namespaces: Namespaces,
    descriptors: PodDescriptors,
}

impl Pod {
    fn new() -> Self {
        unshare(CloneFlags::CLONE_NEWNET).expect("this test makes a network namespace: run it as root");
        pretend_cgroups("0::/\n");
        let pause = start("ip link set lo up", Stdio::null());
        let namespace = Namespace::of(pause.id()).unwrap();
        Self { processes: vec![pause], namespace, namespaces: Namespaces::default(), descriptors: Default::default() }
    }

    /// Gives the socket to a new process of the pod.
    fn hold(&mut self, socket: impl Into<OwnedFd>) {
        self.processes.push(start("true", socket.into().into()));
    }

    fn listen(&mut self, address: &str) {
        self.hold(TcpListener::bind(address).unwrap());
    }

    fn by_descriptors(&mut self) -> Result<Vec<String>, Obstacle> {
        self.namespaces.begin_scan(crate::throttle::Freshness::Exact);
        self.descriptors.begin_scan();
        let counts = pod_listeners::counts(self.namespace);
        self.descriptors.tcp_listeners(&mut self.namespaces, self.namespace, &counts).map(describe)
    }

    fn by_tables(&self) -> Vec<String> {
        describe(pod_listeners::read(self.namespace, Protocol::Tcp, &pod_listeners::counts(self.namespace)).unwrap())
    }

    fn by_tables_with_details(&mut self, protocol: Protocol) -> Listeners {
        self.namespaces.begin_scan(crate::throttle::Freshness::Exact);
        let counts = pod_listeners::counts(self.namespace);
        let mut listeners = pod_listeners::read(self.namespace, protocol, &counts).unwrap();
        let ports = listeners.keys().map(|(port, _)| *port).collect();
        self.descriptors.add_details(&mut self.namespaces, self.namespace, protocol, &ports, &mut listeners);
        listeners
    }

    #[track_caller]
    fn assert_both_ways(&mut self, expected: &[&str]) {
        assert_eq!(self.by_tables(), expected);
        assert_eq!(self.by_descriptors().unwrap(), expected);
    }

    #[track_caller]
    fn assert_only_tables(&mut self, obstacle: Obstacle, expected: &[&str]) {
        assert_eq!(self.by_descriptors(), Err(obstacle));
        assert_eq!(self.by_tables(), expected);
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        for process in &mut self.processes {
            drop(process.stdin.take());
            process.wait().unwrap();
        }
    }
}

/// A process that runs `script`, and then lives until its input is closed.
fn start(script: &str, standard_error: Stdio) -> Child {
    let mut command = Command::new("bash");
    command.args(["-ec", &format!("{script}; echo; read -r")]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = command.stderr(standard_error).spawn().unwrap();
    assert_eq!(BufReader::new(process.stdout.take().unwrap()).read_line(&mut String::new()).unwrap(), 1, "{script}");
    process
}

/// Mounting a cgroup controller would change the whole machine, so this thread is only shown another list.
fn pretend_cgroups(list: &str) {
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, list).unwrap();
    let own = fs::canonicalize("/proc/thread-self/cgroup").unwrap();
    let (file, own) = (file.path().display(), own.display());
    let script = format!("mount --make-rprivate /; umount -q {own} || true; mount --bind {file} {own}");
    assert!(Command::new("sh").args(["-ec", &script]).status().unwrap().success());
}

fn describe(listeners: Listeners) -> Vec<String> {
    listeners
        .iter()
        .map(|((port, address), listener)| format!("{} {}", SocketAddr::new(*address, port.number), listener.queue))
        .collect()
}

fn ports_with(listeners: &Listeners, test: fn(pod_listeners::Details) -> bool) -> Vec<u16> {
    listeners.iter().filter(|(_, it)| test(it.details.unwrap())).map(|((port, _), _)| port.number).collect()
}

fn bind(socket: OwnedFd, address: &str) -> OwnedFd {
    socket::bind(socket.as_raw_fd(), &SockaddrStorage::from(address.parse::<SocketAddr>().unwrap())).unwrap();
    socket
}

fn listening(socket: OwnedFd) -> OwnedFd {
    socket::listen(&socket, Backlog::MAXCONN).unwrap();
    socket
}

fn tcp_socket() -> OwnedFd {
    socket::socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).unwrap()
}

/// Makes the kernel answer this thread's `pidfd_getfd` with `error`, as a runtime's seccomp profile does.
#[allow(unsafe_code)]
fn forbid_copying(error: i32) {
    let step = |code: u32, skip_if_false, k| libc::sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_pidfd_getfd as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | error.cast_unsigned()),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: `program` and the filter that it points to outlive the call, which copies them.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) }, 0);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn both_ways_give_the_same_listeners_among_all_sorts_of_sockets() {
    let mut pod = Pod::new();
    pod.assert_both_ways(&[]);
    for address in ["0.0.0.0:80", "[::]:81", "[::1]:82", "[::ffff:127.0.0.2]:83"] {
        pod.listen(address);
    }
    for _ in 0..2 {
        let member = tcp_socket();
        socket::setsockopt(&member, ReusePort, &true).unwrap();
        pod.hold(listening(bind(member, "0.0.0.0:84")));
    }
    let shared = TcpListener::bind("127.0.0.1:85").unwrap();
    pod.hold(TcpStream::connect("127.0.0.1:85").unwrap());
    pod.hold(shared.accept().unwrap().0);
    pod.hold(shared.try_clone().unwrap());
    pod.hold(shared);
    pod.hold(bind(tcp_socket(), "0.0.0.0:86"));
    pod.hold(UdpSocket::bind("0.0.0.0:87").unwrap());
    pod.assert_both_ways(&[
        "0.0.0.0:80 0",
        "[::]:81 0",
        "[::1]:82 0",
        "127.0.0.2:83 0",
        "0.0.0.0:84 0",
        "127.0.0.1:85 0",
    ]);
}

#[test]
#[ignore = "needs root: run tests/run"]
#[allow(unsafe_code)]
fn a_multipath_listener_is_found_both_ways() {
    let mut pod = Pod::new();
    // As Go does, it falls back to plain TCP on a kernel without Multipath TCP.
    // SAFETY: the call takes no pointer.
    let socket =
        match unsafe { libc::socket(libc::AF_INET, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, libc::IPPROTO_MPTCP) } {
            ..0 => tcp_socket(),
            // SAFETY: nothing else owns the new descriptor.
            descriptor => unsafe { OwnedFd::from_raw_fd(descriptor) },
        };
    pod.hold(listening(bind(socket, "0.0.0.0:80")));
    pod.assert_both_ways(&["0.0.0.0:80 0"]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_connection_that_waits_to_be_accepted_is_left_to_the_tables() {
    let mut pod = Pod::new();
    let listener = TcpListener::bind("127.0.0.1:80").unwrap();
    pod.hold(listener.try_clone().unwrap());
    pod.hold(TcpStream::connect("127.0.0.1:80").unwrap());
    pod.assert_only_tables(Obstacle::Miscounted, &["127.0.0.1:80 1"]);

    pod.hold(listener.accept().unwrap().0);
    pod.assert_both_ways(&["127.0.0.1:80 0"]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_socket_of_another_namespace_does_not_make_up_for_a_listener_that_is_held_outside() {
    let enter_and_listen = || {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        TcpListener::bind("0.0.0.0:81").unwrap()
    };
    let mut pod = Pod::new();
    let held_outside = TcpListener::bind("0.0.0.0:80").unwrap();
    pod.assert_only_tables(Obstacle::Miscounted, &["0.0.0.0:80 0"]);
    pod.hold(std::thread::spawn(enter_and_listen).join().unwrap());
    pod.assert_only_tables(Obstacle::Miscounted, &["0.0.0.0:80 0"]);

    pod.hold(held_outside);
    pod.assert_both_ways(&["0.0.0.0:80 0"]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_pod_with_many_descriptors_or_many_sockets_is_left_to_the_tables() {
    let mut pod = Pod::new();
    pod.listen("0.0.0.0:80");
    pod.assert_both_ways(&["0.0.0.0:80 0"]);
    for _ in 0..2 {
        let open_files = format!("for _ in {{1..{}}}; do exec {{file}}</dev/null; done", MOST_DESCRIPTORS / 2);
        pod.processes.push(start(&open_files, Stdio::null()));
    }
    pod.listen("0.0.0.0:81");
    pod.assert_only_tables(Obstacle::TooMany, &["0.0.0.0:80 0", "0.0.0.0:81 0"]);

    let mut pod = Pod::new();
    let listener = TcpListener::bind("127.0.0.1:80").unwrap();
    let connect = |_| (TcpStream::connect("127.0.0.1:80").unwrap(), listener.accept().unwrap());
    let _connections: Vec<_> = (0..MOST_SOCKETS / 2).map(connect).collect();
    pod.assert_only_tables(Obstacle::TooMany, &["127.0.0.1:80 0"]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_refusal_is_left_to_the_tables_and_not_provoked_again() {
    for error in [libc::EPERM, libc::ENOSYS] {
        let mut pod = Pod::new();
        pod.listen("0.0.0.0:80");
        let read_with_filter = || {
            pretend_cgroups("0::/\n");
            forbid_copying(error);
            pod.assert_only_tables(Obstacle::Refused, &["0.0.0.0:80 0"]);
        };
        std::thread::scope(|scope| scope.spawn(read_with_filter).join().unwrap());
        // This thread has no filter.
        assert_eq!(pod.by_descriptors(), Err(Obstacle::Refused));
        pod.descriptors = PodDescriptors::default();
        pod.assert_both_ways(&["0.0.0.0:80 0"]);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn no_descriptor_is_copied_where_cgroups_give_sockets_a_class_or_a_priority() {
    let mut pod = Pod::new();
    pod.listen("0.0.0.0:80");
    pretend_cgroups("4:cpu,cpuacct:/net_cls\n0::/net_prio\n");
    pod.assert_both_ways(&["0.0.0.0:80 0"]);

    // An attempt would now show as a refusal.
    forbid_copying(libc::EPERM);
    for controllers in ["net_cls,net_prio", "net_cls", "net_prio"] {
        pretend_cgroups(&format!("5:{controllers}:/\n0::/\n"));
        pod.assert_only_tables(Obstacle::TrafficClasses, &["0.0.0.0:80 0"]);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn no_copy_outlives_the_reading() {
    let mut pod = Pod::new();
    pod.listen("0.0.0.0:80");
    pod.assert_both_ways(&["0.0.0.0:80 0"]);
    let mut server = pod.processes.pop().unwrap();
    drop(server.stdin.take());
    server.wait().unwrap();
    // A program that another test starts has this process's descriptors for a moment.
    pod.processes.push(start("for _ in {1..200}; do [ -n \"$(ss -Hltn)\" ] || break; sleep 0.05; done", Stdio::null()));
    pod.assert_both_ways(&[]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_listener_tells_whether_a_connection_gets_through_even_if_the_tables_are_read() {
    let mut pod = Pod::new();
    for (port, is_ipv6_only) in [(80, false), (81, true)] {
        let server = socket::socket(AddressFamily::Inet6, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).unwrap();
        socket::setsockopt(&server, Ipv6V6Only, &is_ipv6_only).unwrap();
        pod.hold(listening(bind(server, &format!("[::]:{port}"))));
    }
    let on_link = tcp_socket();
    socket::setsockopt(&on_link, BindToDevice, &"lo".into()).unwrap();
    pod.hold(listening(bind(on_link, "0.0.0.0:82")));
    for (port, backlog) in [(83, 1), (84, 2)] {
        let server = bind(tcp_socket(), &format!("0.0.0.0:{port}"));
        socket::listen(&server, Backlog::new(backlog).unwrap()).unwrap();
        pod.hold(server);
    }
    let _waiting = [83, 83, 84, 84].map(|port| TcpStream::connect(("127.0.0.1", port)).unwrap());

    assert_eq!(pod.by_descriptors(), Err(Obstacle::Miscounted));
    let listeners = pod.by_tables_with_details(Protocol::Tcp);
    assert_eq!(ports_with(&listeners, |it| it.is_ipv6_only), [81]);
    assert_eq!(ports_with(&listeners, |it| it.is_on_loopback_link), [82]);
    assert_eq!(ports_with(&listeners, |it| it.is_full), [83]);

    let connects = |port| {
        TcpStream::connect_timeout(&([127, 0, 0, 1], port).into(), std::time::Duration::from_millis(500)).is_ok()
    };
    assert_eq!([80, 81, 83, 84].map(connects), [true, false, false, true]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_listener_is_found_behind_many_open_files_but_not_behind_any_number() {
    for (files, is_found) in [(900, true), (1100, false)] {
        let mut pod = Pod::new();
        let script = format!(
            "ulimit -n 2048; for _ in $(seq {files}); do exec {{file}}</dev/null; done; exec {{last}}>&2 2>/dev/null"
        );
        pod.processes.push(start(&script, OwnedFd::from(TcpListener::bind("[::]:80").unwrap()).into()));
        let listeners = pod.by_tables_with_details(Protocol::Tcp);
        assert_eq!(Vec::from_iter(listeners.values().map(|it| it.details.is_some())), [is_found]);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_listener_does_not_speak_for_another_on_its_port_that_was_not_found() {
    let mut pod = Pod::new();
    let [on_link, on_all] = [tcp_socket(), tcp_socket()];
    socket::setsockopt(&on_link, BindToDevice, &"lo".into()).unwrap();
    let [on_link, on_all] = [on_link, on_all].map(|member| {
        socket::setsockopt(&member, ReusePort, &true).unwrap();
        listening(bind(member, "0.0.0.0:80"))
    });
    let is_only_on_loopback = |pod: &mut Pod| {
        let listeners = pod.by_tables_with_details(Protocol::Tcp);
        listeners.values().next().unwrap().details.map(|details| details.is_on_loopback_link)
    };

    pod.hold(on_link);
    assert_eq!(is_only_on_loopback(&mut pod), None);
    pod.hold(on_all);
    assert_eq!(is_only_on_loopback(&mut pod), Some(false));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_udp_socket_tells_whether_it_takes_ipv4() {
    let mut pod = Pod::new();
    let servers = [(53, false), (54, true)].map(|(port, is_ipv6_only)| {
        let server = socket::socket(AddressFamily::Inet6, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None).unwrap();
        socket::setsockopt(&server, Ipv6V6Only, &is_ipv6_only).unwrap();
        UdpSocket::from(bind(server, &format!("[::]:{port}")))
    });
    servers.iter().for_each(|server| pod.hold(server.try_clone().unwrap()));

    assert_eq!(ports_with(&pod.by_tables_with_details(Protocol::Udp), |it| it.is_ipv6_only), [54]);

    let gets_ipv4 = |server: UdpSocket| {
        let client = UdpSocket::bind("127.0.0.1:0").unwrap();
        client.send_to(b"?", ("127.0.0.1", server.local_addr().unwrap().port())).unwrap();
        server.set_read_timeout(Some(std::time::Duration::from_millis(500))).unwrap();
        server.recv(&mut [0]).is_ok()
    };
    assert_eq!(servers.map(gets_ipv4), [true, false]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_socket_on_the_loopback_link_does_not_lend_its_ipv4_to_one_on_another_link() {
    let mut pod = Pod::new();
    pod.processes.push(start("ip link add eth0 type veth peer name end", Stdio::null()));
    for (link, is_ipv6_only) in [("lo", false), ("eth0", true)] {
        let server = socket::socket(AddressFamily::Inet6, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).unwrap();
        socket::setsockopt(&server, Ipv6V6Only, &is_ipv6_only).unwrap();
        socket::setsockopt(&server, BindToDevice, &link.into()).unwrap();
        pod.hold(listening(bind(server, "[::]:80")));
    }
    let listeners = pod.by_tables_with_details(Protocol::Tcp);
    assert_eq!(ports_with(&listeners, |it| it.is_ipv6_only && !it.is_on_loopback_link), [80]);
}
