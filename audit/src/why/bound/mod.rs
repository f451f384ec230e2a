//! What is wrong with a pod that has a node. Each step of a pod's life has its file.

mod crash;
mod findings;
mod problem;
mod readiness;
mod rejection;
mod spec;
mod start;
mod summary;
mod termination;

pub(super) use self::{
    crash::log_queries,
    findings::{findings, worst_harm},
    problem::Problem,
    rejection::is_rejected,
    summary::{kubelet_reasons, other_events, problems},
    termination::finalizer_problem,
};
