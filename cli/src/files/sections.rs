//! Cuts a text into the sections that one parser can take, and drops what a terminal shows between them.

use std::io::{self, BufRead, Read};

use super::limits::Meter;

/// A longer line is handled in pieces: compact JSON is one line.
const PIECE: u64 = 64 * 1024;

/// `kubectl cluster-info dump` prints each container's log between two such lines.
const LOG_START: &[u8] = b"==== START ";
const LOG_END: &[u8] = b"==== END ";

/// How the lines begin with which kubectl gives up.
const FAILURES: &[&str] = &["Error from server", "error: ", "Unable to connect to the server", "The connection to "];
const REMARKS: &[&str] = &["Warning: ", "WARNING: ", "No resources found", "Cluster info dumped to", "```", "$ "];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Author {
    /// An ignore file or a baseline, in which every line counts.
    Person,
    /// The output of commands, perhaps with their warnings and logs.
    Tool,
}

/// Reads as the current section, and ends where that does.
pub(super) struct Sections<'a, R> {
    text: R,
    meter: &'a Meter,
    author: Author,
    /// Empty at the end of the text.
    piece: Vec<u8>,
    sent: usize,
    starts_line: bool,
    line: u64,
    /// How a line begins that starts another document, where two outputs were joined without `---`.
    next_starts: &'static [&'static str],
    in_section: bool,
    /// The text ends inside a log, or the command that wrote it failed.
    pub is_unfinished: bool,
}

impl<'a, R: BufRead> Sections<'a, R> {
    pub fn new(text: R, author: Author, meter: &'a Meter) -> io::Result<Self> {
        let mut sections = Self {
            text,
            meter,
            author,
            piece: Vec::new(),
            sent: 0,
            starts_line: true,
            line: 0,
            next_starts: &[],
            in_section: false,
            is_unfinished: false,
        };
        sections.advance()?;
        Ok(sections)
    }

    /// Moves to the next section, and gives the number of lines before it.
    pub fn next_section(&mut self) -> io::Result<Option<u64>> {
        while !self.piece.is_empty() {
            if self.starts_line && is_separator(&self.piece) {
                self.piece[..3].fill(b' ');
            }
            if self.starts_line && self.starts_log() {
                self.skip_log()?;
            } else if self.starts_line && !self.is_message() && self.starts_section() {
                self.next_starts = match self.author {
                    Author::Person => &[],
                    Author::Tool if self.piece.starts_with(b"apiVersion:") => &["apiVersion:", "{"],
                    Author::Tool if self.piece.starts_with(b"kind:") => &["kind:", "{"],
                    Author::Tool if self.piece.starts_with(b"{") => &["apiVersion:"],
                    Author::Tool => &[],
                };
                self.in_section = true;
                return Ok(Some(self.line - 1));
            }
            self.advance()?;
        }
        Ok(None)
    }

    fn starts_section(&self) -> bool {
        match self.author {
            Author::Person => !matches!(self.piece.trim_ascii_start().first(), None | Some(b'#' | b'%')),
            Author::Tool => starts_document(&self.piece),
        }
    }

    fn starts_log(&self) -> bool {
        self.author == Author::Tool && self.piece.starts_with(LOG_START)
    }

    /// Whether the line is one of kubectl's own, and notes a failure.
    fn is_message(&mut self) -> bool {
        if self.author == Author::Person || self.piece.starts_with(b" ") {
            return false;
        }
        let has_failed = starts_with_any(&self.piece, FAILURES);
        self.is_unfinished |= has_failed;
        let is_klog = matches!(&self.piece[..], [b'I' | b'W' | b'E', b'0' | b'1', _, _, _, b' ', ..]);
        has_failed || is_klog || starts_with_any(&self.piece, REMARKS)
    }

    fn skip_log(&mut self) -> io::Result<()> {
        let end = [LOG_END, self.piece[LOG_START.len()..].trim_ascii_end()].concat();
        // A log need not end with a newline, so the mark can follow other text, and can lie across two pieces.
        let mut tail = Vec::new();
        loop {
            self.read_piece()?;
            if self.piece.is_empty() {
                self.is_unfinished = true;
                return Ok(());
            }
            tail.drain(..tail.len().saturating_sub(end.len() + 1));
            tail.extend_from_slice(&self.piece);
            if tail.trim_ascii_end().ends_with(&end) {
                self.meter.next_object();
                return Ok(());
            }
        }
    }

    fn read_piece(&mut self) -> io::Result<()> {
        self.starts_line = self.piece.last().is_none_or(|last| *last == b'\n');
        self.line += u64::from(self.starts_line);
        self.sent = 0;
        self.piece.clear();
        self.text.by_ref().take(PIECE).read_until(b'\n', &mut self.piece).map(drop)
    }

    fn advance(&mut self) -> io::Result<()> {
        self.read_piece()?;
        // Each of two joined files may have one.
        let byte_order_mark = "\u{feff}".as_bytes();
        if self.starts_line && self.piece.starts_with(byte_order_mark) {
            self.piece.drain(..byte_order_mark.len());
        }
        self.meter.count_text(self.piece.len())
    }

    fn ends_section(&self) -> bool {
        let ends = || is_separator(&self.piece) || self.starts_log() || starts_with_any(&self.piece, self.next_starts);
        self.piece.first().is_none_or(|first| self.starts_line && *first != b' ' && ends())
    }
}

impl<R: BufRead> Read for Sections<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while self.in_section && filled < buffer.len() {
            let count = (&self.piece[self.sent..]).read(&mut buffer[filled..])?;
            (filled, self.sent) = (filled + count, self.sent + count);
            if self.sent == self.piece.len() {
                self.advance()?;
                self.in_section = !self.ends_section();
                if self.in_section && self.starts_line && self.is_message() {
                    // An empty line keeps the parser's line numbers right.
                    self.piece = vec![b'\n'];
                }
            }
        }
        Ok(filled)
    }
}

fn starts_with_any(line: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| line.starts_with(start.as_bytes()))
}

fn is_separator(line: &[u8]) -> bool {
    starts_with_any(line, &["---", "..."]) && line.get(3).is_none_or(u8::is_ascii_whitespace)
}

/// Whether JSON or YAML as Kubernetes writes it can begin with this line. Its keys begin in lower case.
pub(super) fn starts_document(line: &[u8]) -> bool {
    match line.trim_ascii() {
        [b'{', ..] | [b'['] => true,
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start().first(), Some(b'{' | b'[' | b']')),
        [b'-', b' ', rest @ ..] => starts_with_key(rest),
        line => starts_with_key(line),
    }
}

fn starts_with_key(line: &[u8]) -> bool {
    let line = line.strip_prefix(b"\"").unwrap_or(line);
    let (key, rest) = line.split_at(line.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
    key.first().is_some_and(u8::is_ascii_lowercase)
        && !matches!(key, b"warning" | b"bash" | b"zsh")
        && matches!(rest.strip_prefix(b"\"").unwrap_or(rest), [b':'] | [b':', b' ', ..])
}
