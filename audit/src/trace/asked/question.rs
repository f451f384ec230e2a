//! A trace's target and client, as people type them. Nothing here knows the cluster.

use std::{fmt, net::IpAddr, str::FromStr};

use portdrift_model::{PortPattern, Protocol};

use crate::scheduler::pod_query::workload_kind;

const TARGETS: &str = "svc/api:80, pod/web:http, api.shop:80, n1:8080, 10.0.0.5:53/UDP or [fd00::5]:8080";
const CLIENTS: &str = "pod/web, deploy/web, deploy/shop/web, node/n1 or 192.0.2.7";
/// No name in Kubernetes or in DNS is longer.
const LONGEST_NAME: usize = 254;

/// Who connects to what.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Question {
    pub target: Target,
    pub client: Option<Name>,
    /// The namespace of the names that give none.
    pub namespace: String,
}

/// What is connected to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// With none, it is every node.
    pub name: Option<Name>,
    /// With none, it is the only one that the target has.
    pub port: Option<PortName>,
}

/// Something in or around the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Name {
    Address(IpAddr),
    /// A node's name or address.
    Node(String),
    /// A node's name, or else a name in DNS.
    Host(String),
    /// `kind` is `Service`, `Pod` or that of a workload.
    Object {
        kind: &'static str,
        namespace: Option<String>,
        name: String,
    },
}

/// A port by its number or its name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum PortName {
    Number(PortPattern),
    Name(String, Option<Protocol>),
}

fn is_name(text: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-._".contains(it);
    !text.is_empty() && text.len() <= LONGEST_NAME && text.chars().all(is_allowed)
}

impl Name {
    fn parse(text: &str) -> Option<Self> {
        if let Ok(address) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        let parts: Vec<_> = text.split('/').collect();
        if !parts.iter().all(|part| is_name(part)) {
            return None;
        }
        let (typed_kind, namespace, name) = match parts[..] {
            [host] => return Some(Self::Host(host.to_owned())),
            [kind, name] => (kind.to_lowercase(), None, name.to_owned()),
            [kind, namespace, name] => (kind.to_lowercase(), Some(namespace.to_owned()), name.to_owned()),
            _ => return None,
        };
        match typed_kind.as_str() {
            "no" | "node" | "nodes" => namespace.is_none().then_some(Self::Node(name)),
            "svc" | "service" | "services" => Some(Self::Object { kind: "Service", namespace, name }),
            other => Some(Self::Object { kind: workload_kind(other)?, namespace, name }),
        }
    }
}

/// Reads a client.
impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = Self::parse(text.trim()).filter(|name| !matches!(name, Self::Object { kind: "Service", .. }));
        name.ok_or_else(|| format!("{text:?} is not a client such as {CLIENTS}"))
    }
}

impl FromStr for PortName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, protocol) = text.split_once('/').map_or((text, None), |(name, protocol)| (name, Some(protocol)));
        match protocol.map(|protocol| protocol.to_uppercase().parse()).transpose() {
            Ok(protocol) if is_name(name) && name.contains(|it: char| it.is_ascii_alphabetic()) => {
                Ok(Self::Name(name.to_owned(), protocol))
            }
            _ => text.parse().map(Self::Number),
        }
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, protocol) = match self {
            Self::Number(PortPattern { number, protocol }) => (number.to_string(), protocol),
            Self::Name(name, protocol) => (name.clone(), protocol),
        };
        write!(formatter, "{name}{}", protocol.map(|protocol| format!("/{protocol}")).unwrap_or_default())
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let text = typed.trim();
        let is_only_port = text.split('/').next().is_some_and(|first| first.chars().all(|it| it.is_ascii_digit()));
        let (name, port) = match text.rsplit_once(':') {
            _ if matches!(Name::parse(text), Some(Name::Address(_))) => (text, None),
            Some((name, port)) => (name, Some(port)),
            None if is_only_port => ("", Some(text)),
            None => (text, None),
        };
        let is_bare_ipv6 = port.is_some() && name.contains(':') && !name.starts_with('[');
        let parsed = Name::parse(name).filter(|_| !is_bare_ipv6);
        if (parsed.is_none() && !name.is_empty()) || text.contains("://") {
            return Err(format!("{typed:?} is not a target such as {TARGETS}"));
        }
        Ok(Self { name: parsed, port: port.map(str::parse).transpose()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let Target { name, port } = text.parse()?;
        let name = match name {
            None => "*".to_owned(),
            Some(Name::Address(address)) => address.to_string(),
            Some(Name::Node(name)) => format!("node {name}"),
            Some(Name::Host(name)) => format!("host {name}"),
            Some(Name::Object { kind, namespace, name }) => format!("{kind} {}/{name}", namespace.unwrap_or_default()),
        };
        Ok(format!("{name} {}", port.map(|port| port.to_string()).unwrap_or_default()))
    }

    #[test]
    fn a_target_is_read_as_people_type_it() {
        for (typed, expected) in [
            ("n1:8080", "host n1 8080"),
            ("node/n1:8080", "node n1 8080"),
            ("[fd00::5]:53/udp", "fd00::5 53/UDP"),
            ("fd00::5", "fd00::5 "),
            (" 8080 ", "* 8080"),
            (":8080", "* 8080"),
            ("53/UDP", "* 53/UDP"),
            ("svc/api", "Service /api "),
            ("Services/shop/api:dns/udp", "Service shop/api dns/UDP"),
            ("deployments.apps/web:80", "Deployment /web 80"),
            ("api.shop.svc.cluster.local.:80", "host api.shop.svc.cluster.local. 80"),
        ] {
            assert_eq!(read(typed).as_deref(), Ok(expected));
        }
        for wrong in
            ["", "n1:", "n1:0", "n1:70000", "70000", "http://n1:80", "http://n1", "n1:80/icmp", "shop/api:80", "a b:80"]
        {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_service_is_no_client() {
        assert!("svc/api".parse::<Name>().is_err());
        assert!("po/shop/web".parse::<Name>().is_ok());
    }
}
