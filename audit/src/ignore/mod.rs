//! Accepted drift: the rules of an ignore file, and the annotation of a pod or Service.

mod acceptance;
mod annotation;
mod rules;

pub use self::rules::IgnoreRules;
pub(crate) use self::{
    acceptance::Acceptance,
    annotation::{IGNORE_ANNOTATION, misspelt_kinds},
};
