//! What Kubernetes says about pods that do not run and workloads that lack pods.
//!
//! Only `why` needs this. It is read for one question and is never watched, so it is not a part of the cache.

mod event_log;
mod workload_status;

use std::collections::{BTreeMap, BTreeSet};

use portdrift_model::{PodRef, Port};
use serde::{Deserialize, Serialize};

pub use self::{
    event_log::{Event, EventLog},
    workload_status::{WorkloadFailure, WorkloadStatus},
};
use crate::WorkloadName;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Symptoms {
    pub events: EventLog,
    pub workloads: Vec<WorkloadStatus>,
    /// By [`LogQuery::key`], the ports that the end of a container's log says are in use.
    pub ports_in_logs: BTreeMap<String, Vec<Port>>,
    /// Why Events may be missing.
    pub unread_events: Option<String>,
    /// Why a log that is not in `ports_in_logs` was not read.
    pub unread_logs: Option<String>,
    /// Why workloads may be missing.
    pub unread_workloads: Option<String>,
}

/// What to read for one question.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SymptomQuery {
    /// The pods whose Events are needed.
    pub pods: BTreeSet<PodRef>,
    pub logs: Vec<LogQuery>,
    /// The workloads that may lack pods.
    pub workloads: BTreeSet<WorkloadName>,
    /// The namespace in which to look for more such workloads. Empty for all namespaces.
    pub search_in: Option<String>,
}

/// The log of the last run of a container that keeps ending.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LogQuery {
    pub pod: PodRef,
    pub container: String,
    /// A new run has begun, so the log in question is the previous one.
    pub is_previous: bool,
}

impl LogQuery {
    pub fn key(&self) -> String {
        format!("{}/{}", self.pod, self.container)
    }
}

impl Symptoms {
    pub fn workload(&self, name: &WorkloadName) -> Option<&WorkloadStatus> {
        self.workloads.iter().find(|status| status.name == *name)
    }
}
