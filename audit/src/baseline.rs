//! The ports that are expected on each group of nodes.

use std::collections::BTreeMap;

use portdrift_cluster::{
    Node,
    object::{Labels, has_all},
};
use portdrift_model::{Port, Protocol, ports::PortSelector};
use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Deserializer, de::Error};

use crate::port_list::PortList;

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
    ports: ExpectedPorts,
}

/// As ranges, since every port of every node is looked up at each audit.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "PortList")]
struct ExpectedPorts(BTreeMap<Option<Protocol>, RangeInclusiveSet<u16>>);

impl From<PortList> for ExpectedPorts {
    fn from(PortList(listed): PortList) -> Self {
        let mut by_protocol = BTreeMap::<_, RangeInclusiveSet<_>>::new();
        for PortSelector { range, protocol } in listed {
            by_protocol.entry(protocol).or_default().insert(range.first..=range.last);
        }
        Self(by_protocol)
    }
}

impl ExpectedPorts {
    fn contains(&self, Port { number, protocol }: Port) -> bool {
        [None, Some(protocol)].iter().filter_map(|protocol| self.0.get(protocol)).any(|set| set.contains(&number))
    }
}

fn some_groups<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Group>, D::Error> {
    let groups = Option::<Vec<Group>>::deserialize(from)?.filter(|groups| !groups.is_empty());
    groups.ok_or_else(|| D::Error::custom("it has no group. `portdrift ports --baseline` writes a baseline for you"))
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
