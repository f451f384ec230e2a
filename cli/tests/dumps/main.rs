//! `--from` on dumps as people attach them. `tests/deploy/test_offline.py` has those of a real kubectl.

#![allow(clippy::unwrap_used)]

mod bombs;
mod damaged;
mod events;
mod forms;
mod gaps;
mod gate;
mod gate_endpoints;
mod gate_holders;
mod hand_written;
mod layouts;
mod pack;
mod policies;
mod run;
mod snapshots;
