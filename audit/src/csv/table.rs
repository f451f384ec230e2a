//! The one CSV writer. Its text cells stay text in a spreadsheet.

use std::fmt::Display;

use jiff::Timestamp;
use portdrift_model::printable;

const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// The content of one cell. Only these functions make one, so no text gets in unguarded.
#[derive(Default)]
pub(super) struct Cell(String);

pub(super) fn text(value: impl Display) -> Cell {
    // In many languages, a spreadsheet also starts a new cell at each semicolon.
    let parts: Vec<_> = printable(&value.to_string()).split(';').map(keep_as_text).collect();
    Cell(parts.join(";"))
}

pub(super) fn optional(value: Option<impl Display>) -> Cell {
    value.map(text).unwrap_or_default()
}

pub(super) fn joined(values: impl IntoIterator<Item = impl Display>, separator: &str) -> Cell {
    text(values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(separator))
}

pub(super) fn number(value: Option<impl Into<usize>>) -> Cell {
    Cell(value.map(|value| value.into().to_string()).unwrap_or_default())
}

pub(super) fn time(value: Option<Timestamp>) -> Cell {
    Cell(value.map(|time| format!("{time:.0}")).unwrap_or_default())
}

/// Puts an apostrophe before what a spreadsheet would run or convert.
fn keep_as_text(part: &str) -> String {
    let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"').to_lowercase();
    let is_value = start.parse::<f64>().is_ok() || start.parse::<bool>().is_ok() || looks_like_a_date(&start);
    if is_value || start.starts_with(FORMULA_SIGNS) { format!("'{part}") } else { part.to_owned() }
}

/// Such as `1-2`, `12:30` or `mar-1`. An IPv4 address has four parts, and is left alone.
fn looks_like_a_date(text: &str) -> bool {
    let parts: Vec<_> = text.split(['-', '/', '.', ':', ' ']).collect();
    let is_month = |word: &str| word.len() >= 3 && MONTHS.iter().any(|month| month.starts_with(word));
    let is_date_part = |part: &&str| part.parse::<u16>().is_ok() || is_month(part.trim_matches(char::is_numeric));
    parts.len() <= 3 && parts.iter().all(is_date_part) && text.contains(char::is_numeric)
}

/// Rows that all have the same columns.
pub(super) struct Table<const WIDTH: usize> {
    columns: [&'static str; WIDTH],
    rows: csv::Writer<Vec<u8>>,
}

impl<const WIDTH: usize> Table<WIDTH> {
    /// It starts with the names of its columns.
    pub fn new(columns: [&'static str; WIDTH]) -> Self {
        let mut table = Self::without_header(columns);
        table.add(columns.map(text));
        table
    }

    /// For a later part of a file.
    pub fn without_header(columns: [&'static str; WIDTH]) -> Self {
        Self { columns, rows: csv::Writer::from_writer(Vec::new()) }
    }

    pub fn add(&mut self, cells: [Cell; WIDTH]) {
        // It fails only for I/O or a row of another width, and neither can happen here.
        _ = self.rows.write_record(cells.map(|cell| cell.0));
    }

    /// A row that only says what the file lacks.
    pub fn add_note(&mut self, node: Option<&str>, note: impl Display) {
        self.add(self.columns.map(|column| match column {
            "node" => optional(node),
            "exposed" => text("unknown"),
            "note" => text(&note),
            _ => Cell::default(),
        }));
    }

    /// A filter with a misspelt name must not give a file that is simply empty.
    pub fn add_unknown_names(&mut self, nodes: &[String], namespaces: &[String]) {
        for node in nodes {
            self.add_note(None, format!("there is no node {node}"));
        }
        for namespace in namespaces {
            self.add_note(None, format!("there is no namespace {namespace}"));
        }
    }

    pub fn finish(self) -> Vec<u8> {
        self.rows.into_inner().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::text;

    #[test]
    fn what_a_spreadsheet_would_run_or_convert_gets_an_apostrophe() {
        let risky =
            ["=1+1", " @SUM(A1)", "\"=1", "-2", "＝1", "007", "12e345", "true", "1-2", "12:30", "mar-1", "Sept2"];
        for cell in risky {
            assert_eq!(text(cell).0, format!("'{cell}"));
        }
        assert_eq!(text("a;=1\n=2").0, r"a;'=1\n=2");
    }

    #[test]
    fn ordinary_names_and_addresses_are_not_changed() {
        for cell in ["n1", "web-0", "may", "market-1", "shop/web", "10.0.0.1", "::", "::1", "8080/TCP", ""] {
            assert_eq!(text(cell).0, cell);
        }
    }
}
