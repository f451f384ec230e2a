//! Kubernetes objects in their own shape, cut down to the fields that the audit reads.
//!
//! Everything else is skipped while parsing, so environments, commands and most annotations are never held.
//! Written back out, these are the items of a snapshot.

mod kind;
mod meta;
mod node;
mod pod;
mod quantity;
mod report;
mod selector;
mod service;
mod unknown;
mod workload;

pub use self::{
    kind::*, meta::*, node::*, pod::*, quantity::*, report::*, selector::*, service::*, unknown::*, workload::*,
};
