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
        match text.parse() {
            Ok(PortSelector { range, protocol }) if !text.contains('-') => Ok(Self { number: range.first, protocol }),
            _ => Err(format!("{text:?} is not a port such as 8080 or 53/UDP")),
        }
    }
}

/// Port numbers from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl PortRange {
    /// Whether `number` lies in the range.
    pub fn contains(self, number: u16) -> bool {
        (self.first..=self.last).contains(&number)
    }
}

/// Ports as people ask for them: `8080`, `53/UDP` or `8000-8010`. With no protocol, any is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct PortSelector {
    pub range: PortRange,
    pub protocol: Option<Protocol>,
}

impl PortSelector {
    /// Whether `port` is meant.
    pub fn matches(self, port: Port) -> bool {
        self.range.contains(port.number) && self.protocol.is_none_or(|protocol| protocol == port.protocol)
    }

    /// The port, if it names just one number. With no protocol, that is TCP.
    pub fn single(self) -> Option<Port> {
        let PortRange { first, last } = self.range;
        (first == last).then(|| Port { number: first, protocol: self.protocol.unwrap_or_default() })
    }
}

impl FromStr for PortSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (numbers, protocol) = text.split_once('/').map_or((text, None), |(numbers, it)| (numbers, Some(it.trim())));
        let (first, last) = numbers.split_once('-').unwrap_or((numbers, numbers));
        match (first.trim().parse(), last.trim().parse(), protocol.map(str::parse).transpose()) {
            (Ok(first @ 1..), Ok(last), Ok(protocol)) if first <= last => {
                Ok(Self { range: PortRange { first, last }, protocol })
            }
            _ => Err(format!("{text:?} is not a port such as 8080 or 53/UDP, or a range such as 8000-8010")),
        }
    }
}

impl From<PortPattern> for PortSelector {
    fn from(PortPattern { number, protocol }: PortPattern) -> Self {
        Self { range: PortRange { first: number, last: number }, protocol }
    }
}

impl From<Port> for PortSelector {
    fn from(Port { number, protocol }: Port) -> Self {
        Self { range: PortRange { first: number, last: number }, protocol: Some(protocol) }
    }
}
