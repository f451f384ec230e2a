//! Builds a value from the parser's events. Of two equal keys the later one wins, also against a merge key.

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, ScalarStyle};

use super::{hints::UNRENDERED, scalar};

const DEPTH: usize = 64;
/// For each document.
const ALIASED_VALUES: usize = 1_000_000;
/// For the whole file.
const ALIASED_MIB: usize = 128;

const SKIPPED: &str = "kubectl would skip the rest of this document without a word. \
    Put `---` on a line of its own between documents, and end lines with LF or CRLF";

pub(crate) fn too_deep() -> String {
    format!("the document is nested deeper than the limit of {DEPTH} levels")
}

/// The bytes that anchors and aliases have copied in one file.
#[derive(Default)]
pub(crate) struct AliasBudget(usize);

/// A value, with what a copy of it costs.
#[derive(Clone)]
struct Node {
    value: Value,
    size: Size,
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

enum Key {
    Name(String),
    Merge,
}

/// A list or map whose end has not come yet.
struct Open {
    node: Node,
    anchor: usize,
    /// The key that waits for its value.
    key: Option<Key>,
}

pub(super) struct Tree<'a> {
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    root: Option<Value>,
    copied_values: usize,
    budget: &'a mut AliasBudget,
}

impl<'a> Tree<'a> {
    pub fn new(budget: &'a mut AliasBudget) -> Self {
        Self { open: Vec::new(), anchors: HashMap::new(), root: None, copied_values: 0, budget }
    }

    pub fn finish(self) -> Value {
        self.root.unwrap_or_default()
    }

    pub fn add(&mut self, event: Event<'_>) -> Result<(), String> {
        match event {
            Event::Scalar(text, ScalarStyle::Plain, _, None) if text == "<<" && self.awaits_key() => {
                self.open.last_mut().into_iter().for_each(|map| map.key = Some(Key::Merge));
                Ok(())
            }
            Event::Scalar(text, style, anchor, tag) => {
                let size = Size { values: 1, bytes: size_of::<Value>() + text.len(), depth: 0 };
                self.complete(Node { value: scalar::resolve(&text, style, tag.as_deref())?, size }, anchor)
            }
            Event::SequenceStart(_, anchor, _) => self.start(Value::Array(Vec::new()), anchor),
            Event::MappingStart(_, anchor, _) => self.start(Value::Object(Map::new()), anchor),
            Event::SequenceEnd | Event::MappingEnd => {
                self.open.pop().map_or(Ok(()), |closed| self.complete(closed.node, closed.anchor))
            }
            Event::Alias(anchor) => {
                let size = self.anchors.get(&anchor).ok_or("an alias is used inside its own anchor")?.size;
                self.count_copy(size)?;
                self.complete(self.anchors[&anchor].clone(), 0)
            }
            _ => Ok(()),
        }
    }

    fn awaits_key(&self) -> bool {
        self.open.last().is_some_and(|open| open.node.value.is_object() && open.key.is_none())
    }

    fn start(&mut self, value: Value, anchor: usize) -> Result<(), String> {
        if self.awaits_key() {
            return Err(if value.is_object() { UNRENDERED } else { "a list cannot be a key" }.to_owned());
        }
        if self.open.len() == DEPTH {
            return Err(too_deep());
        }
        let size = Size { values: 1, bytes: size_of::<Value>(), depth: 1 };
        self.open.push(Open { node: Node { value, size }, anchor, key: None });
        Ok(())
    }

    fn count_copy(&mut self, size: Size) -> Result<(), String> {
        self.copied_values += size.values;
        self.budget.0 += size.bytes;
        if self.copied_values > ALIASED_VALUES {
            Err(format!("the YAML aliases expand past the limit of {ALIASED_VALUES} values"))
        } else if self.budget.0 > ALIASED_MIB << 20 {
            Err(format!("the YAML aliases expand past the limit of {ALIASED_MIB} MiB"))
        } else if self.open.len() + size.depth > DEPTH {
            Err(too_deep())
        } else {
            Ok(())
        }
    }

    /// Puts a finished value into its parent. The anchor 0 is none.
    fn complete(&mut self, node: Node, anchor: usize) -> Result<(), String> {
        if anchor != 0 {
            self.count_copy(node.size)?;
            self.anchors.insert(anchor, node.clone());
        }
        let Some(parent) = self.open.last_mut() else {
            if self.root.is_some() && !node.value.is_null() {
                return Err(SKIPPED.to_owned());
            }
            self.root.get_or_insert(node.value);
            return Ok(());
        };
        let size = &mut parent.node.size;
        size.values += node.size.values;
        size.bytes += node.size.bytes;
        size.depth = size.depth.max(node.size.depth + 1);
        match (&mut parent.node.value, parent.key.take()) {
            (Value::Array(items), _) => items.push(node.value),
            (Value::Object(fields), Some(Key::Name(key))) => _ = fields.insert(key, node.value),
            (Value::Object(fields), Some(Key::Merge)) => merge(fields, node.value)?,
            _ => parent.key = Some(Key::Name(key_name(node.value)?)),
        }
        Ok(())
    }
}

fn key_name(key: Value) -> Result<String, String> {
    match key {
        Value::String(name) => Ok(name),
        Value::Bool(_) => Ok(key.to_string()),
        Value::Number(number) => Ok(number.to_string().trim_end_matches(".0").to_owned()),
        _ => Err("this key is empty, null, a list or a map. If it is text, quote it".to_owned()),
    }
}

/// In a list of maps, the earlier one wins.
fn merge(into: &mut Map<String, Value>, from: Value) -> Result<(), String> {
    let maps = if let Value::Array(maps) = from { maps } else { vec![from] };
    for map in maps.into_iter().rev() {
        let Value::Object(fields) = map else { return Err("`<<` needs a map, or a list of maps".to_owned()) };
        into.extend(fields);
    }
    Ok(())
}
