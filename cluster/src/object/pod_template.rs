//! A workload's pod template, with a checksum that tells whether a manifest would start a rollout.

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::PodObject;

/// Left out of the checksum: the API server or kubectl rewrites them. Ports and resources are compared once parsed.
const REWRITTEN: &[&str] = &[
    "creationTimestamp",
    "divisor",
    "imagePullPolicy",
    "kubectl.kubernetes.io/restartedAt",
    "ports",
    "resources",
    "serviceAccount",
    "sizeLimit",
];

/// What the API server fills in where a manifest says nothing.
const DEFAULTS: &[(&str, &str)] = &[
    ("apiVersion", "v1"),
    ("defaultMode", "420"),
    ("dnsPolicy", "ClusterFirst"),
    ("expirationSeconds", "3600"),
    ("failureThreshold", "3"),
    ("path", "/"),
    ("periodSeconds", "10"),
    ("restartPolicy", "Always"),
    ("schedulerName", "default-scheduler"),
    ("scheme", "HTTP"),
    ("successThreshold", "1"),
    ("terminationGracePeriodSeconds", "30"),
    ("terminationMessagePath", "/dev/termination-log"),
    ("terminationMessagePolicy", "File"),
    ("timeoutSeconds", "1"),
    ("volumeMode", "Filesystem"),
];

#[derive(Clone, Debug, Default, Serialize)]
pub struct PodTemplate {
    #[serde(flatten)]
    pub pod: PodObject,
    /// Of what `pod` leaves out too, and so short that it gives no environment away. An older snapshot has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksum: Option<u16>,
}

impl<'de> Deserialize<'de> for PodTemplate {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let template = Value::deserialize(from)?;
        let checksum = match template.pointer("/spec/containers/0/image") {
            Some(_) => Some(checksum("", &template)),
            None => u16::deserialize(&template["checksum"]).ok(),
        };
        Ok(Self { pod: PodObject::deserialize(&template).map_err(D::Error::custom)?, checksum })
    }
}

/// A sum over the values that are set, so that neither the order of keys nor an empty map counts.
fn checksum(path: &str, value: &Value) -> u16 {
    let text = match value {
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(key, _)| !REWRITTEN.contains(&key.as_str()));
            return kept.map(|(key, field)| checksum(&format!("{path} {key}"), field)).fold(0, u16::wrapping_add);
        }
        Value::Array(items) => {
            let sums = items.iter().enumerate().map(|(index, item)| checksum(&format!("{path} {index}"), item));
            return sums.fold(0, u16::wrapping_add);
        }
        Value::String(text) => text.clone(),
        Value::Null | Value::Bool(false) => String::new(),
        other => other.to_string(),
    };
    let key = path.rsplit(' ').next().unwrap_or_default();
    if text.is_empty() || (value == 0 && key == "initialDelaySeconds") || DEFAULTS.contains(&(key, &text)) {
        return 0;
    }
    let digest = Sha256::digest(format!("{path}={text}"));
    u16::from_be_bytes([digest[0], digest[1]])
}
