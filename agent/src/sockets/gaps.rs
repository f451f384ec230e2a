//! The protocols and ports whose sockets one scan could not read in full.

use std::io;

use portdrift_model::{Port, Protocol, Source, SourceName, UnreadPart};

use crate::source::{Access, SourceError, source_entry};

/// A longer list would crowd a report, so its protocols count as unread.
const MAX_PORTS: usize = 256;

#[derive(Default)]
pub struct Gaps {
    part: UnreadPart,
    /// Why the first protocol is unread.
    error: Option<SourceError>,
}

impl Gaps {
    pub fn protocol_failed(&mut self, protocol: Protocol, error: &io::Error) {
        self.part.protocols.push(protocol);
        self.error.get_or_insert_with(|| match error.kind() {
            io::ErrorKind::NotFound => {
                let module = format!("{protocol}_diag").to_lowercase();
                SourceError::Failed(format!("the kernel lists no {protocol} sockets: it needs {module}"))
            }
            _ => SourceError::failed(&format!("{protocol} sockets"), error, Access::Netlink),
        });
    }

    /// A socket on `::` may or may not hold the IPv4 side of `port`.
    pub fn family_unknown(&mut self, port: Port) {
        self.part.ports.push(port);
    }

    /// The report's entry for the sockets.
    pub fn entry(self) -> Source {
        let Self { mut part, error } = self;
        part.ports.sort();
        part.ports.dedup();
        let error = error.or_else(|| {
            let (first, more) = part.ports.split_first()?;
            let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
            Some(SourceError::Failed(format!(
                "cannot tell whether the IPv6 socket on {first}{more} takes IPv4 too: that needs the kernel's \
                 sock_diag for the protocol (inet_diag, with tcp_diag, udp_diag or sctp_diag). Other ports are read"
            )))
        });
        let Some(error) = error else { return source_entry(SourceName::Sockets, &Ok(())) };
        if part.ports.len() > MAX_PORTS {
            part.protocols.extend(part.ports.drain(..).map(|port| port.protocol));
        }
        part.protocols.sort();
        part.protocols.dedup();
        Source { unread_part: Some(part.into()), ..source_entry::<()>(SourceName::Sockets, &Err(error)) }
    }
}
