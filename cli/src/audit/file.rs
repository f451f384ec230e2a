//! A file drives the engine with one step and no action.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use portdrift_audit::{
    AuditResult, IgnoreRules,
    engine::{Engine, Focus, Mode, Settings},
};

use crate::files::dump::Recording;

pub fn judge_file(file: &Recording, grace: SignedDuration, mut ignore: IgnoreRules, focus: Focus) -> AuditResult {
    ignore.extend(file.ignore.clone());
    let mut engine = Engine::new(Settings { ignore, focus, ..Settings::new(Mode::File, grace) });
    engine.adopt(file.established.clone(), file.at);
    engine.step(&file.cluster, BTreeSet::new(), Vec::new(), file.at);
    let mut result = engine.result(&file.cluster, file.at);
    result.findings.retain(|listed| !file.fleeting.contains(&listed.finding.id));
    result.unconfirmed.retain(|finding| !file.fleeting.contains(&finding.id));
    result.resolved.clear();
    result
}
