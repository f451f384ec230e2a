//! Follows kube-proxy's chains from each NodePort and external address to the endpoints that outside clients reach.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    io,
    net::SocketAddr,
};

use portdrift_model::{Datapath, Frontend, ProxyMode};

use crate::nat::{
    dialect::{self, Table},
    ports::PortRanges,
    rule::{Action, Chains, Field, Match, Rule, number_address},
};

/// About 16 MiB.
const MAX_ENDPOINTS: usize = 300_000;

/// What a frontend's rule names and leads to.
#[derive(Clone, Default)]
pub struct Route {
    pub service: Option<String>,
    pub endpoints: BTreeSet<SocketAddr>,
}

pub type Routes = BTreeMap<Frontend, Route>;

/// The mode that wrote `table`, which is `nat` or kube-proxy's own, and its routes. `None` if kube-proxy has no rule
/// there that packets come to.
pub fn read(table: &Table, chains: &mut dyn Chains) -> io::Result<Option<(ProxyMode, Routes)>> {
    let is_native = table.datapath == Datapath::Nftables;
    let (base, services) = if is_native { ("nat-prerouting", "services") } else { ("PREROUTING", "KUBE-SERVICES") };
    if chains.read_whole(base, &|rule| rule.target_chain() == Some(services))?.is_empty() {
        return Ok(None);
    }
    let is_of_ipvs = |rule: &Rule| rule.target_chain() == Some("KUBE-NODE-PORT");
    let external = chains.read_whole(services, &|rule| is_of_ipvs(rule) || leads_outsiders_in(table, rule))?;
    if external.iter().any(is_of_ipvs) {
        return Ok(Some((ProxyMode::Ipvs, Routes::new())));
    }
    let enters_service = |rule: &Rule| rule.target_chain().is_some_and(|next| dialect::is_service_chain(table, next));
    let node_ports = if is_native { Vec::new() } else { chains.read_whole("KUBE-NODEPORTS", &enters_service)? };
    let rules = external.iter().map(|rule| (rule, rule.map.as_deref() == Some("service-nodeports")));
    let (mut routes, mut room) = (Routes::new(), MAX_ENDPOINTS);
    for (rule, is_node_port) in rules.chain(node_ports.iter().map(|rule| (rule, true))) {
        let (Some(frontend), Some(next)) = (frontend(table, rule, is_node_port), rule.target_chain()) else { continue };
        // The first rule takes the traffic.
        if let std::collections::btree_map::Entry::Vacant(place) = routes.entry(frontend) {
            let endpoints = endpoints(chains, next)?;
            let too_many = || io::Error::other(format!("they lead to more than {MAX_ENDPOINTS} endpoints"));
            room = room.checked_sub(endpoints.len()).ok_or_else(too_many)?;
            place.insert(Route { service: dialect::service_name(table, rule, next), endpoints });
        }
    }
    Ok(Some((if is_native { ProxyMode::Nftables } else { ProxyMode::Iptables }, routes)))
}

/// The NodePorts that `table`, which is `filter` or kube-proxy's own, refuses for lack of endpoints.
pub fn read_refused(table: &Table, chains: &mut dyn Chains) -> io::Result<Routes> {
    const SUFFIX: &str = " has no endpoints";
    let is_refusal = |rule: &Rule| match &rule.map {
        Some(map) => map == "no-endpoint-nodeports",
        None => {
            rule.comment().is_some_and(|comment| comment.ends_with(SUFFIX))
                && rule.exact_values(Field::Destination).next().is_none()
        }
    };
    let chain =
        if table.datapath == Datapath::Nftables { "nodeport-endpoints-check" } else { "KUBE-EXTERNAL-SERVICES" };
    let route = |rule: &Rule| {
        let service = rule.comment().and_then(dialect::service_in);
        Some((frontend(table, rule, true)?, Route { service, ..Route::default() }))
    };
    Ok(chains.read_whole(chain, &is_refusal)?.iter().filter_map(route).collect())
}

fn leads_outsiders_in(table: &Table, rule: &Rule) -> bool {
    let Some(next) = rule.target_chain().filter(|next| dialect::is_service_chain(table, next)) else { return false };
    // Before Kubernetes 1.24, an external IP led straight to the chain of the cluster IP.
    !["KUBE-SVC-", "KUBE-SVL-", "service-"].iter().any(|prefix| next.starts_with(prefix))
        || rule.comment().is_some_and(|comment| comment.ends_with(" external IP"))
}

fn frontend(table: &Table, rule: &Rule, is_node_port: bool) -> Option<Frontend> {
    let port = PortRanges::passing(&rule.matches).only()?;
    if is_node_port {
        return Some(Frontend::node_port(port, table.family));
    }
    Some(Frontend { port, address: number_address(rule.exact_values(Field::Destination).next()?, table.family) })
}

fn endpoints(chains: &mut dyn Chains, first: &str) -> io::Result<BTreeSet<SocketAddr>> {
    let (mut found, mut waiting, mut seen) = (BTreeSet::new(), vec![first.to_owned()], HashSet::new());
    while let Some(chain) = waiting.pop() {
        let mut odd = None;
        // That chain holds a load balancer's allow-list, and its clients are from outside.
        let is_taken = |rule: &Rule| chain.starts_with("KUBE-FW-") || !is_for_some_clients(rule);
        chains.read(&chain, &mut |rule| match rule.action {
            _ if !is_taken(&rule) => {}
            Action::Translate { address: Some(address), port: Some(port) } => {
                found.insert(SocketAddr::new(address, port));
            }
            Action::Jump(next) | Action::Goto(next) if !is_mark_chain(&next) && seen.insert(next.clone()) => {
                waiting.push(next);
            }
            Action::Opaque(what) => odd = Some(what),
            _ => {}
        })?;
        if let Some(what) = odd {
            return Err(io::Error::other(format!("a rule in {chain} ends in {what}")));
        }
    }
    Ok(found)
}

/// The short cuts for pods and for the node itself, and the rules that keep a client on its endpoint.
fn is_for_some_clients(rule: &Rule) -> bool {
    rule.matches.iter().any(|test| {
        matches!(
            test,
            Match::In { field: Field::Source | Field::SourceType | Field::InLink | Field::InLinkIndex, .. }
                | Match::Fixed(false)
        )
    })
}

fn is_mark_chain(name: &str) -> bool {
    name.starts_with("KUBE-MARK-") || name == "mark-for-masquerade"
}
