//! A rule as `nft list` prints it. An element of a map is written as a rule of its own.

use std::net::SocketAddr;

use portdrift_model::Family;

use super::{
    STATES, STATUSES, TCP_FLAGS, address_range, bit_names, link_name, prefix, protocol_name, range, route_type,
};
use crate::{
    links::Links,
    nat::rule::{Action, Change, Field, Match, Rule, Span},
};

const MOST_ELEMENTS: usize = 8;

pub fn text(rule: &Rule, family: Family, links: &Links) -> String {
    let is_of_header = |test: &Match| {
        matches!(
            test,
            Match::In { field: Field::Port | Field::SourcePort, .. } | Match::Bits { field: Field::TcpFlags, .. }
        )
    };
    let protocols: Vec<_> = rule.exact_values(Field::Protocol).collect();
    // nft leaves out the test of a protocol that a port implies.
    let implied = match protocols[..] {
        [only] if rule.matches.iter().any(is_of_header) => Some(protocol_name((only, only))),
        _ => None,
    };
    let mut words = Vec::new();
    for (at, test) in rule.matches.iter().enumerate() {
        let set = rule.sets.iter().find(|(position, _)| *position == at).map(|(_, name)| format!("@{name}"));
        words.extend(match test {
            Match::In { field: Field::Protocol, .. } if implied.is_some() => None,
            Match::In { field, spans, negated } => {
                let values = set.unwrap_or_else(|| list(spans.iter().map(|span| value(*field, span, family, links))));
                let subject = subject(*field, family, implied.as_deref());
                Some(format!("{subject} {}{values}", if *negated { "!= " } else { "" }))
            }
            &Match::Bits { field, mask, value: 0, negated } if matches!(field, Field::State | Field::Status) => {
                let names = value(field, (mask.into(), mask.into()), family, links);
                Some(format!("{} {}{names}", subject(field, family, None), if negated { "" } else { "! " }))
            }
            &Match::Bits { field, mask, value: bits, negated } => {
                let [mask, bits] = [mask, bits].map(|it| value(field, (it.into(), it.into()), family, links));
                Some(format!("{} & {mask} {} {bits}", subject(field, family, None), if negated { "!=" } else { "==" }))
            }
            Match::Unknown(_, what) => Some(format!("({what})")),
            Match::Fixed(_) | Match::Ordinary(..) | Match::IpSet { .. } | Match::Comment(_) => None,
        });
    }
    words.extend(rule.changes.iter().map(|change| match change {
        Change::NoTrack(_) => "notrack".into(),
        Change::Track => "ct zone set ...".into(),
        Change::Mark { field, keep: 0, take: 0, xor } => format!("{} set {xor:#010x}", subject(*field, family, None)),
        Change::Mark { field, .. } | Change::UnknownMark(field) => format!("{} set ...", subject(*field, family, None)),
    }));
    words.extend(verdict(&rule.action));
    words.extend(rule.comment().map(|comment| format!("comment \"{comment}\"")));
    words.extend(rule.map.as_ref().map(|map| format!("(an element of @{map})")));
    words.join(" ")
}

fn list(values: impl ExactSizeIterator<Item = String>) -> String {
    let (count, shown) = (values.len(), values.take(MOST_ELEMENTS).collect::<Vec<_>>().join(", "));
    match count {
        1 => shown,
        ..=MOST_ELEMENTS => format!("{{ {shown} }}"),
        _ => format!("{{ {shown}, ... }}"),
    }
}

fn subject(field: Field, family: Family, protocol: Option<&str>) -> String {
    let (ip, protocol) = (if family == Family::IPv4 { "ip" } else { "ip6" }, protocol.unwrap_or("th"));
    match field {
        Field::Source => format!("{ip} saddr"),
        Field::Destination => format!("{ip} daddr"),
        Field::OriginalSource => format!("ct original {ip} saddr"),
        Field::OriginalDestination => format!("ct original {ip} daddr"),
        Field::SourcePort => format!("{protocol} sport"),
        Field::Port | Field::Multiport => format!("{protocol} dport"),
        Field::OriginalPort => "ct original proto-dst".into(),
        Field::SourceType => "fib saddr type".into(),
        Field::DestinationType => "fib daddr type".into(),
        Field::Protocol => "meta l4proto".into(),
        Field::TcpFlags => "tcp flags".into(),
        Field::InLink => "iifname".into(),
        Field::OutLink => "oifname".into(),
        Field::InLinkIndex => "iif".into(),
        Field::OutLinkIndex => "oif".into(),
        Field::Bridged => "physdev is-bridged".into(),
        Field::Mark => "meta mark".into(),
        Field::ConnectionMark => "ct mark".into(),
        Field::State | Field::ConntrackState | Field::StateAlias => "ct state".into(),
        Field::Status => "ct status".into(),
        Field::Direction => "ct direction".into(),
    }
}

fn value(field: Field, span: Span, family: Family, links: &Links) -> String {
    let number = span.0 as u32;
    let names = |names: &[(u32, &str)]| {
        let mut names = names.to_vec();
        names.sort_unstable();
        bit_names(number, &names).to_lowercase().replace('_', "-")
    };
    match field {
        Field::Source | Field::Destination | Field::OriginalSource | Field::OriginalDestination => {
            match prefix(span, family) {
                Some(net) if span.0 == span.1 => net.addr().to_string(),
                Some(net) => net.to_string(),
                None => address_range(span, family),
            }
        }
        Field::SourcePort | Field::Port | Field::Multiport | Field::OriginalPort => range(span, "-"),
        Field::SourceType | Field::DestinationType => route_type(span).to_lowercase(),
        Field::Protocol => protocol_name(span),
        Field::TcpFlags => names(&TCP_FLAGS),
        Field::InLink | Field::OutLink => format!("\"{}\"", link_name(span, "*")),
        Field::InLinkIndex | Field::OutLinkIndex => format!("\"{}\"", links.name(number)),
        Field::Mark | Field::ConnectionMark => format!("{number:#010x}"),
        Field::State | Field::ConntrackState | Field::StateAlias => names(&STATES),
        Field::Status => names(&STATUSES),
        Field::Bridged => number.to_string(),
        Field::Direction => if number == 0 { "original" } else { "reply" }.into(),
    }
}

fn verdict(action: &Action) -> Option<String> {
    Some(match action {
        Action::Continue => return None,
        Action::Jump(chain) => format!("jump {chain}"),
        Action::Goto(chain) => format!("goto {chain}"),
        Action::Return => "return".into(),
        Action::Accept => "accept".into(),
        Action::Drop => "drop".into(),
        Action::Reject(words) => (*words).into(),
        Action::Translate { address: Some(address), port: Some(port) } => {
            format!("dnat to {}", SocketAddr::new(*address, *port))
        }
        Action::Translate { address: Some(address), port: None } => format!("dnat to {address}"),
        Action::Translate { address: None, port } => format!("redirect to :{}", port.unwrap_or(0)),
        Action::TranslateSource(Some(address)) => format!("snat to {address}"),
        Action::TranslateSource(None) => "masquerade".into(),
        Action::Opaque(what) => what.clone(),
    })
}
