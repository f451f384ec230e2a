//! Collects what goes wrong in kube-proxy's rules: each cause once, with the frontends that it hurts.

use std::collections::BTreeMap;

use portdrift_model::{Datapath, Family, Frontend, ProxyFault, ProxyFaultEffect};

use crate::nat::{
    dialect::{self, Table},
    quote::iptables,
    rule::Rule,
};

const MOST_FAULTS: usize = 12;
const MOST_FRONTENDS: usize = 32;

/// Why a packet is not translated, or not masqueraded.
pub enum Cause<'a> {
    /// The table is switched off.
    Dormant,
    NoJump {
        from: &'a str,
        to: &'a str,
    },
    /// This rule of this chain lets it leave the table first.
    Accepted(&'a str, &'a Rule),
    /// This rule of another program, in this chain, translates it first.
    Diverted(&'a str, &'a Rule),
    NotDispatched,
    NoEndpointForClient,
    NotMarked,
    /// It is sent to be marked, and comes back without a mark.
    NoMark,
    NoMasquerade,
}

#[derive(Default)]
pub struct Faults(BTreeMap<(ProxyFaultEffect, String), ProxyFault>);

impl Faults {
    pub fn note(&mut self, table: &Table, frontend: Frontend, effect: ProxyFaultEffect, cause: Cause) {
        let is_foreign = matches!(cause, Cause::Accepted(chain, _) | Cause::Diverted(chain, _) if !dialect::is_rewritten_by_kube_proxy(table, chain));
        let detail = format!("{}: {}", name_table(table), cause.describe(table));
        self.add(ProxyFault { effect, detail, is_foreign, count: 1, frontends: vec![frontend] });
    }

    pub fn extend(&mut self, other: Self) {
        other.0.into_values().for_each(|fault| self.add(fault));
    }

    fn add(&mut self, fault: ProxyFault) {
        let key = (fault.effect, fault.detail.clone());
        let Some(known) = self.0.get_mut(&key) else {
            self.0.insert(key, fault);
            if self.0.len() > MOST_FAULTS {
                self.0.pop_last();
            }
            return;
        };
        // Several pods can show one fault of one frontend.
        if known.frontends.last() != fault.frontends.last() {
            known.count += fault.count;
            known.frontends.extend(fault.frontends);
            // The last place keeps the latest frontend, for the test above.
            known.frontends.drain(MOST_FRONTENDS.min(known.frontends.len()) - 1..known.frontends.len() - 1);
        }
    }

    /// The worst first.
    pub fn into_list(self) -> Vec<ProxyFault> {
        self.0.into_values().collect()
    }
}

impl Cause<'_> {
    fn describe(&self, table: &Table) -> String {
        let names = dialect::proxy_chains(table);
        let quote = |rule| match table.datapath {
            Datapath::Nftables => String::new(),
            _ => format!(": {}", iptables::arguments(rule, table.family, &mut |_| String::new()).text()),
        };
        match self {
            Self::Dormant => "the table is dormant, which means that no packet enters it".to_owned(),
            Self::NoJump { from, to } => format!("no rule in {from} sends these packets to {to}"),
            Self::Accepted(chain, rule) => format!("a rule in {chain} accepts these packets first{}", quote(rule)),
            Self::Diverted(chain, rule) => format!("a rule in {chain} takes these packets first{}", quote(rule)),
            Self::NotDispatched => {
                format!("no rule in {} leads these packets to their Service's rules", names.services)
            }
            Self::NoEndpointForClient => "the Service's rules have endpoints only for other clients".to_owned(),
            Self::NotMarked => "no rule of the Service marks these packets for masquerading".to_owned(),
            Self::NoMark => format!("{} does not mark packets", names.mark_for_masquerade),
            Self::NoMasquerade => format!("{} does not masquerade the marked packets", names.masquerade),
        }
    }
}

/// Such as `ip6tables-nft nat`.
fn name_table(table: &Table) -> String {
    let program = table.datapath.program(table.family);
    match (table.datapath, table.family) {
        (Datapath::Nftables, Family::IPv4) => format!("{program} ip {}", table.name),
        (Datapath::Nftables, Family::IPv6) => format!("{program} ip6 {}", table.name),
        _ => format!("{program} {}", table.name),
    }
}
