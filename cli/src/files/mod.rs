//! Reads the files that users supply, in whatever encoding their tools saved them.

pub mod baseline;
mod documents;
pub mod dump;
pub mod ignore;
mod limits;
pub mod manifest;
mod sections;
pub mod snapshot;
mod text;
mod value;
