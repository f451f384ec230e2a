//! Asks the kernel which way it would route a packet, as `ip route get` does. That sends nothing.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use netlink_packet_core::Parseable;
use netlink_packet_route::{
    AddressFamily,
    route::{RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteProtocol, RouteType, RouteVia},
    rule::RuleMessage,
};
use nix::{
    errno::Errno,
    libc::{RT_TABLE_MAIN, RTM_GETROUTE, RTM_GETRULE},
    sys::socket::SockProtocol,
};
use portdrift_model::{Family, Protocol};

pub use super::policy_rules::Lookup;
use super::policy_rules::{PolicyRule, decode_rule, prefix_text};
use crate::{
    bytes::{self, protocol_number},
    links::Links,
    netlink::{self, Netlink, encode, malformed},
    sysctl,
};

/// The kernel's refusals to route.
const REFUSALS: [Errno; 5] = [Errno::ENETUNREACH, Errno::EHOSTUNREACH, Errno::EACCES, Errno::EINVAL, Errno::EXDEV];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Local,
    Forward { link: u32, gateway: Option<IpAddr> },
    Refused(Errno),
}

/// A route or setting that stops a packet: as its tool prints it, and the command that undoes it.
pub type Obstacle = (String, Vec<String>);

pub struct RefusingRoute {
    net: IpNet,
    word: &'static str,
    table: u32,
    /// A daemon keeps it, as Calico does for its block of addresses. The fault is then a route that is missing.
    is_of_daemon: bool,
}

/// The answers so far. Routes have no generation, so each round of walks starts with none.
pub struct Routes {
    netlink: Netlink,
    pub rules: Vec<PolicyRule>,
    answers: HashMap<Lookup, Route>,
    settings: HashMap<String, i32>,
    /// The routes that refuse packets. They are read when the first packet is refused.
    refusing: Option<Vec<RefusingRoute>>,
}

impl Routes {
    pub fn read() -> io::Result<Self> {
        let (mut netlink, mut rules) = (Netlink::open(SockProtocol::NetlinkRoute)?, Vec::new());
        let dumped = netlink.dump_unchecked(RTM_GETRULE, &encode(&RuleMessage::default()), |message| {
            rules.extend(decode_rule(message));
            Ok(())
        });
        // A kernel can be built without policy routing.
        dumped.or_else(|error| if error.kind() == io::ErrorKind::Unsupported { Ok(false) } else { Err(error) })?;
        Ok(Self { netlink, rules, answers: HashMap::new(), settings: HashMap::new(), refusing: None })
    }

    /// The link by which the node itself would reach `address`.
    pub fn link_toward(&mut self, address: IpAddr) -> io::Result<Option<u32>> {
        let lookup = Lookup::toward(SocketAddr::new(address, 0));
        Ok(if let Route::Forward { link, .. } = self.route(lookup)? { Some(link) } else { None })
    }

    /// The source that the node would give a new connection to `address`.
    pub fn source_toward(&mut self, address: IpAddr) -> io::Result<Option<IpAddr>> {
        let lookup = Lookup::toward(SocketAddr::new(address, 0));
        if let Route::Refused(_) = self.route(lookup)? {
            return Ok(None);
        }
        let answer = self.netlink.get(RTM_GETROUTE, &encode(&request(lookup)))?;
        let route = RouteMessage::parse(&answer[..]).map_err(|_| malformed("route"))?;
        Ok(route.attributes.into_iter().find_map(|attribute| match attribute {
            RouteAttribute::PrefSource(RouteAddress::Inet(v4)) => Some(v4.into()),
            RouteAttribute::PrefSource(RouteAddress::Inet6(v6)) => Some(v6.into()),
            _ => None,
        }))
    }

    pub fn route(&mut self, mut lookup: Lookup) -> io::Result<Route> {
        if self.rules.iter().all(|rule| rule.ports.is_none() && rule.source_ports.is_none()) {
            lookup.destination.set_port(0);
            lookup.source.iter_mut().for_each(|source| source.set_port(0));
        }
        if let Some(route) = self.answers.get(&lookup) {
            return Ok(*route);
        }
        let route = match self.netlink.get(RTM_GETROUTE, &encode(&request(lookup))) {
            Ok(answer) => decode_route(&answer).ok_or_else(|| malformed("route"))?,
            Err(error) => match error.raw_os_error().map(Errno::from_raw) {
                Some(errno) if REFUSALS.contains(&errno) => Route::Refused(errno),
                // IPv6 is turned off.
                Some(errno @ (Errno::EOPNOTSUPP | Errno::EAFNOSUPPORT)) => Route::Refused(errno),
                _ => return Err(error),
            },
        };
        self.answers.insert(lookup, route);
        Ok(route)
    }

    /// What takes the packet of `lookup` before a route of the main table for all of `range` can, if anything does.
    pub fn diversion(&mut self, lookup: Lookup, range: IpNet) -> Option<String> {
        let mut message = request(lookup);
        message.header.flags = RouteFlags::LookupTable | RouteFlags::FibMatch;
        let answer = self.netlink.get(RTM_GETROUTE, &encode(&message)).ok()?;
        let RouteMessage { header, attributes, .. } = RouteMessage::parse(&answer[..]).ok()?;
        let table = attributes.iter().find_map(|it| if let RouteAttribute::Table(it) = it { Some(*it) } else { None });
        let matched = IpNet::new(lookup.destination.ip(), header.destination_prefix_length).ok()?.trunc();
        match table.unwrap_or(header.table.into()) {
            table if table != u32::from(RT_TABLE_MAIN) => Some(format!("a policy rule chooses the table {table}")),
            _ => {
                (matched.prefix_len() > range.prefix_len()).then(|| format!("the narrower route {matched} comes first"))
            }
        }
    }

    /// A number under `/proc/sys/net`. One that is missing counts as 0.
    pub fn setting(&mut self, name: String) -> i32 {
        let read = |name: &String| sysctl::setting(name).ok().and_then(|value| value.parse().ok()).unwrap_or(0);
        *self.settings.entry(name).or_insert_with_key(read)
    }

    /// One for which the kernel takes the higher of the link's own value and that of all links.
    pub fn ipv4_setting(&mut self, link: &str, name: &str) -> i32 {
        self.setting(format!("ipv4/conf/all/{name}")).max(self.setting(format!("ipv4/conf/{link}/{name}")))
    }

    /// The setting that keeps the node from forwarding what comes in by `link`, if one does.
    pub fn forwarding_off(&mut self, family: Family, link: &str) -> Option<Obstacle> {
        let mut is_on = |name: String| self.setting(name) != 0;
        let name = match family {
            Family::IPv4 if is_on(format!("ipv4/conf/{link}/forwarding")) => return None,
            Family::IPv4 if !is_on("ipv4/ip_forward".into()) => "net.ipv4.ip_forward".to_owned(),
            Family::IPv4 => format!("net.ipv4.conf.{}.forwarding", link.replace('.', "/")),
            Family::IPv6 if is_on("ipv6/conf/all/forwarding".into()) => return None,
            Family::IPv6 if is_on(format!("ipv6/conf/{link}/force_forwarding")) => return None,
            Family::IPv6 => "net.ipv6.conf.all.forwarding".to_owned(),
        };
        Some((format!("{name} = 0"), vec!["sysctl".into(), "-w".into(), format!("{name}=1")]))
    }

    /// The policy rule or route for which the kernel refuses `lookup`. Its answer has only an error number.
    pub fn explain(&mut self, lookup: Lookup, errno: Errno, links: &Links) -> io::Result<Obstacle> {
        let (address, word) = (lookup.destination.ip(), refusal_word(errno));
        let ip = if address.is_ipv4() { "ip" } else { "ip -6" };
        let undo = |rest: &str| format!("{ip} {rest}").split(' ').map(str::to_owned).collect();
        if let Some(rule) =
            self.rules.iter().find(|rule| rule.refuses(lookup, lookup.in_link.map(|link| links.name(link)).as_deref()))
        {
            return Ok((
                format!("{ip} rule: {}: {}", rule.priority, rule.text()),
                undo(&format!("rule del pref {} {}", rule.priority, rule.text())),
            ));
        }
        if let Some((source, link)) = lookup.source.zip(lookup.in_link).filter(|_| errno == Errno::EXDEV) {
            let (source, link) = (source.ip(), links.name(link));
            let text = format!("rp_filter: {link} refuses packets from {source}, as no route to that address uses it");
            return Ok((text, Vec::new()));
        }
        if self.refusing.is_none() {
            self.refusing = Some(netlink::consistently(refusing_routes)?);
        }
        let covering = self.refusing.iter().flatten().filter(|it| it.net.contains(&address) && Some(it.word) == word);
        Ok(match covering.max_by_key(|it| it.net.prefix_len()) {
            Some(RefusingRoute { net, word: kind, table, is_of_daemon }) => {
                let place = if *table == u32::from(RT_TABLE_MAIN) { String::new() } else { format!(" table {table}") };
                let route = format!(
                    "{kind} {}{place}",
                    if net.prefix_len() == 0 { "default".into() } else { prefix_text(net) }
                );
                (
                    format!("{ip} route: {route}"),
                    if *is_of_daemon { Vec::new() } else { undo(&format!("route del {route}")) },
                )
            }
            None => (format!("{ip} route get {address}: {}", errno.desc()), Vec::new()),
        })
    }
}

fn refusal_word(errno: Errno) -> Option<&'static str> {
    match errno {
        Errno::EINVAL => Some("blackhole"),
        Errno::EACCES => Some("prohibit"),
        Errno::EHOSTUNREACH => Some("unreachable"),
        _ => None,
    }
}

fn request(Lookup { destination, protocol, source, in_link, mark }: Lookup) -> RouteMessage {
    let (family, mut message) = (Family::of(destination.ip()), RouteMessage::default());
    let bits = 8 * bytes::address_length(family) as u8;
    message.header.address_family = AddressFamily::from(bytes::family_number(family));
    message.header.destination_prefix_length = bits;
    message.attributes = vec![RouteAttribute::Destination(destination.ip().into()), RouteAttribute::Mark(mark)];
    if let Some(source) = source {
        message.header.source_prefix_length = bits;
        message.attributes.push(RouteAttribute::Source(source.ip().into()));
    }
    message.attributes.extend(in_link.map(RouteAttribute::Iif));
    // The kernel takes no ports for SCTP here.
    if destination.port() != 0 && protocol != Protocol::Sctp {
        let ports = [RouteAttribute::IpProto(protocol_number(protocol)), RouteAttribute::Dport(destination.port())];
        message.attributes.extend(ports);
        message.attributes.extend(source.map(|source| RouteAttribute::Sport(source.port())));
    }
    message
}

pub fn decode_route(message: &[u8]) -> Option<Route> {
    let RouteMessage { header, attributes, .. } = RouteMessage::parse(message).ok()?;
    let link = attributes.iter().find_map(|it| if let RouteAttribute::Oif(link) = it { Some(*link) } else { None });
    let gateway = attributes.iter().find_map(|attribute| match *attribute {
        RouteAttribute::Gateway(RouteAddress::Inet(v4)) | RouteAttribute::Via(RouteVia::Inet(v4)) => Some(v4.into()),
        RouteAttribute::Gateway(RouteAddress::Inet6(v6)) | RouteAttribute::Via(RouteVia::Inet6(v6)) => Some(v6.into()),
        _ => None,
    });
    Some(match header.kind {
        RouteType::Unicast => Route::Forward { link: link?, gateway },
        RouteType::BlackHole => Route::Refused(Errno::EINVAL),
        RouteType::Prohibit => Route::Refused(Errno::EACCES),
        RouteType::Unreachable => Route::Refused(Errno::EHOSTUNREACH),
        _ => Route::Local,
    })
}

pub fn decode_refusing_route(message: &[u8]) -> Option<RefusingRoute> {
    let Route::Refused(errno) = decode_route(message)? else { return None };
    let RouteMessage { header, attributes, .. } = RouteMessage::parse(message).ok()?;
    let (mut address, mut table) = (bytes::family_of(header.address_family.into())?.wildcard(), header.table.into());
    for attribute in attributes {
        match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(v4)) => address = v4.into(),
            RouteAttribute::Destination(RouteAddress::Inet6(v6)) => address = v6.into(),
            RouteAttribute::Table(number) => table = number,
            _ => {}
        }
    }
    let net = IpNet::new(address, header.destination_prefix_length).ok()?;
    let is_of_daemon = !matches!(header.protocol, RouteProtocol::Boot | RouteProtocol::Static);
    Some(RefusingRoute { net, word: refusal_word(errno)?, table, is_of_daemon })
}

fn refusing_routes() -> io::Result<Vec<RefusingRoute>> {
    let mut routes = Vec::new();
    Netlink::open(SockProtocol::NetlinkRoute)?.dump(RTM_GETROUTE, &encode(&RouteMessage::default()), |message| {
        routes.extend(decode_refusing_route(message));
        Ok(())
    })?;
    Ok(routes)
}
