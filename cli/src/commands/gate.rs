//! `portdrift check -f`: what applying manifests would break.

use anyhow::{Result, bail};
use jiff::Timestamp;
use portdrift_audit::{AuditResult, engine::Settings};

use crate::args::{Check, Global};

/// The findings that the change causes, and the time at which they were judged.
pub async fn judge(_: &Global, _: &Check, _: Settings) -> Result<(AuditResult, Timestamp)> {
    bail!("not built yet")
}
