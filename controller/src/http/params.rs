//! Reads query strings. A bad parameter gets a message that names it.

use std::{fmt::Display, net::IpAddr, str::FromStr};

use portdrift_audit::DriftQuery;
use portdrift_model::{Kind, Port, PortPattern, Severity};
use strum::VariantArray;

pub(super) const DEFAULT_LIMIT: usize = 500;
pub(super) const MOST_LIMIT: usize = 5000;

pub(super) fn drift(params: &[(String, String)]) -> Result<DriftQuery, String> {
    let mut query = DriftQuery { limit: Some(DEFAULT_LIMIT), ..DriftQuery::default() };
    for (name, values) in params {
        // A form sends its empty fields too.
        for value in values.split(',').filter(|value| !value.is_empty()) {
            let bad = |expected: &str| format!("parameter {name}: {value:?} is not {expected}");
            match name.as_str() {
                "node" => query.nodes.push(value.to_owned()),
                "namespace" => query.namespaces.push(value.to_owned()),
                "kind" => query.kinds.push(one_of::<Kind>(value).map_err(|expected| bad(&expected))?),
                "severity" => query.severities.push(one_of::<Severity>(value).map_err(|expected| bad(&expected))?),
                "port" => query.ports.push(value.parse().map_err(|cause| format!("parameter port: {cause}"))?),
                "ignored" => query.ignored = value.parse().map_err(|_| bad("true or false"))?,
                "group" => query.groups.push(value.to_owned()),
                "collapse" => query.collapse = value.parse().map_err(|_| bad("true or false"))?,
                "offset" => query.offset = value.parse().map_err(|_| bad("a whole number"))?,
                "limit" => {
                    let limit = value.parse().ok().filter(|limit| (1..=MOST_LIMIT).contains(limit));
                    query.limit = Some(limit.ok_or_else(|| bad(&format!("a number from 1 to {MOST_LIMIT}")))?);
                }
                _ => {
                    return Err(format!(
                        "parameter {name} is not known; use node, namespace, kind, severity, port, group, collapse, ignored, limit or offset"
                    ));
                }
            }
        }
    }
    Ok(query)
}

pub(super) fn ports(params: &[(String, String)]) -> Result<Option<PortPattern>, String> {
    let mut given = params.iter().filter(|(_, value)| !value.is_empty());
    given.try_fold(None, |_, (name, value)| match name.as_str() {
        "port" => value.parse().map(Some).map_err(|cause| format!("parameter port: {cause}")),
        _ => Err(format!("parameter {name} is not known; use port")),
    })
}

/// The port and the client of a trace.
pub(super) fn trace(port: &str, params: &[(String, String)]) -> Result<(Port, Option<IpAddr>), String> {
    let PortPattern { number, protocol } = port.parse().map_err(|cause| format!("parameter port: {cause}"))?;
    let mut given = params.iter().filter(|(_, value)| !value.is_empty());
    let client = given.try_fold(None, |_, (name, value)| match name.as_str() {
        "client" => {
            value.trim().parse().map(Some).map_err(|_| format!("parameter client: {value:?} is not an IP address"))
        }
        _ => Err(format!("parameter {name} is not known; use client")),
    })?;
    Ok((Port { number, protocol: protocol.unwrap_or_default() }, client))
}

fn one_of<T: FromStr + VariantArray + Display>(value: &str) -> Result<T, String> {
    value
        .parse()
        .map_err(|_| format!("one of {}", T::VARIANTS.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")))
}
