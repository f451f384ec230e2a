//! A workload, reduced to what the rules read.

use std::{collections::BTreeSet, net::IpAddr};

use portdrift_model::Port;
use serde_json::Value;

use crate::{
    UnresolvedProbe,
    crash::probed_ports,
    object::{AppliedFields, Labels, PodObject, RollingUpdate, Strategy, WorkloadObject},
};

/// How a Deployment or DaemonSet replaces its pods.
#[derive(Clone, Debug)]
pub struct Rollout {
    /// It stops no old pod until a new one is ready.
    pub surges_first: bool,
    pub min_ready_seconds: u32,
    pub replicas: Option<u32>,
    /// The number of a StatefulSet's first pod.
    pub first_ordinal: u32,
    has_partition: bool,
    /// That of its pod template.
    pub checksum: Option<u16>,
    pub template: TemplateOutline,
    strategy: Strategy,
    applied: AppliedFields,
}

/// What a pod template says itself. Its pods may have more, from a webhook or an operator.
#[derive(Clone, Debug)]
pub struct TemplateOutline {
    pub labels: Labels,
    /// Those that its containers declare.
    pub ports: Box<[Port]>,
    /// On the host's network, the ports that its probes connect to, each with the address if they name one.
    pub probed_ports: Box<[(Port, Option<IpAddr>)]>,
    /// The numbers that its probes connect to on the pod's own address, and that no container declares.
    pub undeclared_probed_ports: Box<[Port]>,
    pub unresolved_probes: Box<[UnresolvedProbe]>,
}

impl TemplateOutline {
    pub(crate) fn of(PodObject { metadata, spec, .. }: &PodObject) -> Self {
        let containers = || spec.containers.iter().chain(&spec.init_containers);
        let declared = containers().flat_map(|container| &container.ports);
        let ports: Box<[_]> =
            declared.map(|port| Port { number: port.container_port, protocol: port.protocol }).collect();
        let is_undeclared = |(port, host): &(Port, Option<IpAddr>)| host.is_none() && !ports.contains(port);
        let undeclared: BTreeSet<_> =
            containers().flat_map(probed_ports).filter(is_undeclared).map(|it| it.0).collect();
        let mut probed: Vec<_> = containers().filter(|_| spec.host_network).flat_map(probed_ports).collect();
        probed.sort();
        probed.dedup_by_key(|(port, _)| *port);
        Self {
            labels: metadata.labels.clone(),
            ports,
            undeclared_probed_ports: undeclared.into_iter().collect(),
            probed_ports: probed.into(),
            unresolved_probes: UnresolvedProbe::all_of(spec),
        }
    }
}

impl Rollout {
    pub fn of(WorkloadObject { spec, applied, .. }: &WorkloadObject) -> Self {
        Self {
            surges_first: surges_first(&spec.strategy, spec.replicas),
            min_ready_seconds: spec.min_ready_seconds.unwrap_or(0),
            replicas: spec.replicas,
            first_ordinal: spec.ordinals.unwrap_or_default().start,
            has_partition: spec.strategy.rolling_update.as_ref().is_some_and(|update| update.partition > Some(0)),
            checksum: spec.template.checksum,
            template: TemplateOutline::of(&spec.template.pod),
            strategy: spec.strategy.clone(),
            applied: *applied,
        }
    }

    /// What a manifest's comes to once it is applied over `live`: what it leaves out gets its default, unless
    /// something other than the last manifest has set it.
    pub fn applied_over(&self, kind: &str, live: Option<&Self>) -> Self {
        let defaults = match kind {
            "Deployment" => RollingUpdate { max_unavailable: "25%".into(), max_surge: "25%".into(), partition: None },
            _ => RollingUpdate { max_unavailable: 1.into(), max_surge: 0.into(), partition: None },
        };
        let kept = live.map(Self::strategy_of_others);
        let layers = || [Some(&self.strategy), kept.as_ref()].into_iter().flatten();
        let limit = |of: fn(&RollingUpdate) -> &Value| {
            let given = layers().filter_map(|it| it.rolling_update.as_ref()).map(of).find(|it| !it.is_null());
            given.unwrap_or(of(&defaults)).clone()
        };
        let r#type = layers().map(|it| it.r#type.clone()).find(|it| !it.is_empty()).unwrap_or_default();
        let rolls = matches!(r#type.as_str(), "" | "RollingUpdate") && matches!(kind, "Deployment" | "DaemonSet");
        let update = RollingUpdate {
            max_unavailable: limit(|it| &it.max_unavailable),
            max_surge: limit(|it| &it.max_surge),
            partition: None,
        };
        let strategy = Strategy { r#type, rolling_update: rolls.then_some(update) };
        let replicas = self.replicas.or(live.and_then(|it| if it.applied.replicas { Some(1) } else { it.replicas }));
        Self { surges_first: surges_first(&strategy, replicas), replicas, strategy, ..self.clone() }
    }

    /// Whether some pods keep their template until somebody deletes them, or lowers the partition.
    pub fn holds_pods_back(&self) -> bool {
        self.has_partition || self.strategy.r#type == "OnDelete"
    }

    /// The part of its strategy that its last manifest did not set.
    fn strategy_of_others(&self) -> Strategy {
        let unless = |is_applied: bool, limit: &Value| if is_applied { Value::Null } else { limit.clone() };
        Strategy {
            r#type: if self.applied.strategy_type { String::new() } else { self.strategy.r#type.clone() },
            rolling_update: self.strategy.rolling_update.as_ref().map(|update| RollingUpdate {
                max_unavailable: unless(self.applied.max_unavailable, &update.max_unavailable),
                max_surge: unless(self.applied.max_surge, &update.max_surge),
                partition: None,
            }),
        }
    }
}

/// A percentage rounds down for unavailability and up for surge.
fn surges_first(strategy: &Strategy, replicas: Option<u32>) -> bool {
    let replicas = u64::from(replicas.unwrap_or(1));
    strategy.rolling_update.as_ref().is_some_and(|update| {
        hundredths(&update.max_unavailable, replicas) < 100 && hundredths(&update.max_surge, replicas) > 0
    })
}

fn hundredths(limit: &Value, replicas: u64) -> u64 {
    let percent = || limit.as_str()?.strip_suffix('%')?.parse::<u64>().ok();
    limit.as_u64().map_or_else(|| percent().unwrap_or(0).saturating_mul(replicas), |count| count.saturating_mul(100))
}
