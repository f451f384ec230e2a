//! The inventory: who holds which host port, on which address, and whether it is exposed.
//!
//! [`claims`] lists what each view says of one node's ports. All else is made from that: the [`rows`] of `/ports`, the
//! flat [`entries`] of CSV, history and `diff`, and the [`proposal`] for a baseline.

pub(crate) mod claims;
pub(crate) mod entries;
pub(crate) mod exposure;
mod listing;
pub(crate) mod owner;
mod proposal;
mod query;
mod rows;
mod survey;

pub use self::{
    entries::{Entry, NodeEntries, entries},
    listing::{Plan, ports},
    proposal::{Proposal, ProposedGroup, ProposedPorts, propose_baseline},
    query::PortQuery,
    rows::port_uses,
};
