//! The schedule of a CronJob.

use crate::{
    error::{Checked, shorten},
    field::Field,
};

const SHORTHANDS: &[&str] = &["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"];
const MONTHS: &[&str] = &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const DAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

/// Each column's lowest and highest value, and the names of its values.
type Column = (usize, usize, &'static [&'static str]);
const COLUMNS: [Column; 5] = [(0, 59, &[]), (0, 23, &[]), (1, 31, &[]), (1, 12, MONTHS), (0, 6, DAYS)];

pub(super) fn validate(schedule: Field<'_>) -> Checked {
    schedule.required()?;
    let text = schedule.text();
    let is_interval = text.strip_prefix("@every ").is_some_and(|it| it.parse::<jiff::SignedDuration>().is_ok());
    let columns: Vec<_> = text.split_whitespace().collect();
    let is_valid = |(text, column): (&&str, Column)| {
        text.split(',').filter(|range| !range.is_empty()).all(|range| is_range(range, column))
    };
    let is_table = columns.len() == COLUMNS.len() && columns.iter().zip(COLUMNS).all(is_valid);
    schedule.ensure(
        is_table || is_interval || SHORTHANDS.contains(&text),
        format_args!("{:?} is not a schedule such as \"*/5 * * * *\" or @daily", shorten(text)),
    )
}

/// Such as `*/5` or `mon-fri`.
fn is_range(text: &str, (lowest, highest, names): Column) -> bool {
    let (range, step) = text.split_once('/').unwrap_or((text, "1"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let value = |text: &str| {
        let named = names.iter().position(|name| name.eq_ignore_ascii_case(text)).map(|index| lowest + index);
        named.or_else(|| text.parse().ok()).filter(|value| (lowest..=highest).contains(value))
    };
    let is_ordered = value(first).zip(value(last)).is_some_and(|(first, last)| first <= last);
    (matches!(first, "*" | "?") || is_ordered) && step.parse::<usize>().is_ok_and(|step| step > 0)
}
