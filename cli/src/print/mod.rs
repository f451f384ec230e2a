//! Output for people and for programs. Colour and progress appear only on a terminal.

pub mod baseline;
pub mod diff;
pub mod drift;
pub mod history;
mod last_line;
mod page;
pub mod ports;
mod progress;
#[cfg(target_os = "linux")]
pub mod scan;
pub mod trace;
pub mod waiting;
pub mod why;

use std::io::{self, Write};

use anyhow::{Context, Result};
use portdrift_model::printable;
use serde::Serialize;

use self::page::Page;
pub use self::progress::Progress;
use crate::args::Output;

/// Prints `document` as JSON, or as `render` draws it.
pub fn document<T: Serialize>(output: Output, document: &T, render: fn(&T, &mut Page)) -> Result<()> {
    if output == Output::Json {
        return json(document);
    }
    page(|page| render(document, page))
}

pub fn page(render: impl FnOnce(&mut Page)) -> Result<()> {
    let mut page = Page::default();
    render(&mut page);
    finish(anstream::stdout().write_all(page.0.as_bytes()))
}

pub fn json(document: &impl Serialize) -> Result<()> {
    text(&(serde_json::to_string_pretty(document)? + "\n"))
}

/// Prints each part as soon as it is made.
pub fn parts(mut parts: impl Iterator<Item = Vec<u8>>) -> Result<()> {
    finish(parts.try_for_each(|part| io::stdout().write_all(&part)))
}

/// Says on standard error what the output leaves out.
pub fn note(text: &str) {
    _ = writeln!(io::stderr(), "portdrift: {}", lines_as_text(text));
}

pub fn text(text: &str) -> Result<()> {
    finish(io::stdout().write_all(text.as_bytes()))
}

/// A reader that has seen enough, such as `head`, is no error.
fn finish(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write the output"),
    }
}

/// Escapes all that a terminal would obey, but for the line breaks.
pub fn lines_as_text(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}
