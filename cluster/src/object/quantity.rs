//! Resource quantities, such as `250m` or `1.5Gi`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A quantity in thousandths, rounded up as the API server does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Quantity(pub u128);

impl Quantity {
    /// In the unit that the scheduler counts `resource` in: millicores for CPU, else whole units.
    pub fn counted(self, resource: &str) -> u64 {
        u64::try_from(if resource == "cpu" { self.0 } else { self.0.div_ceil(1000) }).unwrap_or(u64::MAX)
    }

    /// The inverse of [`Quantity::counted`], in a form that people and the API server both read.
    pub fn text(resource: &str, amount: u64) -> String {
        if resource == "cpu" {
            return if amount.is_multiple_of(1000) { (amount / 1000).to_string() } else { format!("{amount}m") };
        }
        [(30, "Gi"), (20, "Mi"), (10, "Ki")]
            .into_iter()
            .find(|(shift, _)| amount > 0 && amount.is_multiple_of(1 << shift))
            .map_or_else(|| amount.to_string(), |(shift, suffix)| format!("{}{suffix}", amount >> shift))
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('+').unwrap_or(text);
        let (number, suffix) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|known| *known == suffix);
        let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|known| *known == suffix);
        let (digits, exponent) = match (binary, decimal) {
            (Some(step), _) => (digits.saturating_mul(1 << (10 * (step + 1))), 0),
            (_, Some(step)) => (digits, 3 * step as i64 - 9),
            _ => (digits, i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?)),
        };
        let exponent = exponent + 3 - fraction.len() as i64;
        let scale = 10u128.saturating_pow(u32::try_from(exponent.unsigned_abs()).ok()?);
        Some(Self(if exponent < 0 { digits.div_ceil(scale) } else { digits.saturating_mul(scale) }))
    }
}

/// YAML gives `cpu: 0.5` as a number.
impl TryFrom<Value> for Quantity {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let parsed = value.as_str().map_or_else(|| Self::parse(&value.to_string()), |text| Self::parse(text.trim()));
        parsed.ok_or_else(|| format!("{value} is not a quantity such as 250m, 2 or 1.5Gi"))
    }
}

impl From<Quantity> for String {
    fn from(Quantity(thousandths): Quantity) -> Self {
        if thousandths.is_multiple_of(1000) { (thousandths / 1000).to_string() } else { format!("{thousandths}m") }
    }
}

#[cfg(test)]
mod tests {
    use super::Quantity;

    #[test]
    fn reads_every_notation() {
        for (text, thousandths) in [
            ("250m", 250),
            (".5", 500),
            ("1.5Gi", 1_610_612_736_000),
            ("12e3", 12_000_000),
            ("1E", 10u128.pow(21)),
            ("1n", 1),
        ] {
            assert_eq!(Quantity::parse(text), Some(Quantity(thousandths)), "{text}");
        }
    }

    #[test]
    fn refuses_what_the_api_server_refuses() {
        for text in ["", "1GB", "1.2.3", "-1", "Mi", "1 Gi"] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }
}
