//! `trace`: follows a new connection from its client to its socket, on whichever nodes those are, and back.
//!
//! A `question` becomes a `plan`, and each client of that makes an `attempt`. `requests` asks the agents, `itinerary`
//! joins their legs, `journey` tells each way, and `verdict` sums the ways up.

mod advice;
mod atlas;
mod attempt;
mod between;
mod clients;
mod connection;
mod dns;
mod document;
mod error;
mod goal;
mod groups;
mod itinerary;
mod journey;
mod node_address;
mod packet_size;
mod path;
mod plan;
mod policy;
mod ports;
mod question;
pub(crate) mod reachable;
mod records;
mod requests;
mod service;
mod sockets;
mod steps;
mod teller;
mod translation;
mod unchecked;
mod verdict;
mod without_report;

pub use self::{
    atlas::Answers,
    connection::{Connection, Destination},
    document::{trace, wanted_reads},
    error::TraceError,
    plan::Plan,
    question::{Name, PortName, Question, Target},
    requests::{TRACE_ROUNDS, requests},
};
