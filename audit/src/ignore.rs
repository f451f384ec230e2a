//! Accepted drift: the rules of an ignore file, and the pod annotation.

use jiff::{Timestamp, civil::Date, tz::Offset};
use portdrift_cluster::{
    Cluster,
    object::{Labels, has_all},
};
use portdrift_model::{Finding, Kind, PortRange};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

/// On a pod, accepts findings that affect it: kinds joined by commas, or `*`.
pub(crate) const IGNORE_ANNOTATION: &str = "portdrift.dev/ignore";

/// The content of an ignore file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IgnoreRules {
    #[serde(default, deserialize_with = "narrow_rules")]
    ignore: Vec<Rule>,
}

/// Accepts the findings that meet all its conditions.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    #[serde(default, deserialize_with = "given")]
    kind: Option<Kind>,
    #[serde(default, deserialize_with = "given")]
    namespace: Option<String>,
    #[serde(default, deserialize_with = "given")]
    node_selector: Option<Labels>,
    #[serde(default, deserialize_with = "given")]
    ports: Option<Ports>,
    #[serde(default, deserialize_with = "given")]
    process: Option<String>,
    reason: String,
    /// The last day on which it applies, in UTC.
    #[serde(default, deserialize_with = "day")]
    expires: Option<Date>,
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

fn day<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Date>, D::Error> {
    let value = Value::deserialize(from)?;
    let date = value.as_str().and_then(|text| text.trim_end_matches('Z').parse().ok());
    date.map(Some).ok_or_else(|| D::Error::custom(format!("{value} is not a date such as 2027-01-31")))
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Value")]
struct Ports(PortRange);

impl TryFrom<Value> for Ports {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if 0 < first && first <= last => Ok(Self(PortRange { first, last })),
            _ => Err(format!("{value} is not a port such as 9000 or a range such as 9000-9100")),
        }
    }
}

impl IgnoreRules {
    /// Adds the rules of another file.
    pub fn extend(&mut self, other: Self) {
        self.ignore.extend(other.ignore);
    }

    /// Why `finding` is accepted, if it is.
    pub(crate) fn reason(&self, cluster: &Cluster, finding: &Finding, now: Timestamp) -> Option<String> {
        let today = Offset::UTC.to_datetime(now).date();
        let node = finding.node.as_ref().and_then(|name| cluster.nodes.get(name));
        let applies = |rule: &&Rule| {
            rule.expires.is_none_or(|last_day| today <= last_day)
                && rule.kind.is_none_or(|kind| kind == finding.kind)
                && rule
                    .namespace
                    .as_ref()
                    .is_none_or(|wanted| finding.pod.as_ref().is_some_and(|pod| pod.namespace == *wanted))
                && rule
                    .node_selector
                    .as_ref()
                    .is_none_or(|wanted| node.is_some_and(|node| has_all(&node.labels, wanted)))
                && rule
                    .ports
                    .is_none_or(|Ports(range)| finding.port.as_ref().is_some_and(|port| range.contains(port.number)))
                && rule
                    .process
                    .as_ref()
                    .is_none_or(|wanted| finding.process.as_ref().is_some_and(|name| is_named(name, wanted)))
        };
        self.ignore.iter().find(applies).map(|rule| rule.reason.clone()).or_else(|| {
            let named = finding.pod.as_ref()?;
            let mut near = finding.node.iter().flat_map(|node| cluster.pods.on(node));
            let pod =
                near.find(|pod| pod.is_named(&named.namespace, &named.name)).or(cluster.pods.find_unbound(named))?;
            let mut kinds = pod.annotation(IGNORE_ANNOTATION)?.split(',').map(str::trim);
            kinds
                .any(|kind| kind == "*" || kind.parse() == Ok(finding.kind))
                .then(|| format!("the annotation {IGNORE_ANNOTATION} of {pod}"))
        })
    }
}

/// The kernel keeps 15 bytes of a process's name, and people write the whole one.
fn is_named(process: &str, wanted: &str) -> bool {
    process == wanted || (process.len() == 15 && wanted.starts_with(process))
}

/// The words in an ignore annotation that name no kind.
pub(crate) fn misspelt_kinds(annotation: &str) -> impl Iterator<Item = &str> {
    annotation.split(',').map(str::trim).filter(|kind| *kind != "*" && kind.parse::<Kind>().is_err())
}
