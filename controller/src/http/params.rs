//! Reads query strings. A bad parameter gets a message that names it.

use std::{fmt::Display, str::FromStr};

use portdrift_audit::{
    DriftQuery,
    history::HistoryQuery,
    ports::PortQuery,
    trace::{Name, PortName, Question, Target},
    why::PodQuery,
};
use portdrift_model::{Kind, Severity};
use strum::VariantArray;

pub(super) const DEFAULT_LIMIT: usize = 500;
pub(super) const MOST_LIMIT: usize = 5000;

/// One value of one parameter.
struct Param<'a> {
    name: &'a str,
    value: &'a str,
}

/// Values are repeated or joined by commas. A form sends its empty fields too.
fn each(params: &[(String, String)]) -> impl Iterator<Item = Param<'_>> {
    let all =
        params.iter().flat_map(|(name, values)| values.split(',').map(move |it| Param { name, value: it.trim() }));
    all.filter(|param| !param.value.is_empty())
}

impl Param<'_> {
    fn is_not(&self, expected: &str) -> String {
        format!("parameter {}: {:?} is not {expected}", self.name, self.value)
    }

    fn unknown(&self, known: &str) -> String {
        format!("parameter {} is not known; use {known}", self.name)
    }

    /// For a type whose own error says what is expected.
    fn parsed<T: FromStr<Err = String>>(&self) -> Result<T, String> {
        self.value.parse().map_err(|cause| format!("parameter {}: {cause}", self.name))
    }

    fn flag(&self) -> Result<bool, String> {
        self.value.parse().map_err(|_| self.is_not("true or false"))
    }

    fn offset(&self) -> Result<usize, String> {
        self.value.parse().map_err(|_| self.is_not("a whole number"))
    }

    fn limit(&self) -> Result<usize, String> {
        let limit = self.value.parse().ok().filter(|limit| (1..=MOST_LIMIT).contains(limit));
        limit.ok_or_else(|| self.is_not(&format!("a number from 1 to {MOST_LIMIT}")))
    }

    fn one_of<T: FromStr + VariantArray + Display>(&self) -> Result<T, String> {
        let variants = || T::VARIANTS.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        self.value.parse().map_err(|_| self.is_not(&format!("one of {}", variants())))
    }
}

/// How to answer with a document that has lists.
#[derive(Clone, Copy)]
pub(super) struct Form<List> {
    /// The one list to give as CSV, in place of the JSON document.
    pub csv: Option<List>,
    /// All pages are wanted at once. A CSV file is always whole, since it cannot say that it has a next page.
    is_whole: bool,
}

impl<List: Copy> Form<List> {
    /// Takes `format`, `list` and `all` out of `params`. The first of `lists` is the default.
    pub fn take(params: &mut Vec<(String, String)>, lists: &[(&str, List)]) -> Result<Self, String> {
        let taken: Vec<_> = params.extract_if(.., |(name, _)| matches!(&**name, "format" | "list" | "all")).collect();
        let (mut is_csv, mut is_whole, mut chosen) = (false, false, lists.first());
        for param in each(&taken) {
            match (param.name, param.value) {
                ("all", _) => is_whole = param.flag()?,
                ("format", "json" | "csv") => is_csv = param.value == "csv",
                ("format", _) => return Err(param.is_not("json or csv")),
                (_, value) => {
                    let names: Vec<_> = lists.iter().map(|(name, _)| *name).collect();
                    let list = lists.iter().find(|(name, _)| *name == value);
                    chosen = Some(list.ok_or_else(|| param.is_not(&format!("one of {}", names.join(", "))))?);
                }
            }
        }
        is_whole |= is_csv;
        match each(params).find(|param| is_whole && matches!(param.name, "limit" | "offset")) {
            Some(Param { name, .. }) => Err(format!("parameter {name} cannot be used with format=csv or all=true")),
            None => Ok(Self { csv: chosen.filter(|_| is_csv).map(|(_, list)| *list), is_whole }),
        }
    }

    pub fn default_limit(&self) -> Option<usize> {
        (!self.is_whole).then_some(DEFAULT_LIMIT)
    }
}

pub(super) fn drift(params: &[(String, String)], limit: Option<usize>) -> Result<DriftQuery, String> {
    let mut query = DriftQuery { limit, ..DriftQuery::default() };
    for param in each(params) {
        match param.name {
            "node" => query.nodes.push(param.value.to_owned()),
            "namespace" => query.namespaces.push(param.value.to_owned()),
            "kind" => query.kinds.push(param.one_of::<Kind>()?),
            "severity" => query.severities.push(param.one_of::<Severity>()?),
            "port" => query.ports.push(param.parsed()?),
            "ignored" => query.ignored = param.flag()?,
            "group" => query.groups.push(param.value.to_owned()),
            "collapse" => query.collapse = param.flag()?,
            "offset" => query.offset = param.offset()?,
            "limit" => query.limit = Some(param.limit()?),
            _ => {
                let known = "node, namespace, kind, severity, port, group, collapse, ignored, limit, offset, all, format or list";
                return Err(param.unknown(known));
            }
        }
    }
    Ok(query)
}

pub(super) fn ports(params: &[(String, String)]) -> Result<PortQuery, String> {
    let mut query = PortQuery::default();
    for param in each(params) {
        match param.name {
            "port" => query.ports.push(param.parsed()?),
            "node" => query.nodes.push(param.value.to_owned()),
            "namespace" => query.namespaces.push(param.value.to_owned()),
            "exposed" => query.exposed = Some(param.flag()?),
            "offset" => query.offset = param.offset()?,
            "limit" => query.limit = Some(param.limit()?),
            _ => return Err(param.unknown("port, node, namespace, exposed, limit, offset or format")),
        }
    }
    Ok(query)
}

pub(super) fn history(params: &[(String, String)], limit: Option<usize>) -> Result<HistoryQuery, String> {
    let mut query = HistoryQuery { limit, ..HistoryQuery::default() };
    for param in each(params) {
        match param.name {
            "port" => query.ports.push(param.parsed()?),
            "node" => query.nodes.push(param.value.to_owned()),
            "namespace" => query.namespaces.push(param.value.to_owned()),
            "since" => query.since = Some(param.parsed()?),
            "offset" => query.offset = param.offset()?,
            "limit" => query.limit = Some(param.limit()?),
            _ => return Err(param.unknown("port, node, namespace, since, limit, offset, all, format or list")),
        }
    }
    Ok(query)
}

pub(super) fn waiting(params: &[(String, String)]) -> Result<PodQuery, String> {
    let mut query = PodQuery::default();
    for param in each(params) {
        let field = match param.name {
            "namespace" => &mut query.namespace,
            "name" => &mut query.name,
            _ => return Err(param.unknown("namespace, name or format")),
        };
        if field.replace(param.value.to_owned()).is_some() {
            return Err(format!("parameter {} takes one value", param.name));
        }
    }
    Ok(query)
}

/// The target that the path `/trace/{node}/{port}` gives.
pub(super) fn node_port(node: String, port: &str) -> Result<Target, String> {
    let port = PortName::Number(Param { name: "port", value: port }.parsed()?);
    Ok(Target { name: Some(Name::Node(node)), port: Some(port) })
}

/// `of_path` is the target, if the path gives one.
pub(super) fn trace(of_path: Option<Target>, params: &[(String, String)]) -> Result<Question, String> {
    let known = if of_path.is_some() { "client or namespace" } else { "to, client or namespace" };
    let (mut target, mut client, mut namespace) = (None, None, "default".to_owned());
    let given = params.iter().map(|(name, it)| Param { name, value: it.trim() }).filter(|it| !it.value.is_empty());
    for param in given {
        match param.name {
            "to" if of_path.is_none() => target = Some(param.parsed()?),
            "client" => client = Some(param.parsed()?),
            "namespace" => param.value.clone_into(&mut namespace),
            _ => return Err(param.unknown(known)),
        }
    }
    let target = of_path.or(target).ok_or("parameter to is missing; give a target such as svc/api:80 or n1:8080")?;
    Ok(Question { target, client, namespace })
}
