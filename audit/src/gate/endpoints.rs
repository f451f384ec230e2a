//! Live Services that a change would leave without endpoints, by changing either the Service or its pods.

use std::collections::{HashMap, HashSet};

use portdrift_cluster::{
    Cluster, Pod, Service,
    object::{ObjectKind, ServicePort, TargetPort},
};
use portdrift_model::{Family, Kind, Port, Severity, View};

use super::change::{Change, Workload};
use crate::{findings::candidate::Candidate, findings::output::RuleOutput, remedy::say, words::some_of};

/// Controllers add labels with these prefixes to new pods, so no manifest shows them.
const GENERATED_LABELS: &[&str] = &["statefulset.kubernetes.io/", "apps.kubernetes.io/", "batch.kubernetes.io/"];

/// Call it once the old pods of `workloads` are retired, and before the Services are replaced.
pub(super) fn check(cluster: &Cluster, change: &Change, workloads: &[Workload<'_>], out: &mut RuleOutput) {
    // A pod that is not known might be an endpoint. The coverage says so already.
    if cluster.missing(ObjectKind::Pod).is_some() {
        return;
    }
    let future: Vec<_> = workloads.iter().flat_map(Workload::future_pods).collect();
    let untouched = || cluster.pods.all().filter(|pod| pod.is_active());
    let before = PodsByLabel::of(untouched().chain(workloads.iter().flat_map(|workload| &workload.old)));
    let after = PodsByLabel::of(untouched().chain(&future));
    let replacements: HashMap<_, _> = change.services.iter().map(|new| (&new.reference, new)).collect();
    let scaled_to_zero = PodsByLabel::of(workloads.iter().filter(|it| it.replicas == 0).map(Workload::pod));

    let holding_back = workloads.iter().filter(|it| it.rollout.holds_pods_back() && it.replicas > 0);
    let holding_back: HashSet<_> = holding_back.map(|it| &it.pod().workload).collect();

    for old in cluster.all_services() {
        let new = replacements.get(&old.reference).copied().unwrap_or(old);
        let had = before.selected_by(old);
        if had.is_empty() || new.selector.is_empty() || new.external_name.is_some() {
            continue;
        }
        let has = after.selected_by(new);
        let loss = if has.is_empty() {
            no_pod(new, old, &had, scaled_to_zero.selected_by(new).first().copied())
        } else {
            new.ports.iter().find_map(|port| wrong_target(port, &has, old, &had))
        };
        let Some(mut loss) = loss else { continue };
        let is_same_service = (&new.selector, &new.ports) == (&old.selector, &old.ports);
        if let Some(pod) = had.iter().find(|pod| is_same_service && holding_back.contains(&pod.workload)) {
            loss.severity = Severity::Warning;
            loss.harm += &format!(" once all pods of {} are replaced", pod.workload);
        }
        out.present(loss.candidate(new, &had));
    }
}

struct PodsByLabel<'a>(HashMap<(&'a str, (&'a str, &'a str)), Vec<&'a Pod>>);

impl<'a> PodsByLabel<'a> {
    fn of(pods: impl Iterator<Item = &'a Pod>) -> Self {
        let mut index = HashMap::<_, Vec<_>>::new();
        for pod in pods.filter(|pod| pod.deadline.is_none()) {
            pod.labels.iter().for_each(|label| index.entry((pod.namespace(), label)).or_default().push(pod));
        }
        Self(index)
    }

    fn selected_by(&self, service: &'a Service) -> Vec<&'a Pod> {
        let with_label = |label| self.0.get(&(service.namespace.as_str(), label)).map_or(&[][..], Vec::as_slice);
        let fewest = service.selector.iter().map(with_label).min_by_key(|pods| pods.len()).unwrap_or_default();
        fewest.iter().copied().filter(|pod| service.selects(pod)).collect()
    }
}

struct Loss {
    severity: Severity,
    /// To follow the Service's name.
    harm: String,
    cause: String,
    fix: String,
    node_port: Option<Port>,
}

fn no_pod(service: &Service, old: &Service, had: &[&Pod], scaled_to_zero: Option<&Pod>) -> Option<Loss> {
    let picks_pods = service.selector.keys().any(|key| GENERATED_LABELS.iter().any(|prefix| key.starts_with(prefix)));
    if picks_pods && service.selector != old.selector {
        return None;
    }
    let selector = service.selector.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
    let (severity, cause, fix) = match scaled_to_zero {
        Some(pod) => (
            Severity::Warning,
            format!("{} would have 0 replicas", pod.workload),
            "Keep at least one replica. If the Service should stop, accept this finding with an ignore rule."
                .to_owned(),
        ),
        // A chart that makes a Service for each pod also deletes it, which the manifests do not show.
        None if picks_pods => (
            Severity::Warning,
            format!("{} would no longer have a pod with {selector}", had.first()?.workload),
            "Keep that pod and its labels, or delete the Service too.".to_owned(),
        ),
        None => (
            Severity::Critical,
            format!("its selector {selector} would match no pod"),
            format!("Make the selector of the Service agree with the pod labels of {}.", had.first()?.workload),
        ),
    };
    let node_port = service.node_ports.first().copied();
    Some(Loss { severity, harm: "would have no endpoints".to_owned(), cause, fix, node_port })
}

/// Whether one of `pods` declares the port that `port` leads to.
fn is_declared(port: &ServicePort, pods: &[&Pod]) -> bool {
    let declares = |pod: &&Pod| {
        let target = Service::port_in_pod(port, pod);
        pod.requirements.container_ports.iter().any(|(declared, _)| Some(*declared) == target)
    };
    pods.iter().any(declares)
}

/// A workload that the Service did not select before, and that does not declare the target. With a `targetPort` that is
/// a number, its pods become endpoints all the same.
fn newcomer(port: &ServicePort, has: &[&Pod], had: &[&Pod]) -> Option<Loss> {
    let known: HashSet<_> = had.iter().map(|pod| &pod.workload).collect();
    // A Job that runs at each upgrade has no pod now, so it cannot be told from a new one.
    let is_new = |pod: &Pod| !known.contains(&pod.workload) && !pod.workload.kind.ends_with("Job");
    let pod = has.iter().find(|pod| is_new(pod) && !is_declared(port, &[pod]))?;
    let (target, name) = (Service::port_in_pod(port, pod)?, &pod.workload);
    Some(Loss {
        severity: Severity::Warning,
        harm: format!("may stop answering on {}", port.numbered(port.port)),
        cause: format!("it would begin to send traffic to {name}, which does not declare {target}"),
        fix: format!(
            "Check the Service's selector and the pod labels of {name}. If those pods do listen on {target}, declare it."
        ),
        node_port: port.node_port.map(|number| port.numbered(number)),
    })
}

fn wrong_target(port: &ServicePort, has: &[&Pod], old: &Service, had: &[&Pod]) -> Option<Loss> {
    let earlier = old.ports.iter().find(|it| it.name == port.name);
    let earlier = earlier.or_else(|| old.ports.iter().find(|it| it.numbered(it.port) == port.numbered(port.port)));
    let worked = earlier.is_some_and(|earlier| is_declared(earlier, had));
    if let Some(loss) = newcomer(port, has, had).filter(|_| worked) {
        return Some(loss);
    }
    if is_declared(port, has) {
        return None;
    }
    let own = port.numbered(port.port);
    let declared = &has.first()?.requirements.container_ports;
    let (severity, harm, cause) = match &port.target_port {
        Some(TargetPort::Name(name)) => {
            if earlier.is_some_and(|earlier| earlier.target_port == port.target_port && !is_declared(earlier, had)) {
                return None;
            }
            let cause = format!("none of its pods would have a {} port named {name:?}", port.protocol);
            (Severity::Critical, format!("would have no endpoints for {own}"), cause)
        }
        // A pod may listen on a port that it does not declare. Only the loss of a declared one is a sign.
        _ => {
            let was = Service::port_in_pod(earlier.filter(|_| worked)?, had.first()?);
            let target = Service::port_in_pod(port, has.first()?)?;
            if declared.is_empty() && was == Some(target) {
                return None;
            }
            let cause = format!("it would send the traffic to {target}, which none of its pods declares");
            (Severity::Warning, format!("may stop answering on {own}"), cause)
        }
    };
    let describe =
        |(port, name): &(Port, String)| if name.is_empty() { port.to_string() } else { format!("{port} ({name})") };
    let fix = if declared.is_empty() {
        "Declare the port in the container that listens on it.".to_owned()
    } else {
        format!("Set targetPort to a port of the pods, which declare {}.", some_of(declared.iter().map(describe)))
    };
    Some(Loss { severity, harm, cause, fix, node_port: port.node_port.map(|number| port.numbered(number)) })
}

impl Loss {
    fn candidate(self, service: &Service, had: &[&Pod]) -> Candidate {
        let name = service.key();
        let summary = format!("Service {name} {}, because {}", self.harm, self.cause);
        let mut candidate = Candidate::new(Kind::NothingListening, self.severity, &[&"Service", &name], summary);
        if let Some(node_port) = self.node_port {
            candidate = candidate.port(node_port, Family::IPv4.wildcard());
        }
        candidate
            .affected_service(Some(service))
            .evidence(View::Api, format!("Service {name} now selects {}", some_of(had)))
            .conflict(View::Api, format!("after the change, {}", self.cause))
            .remedy(say(self.fix))
    }
}
