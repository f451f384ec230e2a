//! NodePorts that nothing else on a node touches, packed so that thousands take a few hundred bytes.

use std::borrow::Cow;

use data_encoding::BASE64;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BlockedPorts, Mapping, Port, Protocol};

/// NodePorts that differ in nothing but their number and their Service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodePorts {
    /// Which they are.
    pub ports: PortSet,
    /// The mappings that each has, with the port number 0.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mappings: Vec<Mapping>,
    /// What stops each of them, with no ports listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocked: Vec<BlockedPorts>,
}

/// Ports of one protocol, as a bitmap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PortSet {
    protocol: Protocol,
    /// The number that the lowest bit of the first byte stands for.
    first: u16,
    /// In base64.
    #[serde(with = "base64")]
    #[schemars(with = "String")]
    bits: Vec<u8>,
}

impl PortSet {
    /// The ports of `protocol` with these numbers.
    pub fn new(protocol: Protocol, numbers: &[u16]) -> Self {
        let (first, mut bits) = (numbers.iter().copied().min().unwrap_or(0), Vec::new());
        for offset in numbers.iter().map(|number| usize::from(number - first)) {
            bits.resize(bits.len().max(offset / 8 + 1), 0);
            bits[offset / 8] |= 1 << (offset % 8);
        }
        Self { protocol, first, bits }
    }

    /// Whether `port` is one of them.
    pub fn contains(&self, port: Port) -> bool {
        let offset = port.number.checked_sub(self.first).filter(|_| port.protocol == self.protocol).map(usize::from);
        offset.is_some_and(|offset| self.bits.get(offset / 8).is_some_and(|byte| byte & 1 << (offset % 8) != 0))
    }

    /// From the lowest up.
    pub fn iter(&self) -> impl Iterator<Item = Port> + '_ {
        let numbers = (self.first..=u16::MAX).take(self.bits.len() * 8);
        numbers.map(|number| Port { number, protocol: self.protocol }).filter(|port| self.contains(*port))
    }

    /// How many they are.
    pub fn count(&self) -> usize {
        self.bits.iter().map(|byte| byte.count_ones() as usize).sum()
    }
}

mod base64 {
    use serde::{Deserializer, Serializer, de::Error};

    use super::{BASE64, Cow, Deserialize};

    pub fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        BASE64.decode(Cow::<str>::deserialize(from)?.as_bytes()).map_err(D::Error::custom)
    }
}
