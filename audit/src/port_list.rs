//! The value of `ports` in an ignore file or a baseline.

use portdrift_model::PortSelector;
use serde::Deserialize;
use serde_json::Value;

/// One entry or a list of them. Each is a port or a range, with or without a protocol.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct PortList(pub Vec<PortSelector>);

impl TryFrom<Value> for PortList {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let entries = if let Value::Array(entries) = value { entries } else { vec![value] };
        let parse = |entry: &Value| match entry {
            Value::String(text) => text.parse(),
            Value::Null => Err("give it a port or a list of ports".to_owned()),
            other => other.to_string().trim_end_matches(".0").parse(),
        };
        entries.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }
}
