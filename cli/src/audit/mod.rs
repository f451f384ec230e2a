//! Drives the engine for a command: on a file, on a cluster, or on this machine.

mod file;
mod live;
#[cfg(target_os = "linux")]
mod machine;
mod settle;

#[cfg(target_os = "linux")]
pub use self::machine::Machine;
pub use self::{file::judge_file, live::Live};
