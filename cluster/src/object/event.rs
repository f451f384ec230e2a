//! The parts of an Event that tell how a pod's start goes.

use jiff::Timestamp;
use serde::Deserialize;

/// An Event of the core API or of `events.k8s.io`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EventObject {
    #[serde(alias = "regarding")]
    pub involved_object: ObjectReference,
    pub r#type: String,
    pub reason: String,
    #[serde(alias = "note")]
    pub message: String,
    #[serde(alias = "deprecatedLastTimestamp")]
    pub last_timestamp: Option<Timestamp>,
    pub event_time: Option<Timestamp>,
    #[serde(alias = "deprecatedCount")]
    pub count: Option<i32>,
    pub series: Option<EventSeries>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ObjectReference {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EventSeries {
    pub last_observed_time: Option<Timestamp>,
}

impl EventObject {
    pub fn is_repeated(&self) -> bool {
        self.count > Some(1) || self.series.is_some()
    }

    pub fn is_warning(&self) -> bool {
        self.r#type != "Normal"
    }

    /// When it last happened.
    pub fn time(&self) -> Timestamp {
        let repeated = self.series.as_ref().and_then(|series| series.last_observed_time);
        self.last_timestamp.max(self.event_time).max(repeated).unwrap_or_default()
    }
}
