//! The subcommands.

pub mod check;
pub mod daemons;
mod gate;
pub mod simple;
pub mod snapshot;
mod sweep;
pub mod trace;
pub mod why;
