//! Finds the word that a typing mistake stands for.

/// The known word that differs from `typed` only in its capitals and in one or two letters.
pub(crate) fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let tolerance = if typed.len() > 7 { 2 } else { 1 };
    let candidates = known.into_iter().filter(|word| word.len().abs_diff(typed.len()) <= tolerance);
    let distances = candidates.map(|word| (strsim::osa_distance(&typed, &word.to_lowercase()), word));
    distances.filter(|(distance, _)| *distance <= tolerance).min().map(|(_, word)| word)
}
