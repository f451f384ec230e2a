//! Reads the files that users supply, in whatever encoding their tools saved them.

mod documents;
pub mod dump;
pub mod ignore;
pub mod manifest;
pub mod snapshot;
mod text;
