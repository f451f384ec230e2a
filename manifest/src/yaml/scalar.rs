//! The type of a scalar. In YAML 1.1, `no` is false, `0644` is octal and `1_000` is a number.

use data_encoding::BASE64;
use serde_json::{Number, Value};
use serde_saphyr::granit_parser::{ScalarStyle, Tag};

use crate::error::shorten;

pub(super) fn resolve(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    let Some(tag) = tag else { return if style == ScalarStyle::Plain { plain(text) } else { Ok(text.into()) } };
    let name = tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default();
    let mismatch = || format!("{:?} does not fit its tag !!{name}", shorten(text));
    let has_type: fn(&Value) -> bool = match &*name {
        "bool" => Value::is_boolean,
        "int" => Value::is_i64,
        "float" => Value::is_number,
        "null" => Value::is_null,
        "binary" => {
            let bytes = BASE64.decode(text.replace('\n', "").as_bytes()).map_err(|_| mismatch())?;
            return Ok(String::from_utf8_lossy(&bytes).into());
        }
        _ => return Ok(text.into()),
    };
    plain(text).ok().filter(has_type).ok_or_else(mismatch)
}

fn plain(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" | "-.inf" | "-.Inf"
        | "-.INF" => return Err(format!("{text} is not a number that Kubernetes can store. If it is text, quote it")),
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '+' | '-' | '.')) {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    let float = || text.parse().ok().and_then(Number::from_f64);
    integer(&text).and_then(Number::from_i128).or_else(float)
}

fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let (digits, radix) =
        prefixes.into_iter().find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    if unsigned == "0" {
        return Some(0);
    }
    if digits.starts_with(['+', '-']) {
        return None;
    }
    let size = i128::from_str_radix(digits, radix).ok()?;
    Some(if text.starts_with('-') { -size } else { size })
}
