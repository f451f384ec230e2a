//! The fields of a pod that say where it may run.

use super::{
    labels,
    names::{DNS_LABEL, DNS_SUBDOMAIN, LABEL_KEY, LABEL_VALUE},
};
use crate::{
    error::Checked,
    field::{Field, distinct},
};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn validate(spec: Field<'_>) -> Checked {
    DNS_SUBDOMAIN.check_if_filled(spec.get("nodeName"))?;
    labels::labels(spec.get("nodeSelector"))?;
    node_affinity(spec.get("affinity.nodeAffinity"))?;
    pod_affinity(spec.get("affinity.podAffinity"))?;
    pod_affinity(spec.get("affinity.podAntiAffinity"))?;
    spec.get("tolerations").items().try_for_each(toleration)?;
    spread(spec.get("topologySpreadConstraints"))?;
    let gates = spec.get("schedulingGates").items().map(|gate| gate.get("name"));
    gates.clone().try_for_each(|name| LABEL_KEY.check(name))?;
    distinct(gates, "name", Field::text)
}

fn weight(preference: Field<'_>) -> Checked {
    preference.get("weight").required()?;
    preference.get("weight").between(1..=100)
}

fn node_affinity(affinity: Field<'_>) -> Checked {
    if affinity.get(REQUIRED).exists() {
        let terms = affinity.get(REQUIRED).get("nodeSelectorTerms");
        terms.required()?;
        for term in terms.items() {
            node_term(term)?;
            let mut values = term.get("matchExpressions").items().flat_map(|it| it.get("values").items());
            values.try_for_each(|value| LABEL_VALUE.check_if_filled(value))?;
        }
    }
    for preference in affinity.get(PREFERRED).items() {
        weight(preference)?;
        node_term(preference.get("preference"))?;
    }
    Ok(())
}

fn node_term(term: Field<'_>) -> Checked {
    for expression in term.get("matchExpressions").items() {
        labels::requirement(expression, &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])?;
    }
    for expression in term.get("matchFields").items() {
        let values = expression.get("values");
        labels::requirement(expression, &["In", "NotIn"])?;
        expression.get("key").one_of(&["metadata.name"])?;
        values.ensure(values.items().count() == 1, "matchFields needs exactly one value")?;
        values.items().try_for_each(|name| DNS_SUBDOMAIN.check(name))?;
    }
    Ok(())
}

fn pod_affinity(affinity: Field<'_>) -> Checked {
    let preferences = affinity.get(PREFERRED).items();
    preferences.clone().try_for_each(weight)?;
    for term in affinity.get(REQUIRED).items().chain(preferences.map(|it| it.get("podAffinityTerm"))) {
        LABEL_KEY.check(term.get("topologyKey"))?;
        labels::selector(term.get("labelSelector"))?;
        labels::selector(term.get("namespaceSelector"))?;
        term.get("namespaces").items().try_for_each(|name| DNS_LABEL.check(name))?;
    }
    Ok(())
}

fn toleration(toleration: Field<'_>) -> Checked {
    let [key, operator, value, effect] = ["key", "operator", "value", "effect"].map(|name| toleration.get(name));
    LABEL_KEY.check_if_filled(key)?;
    operator.one_of(&["Equal", "Exists", "Gt", "Lt"])?;
    effect.one_of(&["NoSchedule", "PreferNoSchedule", "NoExecute"])?;
    if effect.text() != "NoExecute" {
        toleration.get("tolerationSeconds").forbidden("unless the effect is NoExecute")?;
    }
    if operator.text() == "Exists" {
        return value.forbidden("with the operator Exists");
    }
    operator.ensure(key.is_filled(), "a toleration without a key needs the operator Exists")?;
    LABEL_VALUE.check_if_filled(value)
}

fn spread(constraints: Field<'_>) -> Checked {
    for constraint in constraints.items() {
        let action = constraint.get("whenUnsatisfiable");
        constraint.get("maxSkew").required()?;
        constraint.get("maxSkew").at_least(1)?;
        constraint.get("topologyKey").required()?;
        action.required()?;
        action.one_of(&["DoNotSchedule", "ScheduleAnyway"])?;
        constraint.get("minDomains").at_least(1)?;
        if action.text() != "DoNotSchedule" {
            constraint.get("minDomains").forbidden("unless whenUnsatisfiable is DoNotSchedule")?;
        }
        for policy in ["nodeAffinityPolicy", "nodeTaintsPolicy"] {
            constraint.get(policy).exactly_one_of(&["Honor", "Ignore"])?;
        }
        labels::selector(constraint.get("labelSelector"))?;
    }
    distinct(constraints.items(), "topologyKey and whenUnsatisfiable", |constraint| {
        (constraint.get("topologyKey").text(), constraint.get("whenUnsatisfiable").text())
    })
}
