//! Kubernetes objects, cut down to what the audit reads, and the cache that indexes them.
//!
//! This crate knows no rule, probe or ignore file, and has no clock: each call that needs the time takes it.

#![allow(missing_docs, reason = "most fields are those of the Kubernetes API, under its names")]

pub mod object;

mod cache;
mod crash;
mod endpoints;
mod events;
mod frontends;
mod lease;
mod listing;
mod node;
mod pod;
mod pod_trouble;
mod pods;
mod policy;
mod report;
mod requests;
mod requirements;
mod scheduler_trail;
mod service;
mod service_lookup;
mod spec_mistakes;
mod symptoms;
mod template;
mod topology;
mod update;
mod version;
mod volume;
mod workload;
mod workload_name;

pub use cache::{Cluster, Unread};
pub use crash::CrashLoop;
pub use endpoints::{Endpoint, EndpointSlice, Endpoints, SERVICE_NAME};
pub use events::{EventSubject, SandboxAttempt, SandboxAttempts, SandboxOutcome};
pub use frontends::{Expected, FrontendChange, Frontends, ProxyView, Sums};
pub use lease::Lease;
pub use listing::{Listing, Query};
pub use node::{Machine, Node};
pub use pod::{Phase, Pod, Refusal, Stall};
pub use pod_trouble::{ContainerExit, PodTrouble};
pub use policy::{Policies, Policy, PolicyRule, other_policy_kind};
pub use report::{Report, Unrecognised};
pub use requirements::{HostPort, Requirements};
pub use scheduler_trail::{FreedPort, SchedulerTrail};
pub use service::Service;
pub use spec_mistakes::{TinyMemoryLimit, UnresolvedProbe};
pub use symptoms::{Event, EventLog, LogQuery, SymptomQuery, Symptoms, WorkloadFailure, WorkloadStatus};
pub use template::Template;
pub use topology::ProxyFeatures;
pub use version::Version;
pub use volume::{Volume, VolumeClaim, ZONE_LABELS};
pub use workload::{Rollout, TemplateOutline};
pub use workload_name::WorkloadName;
