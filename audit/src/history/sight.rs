//! Whether a holder that is not listed is really not there.

use portdrift_model::{Port, SourceName, drift::Gap, ports::HolderKind};

use crate::{node_view::NodeView, ports::claims::NodeClaims};

/// Fails with the first gap that can hide a holder of any port.
pub(super) fn read_in_full(view: &NodeView<'_>) -> Result<(), Gap> {
    view.source_read(SourceName::Sockets)?;
    runtime_read(view)?;
    view.mappings_read(Port::tcp(0))
}

fn runtime_read(view: &NodeView<'_>) -> Result<(), Gap> {
    view.source_read(SourceName::Runtime).and(view.sandboxes_read())
}

/// Whether a holder of this kind would be listed, were it on `port`. Only the runtime tells whose a pod's rule is.
pub(super) fn would_see(claims: &NodeClaims<'_>, kind: HolderKind, port: Port) -> bool {
    let needs_runtime = matches!(kind, HolderKind::Pod | HolderKind::LeakedRule | HolderKind::Unknown);
    claims.would_see(kind, port) && (!needs_runtime || claims.view.is_some_and(|view| runtime_read(view).is_ok()))
}
