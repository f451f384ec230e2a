//! Learns the API servers' own addresses, for the time when the node's rules no longer translate their ClusterIP.

use std::{
    convert::Infallible,
    fs, io,
    net::{IpAddr, SocketAddr},
    path::Path,
    time::Duration,
};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use tokio::time::{sleep, timeout};
use tower::BoxError;

use crate::{Backoff, Connection};

const REFRESH: Duration = Duration::from_secs(600);
const TIME_LIMIT: Duration = Duration::from_secs(15);

/// Whether this pod is told to call the ClusterIP. An address that someone has set in its place is never bypassed.
pub fn uses_cluster_ip() -> bool {
    // The kubelet sets both to the ClusterIP.
    let address = |name| std::env::var(name).ok()?.parse::<IpAddr>().ok();
    let host = address("KUBERNETES_SERVICE_HOST");
    host.is_some() && host == address("KUBERNETES_PORT_443_TCP_ADDR")
}

/// Keeps `connection` supplied with the addresses. `file` keeps them for a process that starts during an outage.
pub async fn follow_endpoints(connection: &Connection, file: Option<&Path>) -> Infallible {
    connection.set_endpoints(file.map(load).unwrap_or_default());
    let mut backoff = Backoff::up_to(REFRESH);
    loop {
        let pause = match refresh(connection, file).await {
            Ok(()) => {
                backoff.reset();
                REFRESH.mul_f64(0.5 + fastrand::f64())
            }
            Err(error) => {
                tracing::warn!(%error, "cannot read or save the API server's addresses, which are used if its ClusterIP fails");
                backoff.pause(Duration::ZERO)
            }
        };
        sleep(pause).await;
    }
}

async fn refresh(connection: &Connection, file: Option<&Path>) -> Result<(), BoxError> {
    let slices = Api::<EndpointSlice>::namespaced(connection.client().clone(), "default");
    let endpoints = addresses(&timeout(TIME_LIMIT, slices.get("kubernetes")).await??);
    // A server takes itself off the list while it restarts.
    if endpoints.is_empty() {
        return Err("the EndpointSlice default/kubernetes lists none".into());
    }
    connection.set_endpoints(endpoints.clone());
    Ok(file.map_or(Ok(()), |file| save(file, &endpoints))?)
}

fn addresses(slice: &EndpointSlice) -> Vec<SocketAddr> {
    let https = slice.ports.iter().flatten().find(|port| port.name.as_deref() == Some("https"));
    let Some(port) = https.and_then(|https| u16::try_from(https.port?).ok()) else { return Vec::new() };
    let addresses = slice.endpoints.iter().flatten().flat_map(|endpoint| &endpoint.addresses);
    addresses.filter_map(|address| Some(SocketAddr::new(address.parse().ok()?, port))).collect()
}

fn save(file: &Path, endpoints: &[SocketAddr]) -> io::Result<()> {
    let lines: String = endpoints.iter().map(|endpoint| format!("{endpoint}\n")).collect();
    let draft = file.with_added_extension("new");
    fs::write(&draft, lines)?;
    fs::rename(&draft, file)
}

/// There is no file at the first start.
fn load(file: &Path) -> Vec<SocketAddr> {
    fs::read_to_string(file).unwrap_or_default().lines().filter_map(|line| line.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_addresses_of_a_slice_outlast_the_process() {
        let slice = serde_json::json!({
            "addressType": "IPv6",
            "endpoints": [{"addresses": ["fd77::1"]}, {"addresses": ["fd77::2"]}],
            "ports": [{"name": "https", "port": 6443, "protocol": "TCP"}],
        });
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("api-servers");
        assert_eq!(load(&file), []);
        save(&file, &addresses(&serde_json::from_value(slice).unwrap())).unwrap();
        assert_eq!(load(&file), ["[fd77::1]:6443", "[fd77::2]:6443"].map(|it| it.parse().unwrap()));
    }
}
