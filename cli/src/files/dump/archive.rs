//! Finds the texts in a folder, an archive or a compressed file. Nothing is written to disk.

use std::{
    cell::Cell,
    fs::File,
    io::{self, Cursor, Read, Seek},
    path::Path,
};

use anyhow::{Context, Result, bail};
use flate2::read::{DeflateDecoder, MultiGzDecoder};
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};
use walkdir::WalkDir;

use super::{contents::Contents, layout::Member, objects};
use crate::files::{
    limits::{Counted, MIB, Meter},
    text::peek,
};

/// Enough for a zip of a tar.gz of gzipped files.
const LAYERS: usize = 4;

/// A zip's index is at its end, so one in a pipe or in another archive must be held whole.
const ZIP_IN_MEMORY: u64 = 64 * MIB;

/// The tar reader holds a file's name and attributes whole.
const TAR_HEADER: u64 = MIB;

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

const UNSUPPORTED: &[(&[u8], &str)] = &[
    (b"\xfd7zXZ", "xz"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"BZh", "bzip2"),
    (b"7z\xbc\xaf", "7-Zip"),
    (b"Rar!", "RAR"),
];

const DAMAGED: &str = "the archive is damaged or cut off";

pub(super) struct Unpacker<'a> {
    pub meter: &'a Meter,
    pub contents: &'a mut Contents,
}

impl Unpacker<'_> {
    pub fn open(&mut self, path: &Path) -> Result<()> {
        let meter = self.meter;
        let outcome = if path == Path::new("-") {
            self.stream(&mut Counted(io::stdin(), |count| meter.count_input(count)), None, 0)
        } else if path.is_dir() {
            self.folder(path)
        } else {
            self.file(path, None)
        };
        outcome.map_err(|error| meter.cause_of(error))
    }

    fn folder(&mut self, root: &Path) -> Result<()> {
        // The folder's own name can be part of a layout, as `cluster-resources` is.
        let root = root.canonicalize()?;
        let above = root.parent().unwrap_or(&root);
        for entry in WalkDir::new(&root).sort_by_file_name() {
            let entry = entry?;
            let name = entry.path().strip_prefix(above)?.to_string_lossy();
            if let Some(member) = Member::at(&name).filter(|_| entry.path().is_file()) {
                self.member(&member, |this| this.file(entry.path(), Some(&member)))?;
            }
        }
        Ok(())
    }

    /// A file that cannot be read costs only what it holds, unless it is past a limit.
    fn member(&mut self, member: &Member, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = self.contents.extent.counts();
        match read(self) {
            Err(error) if self.meter.has_refused() => return Err(error),
            Err(error) => self.contents.extent.note_failure(member, &before, &error),
            Ok(()) => {}
        }
        Ok(())
    }

    fn file(&mut self, path: &Path, member: Option<&Member>) -> Result<()> {
        let (meter, file) = (self.meter, File::open(path)?);
        let metadata = file.metadata()?;
        meter.check_input(metadata.len())?;
        let (start, bytes) = peek(&file, ZIP_MAGIC.len() as u64)?;
        if start == ZIP_MAGIC && metadata.is_file() {
            meter.count_input(metadata.len())?;
            return self.zip(&file, 1);
        }
        self.stream(&mut Counted(bytes, |count| meter.count_input(count)), member, 0)
    }

    /// `layers` counts the archives and compressions around `bytes`.
    fn stream(&mut self, bytes: &mut dyn Read, member: Option<&Member>, layers: usize) -> Result<()> {
        let meter = self.meter;
        if layers > LAYERS {
            bail!(meter.refuse(format!("archives are packed inside each other beyond the limit of {LAYERS} layers")));
        }
        let (start, mut bytes) = peek(bytes, 512)?;
        if start.starts_with(b"\x1f\x8b") {
            let mut unpacked = Counted(Explained(MultiGzDecoder::new(bytes)), |count| meter.count_unpacked(count));
            self.stream(&mut unpacked, member, layers + 1)
        } else if start.get(257..262) == Some(b"ustar") {
            self.tar(&mut bytes, layers + 1)
        } else if start.starts_with(ZIP_MAGIC) {
            let mut whole = Vec::new();
            if bytes.take(ZIP_IN_MEMORY + 1).read_to_end(&mut whole)? as u64 > ZIP_IN_MEMORY {
                let limit = ZIP_IN_MEMORY / MIB;
                bail!(meter.refuse(format!(
                    "a zip inside a pipe or an archive has a limit of {limit} MiB. Save it as a file"
                )));
            }
            self.zip(Cursor::new(whole), layers + 1)
        } else if let Some((_, format)) = UNSUPPORTED.iter().find(|(magic, _)| start.starts_with(magic)) {
            bail!("the file is packed with {format}. Please unpack it first, or use gzip or zip")
        } else {
            objects::read(&mut bytes, member, meter, self.contents)
        }
    }

    fn tar(&mut self, bytes: &mut dyn Read, layers: usize) -> Result<()> {
        let (meter, allowance) = (self.meter, Cell::new(TAR_HEADER));
        let mut archive = tar::Archive::new(Counted(&mut *bytes, |count| {
            let refuse = || meter.refuse(format!("a file's header is over the limit of {} MiB", TAR_HEADER / MIB));
            allowance.get().checked_sub(count).map(|rest| allowance.set(rest)).ok_or_else(refuse)
        }));
        for entry in archive.entries()? {
            let mut entry = entry.map_err(damaged)?;
            allowance.set(entry.header().entry_size().map_err(damaged)?.saturating_add(TAR_HEADER));
            let member = Member::at(&String::from_utf8_lossy(&entry.path_bytes()));
            if let Some(member) = member.filter(|_| entry.header().entry_type().is_file()) {
                self.member(&member, |this| this.stream(&mut entry, Some(&member), layers))?;
            }
        }
        // gzip's checksum is at the very end.
        io::copy(bytes, &mut io::sink())?;
        Ok(())
    }

    fn zip(&mut self, bytes: impl Read + Seek, layers: usize) -> Result<()> {
        let (meter, mut buffer) = (self.meter, vec![0; RECOMMENDED_BUFFER_SIZE]);
        let archive = ZipArchive::from_seekable(bytes, &mut buffer).context(DAMAGED)?;
        let mut entries = archive.entries(&mut buffer);
        while let Some(header) = entries.next_entry().context(DAMAGED)? {
            let member = Member::at(&String::from_utf8_lossy(header.file_path().as_ref()));
            let Some(member) = member.filter(|_| !header.is_dir()) else { continue };
            meter.check_unpacked(header.uncompressed_size_hint())?;
            self.member(&member, |this| {
                let entry = archive.get_entry(header.wayfinder()).context(DAMAGED)?;
                let unpacked: Box<dyn Read> = match header.compression_method() {
                    _ if header.flags().is_encrypted() => bail!("the zip has a password. Please unpack it first"),
                    CompressionMethod::STORE => Box::new(entry.reader()),
                    CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.reader())),
                    method => bail!("the zip uses the compression method {method}. Please unpack it first"),
                };
                let verified = Explained(entry.verifying_reader(unpacked));
                this.stream(&mut Counted(verified, |count| meter.count_unpacked(count)), Some(&member), layers)
            })?;
        }
        Ok(())
    }
}

fn damaged(error: io::Error) -> io::Error {
    if error.to_string().starts_with(DAMAGED) { error } else { io::Error::other(format!("{DAMAGED}: {error}")) }
}

/// A decoder's own errors, such as "unexpected end of file", do not say whose they are.
struct Explained<R>(R);

impl<R: Read> Read for Explained<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(damaged)
    }
}
