//! Opens a file as text, within a size limit.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::Path,
};

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::limits::{Counted, MIB};

/// For manifests and ignore files.
pub(super) const HAND_WRITTEN_LIMIT: u64 = 16 * MIB;

/// The text of a file, or of standard input for `-`.
pub(super) fn open(path: &Path, limit: u64) -> Result<impl BufRead + use<>> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        if size > limit {
            bail!("the file has {} MiB, which is over the limit of {} MiB", size.div_ceil(MIB), limit / MIB);
        }
        Box::new(file)
    };
    // A pipe has no size to check beforehand.
    let mut read = 0;
    Ok(decode(Counted(source, move |count| {
        read += count;
        if read > limit {
            Err(io::Error::other(format!("the input is over the limit of {} MiB", limit / MIB)))
        } else {
            Ok(())
        }
    })))
}

/// A byte-order mark decides the encoding, and is dropped.
pub(super) fn decode<R: Read>(bytes: R) -> impl BufRead + use<R> {
    BufReader::with_capacity(64 * 1024, DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes))
}

type Peeked<R> = io::Chain<Cursor<Vec<u8>>, R>;

/// The first `count` bytes, and a reader that still has them.
pub(super) fn peek<R: Read>(mut source: R, count: u64) -> io::Result<(Vec<u8>, Peeked<R>)> {
    let mut start = Vec::new();
    source.by_ref().take(count).read_to_end(&mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(source)))
}
