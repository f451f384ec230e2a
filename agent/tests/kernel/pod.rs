//! A throwaway pod: a network namespace with a process, on the node's bridge `cni0`.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    net::IpAddr,
    os::fd::OwnedFd,
    process::{Child, Command, Stdio},
};

use portdrift_model::{Family, Port};

use crate::node::{inside, ip, listen, sh};

pub struct Pod {
    process: Child,
    servers: Vec<Child>,
    namespace: File,
    subnet: [u8; 2],
}

impl Pod {
    /// The agent finds a pod by its address among all of the machine's processes, so each gets a subnet of its own.
    pub fn unplugged() -> Self {
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "echo; exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let namespace = File::open(format!("/proc/{}/ns/net", process.id())).unwrap();
        let subnet = [128 + (process.id() >> 8 & 127) as u8, process.id() as u8];
        Self { process, servers: Vec::new(), namespace, subnet }
    }

    pub fn new() -> Self {
        let pod = Self::unplugged();
        let add = |link: &str, host| {
            let [v4, v6] = [Family::IPv4, Family::IPv6].map(|family| pod.address(family, host));
            sh(&format!("ip addr add {v4}/24 dev {link}; ip addr add {v6}/64 dev {link} nodad; ip link set {link} up"));
        };
        sh("ip link add cni0 type bridge mcast_snooping 0");
        sh(&format!("ip link add veth0 up master cni0 type veth peer name eth0 netns {}", pod.pid()));
        sh("sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
        add("cni0", 1);
        let [v4, v6] = [Family::IPv4, Family::IPv6].map(|family| pod.address(family, 1));
        inside(&pod.namespace, || {
            (2..=4).for_each(|host| add("eth0", host));
            sh(&format!("ip link set lo up; ip route add default via {v4}; ip route add default via {v6}"))
        });
        // The kernel tells a bridge of its port's carrier a moment later.
        sh("timeout 20 sh -c 'until ip link show cni0 | grep -q \"state UP\"; do sleep 0.02; done'");
        pod
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Runs a shell script in the pod's network.
    pub fn sh(&self, script: &str) {
        inside(&self.namespace, || sh(script));
    }

    /// The node is host 1, and the pod 2 to 4.
    pub fn address(&self, family: Family, host: u8) -> IpAddr {
        let [high, low] = self.subnet;
        ip(&if family == Family::IPv4 {
            format!("10.{high}.{low}.{host}")
        } else {
            format!("fd7b:{high}:{low}::{host}")
        })
    }

    /// No process of the pod holds this socket, so the agent sees only its row in the pod's tables.
    pub fn listen(&self, port: Port, address: IpAddr) -> OwnedFd {
        inside(&self.namespace, || listen(port, address, false).unwrap())
    }

    /// A process of the pod holds this socket until the pod ends, as a real server does.
    pub fn serve(&mut self, port: Port, address: IpAddr) -> OwnedFd {
        let socket = self.listen(port, address);
        let hold = || Command::new("cat").stdin(Stdio::piped()).stdout(socket.try_clone().unwrap()).spawn().unwrap();
        self.servers.push(inside(&self.namespace, hold));
        socket
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        for process in self.servers.iter_mut().chain([&mut self.process]) {
            drop(process.stdin.take());
            process.wait().unwrap();
        }
    }
}
