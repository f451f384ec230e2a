//! Kubernetes objects in their own shape, cut down to the fields that the audit reads.
//!
//! Everything else is skipped while parsing, so environments, commands and most annotations are never held.
//! Written back out, these are the items of a snapshot.

mod applied;
mod endpoint_slice;
mod event;
mod kind;
mod labels;
mod meta;
mod node;
mod pod;
mod pod_template;
mod policy;
mod probe;
mod quantity;
mod report;
mod selector;
mod service;
mod termination;
mod unknown;
mod volume;
mod workload;

pub use self::{
    applied::*, endpoint_slice::*, event::*, kind::*, labels::*, meta::*, node::*, pod::*, pod_template::*, policy::*,
    probe::*, quantity::*, report::*, selector::*, service::*, termination::*, unknown::*, volume::*, workload::*,
};
