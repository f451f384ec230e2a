//! Whether a node is running out of addresses for its pods, or of room in its conntrack table.

use portdrift_model::{ConntrackPressure, LeakedLeases, SourceName};

use super::view::NodeView;
use crate::coverage::unknown::Read;

impl<'a> NodeView<'a> {
    /// `None` if no lease has leaked. Only those of the `host-local` plugin can be read.
    pub fn leaked_leases(&self) -> Read<Option<&'a LeakedLeases>> {
        self.sandboxes()?;
        self.cni()?;
        self.source_works(SourceName::Ipam)?;
        Ok(self.scan.leaked_leases.as_deref())
    }

    /// Whether the node's IPAM is `host-local`, and its leases were compared with the runtime.
    pub fn has_read_leases(&self) -> bool {
        self.leaked_leases().is_ok() && self.scan.read(SourceName::Ipam)
    }

    /// `None` while the table has enough room.
    pub fn conntrack_pressure(&self) -> Read<Option<ConntrackPressure>> {
        self.source_works(SourceName::ConntrackTable).map(|()| self.scan.conntrack_pressure)
    }

    /// Whether the report says anything of `source`. That of an older agent lacks the newer sources.
    pub fn mentions(&self, source: SourceName) -> bool {
        self.scan.sources.iter().any(|listed| listed.name == source)
    }
}
