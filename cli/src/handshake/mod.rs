//! `trace --connect`: one real TCP handshake from the client's place.

mod check;
mod socket;

pub use self::{
    check::{TraceOrigin, check},
    socket::report,
};
