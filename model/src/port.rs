//! Ports, protocols and address families.

use std::{fmt, net::IpAddr, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

/// A transport protocol, spelt as in a pod spec.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    Display,
    EnumString,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive)]
#[allow(missing_docs)]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

/// An address family.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub enum Family {
    IPv4,
    IPv6,
}

impl Family {
    /// The family that `address` belongs to.
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::IPv4 } else { Self::IPv6 }
    }

    /// `0.0.0.0` or `::`.
    pub fn wildcard(self) -> IpAddr {
        match self {
            Self::IPv4 => [0u8; 4].into(),
            Self::IPv6 => [0u8; 16].into(),
        }
    }
}

/// A port number and its protocol, written `8080/TCP`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct Port {
    pub number: u16,
    pub protocol: Protocol,
}

impl Port {
    /// The TCP port `number`.
    pub const fn tcp(number: u16) -> Self {
        Self { number, protocol: Protocol::Tcp }
    }

    /// The UDP port `number`.
    pub const fn udp(number: u16) -> Self {
        Self { number, protocol: Protocol::Udp }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

/// A port as people ask for it: `8080` for any protocol, or `53/UDP`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct PortPattern {
    pub number: u16,
    pub protocol: Option<Protocol>,
}

impl PortPattern {
    /// Whether `port` is meant.
    pub fn matches(self, port: Port) -> bool {
        self.number == port.number && self.protocol.is_none_or(|protocol| protocol == port.protocol)
    }
}

impl FromStr for PortPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, protocol) =
            text.split_once('/').map_or((text, None), |(number, protocol)| (number, Some(protocol)));
        match (number.parse(), protocol.map(str::parse).transpose()) {
            (Ok(number @ 1..), Ok(protocol)) => Ok(Self { number, protocol }),
            _ => Err(format!("{text:?} is not a port such as 8080 or 53/UDP")),
        }
    }
}
