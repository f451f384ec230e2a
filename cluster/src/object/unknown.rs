//! The fields of a pod's spec that may affect scheduling, and that the model does not know.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::IgnoredAny};

use super::Labels;

/// The fields that no filter compares with a node's labels, ports or resources, as of Kubernetes 1.37.
const HARMLESS: &[&str] = &[
    "activeDeadlineSeconds",
    "automountServiceAccountToken",
    "dnsConfig",
    "dnsPolicy",
    "enableServiceLinks",
    "ephemeralContainers",
    "evictionResponders",
    "hostAliases",
    "hostIPC",
    "hostPID",
    "hostUsers",
    "hostname",
    "hostnameOverride",
    "imagePullSecrets",
    "os",
    "preemptionPolicy",
    "readinessGates",
    "restartPolicy",
    "securityContext",
    "serviceAccount",
    "serviceAccountName",
    "setHostnameAsFQDN",
    "shareProcessNamespace",
    "subdomain",
];

/// Only the names are kept, since a value may be secret.
#[derive(Clone, Debug, Default)]
pub struct UnknownFields(pub Vec<String>);

impl<'de> Deserialize<'de> for UnknownFields {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let names = BTreeMap::<String, IgnoredAny>::deserialize(from)?.into_keys();
        Ok(Self(names.filter(|name| !HARMLESS.contains(&name.as_str())).collect()))
    }
}

impl Serialize for UnknownFields {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.iter().map(|name| (name, Labels::new())))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::object::PodSpec;

    #[test]
    fn a_snapshot_keeps_the_name_of_an_unknown_field_and_not_its_value() {
        let spec: PodSpec = serde_json::from_value(json!({"later": "secret", "dnsPolicy": "None"})).expect("a spec");
        let written = serde_json::to_value(spec).expect("JSON");
        assert_eq!((written.get("later"), written.get("dnsPolicy")), (Some(&json!({})), None));
    }
}
