//! A workload, reduced to what the rules read.

use std::net::IpAddr;

use portdrift_model::Port;
use serde_json::Value;

use crate::{
    UnresolvedProbe,
    crash::probed_ports,
    object::{Labels, PodObject, RollingUpdate, Strategy, WorkloadSpec},
};

/// How a Deployment or DaemonSet replaces its pods.
#[derive(Clone, Debug)]
pub struct Rollout {
    /// It stops no old pod until a new one is ready.
    pub surges_first: bool,
    pub min_ready_seconds: u32,
    pub replicas: Option<u32>,
    /// That of its pod template.
    pub checksum: Option<u16>,
    pub template: TemplateOutline,
    strategy: Strategy,
}

/// What a pod template says itself. Its pods may have more, from a webhook or an operator.
#[derive(Clone, Debug)]
pub struct TemplateOutline {
    pub labels: Labels,
    /// Those that its containers declare.
    pub ports: Box<[Port]>,
    /// On the host's network, the ports that its probes connect to, each with the address if they name one.
    pub probed_ports: Box<[(Port, Option<IpAddr>)]>,
    pub unresolved_probes: Box<[UnresolvedProbe]>,
}

impl TemplateOutline {
    fn of(PodObject { metadata, spec, .. }: &PodObject) -> Self {
        let containers = || spec.containers.iter().chain(&spec.init_containers);
        let declared = containers().flat_map(|container| &container.ports);
        let mut probed: Vec<_> = containers().filter(|_| spec.host_network).flat_map(probed_ports).collect();
        probed.sort();
        probed.dedup_by_key(|(port, _)| *port);
        Self {
            labels: metadata.labels.clone(),
            ports: declared.map(|port| Port { number: port.container_port, protocol: port.protocol }).collect(),
            probed_ports: probed.into(),
            unresolved_probes: UnresolvedProbe::all_of(spec),
        }
    }
}

impl Rollout {
    pub fn of(spec: &WorkloadSpec) -> Self {
        Self {
            surges_first: surges_first(&spec.strategy, spec.replicas),
            min_ready_seconds: spec.min_ready_seconds.unwrap_or(0),
            replicas: spec.replicas,
            checksum: spec.template.checksum,
            template: TemplateOutline::of(&spec.template.pod),
            strategy: spec.strategy.clone(),
        }
    }

    /// What a manifest's comes to once it is applied over `live`: what it leaves out stays, or gets its default.
    pub fn applied_over(&self, kind: &str, live: Option<&Self>) -> Self {
        let defaults = match kind {
            "Deployment" => RollingUpdate { max_unavailable: "25%".into(), max_surge: "25%".into() },
            _ => RollingUpdate { max_unavailable: 1.into(), max_surge: 0.into() },
        };
        let layers = || [Some(self), live].into_iter().flatten().map(|it| &it.strategy);
        let limit = |of: fn(&RollingUpdate) -> &Value| {
            let given = layers().filter_map(|it| it.rolling_update.as_ref()).map(of).find(|it| !it.is_null());
            given.unwrap_or(of(&defaults)).clone()
        };
        let r#type = layers().map(|it| it.r#type.clone()).find(|it| !it.is_empty()).unwrap_or_default();
        let rolls = matches!(r#type.as_str(), "" | "RollingUpdate") && matches!(kind, "Deployment" | "DaemonSet");
        let update =
            RollingUpdate { max_unavailable: limit(|it| &it.max_unavailable), max_surge: limit(|it| &it.max_surge) };
        let strategy = Strategy { r#type, rolling_update: rolls.then_some(update) };
        let replicas = self.replicas.or(live.and_then(|it| it.replicas));
        Self { surges_first: surges_first(&strategy, replicas), replicas, strategy, ..self.clone() }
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
