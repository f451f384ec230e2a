//! A stream of JSON or YAML documents, and the Kubernetes objects in them.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, anyhow, bail};
use portdrift_manifest::likely_cause;
use serde::de::{DeserializeSeed, Deserializer};
use serde_json::Value;
use serde_saphyr::{Error as YamlError, MessageFormatter, UserMessageFormatter, budget::BudgetBreach};

use super::{
    limits::{DEPTH, Meter},
    sections::{Author, Sections, starts_document},
    text::peek,
    value::BoundedValue,
};

/// How many values the aliases of one YAML document may stand for.
const ALIASED_VALUES: usize = 1_000_000;

#[derive(Debug, thiserror::Error)]
#[error("this is not valid YAML: {message}")]
struct InvalidYaml {
    message: String,
    line: usize,
}

/// Takes each document from its parser, so that none need be held whole.
pub(super) trait Sink {
    fn take<'de, D: Deserializer<'de>>(&mut self, document: D) -> Result<(), D::Error>;
}

/// All the documents of an ignore file or a baseline. Empty ones are left out.
pub fn read(mut file: impl Read) -> Result<Vec<Value>> {
    struct All<'a>(BoundedValue<'a>, Vec<Value>);

    impl Sink for All<'_> {
        fn take<'de, D: Deserializer<'de>>(&mut self, document: D) -> Result<(), D::Error> {
            self.0.deserialize(document).map(|value| self.1.push(value))
        }
    }

    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    let meter = Meter::default();
    let mut all = All(BoundedValue::new(&meter), Vec::new());
    if let Err(error) = stream(text.as_bytes(), Author::Person, &meter, &mut all) {
        let line = error.downcast_ref::<InvalidYaml>().map(|invalid| invalid.line);
        return Err(match line.and_then(|line| Some((line, likely_cause(&text, line)?))) {
            Some((line, cause)) => anyhow!("line {line}: {cause}"),
            None => meter.cause_of(error),
        });
    }
    Ok(all.1.into_iter().filter(|value| !value.is_null()).collect())
}

/// Gives `sink` each document. Returns whether the command that wrote them came to its end.
pub(super) fn stream(text: impl BufRead, author: Author, meter: &Meter, sink: &mut impl Sink) -> Result<bool> {
    let (start, text) = peek(text, 16 * 1024)?;
    refuse_text_for_people(&String::from_utf8_lossy(&start))?;
    let mut sections = Sections::new(text, author, meter)?;
    while let Some(lines_before) = sections.next_section()? {
        let mut section = BufReader::new(&mut sections);
        // The YAML parser reads JSON too, but is far slower, and takes no documents that merely follow one another.
        if is_json(section.fill_buf()?) {
            json(section, lines_before, sink)?;
        } else {
            yaml(section, lines_before, meter, sink)?;
        }
    }
    Ok(!sections.is_unfinished)
}

/// These would get a parser's error far from the cause, or none.
pub(super) fn refuse_text_for_people(start: &str) -> Result<()> {
    let is_described = |line: &str| line.split_whitespace().next() == Some("Name:");
    if start.lines().find(|line| is_described(line) || starts_document(line.as_bytes())).is_some_and(is_described) {
        bail!("this is the text of `kubectl describe`, which leaves out too much. Use `kubectl get -o yaml` instead");
    }
    let is_flat = start.lines().all(|line| !line.starts_with([' ', '\t']) || line.trim().is_empty());
    if is_flat && start.lines().any(|line| line.trim_end() == "metadata:") {
        bail!("this YAML has lost its indentation, which can happen when it is pasted. Get the original file");
    }
    Ok(())
}

fn is_json(start: &[u8]) -> bool {
    let mut marks = start.iter().filter(|byte| !byte.is_ascii_whitespace()).skip_while(|byte| **byte == b'[');
    matches!((marks.next(), marks.next()), (Some(b'{'), Some(b'"' | b'}') | None) | (Some(b']'), _))
}

fn json(section: impl Read, lines_before: u64, sink: &mut impl Sink) -> Result<()> {
    let mut parser = serde_json::Deserializer::from_reader(section);
    loop {
        let outcome = match parser.end() {
            Ok(()) => return Ok(()),
            Err(error) if error.is_io() => Err(error),
            Err(_) => sink.take(&mut parser),
        };
        let Err(error) = outcome else { continue };
        let line = lines_before + error.line() as u64;
        if error.is_eof() {
            bail!("the file is cut off at line {line}");
        } else if error.is_io() {
            return Err(std::io::Error::from(error).into());
        }
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let what = if error.is_syntax() { "this is not valid JSON: " } else { "" };
        bail!("{what}{} at line {line}, column {}", shorten(cause), error.column());
    }
}

fn yaml(section: impl Read, lines_before: u64, meter: &Meter, sink: &mut impl Sink) -> Result<()> {
    // The meter bounds the work. The parser's limits stay for what it holds itself: anchors, and its stack.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        emit_comments: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: ALIASED_VALUES },
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: ALIASED_VALUES,
            max_recorded_anchor_events: ALIASED_VALUES,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
            max_depth: DEPTH,
        },
    };
    let outcome = serde_saphyr::with_deserializer_from_reader_with_options(section, options, |from| sink.take(from));
    outcome.map_err(|error| explain(&error, lines_before, meter))
}

fn explain(error: &YamlError, lines_before: u64, meter: &Meter) -> anyhow::Error {
    let place = error.location().map(|at| format!(" at line {}, column {}", lines_before + at.line(), at.column()));
    let (place, cause) = (place.unwrap_or_default(), shorten(&UserMessageFormatter.format_message(error)));
    match error {
        YamlError::AliasError { error, .. } | YamlError::WithSnippet { error, .. } => {
            explain(error, lines_before, meter)
        }
        YamlError::Budget { breach: BudgetBreach::Depth { .. }, .. } => meter.refuse_depth().into(),
        YamlError::ExternalMessage { msg, .. } if msg.contains("recursion limit") => meter.refuse_depth().into(),
        YamlError::Budget { breach: BudgetBreach::RecordedAnchorBytes { .. }, .. } => {
            meter.refuse("the YAML anchors and aliases hold more than the limit of 64 MiB".to_owned()).into()
        }
        YamlError::Budget { .. }
        | YamlError::AliasReplayLimitExceeded { .. }
        | YamlError::AliasReplayStackDepthExceeded { .. } => {
            meter.refuse(format!("the YAML aliases expand past the limit of {ALIASED_VALUES} values")).into()
        }
        YamlError::DuplicateMappingKey { key, .. } => anyhow!(
            "the key `{}` appears a second time{place}. Check the indentation, and put `---` between documents",
            shorten(key.as_deref().unwrap_or_default())
        ),
        YamlError::IOError { cause } => anyhow!("{cause}"),
        YamlError::Message { .. } => anyhow!("{cause}{place}"),
        _ => {
            let line = error.location().map_or(0, |at| lines_before + at.line()) as usize;
            InvalidYaml { message: format!("{cause}{place}"), line }.into()
        }
    }
}

/// A parser quotes the value that it refuses, however long.
fn shorten(message: &str) -> String {
    message.char_indices().nth(400).map_or_else(|| message.to_owned(), |(end, _)| format!("{}...", &message[..end]))
}

/// Removes nulls and empty lists, which Kubernetes takes for absent. An empty map can have a meaning, and stays.
pub fn prune(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null() && field.as_array().is_none_or(|list| !list.is_empty()));
            fields.values_mut().for_each(prune);
        }
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}

/// Such as `Pod shop/web`.
pub fn title(kind: &str, object: &Value) -> String {
    let field = |name: &str| object["metadata"][name].as_str();
    let namespace = field("namespace").map(|namespace| format!("{namespace}/")).unwrap_or_default();
    format!("{kind} {namespace}{}", field("name").or_else(|| field("generateName")).unwrap_or("(no name)"))
}
