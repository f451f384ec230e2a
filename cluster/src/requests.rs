//! How much of a node a pod takes, after Kubernetes' `PodRequests`.
//!
//! Where releases differ, this counts the most that any of them does: too little would accuse the scheduler.

use std::collections::BTreeMap;

use crate::object::{Container, PodObject, PodStatus, Quantity, Resources};

type Amounts = BTreeMap<String, Quantity>;

/// The most that the pod needs at any point of its life, plus its overhead.
pub(crate) fn requests(pod: &PodObject) -> BTreeMap<String, u64> {
    let status = &pod.status;
    let mut total = of_containers(pod);
    let held = held(status.resources.as_ref(), &status.allocated_resources);
    if let Some(Resources { requests, limits }) = &pod.spec.resources {
        // A limit stands in for a request that no container makes. Huge pages always take their limit.
        for (name, limit) in limits {
            if name.starts_with("hugepages-") || !total.contains_key(name) {
                total.insert(name.clone(), *limit);
            }
        }
        total.extend(requests.clone());
        if is_resize_infeasible(status) {
            total.extend(held.clone());
        }
    }
    merge(&mut total, &held, u128::max);
    // The pod's status includes the overhead already, and the scheduler adds it again (kubernetes/kubernetes#139627).
    merge(&mut total, &pod.spec.overhead, u128::saturating_add);
    total
        .into_iter()
        .map(|(name, amount)| (amount.counted(&name), name))
        .filter(|(amount, _)| *amount > 0)
        .map(|(amount, name)| (name, amount))
        .collect()
}

fn of_containers(pod: &PodObject) -> Amounts {
    let (mut running, mut peak) = (Amounts::new(), Amounts::new());
    for container in &pod.spec.init_containers {
        let mut meanwhile = running.clone();
        merge(&mut meanwhile, &of_container(container, &pod.status), u128::saturating_add);
        merge(&mut peak, &meanwhile, u128::max);
        if container.is_sidecar() {
            running = meanwhile;
        }
    }
    for container in &pod.spec.containers {
        merge(&mut running, &of_container(container, &pod.status), u128::saturating_add);
    }
    merge(&mut peak, &running, u128::max);
    peak
}

fn of_container(container: &Container, pod: &PodStatus) -> Amounts {
    // A limit without a request is the request.
    let Resources { requests, limits } = container.resources.clone();
    let wanted = limits.into_iter().chain(requests).collect();
    let mut statuses = pod.container_statuses.iter().chain(&pod.init_container_statuses);
    let Some(status) = statuses.find(|status| status.name == container.name) else { return wanted };
    let mut amounts = held(status.resources.as_ref(), &status.allocated_resources);
    if status.resources.is_none() || !is_resize_infeasible(pod) {
        merge(&mut amounts, &wanted, u128::max);
    }
    amounts
}

/// During a resize, what is in force differs from what the kubelet has set aside.
fn held(in_force: Option<&Resources>, allocated: &Amounts) -> Amounts {
    let mut amounts = in_force.map(|resources| resources.requests.clone()).unwrap_or_default();
    merge(&mut amounts, allocated, u128::max);
    amounts
}

/// The kubelet will never grant what the spec asks. Before 1.33 that was a field, and no condition.
fn is_resize_infeasible(status: &PodStatus) -> bool {
    let pending = status.conditions.iter().find(|condition| condition.r#type == "PodResizePending");
    pending.map_or(&status.resize, |condition| &condition.reason).as_deref() == Some("Infeasible")
}

fn merge(into: &mut Amounts, from: &Amounts, combine: fn(u128, u128) -> u128) {
    for (name, amount) in from {
        let total = into.entry(name.clone()).or_default();
        total.0 = combine(total.0, amount.0);
    }
}
