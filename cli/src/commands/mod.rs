//! The subcommands.

pub mod check;
pub mod daemons;
pub mod simple;
pub mod snapshot;
pub mod trace;
pub mod why;
