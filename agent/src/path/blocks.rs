//! Turns a walk's verdict into the block that is reported: its text and its owner.

use portdrift_model::{Block, Cause, Datapath, Extent, Family, RuleOwner, RulePlace};

use super::{
    outcomes::{Stop, Verdict, Way},
    packet::{Phase, RuleRef},
};
use crate::{
    ipsets::IpSets,
    links::Links,
    nat::{
        dialect,
        quote::{iptables, nft},
        rule::{Field, Match, Rule},
        ruleset::TableRules,
    },
};

const MAX_TEXT: usize = 400;
/// kube-proxy's chains that are meant to refuse packets.
const KUBE_PROXY_CHAINS: [&str; 6] = [
    "KUBE-EXTERNAL-SERVICES",
    "KUBE-SERVICES",
    "KUBE-FIREWALL",
    "KUBE-PROXY-FIREWALL",
    "KUBE-SOURCE-RANGES-FIREWALL",
    "KUBE-IPVS-FILTER",
];
const POLICY_CHAINS: [&str; 7] =
    ["cali-", "KUBE-ROUTER-", "KUBE-POD-FW-", "KUBE-NWPLCY-", "WEAVE-NPC", "ANTREA-", "AZURE-NPM"];
const POLICY_TABLES: [&str; 3] = ["calico", "kube-network-policies", "kindnet-network-policies"];

pub struct Describer<'a> {
    pub tables: &'a [&'a TableRules],
    pub links: &'a Links,
    pub ipsets: &'a mut IpSets,
}

impl Describer<'_> {
    pub fn block(&mut self, verdict: Verdict) -> Block {
        let Verdict { extent, cause, subject, stop, depends_on, not_judged, way, .. } = verdict;
        let packet = way.packet.innermost();
        let (text, undo) = match &subject {
            // The mark may be the mistake, so a repair of that way is not offered.
            Stop::Route((text, _)) if let Some(mark) = way.packet.routed_by_mark => (
                format!("{text}. A policy rule sends the packet that way because it has the mark {mark:#x}"),
                Vec::new(),
            ),
            Stop::Route(obstacle) => obstacle.clone(),
            Stop::Rule(at) => (self.quote(at), Vec::new()),
        };
        let (cause, rule) = match stop {
            None | Some(Stop::Route(_)) => (cause, None),
            Some(Stop::Rule(at)) => {
                let rules = self.tables[at.table];
                let place = RulePlace {
                    datapath: rules.table.datapath,
                    family: rules.family_name.into(),
                    table: rules.table.name.clone(),
                    chain: at.chain.to_string(),
                    owner: owner(rules, at),
                    after_nat: packet.server != packet.original || packet.translation.is_some(),
                    forwarded: packet.server_link.is_some(),
                    reply: packet.phase == Phase::Reply,
                    tunnel_port: way.packet.carried.as_ref().map(|_| way.packet.original.port()),
                    is_policy: at.rule.is_none(),
                };
                (
                    at.rule
                        .as_deref()
                        .filter(|_| place.owner == RuleOwner::KubeProxy)
                        .and_then(|it| missing_endpoint(&at.chain, it))
                        .unwrap_or(cause),
                    Some(place),
                )
            }
        };
        let undo = if extent == Extent::Everyone { undo } else { Vec::new() };
        Block { extent, cause, text, depends_on: depends_on.map(str::to_owned), not_judged, rule, undo, fix: None }
    }

    /// The rule that translates the packet of `way`, unless that is kube-proxy's or a hostPort's.
    pub fn foreign_translation(&mut self, way: &Way) -> Option<String> {
        let (_, at) = way.packet.innermost().translation.as_ref()?;
        let table = &self.tables[at.table].table;
        (!dialect::is_kube_proxys(table, &at.chain) && !dialect::holds_host_ports(table, &at.chain))
            .then(|| self.quote(at))
    }

    /// The rule that keeps the packet of `way` from being masqueraded, by clearing the mark that asks for it.
    pub fn unmarking_rule(&mut self, way: &Way) -> Option<String> {
        let packet = way.packet.innermost();
        packet.unmarked_by.as_ref().filter(|_| packet.masquerade.is_none()).map(|at| self.quote(at))
    }

    /// Where it stands, and what it says.
    pub fn quote(&mut self, at: &RuleRef) -> String {
        let TableRules { table, family_name, .. } = self.tables[at.table];
        let (name, chain, is_native) = (&table.name, &*at.chain, table.datapath == Datapath::Nftables);
        let program = match table.family {
            _ if is_native => format!("nft {family_name}"),
            Family::IPv4 => table.datapath.to_string(),
            Family::IPv6 => table.datapath.to_string().replace("ip", "ip6"),
        };
        let text = match at.rule.as_deref() {
            None if is_native => "policy drop".into(),
            None => format!("-P {chain} DROP"),
            Some(rule) if is_native => nft::text(rule, table.family, self.links),
            Some(rule) => {
                iptables::arguments(rule, table.family, &mut |index| self.ipsets.get(index).name.clone()).text()
            }
        };
        format!("{program} {name}/{chain}: {text}").chars().take(MAX_TEXT).collect()
    }
}

/// Whether it closes only the ports or addresses that it names.
fn is_narrow(rule: &Rule) -> bool {
    const MOST: u128 = 256;
    rule.matches.iter().any(|test| match test {
        Match::In { field, spans, negated: false } => {
            matches!(
                field,
                Field::Port
                    | Field::Multiport
                    | Field::SourcePort
                    | Field::OriginalPort
                    | Field::Destination
                    | Field::Source
            ) && spans.iter().all(|(first, last)| last.saturating_sub(first) < MOST)
        }
        _ => false,
    })
}

pub fn is_policy_chain(chain: &str) -> bool {
    POLICY_CHAINS.iter().any(|prefix| chain.starts_with(prefix))
}

pub fn owner(rules: &TableRules, at: &RuleRef) -> RuleOwner {
    let (table, chain) = (rules.table.name.as_str(), &*at.chain);
    // A firewall's own policy stands in the built-in chains.
    let has_set_policy =
        |names: &[&str]| at.rule.is_none() && names.iter().any(|name| rules.chains.contains_key(*name));
    let is_firewalld = ["FORWARD_ZONES", "INPUT_ZONES", "FORWARD_POLICIES", "INPUT_POLICIES"];
    // kube-proxy's own base chains accept by default, and only jump to the chains that may refuse.
    let is_base = rules.bases.iter().any(|base| base.name == chain);
    match chain {
        _ if (table == "kube-proxy" && !is_base) || KUBE_PROXY_CHAINS.contains(&chain) => RuleOwner::KubeProxy,
        _ if POLICY_TABLES.contains(&table) || is_policy_chain(chain) => RuleOwner::NetworkPolicy,
        _ if table == "firewalld" => RuleOwner::Firewalld,
        _ if is_firewalld.iter().any(|it| rules.chains.contains_key(*it))
            && !at.rule.as_deref().is_some_and(is_narrow) =>
        {
            RuleOwner::Firewalld
        }
        _ if chain.starts_with("ufw") || has_set_policy(&["ufw-before-input", "ufw6-before-input"]) => RuleOwner::Ufw,
        "FORWARD" if has_set_policy(&["DOCKER-USER"]) => RuleOwner::Docker,
        "DOCKER-USER" => RuleOwner::Administrator,
        _ if chain.starts_with("DOCKER") || table == "docker-bridges" => RuleOwner::Docker,
        _ => RuleOwner::Administrator,
    }
}

/// What kube-proxy's refusal says of its Service.
pub fn missing_endpoint(chain: &str, rule: &Rule) -> Option<Cause> {
    let comment = rule.comment().unwrap_or_default();
    if comment.ends_with(" has no endpoints") || chain == "reject-chain" || rule.target_chain() == Some("reject-chain")
    {
        Some(Cause::NoEndpoint)
    } else {
        let is_in_map = rule.map.as_deref().is_some_and(|map| map.starts_with("no-endpoint-"));
        (is_in_map || comment.ends_with(" has no local endpoints")).then_some(Cause::NoLocalEndpoint)
    }
}
