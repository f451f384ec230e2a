//! What the releases offer on the command line, and what they stored. See tests/released.

#![allow(clippy::unwrap_used)]

mod commands;
mod release;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../server/mod.rs"]
mod server;
mod stored;
