//! A file drives the engine with one step and no action.

use std::collections::BTreeSet;

use portdrift_audit::{
    AuditResult,
    engine::{Engine, Mode, Settings},
};

use crate::files::dump::Recording;

pub fn judge_file(file: &Recording, mut settings: Settings) -> AuditResult {
    settings.ignore.extend(file.ignore.clone());
    settings.baseline = settings.baseline.or_else(|| file.baseline.clone());
    let mut engine = Engine::new(Settings { mode: Mode::File, can_scan: false, ..settings });
    engine.adopt(file.established.clone(), file.at);
    engine.step(&file.cluster, BTreeSet::new(), Vec::new(), file.at);
    let mut result = engine.result(&file.cluster, file.at);
    result.findings.retain(|listed| !file.fleeting.contains(&listed.finding.id));
    result.unconfirmed.retain(|finding| !file.fleeting.contains(&finding.id));
    result.resolved.clear();
    result
}
