//! The grammar of a quantity, such as `250m` or `1.5Gi`. Validation only compares sizes, so a float will do.

use serde_json::Value;

/// `None` if it is no quantity.
pub(crate) fn of(value: &Value) -> Option<f64> {
    let Value::String(text) = value else { return value.as_f64() };
    let text = Some(text.trim()).filter(|text| !text.is_empty())?;
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let suffix = unsigned.trim_start_matches(|character: char| character.is_ascii_digit() || character == '.');
    let number: f64 = format!("0{}", &unsigned[..unsigned.len() - suffix.len()]).parse().ok()?;
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };

    if let Some((_, power)) = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).find(|(it, _)| *it == suffix) {
        return Some(sign * number * 1024_f64.powi(power));
    }
    let mut decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip((-9..).step_by(3));
    let exponent: i32 = match decimal.find(|(it, _)| *it == suffix) {
        Some((_, exponent)) => exponent,
        None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    // Parsing rounds once, so that 100m and 0.1 are equal.
    format!("{}e{exponent}", sign * number).parse().ok()
}
