//! `trace --connect`: where to make a real handshake, which nodes to ask about it, and what it means for the trace.

mod evidence;
mod join;
mod loss;
mod plan;
mod verdict;

pub use self::{
    evidence::{Evidence, Lookup},
    join::{join, not_tried},
    plan::{ClientPlace, Plan},
};
