//! The engine over time, with no cluster and no real clock. The API server and the agents are stand-ins.

#![allow(clippy::unwrap_used)]

mod caches;
mod causes;
mod commands;
mod endpoint_slices;
mod handover;
mod history;
mod lagging;
#[path = "../objects/mod.rs"]
mod objects;
mod proxy;
mod proxy_at_scale;
mod publishing;
mod rig;
mod routes;
mod scheduler;
mod server;
mod sight;
mod simulation;
mod turns;
mod victims;
