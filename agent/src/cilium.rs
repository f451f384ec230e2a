//! The hostPorts and Services that Cilium implements in BPF, from its agent's `GET /v1/service`.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    path::Path,
    time::Instant,
};

use http::Request;
use http_body_util::Empty;
use hyper::{body::Bytes, client::conn::http1};
use portdrift_model::{Datapath, Link, Mapping, Origin, Place, Port, Protocol, SandboxHint};
use serde::Deserialize;

use crate::{
    host::Host,
    nat::Translations,
    source::{Access, SourceError, SourceResult},
    throttle::{Freshness, Throttle},
    unix_http,
};

const SOCKET: &str = "/var/run/cilium/cilium.sock";
/// BPF programs see a packet before any netfilter chain.
const PRIORITY: i32 = -1000;

#[derive(Deserialize)]
struct Service {
    spec: Option<Spec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Spec {
    frontend_address: Address,
    backend_addresses: Option<Vec<Address>>,
    flags: Option<Flags>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    ip: String,
    port: u16,
    protocol: String,
    scope: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Flags {
    r#type: String,
    name: String,
    namespace: String,
}

/// Reads Cilium's service table, which grows with the cluster's Services.
#[derive(Default)]
pub struct Cilium {
    throttle: Throttle,
    last: Option<Translations>,
}

impl Cilium {
    pub async fn read(&mut self, host: &Host, links: &[Link], freshness: Freshness) -> SourceResult<Translations> {
        // The link outlives the agent, and so do the BPF programs that serve hostPorts.
        if !links.iter().any(|link| link.name == "cilium_host") {
            return Err(SourceError::Absent("the node has no cilium_host link".into()));
        }
        if let Some(last) = self.last.clone().filter(|_| !self.throttle.is_due(freshness)) {
            return Ok(last);
        }
        self.last = None;
        let started = Instant::now();
        let services = unix_http::in_time(fetch(&host.path(SOCKET)))
            .await
            .map_err(|error| SourceError::failed(&format!("Cilium's agent at {SOCKET}"), &error, Access::HostFiles))?;
        self.throttle.record_read(started);
        Ok(self.last.insert(Translations { mappings: mappings(services, links), undecoded: Vec::new() }).clone())
    }
}

async fn fetch(socket: &Path) -> io::Result<Vec<Service>> {
    let (mut sender, connection) =
        http1::handshake(unix_http::connect(socket).await?).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let request = Request::get("/v1/service").header("host", "localhost").body(Empty::<Bytes>::new());
    let response = sender.send_request(request.map_err(io::Error::other)?).await.map_err(io::Error::other)?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("it answered {}", response.status())));
    }
    let (body, _) = unix_http::collect(response.into_body()).await?;
    Ok(serde_json::from_slice::<Option<_>>(&body)?.unwrap_or_default())
}

fn mappings(services: Vec<Service>, links: &[Link]) -> Vec<Mapping> {
    let is_local =
        |address: IpAddr| address.is_unspecified() || links.iter().any(|link| link.addresses.contains(&address));
    let specs = services.into_iter().filter_map(|service| service.spec);
    let mut all: Vec<_> = specs.filter_map(|spec| translate(&spec, is_local)).flatten().collect();
    all.sort();
    // Cilium repeats a wildcard frontend for each address of the node.
    let same_port = all.chunk_by(|a, b| a.port == b.port);
    let repeats = |one: &Mapping, wildcard: &Mapping| {
        wildcard.address != one.address
            && wildcard.covers(one.address)
            && (&wildcard.origin, wildcard.target) == (&one.origin, one.target)
    };
    same_port
        .flat_map(|group| group.iter().filter(|one| !group.iter().any(|other| repeats(one, other))))
        .cloned()
        .collect()
}

fn translate(spec: &Spec, is_local: impl Fn(IpAddr) -> bool) -> Option<Vec<Mapping>> {
    let (frontend, flags) = (&spec.frontend_address, spec.flags.as_ref()?);
    let address: IpAddr = frontend.ip.parse().ok().filter(|_| frontend.scope != "internal")?;
    let qualified =
        |name: &str| if flags.namespace.is_empty() { name.to_owned() } else { format!("{}/{name}", flags.namespace) };
    let service = Some(qualified(&flags.name)).filter(|_| !flags.name.is_empty());
    let (origin, target) = match flags.r#type.as_str() {
        "HostPort" => {
            // `POD:host-port:PORT:UID`, or in older releases `POD/host-port/PORT`.
            let parts: Vec<_> = flags.name.split([':', '/']).collect();
            let pod = parts.first().filter(|pod| !pod.is_empty()).map(|pod| qualified(pod));
            let hint = SandboxHint { pod, pod_uid: parts.get(3).map(|&uid| uid.to_owned()), ..SandboxHint::default() };
            let backend = spec.backend_addresses.iter().flatten().next();
            (Origin::HostPort(hint), backend.and_then(|to| Some(SocketAddr::new(to.ip.parse().ok()?, to.port))))
        }
        "NodePort" if is_local(address) => (Origin::NodePort { service }, None),
        "ExternalIPs" | "LoadBalancer" if is_local(address) => (Origin::ExternalIp { service }, None),
        _ => return None,
    };
    // An entry for the very address is found before a wildcard.
    let place = |address: IpAddr| Some(Place { priority: PRIORITY, chain: 0, rank: address.is_unspecified().into() });
    let mapping = |protocol| Mapping {
        port: Port { number: frontend.port, protocol },
        address,
        target,
        datapath: Datapath::Cilium,
        origin: origin.clone(),
        prerouting: place(address),
        output: place(address),
        skips_loopback: address.is_unspecified(),
        location: "cilium-dbg service list".into(),
        removal: Vec::new(),
    };
    // Releases that do not distinguish protocols take both.
    let protocols = frontend.protocol.parse().map_or(vec![Protocol::Tcp, Protocol::Udp], |protocol| vec![protocol]);
    Some(protocols.into_iter().map(mapping).collect())
}
