//! Searches the scheduler's cache for ports that no pod holds, before any pod waits for them.

mod ghosts;
mod plan;
mod sweeper;

pub use self::{
    ghosts::{GhostPort, Ghosts, SECOND_LOOK},
    plan::{Batch, SweepPlan, SweepResult},
    sweeper::Sweeper,
};
