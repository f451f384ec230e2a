//! `ConntrackFull`: a node's conntrack table drops new connections, or soon will.

use portdrift_model::{ConntrackLevel, Kind, Severity, View};

use crate::{
    coverage::unknown::{Checked, Unknown},
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    node::NodeView,
    remedy::conntrack::{describe_pressure, raise_limit},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    let Some(pressure) = view.conntrack_pressure().map_err(Unknown::unlisted)? else { return Ok(()) };
    let is_dropping = pressure.level == ConntrackLevel::Dropping;
    let (severity, cause) = match is_dropping {
        true => (Severity::Critical, "conntrack tables are full and drop new connections"),
        false => (Severity::Warning, "conntrack tables are running out of room"),
    };
    let proof = match pressure.level {
        ConntrackLevel::NearlyFull => "nf_conntrack_count has passed nine tenths of nf_conntrack_max",
        ConntrackLevel::Full => "nf_conntrack_count has reached nf_conntrack_max within the last minute",
        ConntrackLevel::Dropping => "the table has had no room for a new connection within the last minute",
    };
    out.present(
        Candidate::new(Kind::ConntrackFull, severity, &[&view.name()], describe_pressure(view.name(), pressure))
            .group(cause.to_owned())
            .node(view.name())
            .hurts_pods(view.serving_pods().filter(|_| is_dropping))
            .conflict(View::Kernel, proof.to_owned())
            .remedy(raise_limit(view.node, pressure.limit)),
    );
    Ok(())
}
