//! The agents' answers, joined into the ways of a connection.

pub(super) mod atlas;
pub(crate) mod between;
pub(super) mod itinerary;
pub(super) mod path;
