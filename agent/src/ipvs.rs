//! The kernel's IP virtual servers, and which of them kube-proxy's ipsets name as NodePorts or external addresses.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, BufRead, BufReader},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    rc::Rc,
};

use portdrift_model::{Datapath, Family, Frontend, Mapping, Origin, Place, Port, Protocol, Undecoded};

use crate::{
    bytes::{FAMILIES, protocol_number},
    ipsets,
    links::Links,
    nat::{Translations, rule::number_address},
    netlink::malformed,
    throttle::{CpuTime, Freshness, Throttle},
};

/// IPVS takes a packet when it is about to reach a socket, so after every NAT rule.
const AFTER_NAT: Place = Place { priority: i32::MAX, chain: 0, rank: 0 };
/// For a packet that a rule has kept from the NAT rules.
pub const BEFORE_NAT: Place = Place { priority: i32::MIN, chain: 0, rank: 0 };

const NODE_PORT_SETS: [(&str, Protocol); 3] =
    [("NODE-PORT-TCP", Protocol::Tcp), ("NODE-PORT-UDP", Protocol::Udp), ("NODE-PORT-SCTP-HASH", Protocol::Sctp)];
const EXTERNAL_SETS: [&str; 3] = ["EXTERNAL-IP", "EXTERNAL-IP-LOCAL", "LOAD-BALANCER"];
/// About 16 MiB.
const MAX_LINES_KEPT: usize = 200_000;

/// One virtual server.
#[derive(Debug, Default)]
pub struct Server {
    /// Its address is one of the node's own.
    pub is_on_node: bool,
    pub is_node_port: bool,
    pub is_external: bool,
    /// The real servers that get new connections.
    pub endpoints: BTreeSet<SocketAddr>,
}

/// The virtual servers on the node's own addresses and on Services' external ones. Cluster IPs are left out,
/// unless they are traced.
pub type Servers = BTreeMap<Frontend, Server>;

/// Remembers the last read, as the table has no cheap test for change.
#[derive(Default)]
pub struct Ipvs {
    throttle: Throttle,
    last: Rc<Servers>,
}

impl Ipvs {
    /// A failure is told as a rule that is not understood, on any port.
    pub fn read(&mut self, links: &Links, freshness: Freshness, traced: &[Frontend]) -> (Rc<Servers>, Translations) {
        if self.throttle.is_due(freshness) {
            let started = CpuTime::now();
            match read(links, traced) {
                Ok(servers) => self.last = Rc::new(servers),
                Err(error) => {
                    let detail = format!("its virtual servers cannot be read: {error}");
                    let undecoded = vec![Undecoded { port: None, datapath: Datapath::Ipvs, detail }];
                    return (Rc::default(), Translations { undecoded, ..Translations::default() });
                }
            }
            self.throttle.record_read(started);
        }
        let mappings = self.last.iter().filter(|(_, server)| server.is_on_node).map(mapping).collect();
        (self.last.clone(), Translations { mappings, ..Translations::default() })
    }
}

fn mapping((frontend, server): (&Frontend, &Server)) -> Mapping {
    let origin = match (server.is_node_port, server.is_external) {
        (_, true) => Origin::ExternalIp { service: None },
        (true, _) => Origin::NodePort { service: None },
        _ => Origin::Other { name: "IPVS".into() },
    };
    Mapping {
        port: frontend.port,
        address: frontend.address,
        target: None,
        datapath: Datapath::Ipvs,
        origin,
        prerouting: Some(AFTER_NAT),
        output: Some(AFTER_NAT),
        skips_loopback: false,
        location: "virtual server".into(),
        removal: Vec::new(),
    }
}

pub fn read(links: &Links, traced: &[Frontend]) -> io::Result<Servers> {
    let (mut servers, mut kept) = (Servers::new(), 0);
    visit(links, &EXTERNAL_SETS, &mut |frontend, server| {
        if server.is_on_node || server.is_external || traced.contains(&frontend) {
            kept += 1 + server.endpoints.len();
            servers.insert(frontend, server);
        }
        if kept > MAX_LINES_KEPT {
            return Err(io::Error::other(format!("there are more than {MAX_LINES_KEPT} servers")));
        }
        Ok(())
    })?;
    Ok(servers)
}

/// Hands each of kube-proxy's frontends to `each` once, with its real servers.
pub fn visit_frontends(links: &Links, mut each: impl FnMut(Frontend, &BTreeSet<SocketAddr>)) -> io::Result<()> {
    let mut node_ports = BTreeSet::new();
    visit(links, &[&EXTERNAL_SETS[..], &["CLUSTER-IP"]].concat(), &mut |frontend, server| {
        // A NodePort has a virtual server on each address of the node, and they are all alike.
        let node_port = Frontend::node_port(frontend.port, Family::of(frontend.address));
        if server.is_node_port && node_ports.insert(node_port) {
            each(node_port, &server.endpoints);
        }
        if server.is_external {
            each(frontend, &server.endpoints);
        }
        Ok(())
    })
}

type Visitor<'a> = &'a mut dyn FnMut(Frontend, Server) -> io::Result<()>;

/// A server counts as external if it is in one of kube-proxy's `address_sets`.
fn visit(links: &Links, address_sets: &[&str], each: Visitor) -> io::Result<()> {
    let file = match File::open("/proc/thread-self/net/ip_vs") {
        // The module is not loaded.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        file => file?,
    };
    let mut lines = BufReader::new(file).lines().skip(3).peekable();
    // Asking for an ipset would load their module, so only a node with kube-proxy's link is asked.
    let is_kube_proxys = lines.peek().is_some() && links.has_ipvs_link();
    let listed = if is_kube_proxys { listed_frontends(address_sets)? } else { BTreeSet::new() };
    parse(lines, |frontend, endpoints| {
        let is_on_node = links.addresses().iter().any(|(_, own)| own.addr() == frontend.address);
        let as_node_port = Frontend::node_port(frontend.port, Family::of(frontend.address));
        let (is_node_port, is_external) = (is_on_node && listed.contains(&as_node_port), listed.contains(&frontend));
        each(frontend, Server { is_on_node, is_node_port, is_external, endpoints })
    })
}

/// The frontends in kube-proxy's ipsets.
fn listed_frontends(address_sets: &[&str]) -> io::Result<BTreeSet<Frontend>> {
    let mut listed = BTreeSet::new();
    for family in FAMILIES {
        let read =
            |name: &str| ipsets::read_named(&format!("KUBE-{}{name}", if family == Family::IPv6 { "6-" } else { "" }));
        for (name, protocol) in NODE_PORT_SETS {
            // Only the set for SCTP has an address before the port.
            let at = usize::from(protocol == Protocol::Sctp);
            let ports = read(name)?.into_iter().map(|it| Port { number: it.parts[at].0 as u16, protocol });
            listed.extend(ports.map(|port| Frontend::node_port(port, family)));
        }
        for name in address_sets {
            listed.extend(read(name)?.into_iter().filter_map(|element| {
                let mut protocols = NODE_PORT_SETS.into_iter().map(|(_, protocol)| protocol);
                let protocol = protocols.find(|it| element.protocol == Some(protocol_number(*it)))?;
                let port = Port { number: element.parts[1].0 as u16, protocol };
                Some(Frontend { port, address: number_address(element.parts[0].0, family) })
            }));
        }
    }
    Ok(listed)
}

/// Each virtual server has a line `TCP ADDRESS scheduler`, and then one `-> ADDRESS method weight` for each real one.
pub fn parse(
    lines: impl Iterator<Item = io::Result<String>>,
    mut each: impl FnMut(Frontend, BTreeSet<SocketAddr>) -> io::Result<()>,
) -> io::Result<()> {
    let mut current = None::<(Frontend, BTreeSet<SocketAddr>)>;
    let mut finish = |server: Option<_>| server.map_or(Ok(()), |(frontend, endpoints)| each(frontend, endpoints));
    for line in lines {
        let line = line?;
        let parsed = |text| socket_address(text).ok_or_else(|| malformed("virtual server"));
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            // One with the weight 0 only finishes its connections.
            ["->", _, _, "0", ..] => {}
            ["->", address, ..] => {
                if let Some((_, endpoints)) = &mut current {
                    endpoints.insert(parsed(address)?);
                }
            }
            [protocol @ ("TCP" | "UDP" | "SCTP"), address, ..] => {
                let (address, protocol) = (parsed(address)?, protocol.parse().map_err(io::Error::other)?);
                let frontend = Frontend { port: Port { number: address.port(), protocol }, address: address.ip() };
                finish(current.replace((frontend, BTreeSet::new())))?;
            }
            // It goes by a firewall mark, which kube-proxy never uses.
            _ => finish(current.take())?,
        }
    }
    finish(current)
}

/// `0A4D0013:7531`, or `[fd00:…]:7531`.
fn socket_address(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.rsplit_once(':')?;
    let address: IpAddr = match address.strip_prefix('[') {
        Some(v6) => v6.strip_suffix(']')?.parse().ok()?,
        None => Ipv4Addr::from_bits(u32::from_str_radix(address, 16).ok()?).into(),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In the format of `ip_vs_info_seq_show` in the kernel's `ip_vs_ctl.c`.
    const TABLE: &str = "TCP  0A4D0013:7581 rr  
  -> 0A4E0902:0050      Masq    1      0          0         
  -> 0A4E0903:0050      Masq    0      1          0         
TCP  0A600001:01BB rr  
  -> 0A4D0001:192B      Masq    1      2          0         
FWM  00000001 rr  
  -> 0A4E0904:0050      Route   1      0          0         
SCTP  [fd77:0000:0000:0000:0000:0000:0000:0019]:7582 rr persistent 2700000 00000080
  -> [fd78:0009:0000:0000:0000:0000:0000:0002]:0F1C      Masq    1      0          0         ";

    #[test]
    fn real_servers_that_take_new_connections_go_to_their_own_virtual_server() {
        let mut lines = Vec::new();
        let note = |frontend, endpoints| {
            lines.push(format!("{frontend} {endpoints:?}"));
            Ok(())
        };
        parse(TABLE.lines().map(|line| Ok(line.to_owned())), note).unwrap();
        let expected = [
            "10.77.0.19:30081/TCP {10.78.9.2:80}",
            "10.96.0.1:443/TCP {10.77.0.1:6443}",
            "[fd77::19]:30082/SCTP {[fd78:9::2]:3868}",
        ];
        assert_eq!(lines, expected);
    }
}
