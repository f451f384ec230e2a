//! Links and addresses.

use crate::{
    node::{Node, ip, sh},
    pod::Pod,
};

#[test]
#[ignore = "needs root: run tests/run"]
fn an_uplink_that_is_a_veth_has_its_addresses_and_mac() {
    let mut node = Node::new();
    sh("ip link set eth0 address 02:00:00:00:0a:0b; ip addr add 10.8.0.1 peer 10.8.0.2 dev eth0");
    let links = node.scan().links;
    let uplink = links.iter().find(|link| link.name == "eth0").unwrap();
    assert_eq!(uplink.mac.as_deref(), Some("02:00:00:00:0a:0b"));
    assert_eq!(uplink.addresses, ["10.8.0.1", "10.9.0.1", "10.9.0.2", "fd09::1", "fd09::2"].map(ip));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn pods_and_ipvs_services_leave_the_scan_unchanged() {
    let mut node = Node::new();
    sh("ip link add cni0 type bridge; ip addr add 10.1.0.1/24 dev cni0; ip link add kube-ipvs0 type bridge");
    let before = node.scan();
    let pod = Pod::unplugged();
    for (link, inside) in [("veth1234", "eth0"), ("any-name", "eth1")] {
        sh(&format!("ip link add {link} up type veth peer name {inside} netns {}", pod.pid()));
    }
    sh(
        "ip link set any-name master cni0; ip addr add 10.2.0.1/32 dev veth1234; ip addr add 10.96.0.1/32 dev kube-ipvs0",
    );
    assert_eq!(node.scan(), before);
    sh("ip addr add 10.3.0.1/24 dev veth1234");
    assert!(node.scan().addresses().any(|address| address == ip("10.3.0.1")));
}
