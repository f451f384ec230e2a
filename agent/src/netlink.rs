//! Netlink requests whose answers are streamed, so that a dump of any size needs one buffer.
//!
//! Callers pick the few attributes that they need and skip the rest unparsed. That is what keeps a dump of
//! thousands of rules fast, and a newer kernel's attributes harmless.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use netlink_packet_core::Emitable;
use nix::{
    errno::Errno,
    libc::{NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_MULTI, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR},
    sys::{
        socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, sockopt::ReceiveTimeout},
        time::TimeVal,
    },
};

use crate::{
    bytes::{self, Fields},
    memory,
};

const HEADER: usize = 16;
/// The kernel fills at most 32 KiB for one read of a dump.
const BUFFER: usize = 32 * 1024;
const TIMEOUT: TimeVal = TimeVal::new(5, 0);
/// How often a read is tried while its subject keeps changing.
pub const ATTEMPTS: usize = 5;

/// A socket to one of the kernel's netlink services.
pub struct Netlink {
    socket: OwnedFd,
    buffer: Vec<u8>,
    sequence: u32,
}

impl Netlink {
    pub fn open(protocol: SockProtocol) -> io::Result<Self> {
        let socket = socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
        socket::setsockopt(&socket, ReceiveTimeout, &TIMEOUT)?;
        Ok(Self { socket, buffer: vec![0; BUFFER], sequence: 0 })
    }

    /// Hands each message of a dump to `each`. Fails with [`changed`] if the kernel's list changed under it.
    /// After any error the socket may still be dumping: open another.
    pub fn dump(&mut self, kind: u16, request: &[u8], each: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        if self.dump_unchecked(kind, request, each)? { Err(changed()) } else { Ok(()) }
    }

    /// Like [`Self::dump`], but only returns whether the list may have changed. The caller must check what it got.
    pub fn dump_unchecked(
        &mut self,
        kind: u16,
        request: &[u8],
        each: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        self.exchange(kind, NLM_F_REQUEST | NLM_F_DUMP, request, each)
    }

    /// Asks for one object.
    pub fn get(&mut self, kind: u16, request: &[u8]) -> io::Result<Vec<u8>> {
        let mut answer = Vec::new();
        self.exchange(kind, NLM_F_REQUEST, request, |payload| {
            answer = payload.to_vec();
            Ok(())
        })?;
        Ok(answer)
    }

    /// Returns whether the kernel marked the answer as interrupted.
    fn exchange(
        &mut self,
        kind: u16,
        flags: i32,
        request: &[u8],
        mut each: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        self.sequence += 1;
        let length = (HEADER + request.len()) as u32;
        let header = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &(flags as u16).to_ne_bytes()].concat();
        let packet = [&header[..], &self.sequence.to_ne_bytes(), &[0; 4], request].concat();
        socket::send(self.socket.as_raw_fd(), &packet, MsgFlags::empty())?;
        let mut interrupted = false;
        loop {
            let received = match socket::recv(self.socket.as_raw_fd(), &mut self.buffer, MsgFlags::MSG_TRUNC) {
                Err(Errno::EINTR) => continue,
                received => received?,
            };
            memory::note_read(received)?;
            let datagram = self.buffer.get(..received).ok_or_else(|| malformed("netlink datagram"))?;
            if read_datagram(datagram, self.sequence, flags & NLM_F_DUMP != 0, &mut interrupted, &mut each)? {
                return Ok(interrupted);
            }
        }
    }
}

/// Hands the payloads that answer `sequence` to `each`, and says whether the answer is complete.
pub fn read_datagram(
    mut datagram: &[u8],
    sequence: u32,
    is_dump: bool,
    interrupted: &mut bool,
    each: &mut impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<bool> {
    while !datagram.is_empty() {
        let length = datagram.u32_at(0).unwrap_or(0) as usize;
        let payload = datagram.get(HEADER..length).ok_or_else(|| malformed("netlink message"))?;
        let [kind, flags] = [4, 6].map(|offset| i32::from(datagram.u16_at(offset).unwrap_or(0)));
        if datagram.u32_at(8) == Some(sequence) {
            *interrupted |= flags & NLM_F_DUMP_INTR != 0;
            // A dump that fails midway carries its error in the closing message.
            if kind == NLMSG_DONE || kind == NLMSG_ERROR {
                return match payload.u32_at(0).unwrap_or(0).cast_signed() {
                    0.. => Ok(true),
                    code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
                };
            }
            each(payload)?;
            if !is_dump && flags & NLM_F_MULTI == 0 {
                return Ok(true);
            }
        }
        datagram = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(false)
}

/// The error for bytes that are not the `what` that they should be.
pub fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the kernel sent a malformed {what}"))
}

/// The error for a read that a concurrent change made inconsistent.
pub fn changed() -> io::Error {
    io::Error::new(io::ErrorKind::Interrupted, "it kept changing while it was read; the next scan tries again")
}

/// Repeats `read` while it fails with [`changed`], a few times.
pub fn consistently<T>(mut read: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    (0..ATTEMPTS)
        .map(|_| read())
        .find(|result| !result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted))
        .unwrap_or_else(|| Err(changed()))
}

/// A run of netlink attributes. It iterates as `(type, value)`, and ends at the first one that is cut short.
#[derive(Clone, Copy, Default)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    /// The attributes that follow a header of `length` bytes.
    pub fn after(length: usize, payload: &'a [u8]) -> Self {
        Self(payload.get(length..).unwrap_or_default())
    }

    pub fn get(mut self, wanted: u16) -> Option<&'a [u8]> {
        self.find_map(|(kind, value)| (kind == wanted).then_some(value))
    }

    /// The attributes inside `kind`: none if it is missing.
    pub fn nested(self, kind: u16) -> Self {
        Self(self.get(kind).unwrap_or_default())
    }

    pub fn be32(self, kind: u16) -> Option<u32> {
        self.get(kind)?.be32_at(0)
    }

    pub fn u32(self, kind: u16) -> Option<u32> {
        self.get(kind)?.u32_at(0)
    }

    /// Whether the one byte of `kind` is there and is not zero.
    pub fn is_on(self, kind: u16) -> bool {
        self.get(kind).is_some_and(|value| value != [0])
    }

    pub fn text(self, kind: u16) -> Option<String> {
        self.get(kind).map(bytes::text)
    }
}

impl<'a> Iterator for Attributes<'a> {
    type Item = (u16, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        const TYPE_MASK: u16 = 0x3fff;
        let (length, kind) = (usize::from(self.0.u16_at(0)?), self.0.u16_at(2)?);
        let value = self.0.get(4..length)?;
        self.0 = self.0.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind & TYPE_MASK, value))
    }
}

pub fn encode(message: &impl Emitable) -> Vec<u8> {
    let mut encoded = vec![0; message.buffer_len()];
    message.emit(&mut encoded);
    encoded
}

/// Encodes one attribute.
pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut encoded = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    encoded.resize(encoded.len().next_multiple_of(4), 0);
    encoded
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(kind: i32, flags: i32, payload: &[u8]) -> Vec<u8> {
        let length = (HEADER + payload.len()) as u32;
        let (kind, flags) = ((kind as u16).to_ne_bytes(), (flags as u16).to_ne_bytes());
        [&length.to_ne_bytes()[..], &kind, &flags, &1u32.to_ne_bytes(), &[0; 4], payload].concat()
    }

    #[test]
    fn an_error_inside_the_closing_message_fails_the_dump() {
        let done = message(NLMSG_DONE, NLM_F_MULTI, &(-2i32).to_ne_bytes());
        assert_eq!(
            read_datagram(&done, 1, true, &mut false, &mut |_| Ok(())).unwrap_err().kind(),
            io::ErrorKind::NotFound
        );
    }

    #[test]
    fn an_interrupted_dump_is_read_again() {
        let mut answers = [NLM_F_DUMP_INTR, 0].into_iter().map(|flags| message(NLMSG_DONE, flags, &[0; 4]));
        let dump = || {
            let mut interrupted = false;
            let is_complete = read_datagram(&answers.next().unwrap(), 1, true, &mut interrupted, &mut |_| Ok(()))?;
            if interrupted { Err(changed()) } else { Ok(is_complete) }
        };
        assert!(consistently(dump).unwrap());
        assert!(answers.next().is_none());
    }
}
