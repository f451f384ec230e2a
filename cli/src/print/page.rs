//! Lays out text for a terminal.

use anstyle::Style;
use comfy_table::{Table, presets};
use portdrift_model::printable;

pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();

/// Text for a terminal. Whatever is added stays text, so no renderer has to remember to escape.
#[derive(Debug, Default)]
pub struct Page(pub(super) String);

impl Page {
    pub(super) fn styled(&mut self, style: Style, text: impl AsRef<str>) -> &mut Self {
        self.0.push_str(&format!("{style}{}{style:#}", printable(text.as_ref())));
        self
    }

    /// Adds `text`, and ends the line.
    pub(super) fn line(&mut self, text: impl AsRef<str>) {
        self.0.push_str(&printable(text.as_ref()));
        self.0.push('\n');
    }

    /// Each cell is a list of lines.
    pub(super) fn table<const N: usize>(&mut self, header: [&str; N], rows: impl Iterator<Item = [Vec<String>; N]>) {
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
