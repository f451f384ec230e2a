//! What a client connects to, once its names are resolved.

pub(super) mod attempt;
pub(super) mod dns;
pub(super) mod goal;
