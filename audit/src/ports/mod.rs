//! The inventory: who holds which host port, on which address, and whether it is exposed.
//!
//! [`claims`] lists what each view says of one node's ports. All else is made from that: the [`table`] of `/ports`, the
//! flat [`entries`] of CSV, history and `diff`, and the [`proposal`] for a baseline.

mod census;
pub(crate) mod claims;
pub(crate) mod entries;
pub(crate) mod exposure;
mod filter;
mod index;
mod listing;
pub(crate) mod owner;
mod proposal;
mod query;
mod rows;
mod service_ports;
mod shared;
mod summary;
mod survey;
mod table;
mod whole;

pub use self::{
    census::Census,
    entries::{Entry, NodeEntries, entries},
    index::PortIndex,
    listing::Plan,
    proposal::{Proposal, ProposedGroup, ProposedPorts, propose_baseline},
    query::PortQuery,
    survey::{Inputs, Survey},
    table::HolderSurvey,
    whole::ports,
};
