//! Coverage gaps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Something that could not be read, and so was not judged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// Null for the cluster as a whole.
    pub node: Option<String>,
    /// An agent's source, or `agent`, `report`, `api` or `scheduler`.
    pub source: String,
    /// The cause and the fix.
    pub reason: String,
}
