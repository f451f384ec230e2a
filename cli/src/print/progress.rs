//! Says on a terminal what is being waited for.

use std::io::{self, IsTerminal, Write};

use portdrift_model::printable;

/// The line is cleared when this is dropped.
#[derive(Default)]
pub struct Progress(Option<String>);

impl Progress {
    pub fn start(doing: &str) -> Self {
        let mut progress = Self::default();
        progress.show(doing);
        progress
    }

    pub fn show(&mut self, doing: &str) {
        if self.0.as_deref() != Some(doing) && io::stderr().is_terminal() {
            _ = write!(io::stderr(), "\r\x1b[K{}...", printable(doing));
            self.0 = Some(doing.to_owned());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.0.is_some() {
            _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
