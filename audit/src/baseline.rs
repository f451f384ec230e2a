//! The ports that are expected on each group of nodes.

use portdrift_cluster::{
    Node,
    object::{Labels, has_all},
};
use portdrift_model::{Port, Protocol, ports::PortSelector};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

/// The content of a baseline file, which is also a values file of the chart.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a list of groups under `baseline:`, as `portdrift ports --baseline` writes")]
pub struct Baseline {
    #[serde(deserialize_with = "some_groups")]
    baseline: Vec<Group>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a group with `ports` and perhaps a `nodeSelector`")]
struct Group {
    /// Only for the file's readers.
    #[serde(default, rename = "name")]
    _name: String,
    #[serde(default, deserialize_with = "labels")]
    node_selector: Labels,
    #[serde(default)]
    without_labels: Vec<String>,
    ports: PortSet,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Value")]
struct Ports(PortSelector);

impl TryFrom<Value> for Ports {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        value.as_str().map_or_else(|| value.to_string(), str::to_owned).parse().map(Self)
    }
}

/// Sorted ranges that do not overlap, as every port of every node is looked up at each audit.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Vec<Ports>")]
struct PortSet(Vec<(Protocol, u16, u16)>);

impl From<Vec<Ports>> for PortSet {
    fn from(listed: Vec<Ports>) -> Self {
        let mut ranges = Vec::new();
        for Ports(PortSelector { range, protocol }) in listed {
            let all = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp].into_iter();
            ranges
                .extend(all.filter(|it| protocol.is_none_or(|own| own == *it)).map(|it| (it, range.first, range.last)));
        }
        ranges.sort_unstable();
        ranges.dedup_by(|&mut (protocol, first, last), earlier| {
            let overlaps = protocol == earlier.0 && first <= earlier.2;
            if overlaps {
                earlier.2 = earlier.2.max(last);
            }
            overlaps
        });
        Self(ranges)
    }
}

impl PortSet {
    fn contains(&self, Port { number, protocol }: Port) -> bool {
        let at = self.0.partition_point(|&(own, _, last)| (own, last) < (protocol, number));
        self.0.get(at).is_some_and(|&(own, first, _)| own == protocol && first <= number)
    }
}

fn some_groups<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Group>, D::Error> {
    let groups = Option::<Vec<Group>>::deserialize(from)?.filter(|groups| !groups.is_empty());
    groups.ok_or_else(|| D::Error::custom("it has no group; write one with `portdrift ports --baseline`"))
}

/// A selector that is left without its labels is an indentation mistake. Taken as empty, it would select every node.
fn labels<'de, D: Deserializer<'de>>(from: D) -> Result<Labels, D::Error> {
    Option::deserialize(from)?.ok_or_else(|| D::Error::custom("give it labels, or leave the key out"))
}

impl Baseline {
    /// Tells whether any group that `node` is in lists a port. `None` if it is in no group.
    pub(crate) fn expected_on<'a>(&'a self, node: &Node) -> Option<impl Fn(Port) -> bool + use<'a>> {
        let has_node = |group: &&Group| {
            has_all(&node.labels, &group.node_selector)
                && !group.without_labels.iter().any(|key| node.labels.contains_key(key))
        };
        let groups: Vec<_> = self.baseline.iter().filter(has_node).collect();
        (!groups.is_empty()).then_some(move |port| groups.iter().any(|group| group.ports.contains(port)))
    }
}
