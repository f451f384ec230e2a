//! The subcommands.

pub mod check;
pub mod daemons;
pub mod diff;
mod gate;
pub mod history;
mod namespace;
pub mod ports;
mod question;
pub mod simple;
pub mod snapshot;
mod sweep;
pub mod trace;
pub mod why;
