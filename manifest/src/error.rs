//! Why a manifest is refused.

/// Why kubectl or the API server would refuse a file, or would skip a part of it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text could not be parsed.
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    /// A document does not hold a valid object.
    #[error("{place}: {fault}")]
    Invalid {
        /// Such as `document 2 (Pod shop/web)`.
        place: String,
        /// What is wrong there.
        fault: Fault,
    },
}

/// A mistake in YAML or JSON.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct SyntaxError {
    pub(crate) line: usize,
    pub(crate) cause: String,
}

/// A mistake in one object.
#[derive(Debug, thiserror::Error)]
#[error("{}{cause}", if path.is_empty() { String::new() } else { format!("{path}: ") })]
pub struct Fault {
    /// Such as `spec.containers[0].image`. It is empty for the object as a whole.
    pub(crate) path: String,
    pub(crate) cause: String,
}

pub(crate) type Checked = Result<(), Fault>;

impl Fault {
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self { path: String::new(), cause: cause.into() }
    }

    /// The same fault, seen from one level up. `step` is a key, or an index such as `[0]`.
    pub(crate) fn within(self, step: &str) -> Self {
        let dot = if self.path.is_empty() || self.path.starts_with('[') { "" } else { "." };
        Self { path: format!("{}{dot}{}", shorten(step), self.path), ..self }
    }
}

/// A message must stay readable, however long the value that it quotes.
pub(crate) fn shorten(text: &str) -> String {
    text.char_indices().nth(80).map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}
