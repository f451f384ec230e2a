//! One step of a firewall's fix: its commands, and the guards that see that its place is still the same.

use std::net::IpAddr;

use portdrift_model::{
    Datapath, Port,
    fix::{FixAction, FixStep, Selector},
};

use crate::remedy::shell::{Guard, command};

const CHANGED: &str = "the firewall has changed. Run portdrift again";

/// `None` for a step that this release does not know, or whose names a tool could read as more than names.
pub(super) fn commands(step: &FixStep, address: IpAddr, port: Port) -> Option<Vec<String>> {
    if ![&step.family, &step.table, &step.chain].into_iter().all(|name| is_plain(name)) {
        return None;
    }
    let (protocol, number) = (port.protocol.to_string().to_lowercase(), port.number);
    match (step.action, step.datapath) {
        (FixAction::Ufw, _) => Some(vec![format!("ufw allow proto {protocol} to {address} port {number}")]),
        (FixAction::Firewalld, _) => {
            let add = format!("--zone={} --add-port={number}/{protocol}", zone(&step.chain)?);
            Some(vec![format!("firewall-cmd {add}"), format!("firewall-cmd --permanent {add}")])
        }
        (_, Datapath::Nftables) => Some(vec![nft(step, address, &protocol, number)?]),
        (_, Datapath::IptablesNft | Datapath::IptablesLegacy) => {
            Some(vec![iptables(step, address, &protocol, number)?])
        }
        (_, Datapath::Cilium | Datapath::Ipvs) => None,
    }
}

/// nft joins its arguments and parses them again, so the shell's quotes do not protect a name.
pub(crate) fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "_-./".contains(it))
}

fn zone(chain: &str) -> Option<&str> {
    Some(chain.trim_start_matches("filter_").strip_prefix("IN_")?.trim_end_matches("_to_HOST"))
}

pub(crate) fn iptables_program(datapath: Datapath, family: &str, table: &str) -> String {
    let program = if family == "ip6" { "ip6tables" } else { "iptables" };
    let back_end = if datapath == Datapath::IptablesLegacy { "legacy -w" } else { "nft" };
    format!("{program}-{back_end} -t {table}")
}

fn program_of(step: &FixStep) -> String {
    iptables_program(step.datapath, &step.family, &step.table)
}

fn iptables(step: &FixStep, address: IpAddr, protocol: &str, port: u16) -> Option<String> {
    let (program, chain) = (program_of(step), &step.chain);
    let target = match step.action {
        FixAction::Delete => return Some(format!("{program} -D {chain} {}", step.rule.as_ref()?.number)),
        FixAction::Accept => "ACCEPT",
        FixAction::Return => "RETURN",
        _ => return None,
    };
    let place = match &step.rule {
        Some(rule) => format!("-I {chain} {}", rule.number),
        None => format!("-A {chain}"),
    };
    let connection = format!("-m conntrack --ctorigdst {address} --ctorigdstport {port}");
    let test = match step.selector {
        Selector::Connection => connection,
        Selector::ConnectionRequests => format!("{connection} --ctdir ORIGINAL"),
        Selector::ConnectionReplies => format!("{connection} --ctdir REPLY"),
        Selector::Destination => format!("-d {address} --dport {port}"),
        Selector::Source => format!("-s {address} --sport {port}"),
        Selector::Unknown => return None,
    };
    Some(format!("{program} {place} -p {protocol} {test} -j {target}"))
}

fn nft(step: &FixStep, address: IpAddr, protocol: &str, port: u16) -> Option<String> {
    // Without the table's handle, a rule's handle may be that of another rule by now.
    step.table_handle?;
    let chain = format!("{} {} {}", step.family, step.table, step.chain);
    let verdict = match step.action {
        FixAction::Delete => return Some(format!("nft delete rule {chain} handle {}", step.rule.as_ref()?.number)),
        FixAction::Accept => "accept",
        FixAction::Return => "return",
        _ => return None,
    };
    let place = match &step.rule {
        Some(rule) => format!("insert rule {chain} handle {}", rule.number),
        None => format!("add rule {chain}"),
    };
    let ip = if address.is_ipv4() { "ip" } else { "ip6" };
    let connection = format!("meta l4proto {protocol} ct original {ip} daddr {address} ct original proto-dst {port}");
    let test = match step.selector {
        Selector::Connection => connection,
        Selector::ConnectionRequests => format!("{connection} ct direction original"),
        Selector::ConnectionReplies => format!("{connection} ct direction reply"),
        Selector::Destination => format!("{ip} daddr {address} {protocol} dport {port}"),
        Selector::Source => format!("{ip} saddr {address} {protocol} sport {port}"),
        Selector::Unknown => return None,
    };
    Some(format!("nft {place} {test} {verdict}"))
}

/// For a step that has [`commands`]. ufw and firewalld find the place themselves.
pub(super) fn guards(step: &FixStep) -> Vec<Guard> {
    let FixStep { family, table, chain, .. } = step;
    let guard = |listing: String, pattern: String| Guard::unless_printed(&listing, &pattern, CHANGED);
    match (step.action, step.datapath, &step.rule) {
        (FixAction::Ufw | FixAction::Firewalld, ..) => Vec::new(),
        (_, Datapath::Nftables, rule) => {
            let same_table = format!("^table .* # handle {}$", step.table_handle.unwrap_or_default());
            let same_rule = match rule {
                Some(rule) => format!("{} # handle {}$", rule.pattern, rule.number),
                None => "policy drop;".to_owned(),
            };
            vec![
                guard(command(["nft", "-a", "-t", "list", "table", family, table]), same_table),
                guard(command(["nft", "-a", "list", "chain", family, table, chain]), same_rule),
            ]
        }
        (_, _, Some(rule)) => {
            // A comment can hold any byte, and grep reads lines of text.
            let printable = if rule.pattern.contains(r#"--comment ""#) { " | tr -cd ' -~'" } else { "" };
            let listing = format!("{} -S {chain} {}{printable}", program_of(step), rule.number);
            vec![guard(listing, format!("^-A {chain} {}$", rule.pattern))]
        }
        (_, _, None) => vec![guard(format!("{} -S {chain}", program_of(step)), format!("^-P {chain} DROP"))],
    }
}
