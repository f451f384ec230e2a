//! After the fact: who held a port and when, the findings that ended, and what differs between two files.
//!
//! Each controller replica has a [`Recorder`], which keeps a [`Record`]. The leader saves its own, and the others merge
//! that into theirs, so that any of them can take over.

mod blind;
mod diff;
mod limits;
mod merge;
mod pods;
mod present;
mod query;
mod record;
mod recorder;

pub use self::{
    diff::{Side, diff},
    query::{HistoryQuery, Since},
    record::Record,
    recorder::Recorder,
};
