//! From what a rule sees to the document that lists it.

pub mod candidate;
pub mod drift;
pub mod group;
pub mod output;
pub mod result;
