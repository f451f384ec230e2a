//! Which port of a Service or a pod a question means.

use portdrift_cluster::{Pod, Service};
use portdrift_model::{Port, Protocol};

use super::{error::TraceError, question::PortName};
use crate::words::some_of;

/// A number with no protocol is TCP.
pub(crate) fn numbered(owner: &str, typed: Option<&PortName>) -> Result<Port, TraceError> {
    choose(owner, &[], typed)
}

pub(crate) fn of_service(service: &Service, typed: Option<&PortName>) -> Result<Port, TraceError> {
    let declared: Vec<_> = service.ports.iter().map(|port| (port.numbered(port.port), port.name.clone())).collect();
    choose(&format!("Service {}", service.key()), &declared, typed)
}

pub(crate) fn of_pod(pod: &Pod, typed: Option<&PortName>) -> Result<Port, TraceError> {
    choose(&format!("pod {pod}"), &pod.requirements.container_ports, typed)
}

/// Such as `80/TCP (http), 53/UDP`.
pub(crate) fn list(declared: impl Iterator<Item = (Port, impl AsRef<str>)>) -> String {
    some_of(declared.map(|(port, name)| match name.as_ref() {
        "" => port.to_string(),
        name => format!("{port} ({name})"),
    }))
}

/// A number need not be declared, since a client can connect to any.
fn choose(owner: &str, declared: &[(Port, String)], typed: Option<&PortName>) -> Result<Port, TraceError> {
    let ports = declared.iter().map(|(port, _)| *port);
    let chosen = match typed {
        None => ports.clone().next().filter(|_| declared.len() == 1),
        Some(PortName::Number(pattern)) => {
            let matching =
                ports.filter(|port| pattern.matches(*port)).min_by_key(|port| port.protocol != Protocol::Tcp);
            Some(matching.unwrap_or(Port { number: pattern.number, protocol: pattern.protocol.unwrap_or_default() }))
        }
        Some(PortName::Name(name, protocol)) => {
            let is_meant = |(port, own): &&(Port, String)| own == name && protocol.is_none_or(|it| it == port.protocol);
            declared.iter().find(is_meant).map(|(port, _)| *port)
        }
    };
    chosen.ok_or_else(|| {
        let problem =
            typed.map_or_else(|| format!("name a port of {owner}"), |name| format!("{owner} has no port {name}"));
        TraceError::Unclear(match declared {
            [] => format!("{problem}; add its number after a colon, such as :80"),
            _ => format!("{problem}; it has {}", list(declared.iter().map(|(port, name)| (*port, name)))),
        })
    })
}
