//! What the audit loop hands to the other tasks.

use std::sync::Arc;

use jiff::Timestamp;
use portdrift_audit::{AuditResult, engine::SavedState};

/// The engine's latest result.
#[derive(Clone, Debug)]
pub(crate) struct Published {
    pub result: Arc<AuditResult>,
    pub audited_at: Timestamp,
    /// The findings from before a restart are back, or are taken to have ended.
    pub is_restored: bool,
    pub state: Arc<SavedState>,
}
