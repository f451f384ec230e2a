//! Reads manifests as kubectl does, and validates them as the API server does. It needs no cluster and does no I/O.
//!
//! Text is cut into documents, each document gives objects, and each object is checked twice: first against the schema
//! of its kind, and then for its values. `tests/manifests` compares all of this with a real kubectl and API server.

mod documents;
mod error;
mod field;
mod kinds;
mod object;
mod schema;
mod spelling;
mod validation;
mod yaml;

pub use error::{Error, Fault, SyntaxError};
pub use object::{Object, read};
pub use yaml::likely_cause;
