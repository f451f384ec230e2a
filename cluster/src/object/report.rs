//! A PortReport, before its body is read.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Meta;

/// A PortReport. Its body stays unparsed here, so that a bad one costs only its own node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportObject {
    pub metadata: Meta,
    pub status: Option<Box<RawValue>>,
}
