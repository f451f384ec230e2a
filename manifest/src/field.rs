//! A place in an object whose types have been checked. Its path is worked out only when it is refused.

use std::{collections::HashSet, fmt::Display, hash::Hash, ops::RangeInclusive};

use serde_json::Value;

use crate::error::{Checked, Fault, shorten};

#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    root: &'a Value,
    /// The field's value. If it is missing, the value of its nearest ancestor.
    nearest: &'a Value,
    /// The first key on the way that is missing.
    missing: Option<&'a str>,
}

impl<'a> Field<'a> {
    pub fn root(root: &'a Value) -> Self {
        Self { root, nearest: root, missing: None }
    }

    /// `path` is one or more keys with dots between them.
    pub fn get(self, path: &'a str) -> Self {
        let (mut field, mut rest) = (self, path);
        while field.missing.is_none() && !rest.is_empty() {
            let (key, after) = rest.split_once('.').unwrap_or((rest, ""));
            field = field.nearest.get(key).map_or(Self { missing: Some(rest), ..field }, |value| field.at(value));
            rest = after;
        }
        field
    }

    fn at(self, nearest: &'a Value) -> Self {
        Self { nearest, missing: None, ..self }
    }

    pub fn value(self) -> &'a Value {
        if self.exists() { self.nearest } else { &Value::Null }
    }

    pub fn exists(self) -> bool {
        self.missing.is_none()
    }

    /// Whether it exists and is not empty text, an empty list or an empty map.
    pub fn is_filled(self) -> bool {
        match self.value() {
            Value::Null => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            _ => true,
        }
    }

    pub fn text(self) -> &'a str {
        self.value().as_str().unwrap_or_default()
    }

    /// Its text, or else the API server's default.
    pub fn text_or(self, default: &'a str) -> &'a str {
        if self.is_filled() { self.text() } else { default }
    }

    pub fn number(self) -> i64 {
        self.value().as_i64().unwrap_or_default()
    }

    pub fn is_true(self) -> bool {
        *self.value() == true
    }

    pub fn items(self) -> impl Iterator<Item = Self> + Clone {
        self.value().as_array().into_iter().flatten().map(move |item| self.at(item))
    }

    pub fn entries(self) -> impl Iterator<Item = (&'a str, Self)> + Clone {
        self.value().as_object().into_iter().flatten().map(move |(key, value)| (key.as_str(), self.at(value)))
    }

    pub fn refuse(self, cause: impl Display) -> Checked {
        let fault = Fault::new(cause.to_string());
        let fault = self.missing.into_iter().fold(fault, Fault::within);
        Err(steps_up(self.root, self.nearest).unwrap_or_default().iter().fold(fault, |fault, step| fault.within(step)))
    }

    /// Refuses the field unless `holds`.
    pub fn ensure(self, holds: bool, cause: impl Display) -> Checked {
        if holds { Ok(()) } else { self.refuse(cause) }
    }

    pub fn required(self) -> Checked {
        self.ensure(self.is_filled(), "this field is required")
    }

    /// `condition` ends the sentence "this field is not allowed ...".
    pub fn forbidden(self, condition: &str) -> Checked {
        self.ensure(!self.is_filled(), format_args!("this field is not allowed {condition}"))
    }

    /// Empty text is allowed too, and stands for the default.
    pub fn one_of(self, choices: &[&str]) -> Checked {
        if self.is_filled() { self.exactly_one_of(choices) } else { Ok(()) }
    }

    /// For a field that may be left out, but may not be empty.
    pub fn exactly_one_of(self, choices: &[&str]) -> Checked {
        if !self.exists() || choices.contains(&self.text()) {
            return Ok(());
        }
        self.refuse(format_args!("{:?} is not allowed. Use one of: {}", shorten(self.text()), choices.join(", ")))
    }

    pub fn at_least(self, least: i64) -> Checked {
        let number = self.number();
        self.ensure(!self.exists() || number >= least, format_args!("{number} is too small. The minimum is {least}"))
    }

    pub fn between(self, range: RangeInclusive<i64>) -> Checked {
        let (number, (least, most)) = (self.number(), range.clone().into_inner());
        self.ensure(!self.exists() || range.contains(&number), format_args!("{number} is not from {least} to {most}"))
    }

    /// Refuses a map that has none, or more than one, of these keys.
    pub fn has_one_of(self, keys: &[&'a str]) -> Checked {
        if keys.iter().filter(|key| self.get(key).exists()).count() == 1 {
            return Ok(());
        }
        self.refuse(format_args!("it needs exactly one of: {}", keys.join(", ")))
    }
}

/// Refuses the second field that has the same key. `what` names that key.
pub(crate) fn distinct<'a, K: Eq + Hash>(
    fields: impl Iterator<Item = Field<'a>>,
    what: &str,
    key: impl Fn(Field<'a>) -> K,
) -> Checked {
    let mut seen = HashSet::new();
    for field in fields {
        field.ensure(seen.insert(key(field)), format_args!("an earlier entry has the same {what}"))?;
    }
    Ok(())
}

/// The keys and indexes from `target` up to `from`.
fn steps_up(from: &Value, target: &Value) -> Option<Vec<String>> {
    if std::ptr::eq(from, target) {
        return Some(Vec::new());
    }
    let (mut steps, step) = match from {
        Value::Object(fields) => {
            fields.iter().find_map(|(key, value)| Some((steps_up(value, target)?, key.clone())))?
        }
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| Some((steps_up(item, target)?, format!("[{index}]"))))?
        }
        _ => return None,
    };
    steps.push(step);
    Some(steps)
}
