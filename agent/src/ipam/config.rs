//! Where the `host-local` IPAM plugin keeps its leases, and which addresses it gives out.

use std::{net::IpAddr, path::PathBuf};

use ipnet::IpNet;
use serde_json::Value;

const DEFAULT_DATA_DIRECTORY: &str = "/var/lib/cni/networks";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostLocal {
    pub directory: PathBuf,
    /// A pod gets one address from each set. flannel and Calico fill these in only when they call the plugin.
    pub range_sets: Vec<Vec<Range>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    subnet: IpNet,
    first: u128,
    last: u128,
    gateway: u128,
}

impl HostLocal {
    /// `None` if the plugin of type `plugin`, whose `ipam` section this is, does not use `host-local`.
    pub fn of(network: &str, plugin: &str, ipam: &Value) -> Option<Self> {
        let default = (plugin == "flannel").then_some("host-local");
        if ipam["type"].as_str().or(default) != Some("host-local") {
            return None;
        }
        let data_directory = ipam["dataDir"].as_str().filter(|it| !it.is_empty()).unwrap_or(DEFAULT_DATA_DIRECTORY);
        let set = |set: &Value| set.as_array()?.iter().map(Range::of).collect::<Option<Vec<_>>>();
        let sets = ipam["ranges"].as_array().into_iter().flatten().filter_map(set);
        let range_sets = Range::of(ipam).map(|only| vec![only]).into_iter().chain(sets).collect();
        Some(Self { directory: PathBuf::from(data_directory).join(network), range_sets })
    }
}

impl Range {
    fn of(range: &Value) -> Option<Self> {
        let subnet: IpNet = range["subnet"].as_str()?.parse().ok()?;
        let given = |key: &str| range[key].as_str()?.parse().ok().map(number);
        let lowest = number(subnet.network()).saturating_add(1);
        let highest = number(subnet.broadcast()).saturating_sub(subnet.network().is_ipv4().into());
        let (first, last) = (given("rangeStart").unwrap_or(lowest), given("rangeEnd").unwrap_or(highest));
        Some(Self { subnet, first, last, gateway: given("gateway").unwrap_or(lowest) })
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.subnet.contains(&address) && (self.first..=self.last).contains(&number(address))
    }

    /// The gateway is never given out.
    pub fn size(&self) -> u128 {
        let has_gateway = (self.first..=self.last).contains(&self.gateway);
        self.last.saturating_sub(self.first).saturating_add((!has_gateway).into())
    }
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_range_has_neither_its_gateway_nor_its_broadcast_address() {
        let size = |range| Range::of(&range).unwrap().size();
        assert_eq!(size(json!({"subnet": "10.1.0.0/24"})), 253);
        assert_eq!(size(json!({"subnet": "10.1.0.0/24", "rangeStart": "10.1.0.10", "rangeEnd": "10.1.0.19"})), 10);
        assert_eq!(size(json!({"subnet": "fd00::/120"})), 254);
    }

    #[test]
    fn the_leases_of_flannel_kind_and_calico_are_found() {
        let of = |plugin, ipam| HostLocal::of("pods", plugin, &ipam).map(|it| (it.directory, it.range_sets.len()));
        let usual = || PathBuf::from("/var/lib/cni/networks/pods");
        let kind =
            json!({"type": "host-local", "dataDir": "/run/cni-ipam-state", "ranges": [[{"subnet": "10.1.0.0/24"}]]});
        assert_eq!(of("ptp", kind), Some(("/run/cni-ipam-state/pods".into(), 1)));
        assert_eq!(of("flannel", Value::Null), Some((usual(), 0)));
        assert_eq!(of("calico", json!({"type": "host-local", "subnet": "usePodCidr"})), Some((usual(), 0)));
        assert_eq!((of("calico", json!({"type": "calico-ipam"})), of("cilium-cni", Value::Null)), (None, None));
    }
}
