//! The way between nodes: where each range of pods is, and which nodes' routes lead there.
//!
//! [`ranges`] works out what every node should hold, [`holdings`] reads from the reports what each one does hold,
//! [`suspects`] picks the differences that this cluster's own habits do not explain, and [`way`] judges one of them.

pub(crate) mod holdings;
pub(crate) mod ranges;
pub(crate) mod suspects;
pub(crate) mod way;
