//! Checks the names and types of an object's fields, as the API server's strict decoding does.

use data_encoding::BASE64;
use serde_json::{Map, Value};

use crate::{
    error::{Checked, Fault, shorten},
    spelling::nearest,
    validation::quantity,
};

/// Which fields are refused when the schema does not have them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unknown {
    All,
    /// `kubectl apply` drops a field that is null before the API server sees it.
    UnlessNull,
    /// A custom resource may add fields of its own to a pod template.
    OnlyTypos,
}

/// Afterwards `value` has no null, and each number has the type that its field asks for.
pub(crate) fn conform(value: &mut Value, schema: &Value, unknown: Unknown) -> Checked {
    Walk { definitions: &schema["$defs"], unknown }.value(value, schema)
}

struct Walk<'a> {
    definitions: &'a Value,
    unknown: Unknown,
}

impl Walk<'_> {
    fn value(&self, value: &mut Value, schema: &Value) -> Checked {
        if let Some(name) = schema["$ref"].as_str().and_then(|path| path.strip_prefix("#/$defs/")) {
            return match name.rsplit('.').next() {
                Some("Quantity") => conform_quantity(value),
                Some("IntOrString") if value.is_string() => Ok(()),
                Some("IntOrString") => conform_integer(value, "int32"),
                _ => self.value(value, &self.definitions[name]),
            };
        }
        let (expected, format) = (schema["type"].as_str().unwrap_or_default(), schema["format"].as_str());
        if value.is_null() {
            *value = zero_value(expected);
            return Ok(());
        }
        match (expected, &mut *value) {
            ("object", Value::Object(fields)) => self.fields(fields, schema),
            ("array", Value::Array(items)) => items.iter_mut().enumerate().try_for_each(|(index, item)| {
                self.value(item, &schema["items"]).map_err(|fault| fault.within(&format!("[{index}]")))
            }),
            ("string", Value::String(text)) => check_format(text, format),
            ("integer", _) => conform_integer(value, format.unwrap_or_default()),
            ("boolean", Value::Bool(_)) | ("number", Value::Number(_)) | ("", _) => Ok(()),
            _ => Err(wrong_type(expected, value)),
        }
    }

    fn fields(&self, fields: &mut Map<String, Value>, schema: &Value) -> Checked {
        let known = schema["properties"].as_object();
        for (key, value) in fields.iter_mut() {
            let checked = match known.map(|known| (known, known.get(key))) {
                Some((known, None)) => self.unknown_field(key, value, known),
                _ if value.is_null() => Ok(()),
                Some((_, Some(of_field))) => self.value(value, of_field),
                None => self.value(value, &schema["additionalProperties"]),
            };
            checked.map_err(|fault| fault.within(key))?;
        }
        fields.retain(|_, value| !value.is_null());
        Ok(())
    }

    fn unknown_field(&self, key: &str, value: &Value, known: &Map<String, Value>) -> Checked {
        if value.is_null() && self.unknown != Unknown::All {
            return Ok(());
        }
        match nearest(key, known.keys().map(String::as_str)) {
            Some(meant) => Err(Fault::new(format!("there is no such field. Did you mean {meant}?"))),
            None if self.unknown == Unknown::OnlyTypos => Ok(()),
            None => Err(Fault::new("there is no such field here. Check its spelling and its indentation")),
        }
    }
}

/// What the API server makes of a null in a list.
fn zero_value(kind: &str) -> Value {
    match kind {
        "object" => Map::new().into(),
        "integer" | "number" => 0.into(),
        "boolean" => false.into(),
        _ => "".into(),
    }
}

/// kubectl writes `80.0` as `80` before it sends it.
fn conform_integer(value: &mut Value, format: &str) -> Checked {
    if value.is_null() {
        *value = 0.into();
    }
    let whole_float = value.as_f64().filter(|float| float.fract() == 0.0).map(|float| float as i128);
    let number = value.as_i64().map(i128::from).or(whole_float).ok_or_else(|| wrong_type("integer", value))?;
    let fitting = if format == "int32" { i32::try_from(number).map(i64::from) } else { i64::try_from(number) };
    *value = fitting.map_err(|_| Fault::new(format!("the number {value} is too large")))?.into();
    Ok(())
}

fn conform_quantity(value: &mut Value) -> Checked {
    match quantity::of(value) {
        // A unit with no digits is zero too, and few parsers know that.
        Some(0.0) => *value = "0".into(),
        Some(_) => {}
        None => return Err(Fault::new(format!("{} is not a quantity such as 250m, 2 or 1.5Gi", describe(value)))),
    }
    Ok(())
}

fn check_format(text: &str, format: Option<&str>) -> Checked {
    match format {
        // The value may be a secret, so the message does not quote it.
        Some("byte") if !is_base64(text) => Err(Fault::new("the value must be encoded in base64")),
        Some("date-time") if text.parse::<jiff::Timestamp>().is_err() => {
            Err(Fault::new(format!("{:?} is not a time such as 2027-01-31T08:00:00Z", shorten(text))))
        }
        _ => Ok(()),
    }
}

/// Go ignores line ends, and the spare bits of the last character.
fn is_base64(text: &str) -> bool {
    let text = text.replace(['\r', '\n'], "");
    let digits = text.trim_end_matches('=');
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || b"+/".contains(&byte);
    BASE64.decode_len(text.len()).is_ok() && text.len() - digits.len() <= 2 && digits.bytes().all(is_digit)
}

fn describe(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "a map".to_owned(),
        Value::String(text) => format!("{:?}", shorten(text)),
        _ => value.to_string(),
    }
}

/// It names only the type that it found, as the value may be a secret.
fn wrong_type(expected: &str, value: &Value) -> Fault {
    let wanted = match expected {
        "object" => "a map",
        "array" => "a list",
        "integer" => "a whole number",
        "number" => "a number",
        "boolean" => "true or false",
        _ => "text",
    };
    let found = match value {
        Value::Bool(_) if expected == "string" => {
            "true or false, as it does with yes, no, on and off. Put it in quotes"
        }
        Value::Number(_) if expected == "string" => "a number. Put it in quotes",
        Value::Bool(_) => "true or false",
        Value::Number(_) if expected == "integer" => "a fraction",
        Value::Number(_) => "a number",
        Value::String(_) if matches!(expected, "integer" | "boolean") => "text. If it is in quotes, remove them",
        Value::String(_) | Value::Null => "text",
        Value::Array(_) => "a list. Check the dashes and the indentation",
        Value::Object(_) => "a map. Check the dashes and the indentation",
    };
    Fault::new(format!("the value must be {wanted}, but kubectl reads it as {found}"))
}
