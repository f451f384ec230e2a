//! Reads where kube-proxy sends the traffic of NodePorts and external addresses, in any of its modes.
//!
//! It takes a dump of every endpoint's chain, so it is no part of a routine scan.

mod chains;
mod summary;

use std::io;

use jiff::Timestamp;
use portdrift_model::{Datapath, Family, Frontend, Proxy, ProxyMode, ProxyRequest};

use self::chains::{Route, Routes};
use crate::{
    bytes::FAMILIES,
    host::Host,
    ipvs,
    links::Links,
    nat::{dialect::Table, legacy, nftables, rule::Chains},
    netlink,
    source::{Access, SourceError, SourceResult},
};

/// Where kube-proxy may have its rules: the back end, and the tables that translate and that refuse.
const PLACES: [(Datapath, &str, &str); 3] = [
    (Datapath::IptablesNft, "nat", "filter"),
    (Datapath::IptablesLegacy, "nat", "filter"),
    (Datapath::Nftables, "kube-proxy", "kube-proxy"),
];

pub fn read(host: &mut Host, request: &ProxyRequest, now: Timestamp) -> Proxy {
    let mut proxy = Proxy { read_at: now, ..Proxy::default() };
    match read_routes(host, &mut proxy) {
        Ok(routes) => summary::fill_in(&mut proxy, routes, request),
        Err(SourceError::Failed(reason) | SourceError::Absent(reason)) => proxy.unread = Some(reason),
    }
    proxy
}

/// Notes the mode and the families in `proxy`.
fn read_routes(host: &mut Host, proxy: &mut Proxy) -> SourceResult<Routes> {
    let failed = |error| SourceError::failed("kube-proxy's rules", &error, Access::NetAdmin);
    let has_nftables = !host.would_load("nf_tables") && nftables::dumps::generation().map_err(failed)?.is_some();
    let places = PLACES.into_iter().filter(|(datapath, ..)| has_nftables || *datapath == Datapath::IptablesLegacy);
    let (mut routes, mut found) = (Routes::new(), None);
    for (datapath, nat, filter) in places {
        for family in FAMILIES {
            let Some((mode, own)) = visit(datapath, family, nat, chains::read).map_err(failed)? else { continue };
            if let Some((other, _)) = found.replace((datapath, mode)).filter(|it| *it != (datapath, mode)) {
                return Err(SourceError::Failed(format!(
                    "kube-proxy has rules in both {other} and {datapath}, so it is not known which are in use: \
                     remove the old ones with `kube-proxy --cleanup`, or reboot the node"
                )));
            }
            if mode != ProxyMode::Ipvs {
                routes.extend(visit(datapath, family, filter, chains::read_refused).map_err(failed)?);
            }
            routes.extend(own);
            proxy.families.push(family);
        }
    }
    proxy.mode = found.map(|(_, mode)| mode);
    if proxy.mode == Some(ProxyMode::Ipvs) {
        routes = of_virtual_servers(ipvs::read(&Links::read()?, &[]).map_err(failed)?);
    }
    Ok(routes)
}

/// A table that does not exist gives the default.
fn visit<T: Default>(
    datapath: Datapath,
    family: Family,
    name: &str,
    read: fn(&Table, &mut dyn Chains) -> io::Result<T>,
) -> io::Result<T> {
    let table = Table { datapath, family, name: name.into() };
    match datapath {
        Datapath::IptablesLegacy => netlink::consistently(|| legacy::visit(&table, read)),
        _ => nftables::visit(&table, read),
    }
}

/// A NodePort has a virtual server on each address of the node, and they are all alike.
fn of_virtual_servers(servers: ipvs::Servers) -> Routes {
    let mut routes = Routes::new();
    for (frontend, server) in servers {
        let as_node_port =
            server.is_node_port.then(|| Frontend::node_port(frontend.port, Family::of(frontend.address)));
        for frontend in as_node_port.into_iter().chain(server.is_external.then_some(frontend)) {
            routes.entry(frontend).or_insert_with(|| Route { service: None, endpoints: server.endpoints.clone() });
        }
    }
    routes
}
