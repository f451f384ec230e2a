//! Reads where kube-proxy sends each Service's traffic, in any of its modes.
//!
//! [`dispatch`] lists the frontends of a table, [`walk`] takes one packet through the rules, and [`routes`] sends the
//! packets of each frontend and judges how they end. [`summary`] sums the result up, one frontend at a time.
//!
//! It takes a dump of every endpoint's chain, so it is no part of a routine scan.

mod dispatch;
mod faults;
mod flows;
pub mod node_name;
mod routes;
mod summary;
mod walk;

use std::io;

use jiff::Timestamp;
use portdrift_model::{Datapath, Family, Frontend, Proxy, ProxyFaultEffect, ProxyMode, ProxyRequest, ProxyRules, Scan};

use self::{
    dispatch::{Dispatch, Presence},
    faults::{Cause, Faults},
    flows::UdpRoutes,
    routes::{Addresses, Route},
    summary::Summary,
};
use crate::{
    bytes::FAMILIES,
    host::Host,
    ipvs,
    links::Links,
    nat::{dialect::Table, legacy, nftables, rule::Chains},
    source::{Access, SourceError, SourceResult},
};

/// Where kube-proxy may have its rules: the back end, and the tables that translate and that refuse.
const BACK_ENDS: [(Datapath, &str, &str); 3] = [
    (Datapath::IptablesNft, "nat", "filter"),
    (Datapath::IptablesLegacy, "nat", "filter"),
    (Datapath::Nftables, "kube-proxy", "kube-proxy"),
];

/// What one back end holds.
struct Found {
    presence: Presence,
    rules: ProxyRules,
    udp_routes: UdpRoutes,
}

/// `each_cluster_ip` is told of every cluster IP whose rules are in use.
pub fn read(
    host: &mut Host,
    scan: &Scan,
    request: &ProxyRequest,
    now: Timestamp,
    each_cluster_ip: &mut dyn FnMut(Frontend),
) -> Proxy {
    let proxy = Proxy { read_at: now, node_name: node_name::read(scan), ..Proxy::default() };
    let (addresses, found) = match read_back_ends(host, scan, request, each_cluster_ip) {
        Ok(read) => read,
        Err(SourceError::Failed(reason) | SourceError::Absent(reason)) => {
            return Proxy { unread: Some(reason), ..proxy };
        }
    };
    let udp_routes: Vec<_> = found.iter().map(|it| &it.udp_routes).collect();
    let (stray_flows, flows_unread) = match flows::strays(host, &udp_routes, &addresses) {
        Ok(flows) => (flows, None),
        Err(SourceError::Failed(reason) | SourceError::Absent(reason)) => (Vec::new(), Some(reason)),
    };
    let mut sets = found.into_iter().map(|it| it.rules);
    Proxy { rules: sets.next().unwrap_or_default(), other_rules: sets.collect(), stray_flows, flows_unread, ..proxy }
}

/// The back ends whose rules take packets. With none, the one that has most of what kube-proxy writes.
fn read_back_ends(
    host: &mut Host,
    scan: &Scan,
    request: &ProxyRequest,
    each_cluster_ip: &mut dyn FnMut(Frontend),
) -> SourceResult<(Addresses, Vec<Found>)> {
    let failed = |error| SourceError::failed("kube-proxy's rules", &error, Access::NetAdmin);
    let has_nftables = !host.would_load("nf_tables") && nftables::dumps::generation().map_err(failed)?.is_some();
    let links = Links::read()?;
    let addresses = Addresses::new(&links, scan);
    let mut found = Vec::new();
    for back_end in BACK_ENDS.into_iter().filter(|(it, ..)| has_nftables || *it == Datapath::IptablesLegacy) {
        found.push(read_back_end(back_end, &links, &addresses, request, each_cluster_ip).map_err(failed)?);
    }
    let most = found.iter().map(|it| it.presence).max().unwrap_or_default();
    if most <= Presence::Remains && has_virtual_servers(&links).map_err(failed)? {
        let reason = "kube-proxy has IPVS servers, and none of the iptables rules that go with them: see its log";
        return Err(SourceError::Failed(reason.into()));
    }
    found.retain(|it| it.presence == most && most != Presence::Nothing);
    if most != Presence::InUse {
        found.truncate(1);
    }
    Ok((addresses, found))
}

fn read_back_end(
    (datapath, nat, filter): (Datapath, &str, &str),
    links: &Links,
    addresses: &Addresses,
    request: &ProxyRequest,
    each_cluster_ip: &mut dyn FnMut(Frontend),
) -> io::Result<Found> {
    let (mut summary, mut faults, mut udp_routes) = (Summary::new(request), Faults::default(), UdpRoutes::default());
    let (mut presence, mut families, mut is_ipvs) = (Presence::Nothing, Vec::new(), false);
    let mut dormant = Vec::new();
    let mut add = |route: Route| {
        udp_routes.add(&route);
        summary.add(route);
    };
    for family in FAMILIES {
        let mut refused = visit(datapath, family, filter, dispatch::refused_node_ports)?;
        let of_family = visit(datapath, family, nat, |table, chains| {
            let dispatch = Dispatch::read(table, chains, request)?;
            is_ipvs |= dispatch.is_of_ipvs;
            let is_dormant = datapath != Datapath::IptablesLegacy && nftables::is_dormant(table)?;
            routes::follow(table, &dispatch, chains, addresses, &mut faults, &mut |route| {
                refused.remove(&route.frontend);
                add(Route { reached_at: route.reached_at.filter(|_| !is_dormant), ..route });
            })?;
            if !is_dormant {
                dispatch.cluster_ips().filter(|_| dispatch.presence == Presence::InUse).for_each(&mut *each_cluster_ip);
                return Ok(dispatch.presence);
            }
            dormant.push(family);
            for (frontend, _) in dispatch.frontends() {
                faults.note(table, frontend, ProxyFaultEffect::Untranslated, Cause::Dormant);
            }
            Ok(dispatch.presence.min(Presence::Unused))
        })?;
        if of_family != Presence::Nothing {
            families.push(family);
            refused.into_iter().filter(|_| !is_ipvs).for_each(|(frontend, service)| add(Route::new(frontend, service)));
        }
        presence = presence.max(of_family);
    }
    if is_ipvs {
        ipvs::visit_frontends(links, |frontend, endpoints| {
            add(Route { endpoints: endpoints.clone(), ..Route::new(frontend, None) });
        })?;
    }
    let mode = match datapath {
        _ if is_ipvs => ProxyMode::Ipvs,
        Datapath::Nftables => ProxyMode::Nftables,
        _ => ProxyMode::Iptables,
    };
    let (mode, datapath, faults) = (Some(mode), Some(datapath), faults.into_list());
    Ok(Found {
        presence,
        rules: ProxyRules { mode, datapath, families, dormant, faults, ..summary.finish() },
        udp_routes,
    })
}

fn has_virtual_servers(links: &Links) -> io::Result<bool> {
    let mut has_any = false;
    ipvs::visit_frontends(links, |_, _| has_any = true)?;
    Ok(has_any)
}

/// A table that does not exist has no rules, or gives the default.
fn visit<T: Default>(
    datapath: Datapath,
    family: Family,
    name: &str,
    read: impl FnOnce(&Table, &mut dyn Chains) -> io::Result<T>,
) -> io::Result<T> {
    let table = Table { datapath, family, name: name.into() };
    match datapath {
        Datapath::IptablesLegacy => legacy::visit(&table, |chains| read(&table, chains)),
        _ => nftables::visit(&table, |chains| read(&table, chains)),
    }
}
