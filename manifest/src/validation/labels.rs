//! Labels, annotations and selectors.

use super::names::{LABEL_KEY, LABEL_VALUE};
use crate::{error::Checked, field::Field};

const ANNOTATION_BYTES: usize = 256 * 1024;

pub(super) fn labels_and_annotations(metadata: Field<'_>) -> Checked {
    labels(metadata.get("labels"))?;
    let annotations = metadata.get("annotations");
    for (key, annotation) in annotations.entries() {
        LABEL_KEY.check_text(&key.to_lowercase(), annotation)?;
    }
    let size: usize = annotations.entries().map(|(key, value)| key.len() + value.text().len()).sum();
    annotations.ensure(size <= ANNOTATION_BYTES, "together they are larger than 256 KiB")
}

pub(super) fn labels(labels: Field<'_>) -> Checked {
    for (key, label) in labels.entries() {
        LABEL_KEY.check_text(key, label)?;
        LABEL_VALUE.check_if_filled(label)?;
    }
    Ok(())
}

pub(super) fn selector(selector: Field<'_>) -> Checked {
    labels(selector.get("matchLabels"))?;
    for expression in selector.get("matchExpressions").items() {
        requirement(expression, &["In", "NotIn", "Exists", "DoesNotExist"])?;
        expression.get("values").items().try_for_each(|value| LABEL_VALUE.check_if_filled(value))?;
    }
    Ok(())
}

/// One entry of `matchExpressions`.
pub(super) fn requirement(expression: Field<'_>, operators: &[&str]) -> Checked {
    let (operator, values) = (expression.get("operator"), expression.get("values"));
    LABEL_KEY.check(expression.get("key"))?;
    operator.required()?;
    operator.one_of(operators)?;
    match operator.text() {
        "In" | "NotIn" => values.required(),
        "Gt" | "Lt" => values.ensure(values.items().count() == 1, "Gt and Lt need exactly one value"),
        _ => values.forbidden("with the operators Exists and DoesNotExist"),
    }
}

/// Whether a valid selector picks an object with these labels.
pub(super) fn selects(selector: Field<'_>, labels: Field<'_>) -> bool {
    let meets = |expression: Field<'_>| {
        let label = labels.value().get(expression.get("key").text());
        let is_listed = expression.get("values").items().any(|value| Some(value.value()) == label);
        match expression.get("operator").text() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => label.is_some(),
            _ => label.is_none(),
        }
    };
    has_all(labels, selector.get("matchLabels")) && selector.get("matchExpressions").items().all(meets)
}

pub(super) fn has_all(labels: Field<'_>, wanted: Field<'_>) -> bool {
    wanted.entries().all(|(key, value)| labels.value().get(key) == Some(value.value()))
}
