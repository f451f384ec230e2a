//! The hostPorts and Services that Cilium implements in BPF, from its agent's `GET /v1/service`.

pub mod array;
#[cfg(test)]
mod tests;

use std::{
    io,
    net::{IpAddr, SocketAddr},
    path::Path,
    time::{Duration, Instant},
};

use http::Request;
use http_body_util::{BodyExt, Empty};
use hyper::{
    body::{Bytes, Incoming},
    client::conn::http1,
};
use portdrift_model::{Datapath, Family, Link, Mapping, Origin, Place, Port, Protocol, Sandbox, SandboxHint};
use serde::Deserialize;

use self::array::Splitter;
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
/// How long a scan waits for the pieces of one answer, in all.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// These two end an answer that never does, and bound what is kept of it.
const MAX_ANSWER: usize = 1 << 30;
const MAX_MAPPINGS: usize = 100_000;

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
    /// A failure is kept too, since it can cost Cilium as much as a success.
    last: Option<SourceResult<Translations>>,
}

impl Cilium {
    pub async fn read(&mut self, host: &Host, links: &[Link], freshness: Freshness) -> SourceResult<Translations> {
        // The link outlives the agent, and so do the BPF programs that serve hostPorts.
        if !links.iter().any(|link| link.name == "cilium_host") {
            return Err(SourceError::Absent("the node has no cilium_host link".into()));
        }
        if let Some(last) = self.last.clone().filter(|_| !self.throttle.is_due(freshness)) {
            return last;
        }
        let started = Instant::now();
        let read = fetch(&host.path(SOCKET), links)
            .await
            .map(|all| Translations { mappings: without_repeats(all), undecoded: Vec::new() })
            .map_err(|error| SourceError::failed(&format!("Cilium's agent at {SOCKET}"), &error, Access::HostFiles));
        self.throttle.record_call(started);
        self.last.insert(read).clone()
    }
}

/// Cilium lists a hostPort with a loopback `hostIP` as a wildcard, and its API omits the flag that tells the two apart.
pub fn narrow_to_loopback(mappings: &mut [Mapping], sandboxes: &[Sandbox]) {
    for mapping in mappings.iter_mut().filter(|it| it.datapath == Datapath::Cilium && it.address.is_unspecified()) {
        let Origin::HostPort(hint) = &mapping.origin else { continue };
        // Cilium knows a static pod by its mirror's UID, which the runtime does not have.
        let is_owner = |sandbox: &&Sandbox| {
            hint.pod.as_ref().and_then(|pod| pod.split_once('/')) == Some((&*sandbox.namespace, &*sandbox.name))
                && (sandbox.is_static || hint.pod_uid.as_ref().is_none_or(|uid| **uid == *sandbox.uid))
        };
        let asked = sandboxes.iter().filter(is_owner).flat_map(|sandbox| &sandbox.ports);
        let addresses: Vec<_> = asked
            .filter(|asked| asked.port == mapping.port)
            .map(|asked| asked.address.unwrap_or(mapping.address))
            .filter(|&address| Family::of(address) == mapping.family())
            .collect();
        if !addresses.contains(&mapping.address)
            && let Some(loopback) = addresses.into_iter().find(IpAddr::is_loopback)
        {
            (mapping.address, mapping.prerouting) = (loopback, None);
        }
    }
}

/// Most of the table is ClusterIPs and their backends, which are dropped as they arrive.
async fn fetch(socket: &Path, links: &[Link]) -> io::Result<Vec<Mapping>> {
    let is_local =
        |address: IpAddr| address.is_unspecified() || links.iter().any(|link| link.addresses.contains(&address));
    let mut body = unix_http::in_time(request_services(socket)).await?;
    let (mut splitter, mut all, mut length, mut waited) = (Splitter::default(), Vec::new(), 0, Duration::ZERO);
    loop {
        let asked = Instant::now();
        let frame = unix_http::in_time(async { body.frame().await.transpose().map_err(io::Error::other) }).await?;
        waited += asked.elapsed();
        let Some(frame) = frame else { return splitter.finish().map(|()| all) };
        let piece = frame.into_data().unwrap_or_default();
        length += piece.len();
        splitter.feed(&piece, |object| {
            all.extend(decode_service(object, is_local)?);
            Ok(())
        })?;
        if waited > MAX_WAIT {
            return Err(io::Error::other(format!("its answer takes longer than {} s", MAX_WAIT.as_secs())));
        }
        if length > MAX_ANSWER || all.len() > MAX_MAPPINGS {
            return Err(io::Error::other("its service table is too large"));
        }
    }
}

async fn request_services(socket: &Path) -> io::Result<Incoming> {
    let (mut sender, connection) =
        http1::handshake(unix_http::connect(socket).await?).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let request = Request::get("/v1/service").header("host", "localhost").body(Empty::<Bytes>::new());
    let response = sender.send_request(request.map_err(io::Error::other)?).await.map_err(io::Error::other)?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("it answered {}", response.status())));
    }
    Ok(response.into_body())
}

pub fn without_repeats(mut all: Vec<Mapping>) -> Vec<Mapping> {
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

pub fn decode_service(object: &[u8], is_local: impl Fn(IpAddr) -> bool) -> io::Result<Vec<Mapping>> {
    let spec = serde_json::from_slice::<Service>(object)?.spec;
    Ok(spec.and_then(|spec| translate(&spec, is_local)).unwrap_or_default())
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
        skips_loopback: address.is_unspecified() && !matches!(origin, Origin::HostPort(_)),
        location: "cilium-dbg service list".into(),
        removal: Vec::new(),
    };
    // Releases that do not distinguish protocols take both.
    let protocols = frontend.protocol.parse().map_or(vec![Protocol::Tcp, Protocol::Udp], |protocol| vec![protocol]);
    Some(protocols.into_iter().map(mapping).collect())
}
