//! Drives the engine for a command: on a file, on a cluster, or on this machine.

mod file;
mod live;
mod machine;
mod settle;

pub use self::{file::judge_file, live::Live, machine::Machine};
