//! The rules of an ignore file.

use std::sync::Arc;

use jiff::civil::Date;
use portdrift_cluster::{
    Node,
    object::{Labels, has_all},
};
use portdrift_model::{Kind, PortRange, PortSelector, Protocol};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use strum::VariantArray;

use crate::port_list::PortList;

/// The content of an ignore file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IgnoreRules {
    #[serde(default, deserialize_with = "narrow_rules")]
    ignore: Vec<Rule>,
}

/// Accepts the victims that meet all its conditions.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    #[serde(default, deserialize_with = "kind")]
    kind: Option<Kind>,
    #[serde(default, deserialize_with = "given")]
    namespace: Option<String>,
    #[serde(default, deserialize_with = "given")]
    node_selector: Option<Labels>,
    #[serde(default, deserialize_with = "given")]
    ports: Option<PortList>,
    #[serde(default, deserialize_with = "given")]
    process: Option<String>,
    reason: Arc<str>,
    /// The last day on which it applies, in UTC.
    #[serde(default, deserialize_with = "day")]
    expires: Option<Date>,
}

/// What a rule is asked about: one victim of a finding, or several that it must accept together.
pub(super) struct Question<'a> {
    pub today: Date,
    pub kind: Kind,
    pub process: Option<&'a str>,
    pub node: Option<&'a Node>,
    pub namespace: Option<&'a str>,
    pub ports: Option<PortRange>,
    /// `None` where the victims may have different ones.
    pub protocol: Option<Protocol>,
}

/// A rule with no condition would mute everything, and is usually an indentation mistake.
fn narrow_rules<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Rule>, D::Error> {
    let rules: Vec<Rule> = Option::deserialize(from)?.unwrap_or_default();
    match rules.iter().find(|rule| {
        matches!(rule, Rule { kind: None, namespace: None, node_selector: None, ports: None, process: None, .. })
    }) {
        Some(rule) => Err(D::Error::custom(format!(
            "the rule {:?} needs a kind, namespace, nodeSelector, ports or process",
            rule.reason
        ))),
        None => Ok(rules),
    }
}

/// A key left without its value is a mistake. Taken as absent, it would widen the rule.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    Option::deserialize(from)?.map(Some).ok_or_else(|| D::Error::custom("give it a value, or leave the key out"))
}

fn kind<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Kind>, D::Error> {
    let Some(name) = given::<_, String>(from)? else { return Ok(None) };
    let known = Kind::VARIANTS.iter().copied().find(|kind| kind.to_string().eq_ignore_ascii_case(&name));
    let unknown = || D::Error::custom(format!("there is no kind of finding `{name}`. docs/findings.md lists them all"));
    known.map(Some).ok_or_else(unknown)
}

fn day<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Date>, D::Error> {
    let value = Value::deserialize(from)?;
    let date = value.as_str().and_then(|text| text.trim_end_matches('Z').parse().ok());
    date.map(Some).ok_or_else(|| D::Error::custom(format!("{value} is not a date such as 2027-01-31")))
}

impl IgnoreRules {
    /// Adds the rules of another file.
    pub fn extend(&mut self, other: Self) {
        self.ignore.extend(other.ignore);
    }

    /// The reason of the first rule that accepts it.
    pub(super) fn reason(&self, question: &Question<'_>) -> Option<Arc<str>> {
        self.ignore.iter().find(|rule| rule.accepts(question)).map(|rule| rule.reason.clone())
    }
}

impl Rule {
    fn accepts(&self, &Question { today, kind, process, node, namespace, ports, protocol }: &Question<'_>) -> bool {
        let selects_node = |wanted: &Labels| node.is_some_and(|node| has_all(&node.labels, wanted));
        let covers_ports = |accepted: &PortSelector| {
            ports.is_some_and(|it| accepted.range.contains(it.first) && accepted.range.contains(it.last))
                && accepted.protocol.is_none_or(|accepted| protocol == Some(accepted))
        };
        let names_process = |wanted: &str| process.is_some_and(|name| is_named(name, wanted));
        self.expires.is_none_or(|last_day| today <= last_day)
            && self.kind.is_none_or(|wanted| wanted == kind)
            && self.namespace.as_deref().is_none_or(|wanted| namespace == Some(wanted))
            && self.node_selector.as_ref().is_none_or(selects_node)
            && self.ports.as_ref().is_none_or(|PortList(list)| list.iter().any(covers_ports))
            && self.process.as_deref().is_none_or(names_process)
    }
}

/// The kernel keeps 15 bytes of a process's name, and people write the whole one.
fn is_named(process: &str, wanted: &str) -> bool {
    process == wanted || (process.len() == 15 && wanted.starts_with(process))
}
