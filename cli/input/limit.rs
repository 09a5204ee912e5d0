//! Keeps a small file that unpacks without end from filling the disk.

use std::cell::Cell;
use std::io::{self, Read};

/// How many times its own size a file may unpack to. docs/files.md gives what real traces reach.
const MAX_RATIO: u64 = 4000;

/// Any file may unpack to this much.
const ALWAYS_ALLOWED: u64 = 256 << 20;

/// Counts what all the layers of one file unpack to.
pub struct Limit {
    allowed: u64,
    used: Cell<u64>,
}

impl Limit {
    pub fn for_file_of(size: u64) -> Self {
        Self { allowed: size.saturating_mul(MAX_RATIO).max(ALWAYS_ALLOWED), used: Cell::new(0) }
    }

    pub fn check(&self) -> io::Result<()> {
        if self.used.get() <= self.allowed {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "it unpacks to more than {MAX_RATIO} times its size; if you trust it, unpack it yourself"
        )))
    }

    /// The same stream, which fails once the limit is passed.
    pub fn apply_to(&self, stream: impl Read) -> impl Read {
        Limited { limit: self, stream }
    }
}

struct Limited<'a, R> {
    limit: &'a Limit,
    stream: R,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        self.limit.used.set(self.limit.used.get() + length as u64);
        self.limit.check()?;
        Ok(length)
    }
}
