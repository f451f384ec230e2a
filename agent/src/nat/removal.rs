//! The arguments that make `iptables` or `nft` delete a hostPort's rule.

use std::net::IpAddr;

use portdrift_model::{Datapath, Family, Port};

use super::{
    dialect::Table,
    quote::iptables,
    rule::{Action, Field, Match, Rule, Step},
};

/// Deletes the rule of `step`, which maps `port` on `destination`.
pub fn arguments(table: &Table, step: &Step, port: Port, destination: IpAddr) -> Vec<String> {
    if table.datapath == Datapath::Nftables {
        return nft(table, step, port, destination).unwrap_or_default();
    }
    match step.rule.target_chain() {
        Some(_) if is_plain_jump(&step.rule) => {
            let rule = iptables::arguments(&step.rule, table.family, &mut |_| String::new());
            [words(&["-t", "nat", "-D", &step.chain]), rule.words].concat()
        }
        // A rule is deleted only by its exact text. Emptying the sandbox's own chain has the same effect.
        Some(own_chain) => words(&["-t", "nat", "-F", own_chain]),
        None => Vec::new(),
    }
}

/// nft deletes a rule only by its handle, which, unlike a position, no other rule of the table ever gets.
fn nft(table: &Table, step: &Step, port: Port, destination: IpAddr) -> Option<Vec<String>> {
    let family = if table.family == Family::IPv4 { "ip" } else { "ip6" };
    let Some(map) = &step.rule.map else {
        let handle = step.rule.handle?.to_string();
        return Some(words(&["delete", "rule", family, &table.name, &step.chain, "handle", &handle]));
    };
    let (protocol, port) = (port.protocol.to_string().to_lowercase(), port.number);
    let key = match step.rule.exact_values(Field::Destination).next() {
        Some(_) => format!("{{ {destination} . {protocol} . {port} }}"),
        None => format!("{{ {protocol} . {port} }}"),
    };
    Some(words(&["delete", "element", family, &table.name, map, &key]))
}

/// A jump that tests only protocol and ports, which are sure to be printed as iptables has them.
fn is_plain_jump(rule: &Rule) -> bool {
    let is_plain = |test: &Match| match test {
        Match::In { field: Field::Protocol | Field::Port | Field::Multiport, spans, negated: false } => {
            spans.iter().all(|(first, last)| first == last)
        }
        other => matches!(other, Match::Comment(_)),
    };
    let has_protocol = rule.exact_values(Field::Protocol).next().is_some();
    matches!(rule.action, Action::Jump(_)) && has_protocol && rule.matches.iter().all(is_plain)
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}
