//! What the conntrack table holds of one TCP connection.

use portdrift_model::{
    Protocol,
    handshake::{FlowAnswer, FlowEntry, FlowRequest},
};

use crate::{
    conntrack,
    host::Host,
    source::SourceError::{Absent, Failed},
};

/// It reads the whole table. Asking for one entry would miss other zones, and would not show that the table is unused.
pub fn look_up(host: &mut Host, request: &FlowRequest) -> FlowAnswer {
    let mut answer = FlowAnswer { id: request.id.clone(), ..FlowAnswer::default() };
    let mut tracks_any = false;
    let dumped = conntrack::dump(host, Protocol::Tcp, |entry| {
        tracks_any = true;
        if entry.destination != request.server {
            return;
        }
        if entry.sender == request.client {
            answer.entry =
                Some(FlowEntry { client: entry.reply_to, server: entry.receiver, has_reply: entry.has_reply });
        } else if !entry.is_assured {
            answer.has_other_unfinished = true;
        }
    });
    answer.unread = match dumped {
        Err(Absent(reason) | Failed(reason)) => Some(reason),
        Ok(()) if !tracks_any => Some("the kernel tracks no TCP connections".into()),
        Ok(()) => None,
    };
    answer
}
