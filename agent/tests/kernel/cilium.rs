//! Cilium's service table, served as its OpenAPI specification describes it.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixListener,
    thread,
};

use portdrift_model::{Datapath, Hook, Port, SourceName, SourceState};
use serde_json::{Value, json};

use crate::node::{Node, PORTMAP_ENTRY, ip, load_nat, portmap, sh, source};

pub fn serve(node: &Node, services: Value) {
    fs::create_dir_all(node.root().join("var/run/cilium")).unwrap();
    let listener = UnixListener::bind(node.root().join("var/run/cilium/cilium.sock")).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().map(Result::unwrap) {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            assert_eq!(head[0], "GET /v1/service HTTP/1.1");
            write!(&stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{services}").unwrap();
        }
    });
}

fn service(kind: &str, name: &str, ip: &str, port: u16, protocol: &str) -> Value {
    let spec = json!({
        "id": 7,
        "frontend-address": {"ip": ip, "port": port, "protocol": protocol, "scope": "external"},
        "backend-addresses": [{"ip": "10.1.0.2", "port": 8080, "state": "active"}],
        "flags": {"type": kind, "name": name, "namespace": "shop", "trafficPolicy": "Cluster"},
    });
    json!({"spec": spec, "status": {"realized": spec}})
}

#[test]
#[ignore = "needs root: run tests/run"]
fn host_ports_and_local_services_come_before_netfilter() {
    let mut node = Node::new();
    sh("ip link add cilium_host type veth peer name cilium_net; ip addr add 10.1.0.1/32 dev cilium_host");
    let services = [
        service("HostPort", "web:host-port:80:12-34", "0.0.0.0", 80, "TCP"),
        service("HostPort", "web:host-port:80:12-34", "10.9.0.1", 80, "TCP"),
        service("HostPort", "old/host-port/81", "10.9.0.2", 81, "any"),
        service("NodePort", "web", "0.0.0.0", 30080, "tcp"),
        service("ExternalIPs", "web", "10.9.0.1", 22, "TCP"),
        service("LoadBalancer", "web", "192.0.2.7", 80, "TCP"),
        service("ClusterIP", "web", "10.96.0.7", 80, "TCP"),
    ];
    serve(&node, json!(services));
    let expected = [
        "22/TCP 10.9.0.1 external shop/web P0 O0",
        "80/TCP * > 10.1.0.2:8080 pod shop/web 12-34 P1 O1",
        "81/TCP 10.9.0.2 > 10.1.0.2:8080 pod shop/old P0 O0",
        "81/UDP 10.9.0.2 > 10.1.0.2:8080 pod shop/old P0 O0",
        "30080/TCP * !lo nodeport shop/web P1 O1",
    ];
    assert_eq!(node.mappings(), expected);
    load_nat("iptables-nft", &(PORTMAP_ENTRY.to_owned() + &portmap("a", "tcp", 80, None, "10.1.0.3:80")));
    let scan = node.scan();
    let delivery = scan.deliver(Hook::Prerouting, ip("10.9.0.1"), Port::tcp(80));
    assert_eq!(delivery.mappings().iter().map(|mapping| mapping.datapath).collect::<Vec<_>>(), [Datapath::Cilium]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn ciliums_link_without_its_socket_is_a_gap() {
    let mut node = Node::new();
    assert_eq!(node.scan().state(SourceName::Cilium), SourceState::Absent);
    sh("ip link add cilium_host type veth peer name cilium_net; ip addr add 10.1.0.1/32 dev cilium_host");
    let scan = node.scan();
    assert!(source(&scan, SourceName::Cilium).reason.as_ref().unwrap().contains("cilium.sock"));
    assert!(!scan.knows_mappings(Port::tcp(80)));
}
