//! Why a question names no connection to follow.

use std::{fmt::Display, net::IpAddr};

use portdrift_model::Family;

use crate::words::some_of;

/// Why there is no connection to follow.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum TraceError {
    #[error("no node has the name or address {host}; the nodes are {known}")]
    NoSuchNode { host: String, known: String },
    #[error("there is no {what}{hint}")]
    NotFound { what: String, hint: String },
    #[error("{node} has no {family} address for the client {client} to connect to")]
    OtherFamily { node: String, family: Family, client: IpAddr },
    #[error("no address of {0} is known")]
    NoAddress(String),
    #[error("the cluster has no node")]
    NoNodes,
    /// The question is incomplete, or its parts do not fit together.
    #[error("{0}")]
    Unclear(String),
}

impl TraceError {
    /// Whether it is about a name that nothing has.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::NoSuchNode { .. } | Self::NotFound { .. })
    }

    pub(crate) fn not_found(what: impl Display, near: Vec<impl Display>) -> Self {
        let hint = if near.is_empty() { String::new() } else { format!("; did you mean {}?", some_of(near)) };
        Self::NotFound { what: what.to_string(), hint }
    }
}
