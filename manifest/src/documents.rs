//! Cuts a file into documents as kubectl does: JSON values that follow one another, or YAML with `---` between.

use serde_json::Value;

use crate::{
    error::SyntaxError,
    yaml::{self, AliasBudget},
};

/// Gives `take` each document that is not empty.
pub(crate) fn for_each<E: From<SyntaxError>>(
    text: &str,
    mut take: impl FnMut(Value) -> Result<(), E>,
) -> Result<(), E> {
    if !text.trim_start().starts_with('{') {
        return for_each_yaml(text, 0, &mut take);
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut count, mut end) = (0, 0);
    let error = loop {
        match values.next() {
            None => return Ok(()),
            Some(Err(error)) => break error,
            Some(Ok(Value::Null)) => {}
            Some(Ok(value)) => take(value)?,
        }
        (count, end) = (count + 1, values.byte_offset());
    };
    // YAML can start with a brace too. kubectl settles on JSON once it has read two values.
    if count >= 2 {
        return Err(json_error(&error).into());
    }
    let (read, rest) = text.split_at(end);
    let is_meant_as_json = count == 0 && text.trim_start()[1..].trim_start().starts_with('"');
    if is_meant_as_json && for_each_yaml::<SyntaxError>(first_section(text), 0, &mut |_| Ok(())).is_err() {
        return Err(json_error(&error).into());
    }
    for_each_yaml(rest, read.matches('\n').count(), &mut take)
}

fn first_section(text: &str) -> &str {
    text.split_once("\n---").map_or(text, |(first, _)| first)
}

fn json_error(error: &serde_json::Error) -> SyntaxError {
    let message = error.to_string();
    let cause = match message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause) {
        _ if error.is_eof() => "the JSON is cut off".to_owned(),
        "recursion limit exceeded" => yaml::too_deep(),
        cause => format!("this is not valid JSON: {cause}"),
    };
    SyntaxError { line: error.line(), cause }
}

/// kubectl looks for separators line by line, before it parses anything.
fn for_each_yaml<E: From<SyntaxError>>(
    text: &str,
    lines_before: usize,
    take: &mut impl FnMut(Value) -> Result<(), E>,
) -> Result<(), E> {
    let mut budget = AliasBudget::default();
    let mut parse = |section: &str, offset: usize| match yaml::parse(section, &mut budget) {
        Ok(Value::Null) => Ok(()),
        Ok(document) => take(document),
        Err(error) => Err(SyntaxError { line: offset + error.line, ..error }.into()),
    };
    let (mut section, mut section_offset) = (String::new(), lines_before);
    for (line, number) in text.lines().zip(lines_before + 1..) {
        if let Some(rest) = line.strip_prefix("---").map(str::trim) {
            if !rest.is_empty() && !rest.starts_with('#') {
                let cause = "kubectl allows only a comment after `---`. Put the separator on a line of its own";
                return Err(SyntaxError { line: number, cause: cause.to_owned() }.into());
            }
            if !section.is_empty() {
                parse(&std::mem::take(&mut section), section_offset)?;
                section_offset = number;
                continue;
            }
        }
        section.extend([line, "\n"]);
    }
    parse(&section, section_offset)
}
