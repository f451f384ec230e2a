//! One line of a watch. Objects are parsed straight into our small types, so that no whole object is ever built.

use kube::core::Status;
use portdrift_cluster::object::{NamespaceObject, Object, ObjectKind};
use serde::Deserialize;
use serde_json::value::RawValue;

pub(super) enum Event {
    Apply(Object),
    Delete(Object),
    /// The server has sent everything up to this version.
    Bookmark(u64),
    Error(Box<Status>),
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: EventType,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Event {
    pub fn parse(kind: ObjectKind, line: &str) -> serde_json::Result<Self> {
        let Line { r#type, object } = serde_json::from_str(line)?;
        Ok(match r#type {
            EventType::Added | EventType::Modified => Self::Apply(Object::parse(kind, object)?),
            EventType::Deleted => Self::Delete(Object::parse(kind, object)?),
            // Like a Namespace in the cache, a bookmark has nothing but metadata.
            EventType::Bookmark => Self::Bookmark(NamespaceObject::deserialize(object)?.metadata.version()),
            EventType::Error => Self::Error(Box::deserialize(object)?),
        })
    }
}
