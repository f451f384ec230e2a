//! Label selectors, node selector terms, taints and tolerations.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::Labels;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

impl Requirement {
    pub fn new(key: &str, operator: Operator, value: &str) -> Self {
        Self { key: key.to_owned(), operator, values: vec![value.to_owned()] }
    }

    /// Whether a label with this value, or its absence, meets the requirement.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
        }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.key, self.operator)?;
        if self.values.is_empty() { Ok(()) } else { write!(f, " [{}]", self.values.join(", ")) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LabelSelector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        has_all(labels, &self.match_labels) && self.match_expressions.iter().all(|wanted| wanted.matches(labels))
    }

    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    /// Adds `matchLabelKeys` or `mismatchLabelKeys`, with the values that the pod's own `labels` have.
    pub fn narrow(&mut self, keys: &[String], operator: Operator, labels: &Labels) {
        for key in keys {
            // A recent API server has done so already, with the values at the pod's creation.
            let merged = self.match_expressions.iter().any(|known| known.key == *key && known.operator == operator);
            if let Some(value) = labels.get(key).filter(|_| !merged) {
                self.match_expressions.push(Requirement::new(key, operator, value));
            }
        }
    }
}

/// As `kubectl -l` takes it: `app=web,tier!=db,zone in (a,b),!canary`.
impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_set = false;
        let parts = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let parts = parts.filter(|_| !text.trim().is_empty());
        let match_expressions = parts.map(|part| requirement(part.trim())).collect::<Option<_>>().ok_or_else(|| {
            format!("{text:?} is not a label selector such as app=web, app!=web or 'app in (web,api)'")
        })?;
        Ok(Self { match_labels: Labels::new(), match_expressions })
    }
}

fn requirement(text: &str) -> Option<Requirement> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    let negated = text.strip_prefix('!').map(str::trim_start);
    let text = negated.unwrap_or(text);
    let (key, rest) = text.split_at(text.find(|c| !is_plain(c)).unwrap_or(text.len()));
    let (operator, values) = match rest.trim_start() {
        "" => (if negated.is_some() { Operator::DoesNotExist } else { Operator::Exists }, Vec::new()),
        _ if negated.is_some() => return None,
        rest => {
            use Operator::{Gt, In, Lt, NotIn};
            let signs = [("==", In), ("=", In), ("!=", NotIn), (">", Gt), ("<", Lt), ("in", In), ("notin", NotIn)];
            let (sign, operator) = signs.into_iter().find(|(sign, _)| rest.starts_with(sign))?;
            let rest = rest[sign.len()..].trim();
            let list = if sign.ends_with("in") { rest.strip_prefix('(')?.strip_suffix(')')? } else { rest };
            (operator, list.split(',').map(|value| value.trim().to_owned()).collect())
        }
    };
    let is_valid = !key.is_empty() && values.iter().all(|value| value.chars().all(is_plain));
    is_valid.then(|| Requirement { key: key.to_owned(), operator, values })
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let parts: Vec<_> = labels.chain(self.match_expressions.iter().map(ToString::to_string)).collect();
        if parts.is_empty() { f.write_str("any labels") } else { f.write_str(&parts.join(", ")) }
    }
}

pub fn has_all(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeTerm {
    pub match_expressions: Vec<Requirement>,
    /// Only `metadata.name` is valid here.
    pub match_fields: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

impl Toleration {
    pub fn of(key: &str, effect: &str) -> Self {
        Self { key: key.to_owned(), operator: "Exists".to_owned(), value: String::new(), effect: effect.to_owned() }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        let numbers = || taint.value.parse::<i64>().ok().zip(self.value.parse::<i64>().ok());
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                "Gt" => numbers().is_some_and(|(of_taint, bound)| of_taint > bound),
                "Lt" => numbers().is_some_and(|(of_taint, bound)| of_taint < bound),
                // `Exists`, or an operator of a later release, which may tolerate anything.
                _ => true,
            }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeTerms {
    pub node_selector_terms: Vec<NodeTerm>,
}
