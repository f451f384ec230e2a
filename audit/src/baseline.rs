//! The ports that are expected on each group of nodes.

/// The expected ports.
#[derive(Clone, Debug)]
pub struct Baseline {}
