//! The arguments that make `iptables` or `nft` delete a hostPort's rule.

use std::net::IpAddr;

use portdrift_model::{Datapath, Family, Port};

use super::{
    dialect::Table,
    rule::{Action, Field, Match, Rule, Step},
};

/// Deletes the rule of `step`, which maps `port` on `destination`.
pub fn arguments(table: &Table, step: &Step, port: Port, destination: IpAddr) -> Vec<String> {
    let protocol = port.protocol.to_string().to_lowercase();
    if table.datapath == Datapath::Nftables {
        return nft(table, step, &protocol, port.number, destination).unwrap_or_default();
    }
    match (jump_arguments(&step.rule, &protocol), step.rule.target_chain()) {
        (Some(rule), _) => [words(&["-t", "nat", "-D", &step.chain]), rule].concat(),
        // A rule is deleted only by its exact text. Emptying the sandbox's own chain has the same effect.
        (None, Some(own_chain)) => words(&["-t", "nat", "-F", own_chain]),
        (None, None) => Vec::new(),
    }
}

/// nft deletes a rule only by its handle, which, unlike a position, no other rule of the table ever gets.
fn nft(table: &Table, step: &Step, protocol: &str, port: u16, destination: IpAddr) -> Option<Vec<String>> {
    let family = if table.family == Family::IPv4 { "ip" } else { "ip6" };
    let Some(map) = &step.rule.map else {
        let handle = step.rule.handle?.to_string();
        return Some(words(&["delete", "rule", family, &table.name, &step.chain, "handle", &handle]));
    };
    let key = match step.rule.exact_values(Field::Destination).next() {
        Some(_) => format!("{{ {destination} . {protocol} . {port} }}"),
        None => format!("{{ {protocol} . {port} }}"),
    };
    Some(words(&["delete", "element", family, &table.name, map, &key]))
}

/// The text of a jump that tests only protocol and ports.
fn jump_arguments(rule: &Rule, protocol: &str) -> Option<Vec<String>> {
    let Action::Jump(target) = &rule.action else { return None };
    let mut arguments = words(&["-p", protocol]);
    for test in &rule.matches {
        match test {
            Match::Comment(comment) => arguments.extend(words(&["-m", "comment", "--comment", comment])),
            Match::In { field, spans, negated: false } if spans.iter().all(|(first, last)| first == last) => {
                let ports = spans.iter().map(|(port, _)| port.to_string()).collect::<Vec<_>>().join(",");
                match field {
                    Field::Protocol => {}
                    Field::Port => arguments.extend(words(&["-m", protocol, "--dport", &ports])),
                    Field::Multiport => arguments.extend(words(&["-m", "multiport", "--dports", &ports])),
                    _ => return None,
                }
            }
            _ => return None,
        }
    }
    rule.exact_values(Field::Protocol).next()?;
    Some([arguments, words(&["-j", target])].concat())
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}
