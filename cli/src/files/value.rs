//! Parses one value, and stops as soon as it is too large or too deep.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::limits::{DEPTH, Meter};

/// About what a map takes beside its entries.
const MAP_SIZE: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct BoundedValue<'a> {
    meter: &'a Meter,
    depth: usize,
}

impl<'a> BoundedValue<'a> {
    pub fn new(meter: &'a Meter) -> Self {
        Self { meter, depth: 0 }
    }

    pub fn count<E: Error>(self, bytes: usize) -> Result<(), E> {
        self.meter.count_memory(size_of::<Value>() + bytes).map_err(E::custom)
    }

    fn scalar<E: Error>(self, value: impl Into<Value>) -> Result<Value, E> {
        self.count(0).map(|()| value.into())
    }

    fn inner<E: Error>(self) -> Result<Self, E> {
        if self.depth == DEPTH {
            return Err(E::custom(self.meter.refuse_depth()));
        }
        self.count(0).map(|()| Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for BoundedValue<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for BoundedValue<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        self.scalar(())
    }

    fn visit_none<E: Error>(self) -> Result<Value, E> {
        self.scalar(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Value, E> {
        self.count(value.len()).map(|()| value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let (inner, mut items) = (self.inner()?, Vec::new());
        while let Some(item) = from.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let (inner, mut fields) = (self.inner()?, Map::new());
        while let Some(key) = from.next_key::<String>()? {
            self.count(key.len() + if fields.is_empty() { MAP_SIZE } else { 0 })?;
            fields.insert(key, from.next_value_seed(inner)?);
        }
        Ok(fields.into())
    }
}
