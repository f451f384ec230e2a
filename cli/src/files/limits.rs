//! Keeps the work and memory that a file costs in proportion to its size.

use std::{
    cell::{Cell, OnceCell},
    io::{self, Read},
};

pub(super) const MIB: u64 = 1 << 20;

/// 150,000 pods at kubectl's usual 20 KB each are 3 GB, and twice that in UTF-16.
const DUMP_SIZE: u64 = 8192 * MIB;

/// How many maps and lists may be inside one another.
pub(super) const DEPTH: usize = 64;

/// The API server stores no object over 1.5 MiB, and indentation adds a few times that.
const OBJECT_TEXT: u64 = 16 * MIB;
const OBJECT_MEMORY: u64 = 128 * MIB;
/// No text without aliases takes more memory for each of its bytes.
const MEMORY_PER_BYTE: u64 = 64;

/// Kubernetes supports 150,000 pods, and a must-gather has each of them twice.
const OBJECTS: u64 = 1_000_000;

/// Adding a pod takes longer the more its node has. Kubernetes keeps 12,500 finished pods in a whole cluster.
const PODS_ON_A_NODE: usize = 20_000;

/// Dumps and logs compress to between a tenth and a fiftieth.
const COMPRESSION: u64 = 200;
/// A log can repeat one line, and is cheap to pass over. Objects never compress so well, and are slow to parse.
const ALWAYS_UNPACKED: u64 = 64 * MIB;
const ALWAYS_PARSED: u64 = MIB;

/// Counts what is read, over all the files of one command.
#[derive(Default)]
pub(super) struct Meter {
    packed: Cell<u64>,
    unpacked: Cell<u64>,
    text: Cell<u64>,
    memory: Cell<u64>,
    objects: Cell<u64>,
    object_text: Cell<u64>,
    object_memory: Cell<u64>,
    refusal: OnceCell<String>,
}

fn add(counter: &Cell<u64>, amount: u64) -> u64 {
    counter.set(counter.get().saturating_add(amount));
    counter.get()
}

impl Meter {
    pub fn has_refused(&self) -> bool {
        self.refusal.get().is_some()
    }

    /// The refusal, if there was one. Parsers reword the errors that go through them.
    pub fn cause_of(&self, error: anyhow::Error) -> anyhow::Error {
        self.refusal.get().cloned().map_or(error, anyhow::Error::msg)
    }

    /// Ends the whole command, where another error costs only one file of a folder or archive.
    pub fn refuse(&self, reason: String) -> io::Error {
        io::Error::other(self.refusal.get_or_init(|| reason).clone())
    }

    pub fn refuse_depth(&self) -> io::Error {
        self.refuse(format!("the document is nested deeper than the limit of {DEPTH} levels"))
    }

    /// Counts bytes as they are on disk or come from a pipe.
    pub fn count_input(&self, bytes: u64) -> io::Result<()> {
        self.check_input(bytes)?;
        add(&self.packed, bytes);
        Ok(())
    }

    /// Fails if this many more bytes would be too many.
    pub fn check_input(&self, bytes: u64) -> io::Result<()> {
        if self.packed.get().saturating_add(bytes) > DUMP_SIZE {
            return Err(self.refuse(format!("the input is over the limit of {} MiB", DUMP_SIZE / MIB)));
        }
        Ok(())
    }

    pub fn count_unpacked(&self, bytes: u64) -> io::Result<()> {
        self.check_unpacked(bytes)?;
        add(&self.unpacked, bytes);
        Ok(())
    }

    /// Fails if this many more bytes would be too many.
    pub fn check_unpacked(&self, bytes: u64) -> io::Result<()> {
        let total = self.unpacked.get().saturating_add(bytes);
        if total > DUMP_SIZE {
            return Err(self.refuse(format!("the unpacked input is over the limit of {} MiB", DUMP_SIZE / MIB)));
        }
        self.check_compression(total, ALWAYS_UNPACKED)
    }

    fn check_compression(&self, unpacked: u64, allowance: u64) -> io::Result<()> {
        if unpacked > allowance + COMPRESSION * self.packed.get() {
            return Err(self.refuse(format!(
                "the file unpacks to more than the limit of {COMPRESSION} times its size. If you trust it, unpack it first"
            )));
        }
        Ok(())
    }

    pub fn count_text(&self, bytes: usize) -> io::Result<()> {
        let text = add(&self.text, bytes as u64);
        self.check_compression(text.min(self.unpacked.get()), ALWAYS_PARSED)?;
        if add(&self.object_text, bytes as u64) > OBJECT_TEXT {
            return Err(self.refuse(format!("one object is over the limit of {} MiB", OBJECT_TEXT / MIB)));
        }
        Ok(())
    }

    /// Counts the memory of parsed values, which aliases multiply.
    pub fn count_memory(&self, bytes: usize) -> io::Result<()> {
        let of_object = add(&self.object_memory, bytes as u64);
        let of_all = add(&self.memory, bytes as u64);
        if of_object > OBJECT_MEMORY || of_all > OBJECT_MEMORY + MEMORY_PER_BYTE * self.text.get() {
            let limit = OBJECT_MEMORY / MIB;
            return Err(self.refuse(format!("the values and YAML aliases expand past the limit of {limit} MiB")));
        }
        Ok(())
    }

    /// Counts an object that goes into the cache, beside this many pods on its node.
    pub fn count_object(&self, neighbours: usize) -> io::Result<()> {
        if add(&self.objects, 1) > OBJECTS {
            Err(self.refuse(format!("the input has more than the limit of {OBJECTS} objects")))
        } else if neighbours > PODS_ON_A_NODE {
            Err(self.refuse(format!("one node has more than the limit of {PODS_ON_A_NODE} pods")))
        } else {
            Ok(())
        }
    }

    /// What was read so far is no longer held.
    pub fn next_object(&self) {
        self.object_text.set(0);
        self.object_memory.set(0);
    }
}

/// Tells a function the size of each read, and fails when it does.
pub(super) struct Counted<R, F>(pub R, pub F);

impl<R: Read, F: FnMut(u64) -> io::Result<()>> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1(count as u64).map(|()| count)
    }
}
