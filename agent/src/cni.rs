//! The CNI network that pods join: as containerd has loaded it, or else as its file says.

use std::{fs, io, path::PathBuf};

use portdrift_model::CniNetwork;
use serde::Deserialize;

use crate::{
    host::Host,
    ipam::HostLocal,
    source::{Access, SourceError, SourceResult},
};

/// A distribution's own directory comes before the common one, which it ignores.
const USUAL_DIRECTORIES: [&str; 4] = [
    "/var/lib/rancher/k3s/agent/etc/cni/net.d",
    "/var/snap/microk8s/current/args/cni-network",
    "/etc/kubernetes/cni/net.d",
    "/etc/cni/net.d",
];

/// What the CNI configuration says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cni {
    pub network: CniNetwork,
    /// `None` if another IPAM plugin gives out the addresses.
    pub host_local: Option<HostLocal>,
}

/// A list of plugins, or a single one.
#[derive(Deserialize)]
struct Configuration {
    name: String,
    plugins: Option<Vec<Plugin>>,
    #[serde(flatten)]
    only: Plugin,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plugin {
    r#type: String,
    capabilities: Option<Capabilities>,
    ipam: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Capabilities {
    port_mappings: bool,
}

/// `loaded` is the `cniconfig` entry of containerd's verbose status.
pub fn read(host: &Host, loaded: Option<&str>) -> SourceResult<Cni> {
    match loaded.and_then(from_containerd) {
        Some(network) => Ok(network),
        None => from_files(host)
            .map_err(|error| SourceError::failed("the CNI configuration", &error, Access::HostFiles))?
            .ok_or_else(|| SourceError::Absent("no CNI configuration found in the usual directories".into())),
    }
}

pub fn from_containerd(loaded: &str) -> Option<Cni> {
    let loaded: serde_json::Value = serde_json::from_str(loaded).ok()?;
    let network = loaded["Networks"].as_array()?.iter().find(|network| network["IFName"] != "lo")?;
    parse(network["Config"]["Source"].as_str()?.as_bytes()).ok()
}

/// Runtimes take the first file by name. Podman and nerdctl keep networks of their own beside it.
fn from_files(host: &Host) -> io::Result<Option<Cni>> {
    for directory in USUAL_DIRECTORIES {
        let entries = match fs::read_dir(host.path(directory)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries?,
        };
        let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let first = names
            .filter(|name| [".conf", ".conflist", ".json"].iter().any(|ending| name.ends_with(ending)))
            .filter(|name| !name.contains("podman") && !name.starts_with("nerdctl-"))
            .min();
        if let Some(name) = first {
            return Ok(Some(parse(&fs::read(host.path(PathBuf::from(directory).join(name)))?)?));
        }
    }
    Ok(None)
}

pub fn parse(json: &[u8]) -> serde_json::Result<Cni> {
    let Configuration { name, plugins, only } = serde_json::from_slice(json)?;
    let plugins = plugins.unwrap_or_else(|| vec![only]);
    let port_mappings = plugins.iter().any(|plugin| plugin.capabilities.as_ref().is_some_and(|can| can.port_mappings));
    let host_local = plugins.iter().find_map(|plugin| HostLocal::of(&name, &plugin.r#type, &plugin.ipam));
    let plugins = plugins.into_iter().map(|plugin| plugin.r#type).collect();
    Ok(Cni { network: CniNetwork { name, plugins, port_mappings }, host_local })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CHAIN: &str = r#"{"name": "pods", "plugins": [{"type": "bridge"},
        {"type": "portmap", "capabilities": {"portMappings": true}}]}"#;

    fn host_with(files: &[(&str, &str)]) -> (tempfile::TempDir, Host) {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("etc/cni/net.d")).unwrap();
        for (name, content) in files {
            fs::write(root.path().join("etc/cni/net.d").join(name), content).unwrap();
        }
        let host = Host::new(root.path().into());
        (root, host)
    }

    #[test]
    fn the_first_file_counts_unless_containerd_reports_its_own() {
        let single = r#"{"name": "flat", "type": "bridge"}"#;
        let (_root, host) = host_with(&[("05-podman.conf", CHAIN), ("10-a.conf", single), ("20-b.conflist", CHAIN)]);
        let flat = CniNetwork { name: "flat".into(), plugins: vec!["bridge".into()], port_mappings: false };
        assert_eq!(read(&host, None).unwrap().network, flat);
        let loaded = json!({"Networks": [{"IFName": "lo"}, {"IFName": "eth0", "Config": {"Source": CHAIN}}]});
        assert!(read(&host, Some(&loaded.to_string())).unwrap().network.port_mappings);
    }

    #[test]
    fn a_broken_file_fails_and_no_file_is_absent() {
        assert!(matches!(read(&host_with(&[("10-a.conf", "{")]).1, None), Err(SourceError::Failed(_))));
        assert!(matches!(read(&host_with(&[]).1, None), Err(SourceError::Absent(_))));
    }
}
