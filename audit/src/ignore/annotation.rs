//! The annotation with which a pod or Service accepts the findings that hurt it.

use portdrift_model::Kind;

/// Its value is kinds joined by commas, or `*`.
pub(crate) const IGNORE_ANNOTATION: &str = "portdrift.dev/ignore";

fn words(annotation: &str) -> impl Iterator<Item = &str> {
    annotation.split(',').map(str::trim)
}

pub(super) fn accepts(annotation: &str, kind: Kind) -> bool {
    words(annotation).any(|word| word == "*" || word.parse() == Ok(kind))
}

/// The words in an ignore annotation that name no kind.
pub(crate) fn misspelt_kinds(annotation: &str) -> impl Iterator<Item = &str> {
    words(annotation).filter(|word| *word != "*" && word.parse::<Kind>().is_err())
}
