//! Parses one document as kubectl's YAML library, go-yaml, does. That library follows YAML 1.1, and not to the letter.

mod dialect;
mod hints;
mod scalar;
mod tree;

use std::borrow::Cow;

use serde_json::Value;
use serde_saphyr::granit_parser::{ErrorKind, Parser, ScanError, options};

pub use self::hints::likely_cause;
use self::tree::Tree;
pub(crate) use self::tree::{AliasBudget, too_deep};
use crate::error::SyntaxError;

/// Each repair parses the document again.
const MOST_REPAIRS: usize = 100;

enum Failure {
    Scan(ScanError),
    Refused(SyntaxError),
}

/// An empty document gives null.
pub(crate) fn parse(text: &str, budget: &mut AliasBudget) -> Result<Value, SyntaxError> {
    let mut text = Cow::Borrowed(text.strip_prefix('\u{feff}').unwrap_or(text));
    dialect::check_characters(&text)?;
    let mut repairs = 0;
    loop {
        let error = match parse_once(&text, budget) {
            Ok(document) => return Ok(document),
            Err(Failure::Refused(error)) => return Err(error),
            Err(Failure::Scan(error)) => error,
        };
        match dialect::repair(&text, &error) {
            Some(repaired) if repairs < MOST_REPAIRS => (text, repairs) = (repaired.into(), repairs + 1),
            _ => return Err(explain(&text, &error)),
        }
    }
}

fn parse_once(text: &str, budget: &mut AliasBudget) -> Result<Value, Failure> {
    let (mut tree, mut dialect) = (Tree::new(budget), dialect::Checker::new(text));
    for event in Parser::new_from_str_with_options(text, options! { emit_comments: false }) {
        let (event, span) = event.map_err(Failure::Scan)?;
        dialect.check(&event, span).map_err(Failure::Refused)?;
        tree.add(event).map_err(|cause| Failure::Refused(SyntaxError { line: span.start.line(), cause }))?;
    }
    Ok(tree.finish())
}

fn explain(text: &str, error: &ScanError) -> SyntaxError {
    let line = error.marker().line();
    let cause = match (error.kind(), likely_cause(text, line)) {
        (ErrorKind::RecursionLimitExceeded, _) => too_deep(),
        (_, Some(cause)) => cause.to_owned(),
        (_, None) => format!("this is not valid YAML: {}. Check the indentation and the quotes", error.info()),
    };
    SyntaxError { line, cause }
}
