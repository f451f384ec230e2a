//! `trace`: follows a new connection from its client to its socket, on whichever nodes those are, and back.
//!
//! What is `asked` becomes a plan, and each client of that takes `aim`. `requests` asks the agents for their `legs`,
//! `hops` tells each way and gives the verdict, and `document` writes the answer.

mod aim;
mod asked;
mod connection;
mod document;
mod groups;
mod hops;
pub(crate) mod legs;
pub(crate) mod reachable;
mod records;
mod requests;

pub use self::{
    asked::{
        error::TraceError,
        plan::Plan,
        question::{Name, PortName, Question, Target},
    },
    connection::{Connection, Destination},
    document::{trace, wanted_reads},
    legs::atlas::Answers,
    requests::{TRACE_ROUNDS, requests},
};
