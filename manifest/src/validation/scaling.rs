//! The kinds that decide how many pods a workload has: a HorizontalPodAutoscaler and a PodDisruptionBudget.

use super::{labels, names, workload::count_or_percent};
use crate::{error::Checked, field::Field};

/// Each type of metric, and the field that describes it.
const METRICS: [(&str, &str); 5] = [
    ("Resource", "resource"),
    ("ContainerResource", "containerResource"),
    ("Pods", "pods"),
    ("Object", "object"),
    ("External", "external"),
];

pub(super) fn autoscaler(spec: Field<'_>) -> Checked {
    scale_target(spec.get("scaleTargetRef"))?;
    let (least, most, metrics) = (spec.get("minReplicas"), spec.get("maxReplicas"), spec.get("metrics"));
    // With a feature gate, a metric that does not come from the pods can scale them to zero.
    let may_reach_zero = metrics.items().any(|metric| matches!(metric.get("type").text(), "Object" | "External"));
    least.at_least(if may_reach_zero { 0 } else { 1 })?;
    most.required()?;
    most.at_least(least.number().max(1))?;
    spec.get("targetCPUUtilizationPercentage").at_least(1)?;
    metrics.items().try_for_each(metric)?;
    spec.get("behavior").entries().try_for_each(|(_, rules)| scaling_rules(rules))
}

fn scale_target(target: Field<'_>) -> Checked {
    names::reference(target)?;
    let version = target.get("apiVersion");
    let has_group = version.text().split_once('/').is_some_and(|(group, _)| !group.is_empty());
    version.ensure(
        has_group || target.get("kind").text() == "ReplicationController",
        "it must name an API group, as apps/v1 does",
    )
}

fn metric(metric: Field<'_>) -> Checked {
    let metric_type = metric.get("type");
    metric_type.required()?;
    metric_type.one_of(&METRICS.map(|(name, _)| name))?;
    for (name, key) in METRICS {
        if name == metric_type.text() {
            metric_source(name, metric.get(key))?;
        } else {
            metric.get(key).forbidden("with this type of metric")?;
        }
    }
    Ok(())
}

fn metric_source(metric_type: &str, source: Field<'_>) -> Checked {
    let target = source.get("target");
    if metric_type.ends_with("Resource") {
        source.get("name").required()?;
        target.has_one_of(&["averageUtilization", "averageValue"])?;
    } else {
        source.get("metric.name").required()?;
    }
    target.get("type").required()?;
    target.get("type").one_of(&["Utilization", "Value", "AverageValue"])?;
    target.get("averageUtilization").at_least(1)
}

fn scaling_rules(rules: Field<'_>) -> Checked {
    rules.get("stabilizationWindowSeconds").between(0..=3600)?;
    rules.get("selectPolicy").exactly_one_of(&["Max", "Min", "Disabled"])?;
    let policies = rules.get("policies");
    policies.ensure(policies.is_filled() || !policies.exists(), "give at least one policy, or leave the field out")?;
    for policy in policies.items() {
        ["type", "value", "periodSeconds"].into_iter().try_for_each(|key| policy.get(key).required())?;
        policy.get("type").one_of(&["Pods", "Percent"])?;
        policy.get("value").at_least(1)?;
        policy.get("periodSeconds").between(1..=1800)?;
    }
    Ok(())
}

pub(super) fn disruption_budget(spec: Field<'_>) -> Checked {
    let limits = ["minAvailable", "maxUnavailable"].map(|key| spec.get(key));
    spec.ensure(!limits.iter().all(|limit| limit.exists()), "it cannot have both minAvailable and maxUnavailable")?;
    for limit in limits {
        count_or_percent(limit, 0, false)?;
    }
    spec.get("unhealthyPodEvictionPolicy").exactly_one_of(&["IfHealthyBudget", "AlwaysAllow"])?;
    labels::selector(spec.get("selector"))
}
