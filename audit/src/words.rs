//! Small turns of phrase that many messages share.

use std::fmt::Display;

use jiff::SignedDuration;

/// `1 node`, `3 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `45 seconds`, `3 minutes`, `2 hours`, `5 days`, rounded down.
pub fn duration(length: SignedDuration) -> String {
    let seconds = usize::try_from(length.as_secs()).unwrap_or(0);
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "second"));
    count(seconds / size, unit)
}

/// The first few of a list: `n1, n2, n3, n4, n5 and 12 more`.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(5).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The prefix by which `crictl` shows an id.
pub fn short_id(id: &str) -> String {
    id.chars().take(13).collect()
}
