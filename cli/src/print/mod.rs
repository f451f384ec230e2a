//! Output for people and for programs. Colour and progress appear only on a terminal.

pub mod drift;
pub mod ports;
pub mod scan;
pub mod why;

use std::io::{self, IsTerminal, Write};

use anstyle::Style;
use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use portdrift_model::printable;
use serde::Serialize;

use crate::args::Output;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();

/// Prints `document` as JSON, or as `render` draws it.
pub fn document<T: Serialize>(output: Output, document: &T, render: fn(&T, &mut Page)) -> Result<()> {
    if output == Output::Json {
        return json(document);
    }
    let mut page = Page::default();
    render(document, &mut page);
    finish(anstream::stdout().write_all(page.0.as_bytes()))
}

pub fn json(document: &impl Serialize) -> Result<()> {
    text(&(serde_json::to_string_pretty(document)? + "\n"))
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

/// Text for a terminal. Whatever is added stays text, so no renderer has to remember to escape.
#[derive(Debug, Default)]
pub struct Page(String);

impl Page {
    fn styled(&mut self, style: Style, text: impl AsRef<str>) -> &mut Self {
        self.0.push_str(&format!("{style}{}{style:#}", printable(text.as_ref())));
        self
    }

    /// Adds `text`, and ends the line.
    fn line(&mut self, text: impl AsRef<str>) {
        self.0.push_str(&printable(text.as_ref()));
        self.0.push('\n');
    }

    /// Each cell is a list of lines.
    fn table<const N: usize>(&mut self, header: [&str; N], rows: impl Iterator<Item = [Vec<String>; N]>) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(header);
        let cell = |lines: Vec<String>| {
            if lines.is_empty() {
                "-".to_owned()
            } else {
                lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
            }
        };
        table.add_rows(rows.map(|row| row.map(cell)));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        self.0.push_str(&table.trim_fmt());
        self.0.push('\n');
    }
}

/// Says on a terminal what is being waited for, until it is dropped.
pub struct Progress(bool);

impl Progress {
    pub fn start(doing: &str) -> Self {
        Self(io::stderr().is_terminal() && write!(io::stderr(), "{}...", printable(doing)).is_ok())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.0 {
            _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
