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
    route::{RouteAddress, RouteAttribute, RouteMessage, RouteType},
    rule::{RuleAction, RuleAttribute, RuleFlags, RuleMessage},
};
use nix::{
    errno::Errno,
    libc::{RT_TABLE_MAIN, RTM_GETROUTE, RTM_GETRULE},
    sys::socket::SockProtocol,
};
use portdrift_model::{Family, Protocol};

use crate::{
    bytes::{self, protocol_number},
    links::encode,
    netlink::{self, Netlink, malformed},
    sysctl,
};

/// The kernel's refusals to route.
const REFUSALS: [Errno; 5] = [Errno::ENETUNREACH, Errno::EHOSTUNREACH, Errno::EACCES, Errno::EINVAL, Errno::EXDEV];

/// What the route of a packet can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub destination: SocketAddr,
    pub protocol: Protocol,
    /// The sender and the link that it comes in by. `None` for the node's own packet.
    pub from: Option<(IpAddr, u32)>,
    pub mark: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Local,
    Forward { link: u32, has_gateway: bool },
    Refused(Errno),
}

/// A rule of `ip rule`.
pub struct PolicyRule {
    pub family: Family,
    pub from: Option<IpNet>,
    to: Option<IpNet>,
    mark: Option<(u32, u32)>,
    ports: Option<(u16, u16)>,
    is_inverted: bool,
    priority: u32,
    /// Its word, if it refuses packets.
    refusal: Option<&'static str>,
}

/// A route or setting that stops a packet: as its tool prints it, and the command that undoes it.
pub type Obstacle = (String, Vec<String>);

/// The answers so far. Routes have no generation, so each round of walks starts with none.
pub struct Routes {
    netlink: Netlink,
    pub rules: Vec<PolicyRule>,
    answers: HashMap<Lookup, Route>,
    settings: HashMap<String, bool>,
    /// The routes that refuse packets, with their word and table. They are read when the first packet is refused.
    refusing: Option<Vec<(IpNet, &'static str, u32)>>,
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
        let lookup = Lookup { destination: SocketAddr::new(address, 0), protocol: Protocol::Tcp, from: None, mark: 0 };
        Ok(if let Route::Forward { link, .. } = self.route(lookup)? { Some(link) } else { None })
    }

    pub fn route(&mut self, mut lookup: Lookup) -> io::Result<Route> {
        if self.rules.iter().all(|rule| rule.ports.is_none()) {
            lookup.destination.set_port(0);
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

    /// The setting that keeps the node from forwarding what comes in by `link`, if one does.
    pub fn forwarding_off(&mut self, family: Family, link: &str) -> Option<Obstacle> {
        let mut is_on = |name: String| {
            let read = |name: &String| sysctl::setting(name).is_ok_and(|value| value != "0");
            *self.settings.entry(name).or_insert_with_key(read)
        };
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
    pub fn explain(&mut self, lookup: Lookup, errno: Errno) -> io::Result<Obstacle> {
        let (address, word) = (lookup.destination.ip(), refusal_word(errno));
        let ip = if address.is_ipv4() { "ip" } else { "ip -6" };
        let undo = |rest: &str| format!("{ip} {rest}").split(' ').map(str::to_owned).collect();
        if let Some(rule) = self.rules.iter().find(|rule| rule.refuses(lookup)) {
            return Ok((
                format!("{ip} rule: {}: {}", rule.priority, rule.text()),
                undo(&format!("rule del pref {} {}", rule.priority, rule.text())),
            ));
        }
        if self.refusing.is_none() {
            self.refusing = Some(netlink::consistently(refusing_routes)?);
        }
        let covering =
            self.refusing.iter().flatten().filter(|(net, kind, _)| net.contains(&address) && Some(*kind) == word);
        Ok(match covering.max_by_key(|(net, ..)| net.prefix_len()) {
            Some((net, kind, table)) => {
                let place = if *table == u32::from(RT_TABLE_MAIN) { String::new() } else { format!(" table {table}") };
                let route = format!(
                    "{kind} {}{place}",
                    if net.prefix_len() == 0 { "default".into() } else { prefix_text(net) }
                );
                (format!("{ip} route: {route}"), undo(&format!("route del {route}")))
            }
            None => (format!("{ip} route get {address}: {}", errno.desc()), Vec::new()),
        })
    }
}

impl PolicyRule {
    fn refuses(&self, lookup: Lookup) -> bool {
        let selects = self.from.is_none_or(|net| lookup.from.is_some_and(|(source, _)| net.contains(&source)))
            && self.to.is_none_or(|net| net.contains(&lookup.destination.ip()))
            && self.mark.is_none_or(|(mark, mask)| (lookup.mark ^ mark) & mask == 0)
            && self.ports.is_none_or(|(first, last)| (first..=last).contains(&lookup.destination.port()));
        self.refusal.is_some() && self.family == Family::of(lookup.destination.ip()) && selects != self.is_inverted
    }

    fn text(&self) -> String {
        let mark = |(mark, mask)| {
            format!("fwmark {mark:#x}") + &if mask == u32::MAX { String::new() } else { format!("/{mask:#x}") }
        };
        let ports =
            |(first, last)| if first == last { format!("dport {first}") } else { format!("dport {first}-{last}") };
        let words = [
            self.is_inverted.then(|| "not".to_owned()),
            Some(format!("from {}", self.from.as_ref().map_or_else(|| "all".into(), prefix_text))),
            self.to.map(|net| format!("to {}", prefix_text(&net))),
            self.mark.map(mark),
            self.ports.map(ports),
            self.refusal.map(str::to_owned),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

fn prefix_text(net: &IpNet) -> String {
    if net.prefix_len() == net.max_prefix_len() { net.addr().to_string() } else { net.to_string() }
}

fn refusal_word(errno: Errno) -> Option<&'static str> {
    match errno {
        Errno::EINVAL => Some("blackhole"),
        Errno::EACCES => Some("prohibit"),
        Errno::EHOSTUNREACH => Some("unreachable"),
        _ => None,
    }
}

fn request(Lookup { destination, protocol, from, mark }: Lookup) -> RouteMessage {
    let (family, mut message) = (Family::of(destination.ip()), RouteMessage::default());
    let bits = 8 * bytes::address_length(family) as u8;
    message.header.address_family = AddressFamily::from(bytes::family_number(family));
    message.header.destination_prefix_length = bits;
    message.attributes = vec![RouteAttribute::Destination(destination.ip().into()), RouteAttribute::Mark(mark)];
    if let Some((source, link)) = from {
        message.header.source_prefix_length = bits;
        message.attributes.extend([RouteAttribute::Source(source.into()), RouteAttribute::Iif(link)]);
    }
    // The kernel takes no ports for SCTP here.
    if destination.port() != 0 && protocol != Protocol::Sctp {
        let ports = [RouteAttribute::IpProto(protocol_number(protocol)), RouteAttribute::Dport(destination.port())];
        message.attributes.extend(ports);
    }
    message
}

pub fn decode_route(message: &[u8]) -> Option<Route> {
    let RouteMessage { header, attributes, .. } = RouteMessage::parse(message).ok()?;
    let link = attributes.iter().find_map(|it| if let RouteAttribute::Oif(link) = it { Some(*link) } else { None });
    let has_gateway = attributes.iter().any(|it| matches!(it, RouteAttribute::Gateway(_) | RouteAttribute::Via(_)));
    Some(match header.kind {
        RouteType::Unicast => Route::Forward { link: link?, has_gateway },
        RouteType::BlackHole => Route::Refused(Errno::EINVAL),
        RouteType::Prohibit => Route::Refused(Errno::EACCES),
        RouteType::Unreachable => Route::Refused(Errno::EHOSTUNREACH),
        _ => Route::Local,
    })
}

pub fn decode_rule(message: &[u8]) -> Option<PolicyRule> {
    let RuleMessage { header, attributes, .. } = RuleMessage::parse(message).ok()?;
    let mut rule = PolicyRule {
        family: bytes::family_of(header.family.into())?,
        from: None,
        to: None,
        mark: None,
        ports: None,
        is_inverted: header.flags.contains(RuleFlags::Invert),
        priority: 0,
        refusal: match header.action {
            RuleAction::Blackhole => Some("blackhole"),
            RuleAction::Prohibit => Some("prohibit"),
            RuleAction::Unreachable => Some("unreachable"),
            _ => None,
        },
    };
    for attribute in attributes {
        match attribute {
            RuleAttribute::Source(address) => rule.from = IpNet::new(address, header.src_len).ok(),
            RuleAttribute::Destination(address) => rule.to = IpNet::new(address, header.dst_len).ok(),
            RuleAttribute::FwMark(mark) => rule.mark.get_or_insert((0, u32::MAX)).0 = mark,
            RuleAttribute::FwMask(mask) => rule.mark.get_or_insert((0, u32::MAX)).1 = mask,
            RuleAttribute::DestinationPortRange(range) => rule.ports = Some((range.start, range.end)),
            RuleAttribute::Priority(priority) => rule.priority = priority,
            _ => {}
        }
    }
    Some(rule)
}

fn refusing_routes() -> io::Result<Vec<(IpNet, &'static str, u32)>> {
    let decode = |message: &[u8]| {
        let Route::Refused(errno) = decode_route(message)? else { return None };
        let RouteMessage { header, attributes, .. } = RouteMessage::parse(message).ok()?;
        let (mut address, mut table) =
            (bytes::family_of(header.address_family.into())?.wildcard(), header.table.into());
        for attribute in attributes {
            match attribute {
                RouteAttribute::Destination(RouteAddress::Inet(v4)) => address = v4.into(),
                RouteAttribute::Destination(RouteAddress::Inet6(v6)) => address = v6.into(),
                RouteAttribute::Table(number) => table = number,
                _ => {}
            }
        }
        Some((IpNet::new(address, header.destination_prefix_length).ok()?, refusal_word(errno)?, table))
    };
    let mut routes = Vec::new();
    Netlink::open(SockProtocol::NetlinkRoute)?.dump(RTM_GETROUTE, &encode(&RouteMessage::default()), |message| {
        routes.extend(decode(message));
        Ok(())
    })?;
    Ok(routes)
}
