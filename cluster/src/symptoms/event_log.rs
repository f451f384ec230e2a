//! The latest Events of pods and workloads: one warning of each sort, and the last sign of progress.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::WorkloadStatus;
use crate::{Pod, WorkloadName, object::EventObject};

/// Normal Events which show that an earlier warning is over.
const PROGRESS: &[&str] = &["Pulling", "Pulled", "Created", "Started"];
/// The messages of these reasons are errors of Kubernetes itself. Others may quote a pod's output or environment.
const SHAREABLE: &[&str] = &[
    "FailedCreatePodSandBox",
    "FailedCreate",
    "FailedScheduling",
    "FailedMount",
    "FailedAttachVolume",
    "NetworkNotReady",
];
/// The kubelet writes these after the Event that has the real error.
const ECHOES: &[&str] = &["Error: ErrImagePull", "Error: ImagePullBackOff"];
/// Multus appends its whole configuration to an error, and a failed mount has its options, which may hold a password.
const APPENDICES: &[&str] = &["StdinData", "Mounting command:"];
const LONGEST_MESSAGE: usize = 1024;
const MOST_OBJECTS: usize = 200_000;
const MOST_PER_OBJECT: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Event {
    /// The UID of the object that it is about.
    pub uid: String,
    pub reason: String,
    pub message: String,
    /// When it last happened.
    pub at: Timestamp,
}

impl Event {
    pub fn is_progress(&self) -> bool {
        PROGRESS.contains(&self.reason.as_str())
    }

    /// The kubelet writes this every two minutes beside the Event that says why a volume is missing.
    pub fn is_mount_timeout(&self) -> bool {
        self.message.starts_with("Unable to attach or mount volumes")
            || self.message.starts_with("Unable to mount volumes")
    }

    fn replaces(&self, other: &Self) -> bool {
        fn sort(event: &Event) -> (&str, Option<&str>, bool) {
            // The first word names the probe.
            let probe = event.message.split(' ').next().filter(|_| event.reason == "Unhealthy");
            (if event.is_progress() { "" } else { &event.reason }, probe, event.is_mount_timeout())
        }
        self.uid == other.uid && sort(self) == sort(other)
    }
}

/// By `Kind/namespace/name`, newest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventLog(BTreeMap<String, Vec<Event>>);

impl EventLog {
    /// Keeps `object` if it is the latest of its sort.
    pub fn add(&mut self, object: &EventObject) {
        let about = &object.involved_object;
        let message = tidy(&object.message);
        let mut event = Event { uid: about.uid.clone(), reason: object.reason.clone(), message, at: object.time() };
        let is_wanted = match about.kind.as_str() {
            "Pod" => event.is_progress() || (object.is_warning() && !ECHOES.contains(&event.message.as_str())),
            kind => WorkloadStatus::reads(kind) && object.is_warning(),
        };
        if !is_wanted || self.is_full() {
            return;
        }
        if event.is_progress() && event.reason != "Pulling" {
            event.message = String::new();
        }
        let events = self.0.entry(key(&about.kind, &about.namespace, &about.name)).or_default();
        // Times are cut to the second, in which a pull can both begin and end.
        let order = |event: &Event| (event.at, PROGRESS.iter().position(|reason| *reason == event.reason));
        if events.iter().any(|known| known.replaces(&event) && order(known) > order(&event)) {
            return;
        }
        events.retain(|known| !event.replaces(known));
        events.push(event);
        events.sort_by_key(|event| std::cmp::Reverse(order(event)));
        events.truncate(MOST_PER_OBJECT);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// It takes no more Events.
    pub fn is_full(&self) -> bool {
        self.0.len() >= MOST_OBJECTS
    }

    /// Newest first. Those of an earlier pod with the same name are left out.
    pub fn of_pod<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Event> + Clone {
        let events = self.0.get(&key("Pod", pod.namespace(), &pod.name)).into_iter().flatten();
        events.filter(|event| event.uid.is_empty() || pod.has_uid(&event.uid))
    }

    /// Each workload's last failure to create a pod or a Job.
    pub fn failed_creations(&self) -> impl Iterator<Item = (WorkloadName, &Event)> {
        self.0.iter().filter_map(|(key, events)| {
            let event = events.iter().find(|event| event.reason == "FailedCreate")?;
            let (kind, rest) = key.split_once('/')?;
            let (namespace, name) = rest.split_once('/')?;
            Some((WorkloadName::new(kind, namespace, name), event))
        })
    }

    /// Drops the messages that a snapshot must not have.
    pub fn redact(&mut self) {
        let events = self.0.values_mut().flatten();
        for event in events.filter(|event| !SHAREABLE.contains(&event.reason.as_str())) {
            let probe_failure = event.message.split_once(':').filter(|_| event.reason == "Unhealthy");
            event.message = probe_failure.map(|(which, _)| which.to_owned()).unwrap_or_default();
        }
    }
}

fn key(kind: &str, namespace: &str, name: &str) -> String {
    format!("{kind}/{namespace}/{name}")
}

fn tidy(message: &str) -> String {
    let mut message = message.trim_start_matches("(combined from similar events): ").to_owned();
    if let Some(start) = APPENDICES.iter().filter_map(|marker| message.find(marker)).min() {
        // What the mount program printed comes last, and is the error.
        let output = message[start..].split_once("Output: ").map(|(_, output)| output.to_owned());
        message.replace_range(start.., &output.unwrap_or_default());
    }
    message.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(LONGEST_MESSAGE).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_snapshot_has_errors_of_kubernetes_and_no_output_configuration_or_password() -> serde_json::Result<()> {
        let mut log = EventLog::default();
        for (reason, message) in [
            ("Unhealthy", "Readiness probe failed: hunter2"),
            ("Failed", "Error: cannot run hunter2"),
            ("FailedCreatePodSandBox", "no route: StdinData: {hunter2}"),
            (
                "FailedMount",
                "exit status 32\nMounting command: mount\nMounting arguments: -o hunter2\nOutput: access denied",
            ),
        ] {
            log.add(&serde_json::from_value(
                json!({"involvedObject": {"kind": "Pod"}, "reason": reason, "message": message}),
            )?);
        }
        log.redact();
        let text = serde_json::to_string(&log)?;
        assert!(!text.contains("hunter2"), "{text}");
        assert!(
            ["Readiness probe failed", "no route", "32 access denied"].iter().all(|kept| text.contains(kept)),
            "{text}"
        );
        Ok(())
    }
}
