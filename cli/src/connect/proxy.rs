//! Chooses a proxy as kubectl does, where the client library chooses otherwise.

use std::net::IpAddr;

use anyhow::{Context, Result};
use http::Uri;
use kube::{Config, config::Kubeconfig};

/// `NO_PROXY` as the library needs it. kubectl skips an entry that is empty or malformed, and takes `*` anywhere.
pub fn tidy_exceptions(list: &str) -> String {
    let is_valid = |entry: &&str| {
        let address = entry.split_once('/').filter(|(_, bits)| bits.parse::<u8>().is_ok()).map_or(*entry, |it| it.0);
        address.parse::<IpAddr>().is_ok() || entry.parse::<Uri>().is_ok_and(|uri| uri.host().is_some())
    };
    let entries = list.split(',').map(str::trim);
    if entries.clone().any(|entry| entry == "*") {
        return "*".to_owned();
    }
    entries.filter(is_valid).collect::<Vec<_>>().join(",")
}

/// The `proxy-url` of the context's cluster.
pub(super) fn of_cluster(kubeconfig: &Kubeconfig, context: Option<&str>) -> Option<String> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let context = kubeconfig.contexts.iter().find(|it| it.name == name)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|it| it.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.clone().filter(|url| !url.is_empty())
}

/// The cluster's own proxy always applies. `HTTPS_PROXY` applies only to HTTPS, and never to this machine.
pub(super) fn choose(of_cluster: Option<String>, config: &Config) -> Result<Option<Uri>> {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let of_environment =
        config.proxy_url.as_ref().filter(|_| !is_local && config.cluster_url.scheme_str() == Some("https"));
    let url = of_cluster.or(of_environment.map(Uri::to_string));
    let url = url.map(|url| if url.contains("://") { url } else { format!("http://{url}") });
    url.map(|url| url.parse()).transpose().context("the proxy's address is not a URL")
}
