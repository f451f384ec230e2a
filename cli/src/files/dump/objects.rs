//! Takes the objects of one text from its parser, one at a time, so that no list is ever held.

use std::{fmt, io::Read};

use anyhow::{Result, bail};
use portdrift_cluster::object::ObjectKind;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{contents::Contents, extent::Batch, layout::Member};
use crate::files::{
    documents::{self, Sink},
    limits::{MIB, Meter},
    sections::{Author, starts_document},
    snapshot,
    text::{decode, peek},
    value::BoundedValue,
};

/// For the items that must wait for their list's kind.
const HELD_LIMIT: u64 = 64 * MIB;

const NO_OBJECT: &str =
    "the file has no Kubernetes object. portdrift cannot read a table, or the text of `kubectl describe`";

/// `member` is its place in a folder or archive.
pub(super) fn read(bytes: &mut dyn Read, member: Option<&Member>, meter: &Meter, into: &mut Contents) -> Result<()> {
    let (start, text) = peek(decode(bytes), 16 * 1024)?;
    let start = String::from_utf8_lossy(&start);
    if start.trim().is_empty() {
        bail!("the file is empty, so it has no nodes and no pods");
    }
    // A bundle is full of logs, which can be of any size.
    let may_have_objects = ["apiVersion", "\"kind\"", "kind:"].iter().any(|key| start.contains(key))
        && start.lines().any(|line| starts_document(line.as_bytes()));
    if member.is_some_and(|member| member.kind.is_none()) && !may_have_objects {
        bail!(NO_OBJECT);
    }
    meter.next_object();
    let mut reader = Reader { contents: into, meter, member, singles: Batch::default(), has_document: false };
    let is_finished = documents::stream(text, Author::Tool, meter, &mut reader)?;
    if !reader.has_document {
        bail!(NO_OBJECT);
    }
    reader.contents.extent.add_singles(reader.singles, member);
    reader.contents.extent.is_unfinished |= !is_finished;
    Ok(())
}

struct Reader<'a> {
    contents: &'a mut Contents,
    meter: &'a Meter,
    member: Option<&'a Member>,
    /// The objects that are documents of their own.
    singles: Batch,
    has_document: bool,
}

/// A list that is being read.
#[derive(Default)]
struct List {
    /// The API server's own lists give the kind once, for all their items.
    item_kind: Option<String>,
    /// Items without a kind, as JSON. In YAML the list's kind comes after them.
    held: Vec<String>,
    held_bytes: u64,
    has_kindless_item: bool,
    batch: Batch,
}

impl Sink for Reader<'_> {
    fn take<'de, D: Deserializer<'de>>(&mut self, document: D) -> Result<(), D::Error> {
        document.deserialize_any(&mut *self)?;
        self.meter.next_object();
        Ok(())
    }
}

impl Reader<'_> {
    fn add_item(&mut self, list: &mut List, item: Value) -> Result<()> {
        let own_kind = item["kind"].as_str().filter(|kind| !kind.is_empty());
        list.has_kindless_item |= own_kind.is_none();
        if let Some(kind) = own_kind.or(list.item_kind.as_deref()).or_else(|| kind_by_shape(&item)).map(str::to_owned) {
            return self.contents.add(&kind, item, &mut list.batch, self.meter);
        }
        let text = item.to_string();
        list.held_bytes += (text.len() + size_of::<String>()) as u64;
        if list.held_bytes > HELD_LIMIT {
            let limit = HELD_LIMIT / MIB;
            bail!(
                self.meter.refuse(format!("the items without a kind are over the limit of {limit} MiB. Use -o json"))
            );
        }
        list.held.push(text);
        Ok(())
    }

    fn finish_list(&mut self, mut list: List, api_version: Option<&str>) -> Result<()> {
        if list.has_kindless_item && list.item_kind.is_none() {
            bail!("an item of the list has no kind");
        }
        let kind = list.item_kind.filter(|kind| Contents::is_read(kind, api_version));
        for text in list.held {
            let item = serde_json::from_str(&text)?;
            self.contents.add(kind.as_deref().unwrap_or_default(), item, &mut list.batch, self.meter)?;
        }
        let kind = kind.and_then(|kind| kind.parse::<ObjectKind>().ok());
        self.contents.extent.add_list(list.batch, kind, self.member.and_then(|member| member.namespace.as_deref()));
        Ok(())
    }

    fn finish_document(&mut self, fields: Map<String, Value>, list: Option<List>) -> Result<()> {
        let document = Value::Object(fields);
        let Some(kind) = document["kind"].as_str().map(str::to_owned) else {
            // kubectl writes a list's kind after its items.
            bail!(if list.is_some() { "the list has no kind, so the file is probably cut off" } else { NO_OBJECT });
        };
        self.has_document = true;
        match list {
            _ if snapshot::is_snapshot(&document)? => self.contents.set_header(document, self.meter),
            Some(mut list) => {
                self.contents.extent.lists_all_namespaces |= kind == "NamespaceList";
                list.batch.is_page = document["metadata"]["continue"].as_str().is_some_and(|token| !token.is_empty());
                self.finish_list(List { item_kind: item_kind(&document), ..list }, document["apiVersion"].as_str())
            }
            None => self.contents.add(&kind, document, &mut self.singles, self.meter),
        }
    }
}

fn item_kind(list: &Value) -> Option<String> {
    list["kind"].as_str()?.strip_suffix("List").filter(|kind| !kind.is_empty()).map(str::to_owned)
}

/// Spares the kinds that make up most of a dump from waiting for their list's kind.
fn kind_by_shape(item: &Value) -> Option<&'static str> {
    let shapes = [("/spec/containers", "Pod"), ("/status/nodeInfo", "Node"), ("/involvedObject", "Event")];
    let is_replica_set =
        item["metadata"]["ownerReferences"][0]["kind"] == "Deployment" && item["spec"]["template"].is_object();
    let known = shapes.iter().find(|(field, _)| item.pointer(field).is_some()).map(|(_, kind)| *kind);
    known.or(is_replica_set.then_some("ReplicaSet"))
}

fn failed<E: Error>(error: anyhow::Error) -> E {
    E::custom(format!("{error:#}"))
}

impl<'de> Visitor<'de> for &mut Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object or list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<(), A::Error> {
        let (values, mut fields, mut list) = (BoundedValue::new(self.meter), Map::new(), None::<List>);
        while let Some(key) = from.next_key::<String>()? {
            values.count(key.len())?;
            if key == "items" && list.is_none() {
                let so_far = Value::Object(fields.clone());
                // A later format's items may not parse, and that is not the cause to name.
                snapshot::is_snapshot(&so_far).map_err(failed)?;
                let is_read = |kind: &String| Contents::is_read(kind, so_far["apiVersion"].as_str());
                let item_kind = item_kind(&so_far).map(|kind| if is_read(&kind) { kind } else { String::new() });
                from.next_value_seed(Items(self, list.insert(List { item_kind, ..List::default() })))?;
            } else {
                fields.insert(key, from.next_value_seed(values)?);
            }
        }
        self.finish_document(fields, list).map_err(failed)
    }

    /// `jq .items` prints a bare array. So does troubleshoot.sh, whose older releases leave out the kind.
    fn visit_seq<A: SeqAccess<'de>>(self, from: A) -> Result<(), A::Error> {
        let item_kind = self.member.and_then(|member| member.kind).map(str::to_owned);
        let mut list = List { item_kind, ..List::default() };
        Items(self, &mut list).visit_seq(from)?;
        self.has_document = true;
        self.finish_list(list, None).map_err(failed)
    }
}

struct Items<'a, 'r>(&'a mut Reader<'r>, &'a mut List);

impl<'de> DeserializeSeed<'de> for Items<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Items<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of items")
    }

    /// Go writes an empty list as null.
    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<(), A::Error> {
        let Self(reader, list) = self;
        while let Some(item) = from.next_element_seed(BoundedValue::new(reader.meter))? {
            if !item.is_object() {
                return Err(A::Error::custom("an item of the list is not a Kubernetes object"));
            }
            reader.add_item(list, item).map_err(failed)?;
            reader.meter.next_object();
        }
        Ok(())
    }
}
