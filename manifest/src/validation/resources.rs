//! A container's requests and limits.

use super::{names::LABEL_KEY, quantity};
use crate::{error::Checked, field::Field};

pub(super) fn amount(field: Field<'_>) -> f64 {
    quantity::of(field.value()).unwrap_or_default()
}

pub(super) fn validate(resources: Field<'_>) -> Checked {
    let (requests, limits) = (resources.get("requests"), resources.get("limits"));
    for (name, field) in requests.entries().chain(limits.entries()) {
        LABEL_KEY.check_text(name, field)?;
        field.ensure(
            name.contains('/') || matches!(name, "cpu" | "memory" | "ephemeral-storage") || is_huge_pages(name),
            "there is no such resource. Use cpu, memory, ephemeral-storage, or a name such as example.com/gpu",
        )?;
        field.ensure(amount(field) >= 0.0, "the amount cannot be negative")?;
        field.ensure(!is_extended(name) || amount(field).fract() == 0.0, "the amount must be a whole number")?;
    }
    for (name, request) in requests.entries() {
        let limit = limits.entries().find(|(limited, _)| *limited == name).map(|(_, limit)| amount(limit));
        if is_extended(name) || is_huge_pages(name) {
            request.ensure(limit == Some(amount(request)), "this resource needs a limit that equals its request")?;
        }
        request.ensure(limit.is_none_or(|limit| amount(request) <= limit), "the request is larger than the limit")?;
    }
    Ok(())
}

fn is_huge_pages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}
