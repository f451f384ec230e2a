//! Opens a file as text, within a size limit.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;

pub(super) const MIB: u64 = 1 << 20;

/// For manifests and ignore files.
pub(super) const HAND_WRITTEN_LIMIT: u64 = 16 * MIB;

/// The text of a file, or of standard input for `-`. A byte-order mark decides the encoding, and is dropped.
pub(super) fn open(path: &Path, limit: u64) -> Result<impl BufRead> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        if size > limit {
            bail!("it has {} MiB, over the limit of {} MiB", size.div_ceil(MIB), limit / MIB);
        }
        Box::new(file)
    };
    Ok(BufReader::with_capacity(
        64 * 1024,
        DecodeReaderBytesBuilder::new().strip_bom(true).build(Limited { source, limit, read: 0 }),
    ))
}

/// A pipe has no size to check beforehand.
struct Limited {
    source: Box<dyn Read>,
    limit: u64,
    read: u64,
}

impl Read for Limited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.read += count as u64;
        if self.read > self.limit {
            Err(io::Error::other(format!("it is over the limit of {} MiB", self.limit / MIB)))
        } else {
            Ok(count)
        }
    }
}
