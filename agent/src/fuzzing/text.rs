//! The entries for the files in `/proc`, and for the configuration of the node and its pods.

use portdrift_model::{Protocol, SocketState};

use crate::{
    bytes::FAMILIES,
    cni, conntrack_table,
    ipam::Lease,
    ipvs,
    path::{namespaces, pod_descriptors, pod_listeners, pods, wire::pod_network},
    proxy::node_name,
    resolver,
    sockets::{cgroup, proc_net},
    sysctl,
};

/// A row of any of the socket tables.
pub fn socket_table(bytes: &[u8]) -> bool {
    let line = String::from_utf8_lossy(bytes);
    proc_net::receive_queue(&line);
    let tables = [Protocol::Tcp, Protocol::Sctp]
        .map(|protocol| [SocketState::Listening, SocketState::Connected].map(|it| proc_net::tables(protocol, it)));
    tables.as_flattened().iter().filter_map(|(_, parse)| parse(&line)).count() > 0
}

/// A pod's routes, ARP entries or addresses.
pub fn pod_tables(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    pod_network::parse_ipv4_route(&text).is_some()
        | pod_network::parse_ipv6_route(&text).is_some()
        | pod_network::parse_arp_entry(&text).is_some()
        | FAMILIES.into_iter().any(|family| !namespaces::parse_addresses(&text, family).is_empty())
}

/// The kernel's counts of sockets, packets and tracked connections, or its range of ports.
pub fn counters(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    pod_descriptors::most_descriptors(&text);
    !pod_listeners::parse_counts(&text).is_empty()
        | pods::parse_counter(&text, "Ip:", "ForwDatagrams").is_some()
        | conntrack_table::Counters::parse(&text).is_some()
        | text.split_once('\n').and_then(|(range, reserved)| sysctl::parse(range, reserved)).is_some()
}

/// A process's cgroups.
pub fn cgroups(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    pod_descriptors::names_traffic_controller(&text);
    cgroup::membership(text.lines()).container_id.is_some()
}

/// The table of IP virtual servers.
pub fn ipvs(bytes: &[u8]) -> bool {
    let mut endpoints = 0;
    let parsed = ipvs::parse(std::io::BufRead::lines(bytes), |_, real_servers| {
        endpoints += real_servers.len();
        Ok(())
    });
    parsed.is_ok() && endpoints > 0
}

/// A CNI configuration, as a file or as containerd reports it. Its pools are then measured.
pub fn cni(bytes: &[u8]) -> bool {
    let network = cni::from_containerd(&String::from_utf8_lossy(bytes)).or_else(|| cni::parse(bytes).ok());
    let Some(config) = network.and_then(|network| network.host_local) else { return false };
    let lease = |address: &str| Some(Lease::parse(address.parse().ok()?, bytes, jiff::Timestamp::UNIX_EPOCH));
    crate::ipam::summarise(&config, ["10.1.0.3", "fd00::3"].into_iter().filter_map(lease).collect()).is_some()
}

/// A `resolv.conf` or a `hosts`.
pub fn resolver(bytes: &[u8]) -> bool {
    !resolver::parse("", bytes).nameservers.is_empty()
        & !resolver::addresses_of("web", &String::from_utf8_lossy(bytes)).is_empty()
}

/// kube-proxy's command line, which also stands for its configuration.
pub fn proxy_settings(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    node_name::choose(&Vec::from_iter(text.split('\0')), |_| Some(text.to_string()), || None).is_some()
}
