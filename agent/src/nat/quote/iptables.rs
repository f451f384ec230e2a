//! A rule as `iptables -S` prints it.

use std::net::SocketAddr;

use portdrift_model::Family;

use super::{
    STATES, STATUSES, TCP_FLAGS, address_range, bit_names, link_name, prefix, protocol_name, range, route_type,
};
use crate::nat::rule::{
    Action, CONNTRACK_DNAT, CONNTRACK_UNTRACKED, Change, Field, Match, Rule, Span, Spans, Uncertainty,
};

const CONNTRACK_STATES: [(u32, &str); 3] = [(CONNTRACK_UNTRACKED, "UNTRACKED"), (64, "SNAT"), (CONNTRACK_DNAT, "DNAT")];

/// The rule's arguments.
#[derive(Default)]
pub struct Arguments {
    pub words: Vec<String>,
    /// Something is left out, so iptables would not find the rule by these words.
    pub is_partial: bool,
    module: String,
}

/// `ipset_name` gives the name of the set with an index.
pub fn arguments(rule: &Rule, family: Family, ipset_name: &mut dyn FnMut(u16) -> String) -> Arguments {
    let mut out = Arguments::default();
    let protocol = rule.exact_values(Field::Protocol).next().map(|number| protocol_name((number, number)));
    let mut matches: Vec<_> = rule.matches.iter().collect();
    matches.sort_by_key(|test| header_position(test, family));
    // iptables-nft tests the flags before the ports, and prints them after.
    if let Some(flags) = matches.iter().position(|test| matches!(test, Match::Bits { field: Field::TcpFlags, .. })) {
        let is_port = |test: &&&Match| matches!(test, Match::In { field: Field::Port | Field::SourcePort, .. });
        let ports = matches[flags + 1..].iter().take_while(is_port).count();
        matches[flags..=flags + ports].rotate_left(1);
    }
    for test in matches {
        match test {
            Match::In { field, spans, negated } => out.spans(*field, spans, *negated, family, protocol.as_deref()),
            &Match::Bits { field, mask, value, negated } => out.bits(field, mask, value, negated),
            Match::Comment(text) => out.option("comment", false, "--comment", text.clone()),
            &Match::IpSet { index, parts, flags } => {
                out.module.clear();
                out.option("set", flags & 1 != 0, "--match-set", ipset_name(index));
                let sides = (1..=parts.min(6)).map(|part| if flags & 1 << part == 0 { "dst" } else { "src" });
                out.words.push(sides.collect::<Vec<_>>().join(","));
            }
            Match::Ordinary(name, _) => out.partly(name),
            Match::Unknown(_, what) if what.starts_with("-m ") => out.partly(what),
            Match::Unknown(Uncertainty::Rate, _) => out.partly("-m limit"),
            Match::Unknown(..) => out.partly("..."),
            Match::Fixed(_) => out.is_partial = true,
        }
    }
    let target = match (&rule.action, rule.changes.first()) {
        (Action::Goto(chain), _) => ["-g".into(), chain.clone()].into(),
        (Action::Jump(chain), _) => ["-j".into(), chain.clone()].into(),
        (action, change) => target(action, change).split_whitespace().map(str::to_owned).collect::<Vec<_>>(),
    };
    out.words.extend(target);
    out
}

/// iptables prints these first, in this order.
fn header_position(test: &Match, family: Family) -> usize {
    let Match::In { field, spans, .. } = test else { return usize::MAX };
    let is_range =
        matches!(field, Field::Source | Field::Destination) && spans.iter().any(|it| prefix(it, family).is_none());
    let header = [Field::Source, Field::Destination, Field::InLink, Field::OutLink, Field::Protocol];
    header.iter().position(|it| it == field).filter(|_| !is_range).unwrap_or(usize::MAX)
}

fn target(action: &Action, change: Option<&Change>) -> String {
    match (action, change) {
        (Action::Accept, _) => "-j ACCEPT".into(),
        (Action::Return, _) => "-j RETURN".into(),
        (Action::Drop, _) => "-j DROP".into(),
        (Action::Reject(with), _) => format!("-j REJECT --reject-with {with}"),
        (Action::Translate { address: Some(address), port: Some(port) }, _) => {
            format!("-j DNAT --to-destination {}", SocketAddr::new(*address, *port))
        }
        (Action::Translate { address: Some(address), .. }, _) => format!("-j DNAT --to-destination {address}"),
        (Action::Translate { port, .. }, _) => format!("-j REDIRECT --to-ports {}", port.unwrap_or(0)),
        (Action::TranslateSource(Some(address)), _) => format!("-j SNAT --to-source {address}"),
        (Action::TranslateSource(None), _) => "-j MASQUERADE".into(),
        (Action::Opaque(what), _) => what.clone(),
        (_, Some(Change::NoTrack(words))) => format!("-j {words}"),
        (_, Some(Change::Track)) => "-j CT ...".into(),
        (_, Some(Change::Mark { field: Field::Mark, keep, take: 0, xor })) => {
            format!("-j MARK --set-xmark {xor:#x}/{:#x}", !keep)
        }
        (_, Some(Change::UnknownMark(Field::Mark))) => "-j MARK ...".into(),
        _ => "-j CONNMARK ...".into(),
    }
}

impl Arguments {
    /// As a line of text, in which a comment is quoted.
    pub fn text(&self) -> String {
        let is_plain = |word: &str| word.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it));
        let words = self.words.iter().enumerate().map(|(at, word)| match at.checked_sub(1).map(|it| &self.words[it]) {
            Some(before) if before == "--comment" && !is_plain(word) => format!("\"{}\"", word.replace('"', "\\\"")),
            _ => word.clone(),
        });
        words.collect::<Vec<_>>().join(" ")
    }

    fn enter(&mut self, module: &str) {
        if self.module != module && !module.is_empty() {
            self.words.extend(["-m".into(), module.into()]);
        }
        self.module = module.into();
    }

    fn flag(&mut self, module: &str, negated: bool, name: &str) {
        self.enter(module);
        self.words.extend(negated.then(|| "!".into()).into_iter().chain([name.into()]));
    }

    fn option(&mut self, module: &str, negated: bool, name: &str, value: String) {
        self.flag(module, negated, name);
        self.words.push(value);
    }

    fn partly(&mut self, words: &str) {
        self.is_partial = true;
        self.words.push(if words == "..." { words.into() } else { format!("{words} ...") });
        self.module.clear();
    }

    fn spans(&mut self, field: Field, spans: &Spans, negated: bool, family: Family, protocol: Option<&str>) {
        let Some(span) = spans.iter().next() else { return self.partly("...") };
        let list = |word: fn(Span) -> String| spans.iter().map(word).collect::<Vec<_>>().join(",");
        let (ports, protocol) = (list(|span| range(span, ":")), protocol.unwrap_or_default());
        let net = prefix(span, family);
        let short =
            || net.map(|it| if span.0 == span.1 { it.addr().to_string() } else { it.to_string() }).unwrap_or_default();
        let (module, name, value) = match (field, net) {
            (Field::Source, Some(net)) => ("", "-s", net.to_string()),
            (Field::Destination, Some(net)) => ("", "-d", net.to_string()),
            (Field::Source, None) => ("iprange", "--src-range", address_range(span, family)),
            (Field::Destination, None) => ("iprange", "--dst-range", address_range(span, family)),
            (Field::InLink, _) => ("", "-i", link_name(span, "+")),
            (Field::OutLink, _) => ("", "-o", link_name(span, "+")),
            (Field::Protocol, _) => ("", "-p", protocol_name(span)),
            (Field::Port, _) if span == (0, u16::MAX.into()) && !negated => return self.enter(protocol),
            (Field::Port, _) if spans.len() == 1 => (protocol, "--dport", ports),
            (Field::SourcePort, _) if spans.len() == 1 => (protocol, "--sport", ports),
            (Field::Port | Field::Multiport, _) => ("multiport", "--dports", ports),
            (Field::SourcePort, _) => ("multiport", "--sports", ports),
            (Field::SourceType, _) => ("addrtype", "--src-type", list(route_type)),
            (Field::DestinationType, _) => ("addrtype", "--dst-type", list(route_type)),
            (Field::OriginalSource, _) => ("conntrack", "--ctorigsrc", short()),
            (Field::OriginalDestination, _) => ("conntrack", "--ctorigdst", short()),
            (Field::OriginalPort, _) => ("conntrack", "--ctorigdstport", ports),
            (Field::Direction, _) => {
                let is_original = (span.0 == 0) != negated;
                return self.option(
                    "conntrack",
                    false,
                    "--ctdir",
                    if is_original { "ORIGINAL" } else { "REPLY" }.into(),
                );
            }
            _ => return self.bits(field, u32::MAX, span.0 as u32, negated),
        };
        self.option(module, negated, name, value);
    }

    fn bits(&mut self, field: Field, mask: u32, value: u32, negated: bool) {
        let mark = if mask == u32::MAX { format!("{value:#x}") } else { format!("{value:#x}/{mask:#x}") };
        let conntrack_states = bit_names(mask, &[&STATES[..4], &CONNTRACK_STATES].concat());
        match field {
            Field::Bridged => self.flag("physdev", !negated, "--physdev-is-bridged"),
            Field::Mark => self.option("mark", negated, "--mark", mark),
            Field::ConnectionMark => self.option("connmark", negated, "--mark", mark),
            Field::State => self.option("state", !negated, "--state", bit_names(mask, &STATES)),
            Field::StateAlias => self.option("state", !negated, "--state", conntrack_states),
            Field::ConntrackState => self.option("conntrack", !negated, "--ctstate", conntrack_states),
            Field::Status => self.option("conntrack", !negated, "--ctstatus", bit_names(mask, &STATUSES)),
            Field::TcpFlags => {
                self.option("tcp", negated, "--tcp-flags", bit_names(mask, &TCP_FLAGS));
                self.words.push(if value == 0 { "NONE".into() } else { bit_names(value, &TCP_FLAGS) });
            }
            _ => self.partly("..."),
        }
    }
}
