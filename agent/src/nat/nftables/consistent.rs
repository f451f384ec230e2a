//! Gets one state of the rules out of many dumps, while other programs commit changes.
//!
//! The kernel has one generation number for all tables, so it moves with commits that do not matter here. Two
//! reads in a row with the same content are also one state: each part was the same before and after the moment
//! between them. The content includes handles, which the kernel never reuses, so a rule that was deleted and added
//! again counts as a change.

use std::io;

use crate::netlink::{self, ATTEMPTS};

/// The result of one read.
pub struct Attempt<T> {
    pub value: T,
    /// A hash of all that `value` was worked out from.
    pub content: u64,
    /// Nothing was committed during the read.
    pub was_quiet: bool,
}

/// The first read that was quiet, or that has the same content as the one before it.
pub fn read<T>(mut attempt: impl FnMut() -> io::Result<Attempt<T>>) -> io::Result<T> {
    let mut previous = None;
    for _ in 0..ATTEMPTS {
        previous = match attempt() {
            Ok(read) if read.was_quiet || previous == Some(read.content) => return Ok(read.value),
            Ok(read) => Some(read.content),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => None,
            Err(error) => return Err(error),
        };
    }
    Err(netlink::changed())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The position of the accepted read. No read is quiet, and one with content 0 fails because of a commit.
    fn accepted(contents: [u64; ATTEMPTS]) -> Option<usize> {
        let mut reads = contents.into_iter().enumerate();
        let attempt = || match reads.next().unwrap() {
            (_, 0) => Err(netlink::changed()),
            (value, content) => Ok(Attempt { value, content, was_quiet: false }),
        };
        read(attempt).ok()
    }

    #[test]
    fn only_two_equal_reads_in_a_row_are_accepted() {
        assert_eq!(accepted([1, 2, 2, 3, 3]), Some(2));
        assert_eq!(accepted([1, 2, 1, 2, 1]), None);
        assert_eq!(accepted([1, 0, 1, 0, 0]), None);
    }

    #[test]
    fn a_quiet_read_is_accepted_at_once() {
        let mut reads = [Attempt { value: 7, content: 1, was_quiet: true }].into_iter();
        assert_eq!(read(|| Ok(reads.next().unwrap())).unwrap(), 7);
    }
}
