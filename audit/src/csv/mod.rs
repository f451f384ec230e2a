//! Lists as CSV, for the command line and the page alike.
//!
//! Every list ends in the column `note`. Whatever could not be read gets a row of its own there, so that a file never
//! looks more complete than it is.

mod findings;
mod history;
mod ports;
mod table;
mod waiting;

pub use self::{
    findings::{findings, gaps, resolved},
    history::{blind_times, ended_findings, holders},
    ports::{ports_footer, ports_header, ports_of_node},
    waiting::waiting_pods,
};
