//! Decides, in one place, whether a mismatch has lasted, is proven and is over.
//!
//! [`Engine::step`] takes the cache, the answers to earlier actions and the time, and gives new actions. Its caller
//! carries them out, and reads the findings from [`Engine::result`].

mod action;
mod confirmation;
mod entry;
mod first_look;
mod handover;
mod planning;
mod queue;
mod reading;
mod requests;
mod routine;
mod saved;
mod settings;
mod state;
mod step;
mod tracker;
mod turns;
mod victims;

pub use self::{
    action::{Action, Answer, Reply, Task},
    saved::SavedState,
    settings::{Focus, Settings},
    state::Engine,
};
pub use crate::rules::knowledge::Mode;
