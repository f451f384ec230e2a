//! `portdrift check --probe`: an audit, with one sweep of the scheduler's cache.

use anyhow::{Result, bail};
use portdrift_audit::{AuditResult, engine::Settings};

use crate::audit::Live;

pub async fn audit(_: &Live, _: Settings, _: &str) -> Result<AuditResult> {
    bail!("not built yet")
}
