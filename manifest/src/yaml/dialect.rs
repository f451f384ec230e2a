//! Where the syntax that go-yaml accepts differs from YAML 1.2, which the parser follows.

use serde_saphyr::granit_parser::{ErrorKind, Event, ScalarStyle, ScanError, Span, StructureStyle};

use crate::error::SyntaxError;

fn refuse(text: &str, offset: usize, cause: impl Into<String>) -> Result<(), SyntaxError> {
    Err(SyntaxError { line: text[..offset].matches('\n').count() + 1, cause: cause.into() })
}

pub(super) fn check_characters(text: &str) -> Result<(), SyntaxError> {
    let is_forbidden = |character: char| match character {
        '\t' | '\n' | '\r' | '\u{85}' => false,
        '\u{feff}' | '\u{fffe}' | '\u{ffff}' => true,
        _ => character.is_control(),
    };
    match text.char_indices().find(|(_, character)| is_forbidden(*character)) {
        None => Ok(()),
        Some((offset, '\0')) => refuse(text, offset, "the file has zero bytes. If it is UTF-16, save it as UTF-8"),
        Some((offset, character)) => {
            let code = u32::from(character);
            refuse(text, offset, format!("YAML does not allow the invisible character U+{code:04X}. Remove it"))
        }
    }
}

/// Rewrites one thing that only go-yaml accepts: a comment with no space before it, or `\'` in double quotes.
pub(super) fn repair(text: &str, error: &ScanError) -> Option<String> {
    let (start, _) = text.char_indices().nth(error.marker().index())?;
    let mut repaired = text.to_owned();
    match error.kind() {
        ErrorKind::CommentNotSeparated => repaired.insert(start, ' '),
        ErrorKind::UnknownQuotedScalarEscape => _ = repaired.remove(start + find_escape(&text[start..], '\'')?),
        _ => return None,
    }
    Some(repaired)
}

/// Where the double-quoted string at the start of `text` has a backslash that escapes `wanted`.
fn find_escape(text: &str, wanted: char) -> Option<usize> {
    let mut characters = text.char_indices().skip(1);
    loop {
        match characters.next()? {
            (_, '"') => return None,
            (offset, '\\') if characters.next()?.1 == wanted => return Some(offset),
            _ => {}
        }
    }
}

/// Refuses what only YAML 1.2 accepts.
pub(super) struct Checker<'a> {
    text: &'a str,
    /// The text before this offset has been checked.
    checked: usize,
    /// How many `[` and `{` are open.
    flow_depth: usize,
}

impl<'a> Checker<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, checked: 0, flow_depth: 0 }
    }

    pub fn check(&mut self, event: &Event<'_>, span: Span) -> Result<(), SyntaxError> {
        let Some(range) = span.byte_range() else { return Ok(()) };
        if self.flow_depth == 0 {
            self.check_tabs(range.start)?;
        }
        self.checked = self.checked.max(range.end);
        match event {
            Event::MappingStart(style, ..) | Event::SequenceStart(style, ..) => {
                self.flow_depth += usize::from(self.flow_depth > 0 || *style == StructureStyle::Flow);
            }
            Event::MappingEnd | Event::SequenceEnd => self.flow_depth = self.flow_depth.saturating_sub(1),
            Event::Scalar(value, ScalarStyle::Plain, ..) if self.flow_depth > 0 && value.contains('?') => {
                let cause = "between brackets or braces, kubectl needs quotes around a value that has a `?`";
                return refuse(self.text, range.start, cause);
            }
            Event::Scalar(_, ScalarStyle::DoubleQuoted, ..)
                if find_escape(&self.text[range.start..], '/').is_some() =>
            {
                return refuse(self.text, range.start, r"kubectl does not know the escape `\/` in YAML. Write `/`");
            }
            _ => {}
        }
        Ok(())
    }

    /// No line may start with a tab, even an empty line or a comment, and no tab may follow a list's dash.
    fn check_tabs(&self, end: usize) -> Result<(), SyntaxError> {
        let between = self.text.get(self.checked..end).unwrap_or_default();
        for offset in between.match_indices('\t').map(|(offset, _)| self.checked + offset) {
            let mut before = self.text[..offset].chars().rev().take_while(|character| *character != '\n');
            if before.all(|character| matches!(character, ' ' | '-')) && !self.text[..offset].ends_with("---") {
                return refuse(self.text, offset, "this line is indented with a tab. Use spaces");
            }
        }
        Ok(())
    }
}
