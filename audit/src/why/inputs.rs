//! All that one answer is made from.

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Symptoms};

use crate::{AuditResult, words::duration};

/// What `why` knows.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// The cache.
    pub cluster: &'a Cluster,
    /// The findings.
    pub audit: &'a AuditResult,
    /// What was read for this question, as [`super::symptom_query`] asked.
    pub symptoms: &'a Symptoms,
    /// The time of the answer.
    pub now: Timestamp,
}

impl Inputs<'_> {
    /// How long ago `time` was, such as `3 minutes`.
    pub(super) fn since(&self, time: Timestamp) -> String {
        duration(self.now.duration_since(time))
    }
}
