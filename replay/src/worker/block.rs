//! Host memory for a driver to read or fill.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use cltrace_driver::host::HostRows;
use cltrace_proto::file::{self, Contents};
use cltrace_proto::payload::CHUNK_BYTES;
use cltrace_proto::schema::Payload;
use memmap2::{MmapMut, MmapOptions};

/// From this size on, memory is mapped: it costs nothing until it is touched, and is used again.
const LARGE_BYTES: usize = 256 << 10;
const PAGE_BYTES: usize = 4096;
const MAX_BYTES: u64 = 1 << 40;
const MAX_SPARE_BYTES: usize = 160 << 20;

/// Mappings that are free, each with the chunks that it still holds and where they start.
static SPARE: Mutex<Vec<(MmapMut, HeldChunks)>> = Mutex::new(Vec::new());

/// The chunks that a mapping was last filled with, and at which byte of it they start.
#[derive(Default)]
struct HeldChunks {
    start: usize,
    chunks: Vec<u64>,
}

enum Storage {
    Small(Vec<u8>),
    Large(MmapMut),
}

/// Its contents are whatever was there.
pub struct Block {
    storage: Storage,
    base: *mut u8,
    length: usize,
    held: HeldChunks,
    is_changed: AtomicBool,
}

// SAFETY: the pointer leads into memory that the block owns.
unsafe impl Send for Block {}
// SAFETY: a shared block only gives out its address.
unsafe impl Sync for Block {}

impl Block {
    /// `misalignment` is the address modulo 4096: drivers choose their path by it.
    pub fn new(length: u64, misalignment: u64) -> io::Result<Self> {
        Self::with_reuse(length, misalignment, |held| held.chunks.is_empty())
    }

    /// Takes a spare mapping of the same size if there is one, first one that `prefers` accepts.
    fn with_reuse(length: u64, misalignment: u64, prefers: impl Fn(&HeldChunks) -> bool) -> io::Result<Self> {
        if length > MAX_BYTES {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let length = usize::try_from(length).map_err(|_| io::ErrorKind::OutOfMemory)?;
        let start = misalignment as usize % PAGE_BYTES;
        if length < LARGE_BYTES {
            let mut bytes = vec![0; length + PAGE_BYTES];
            let padding = start.wrapping_sub(bytes.as_ptr() as usize) % PAGE_BYTES;
            let base = bytes[padding..].as_mut_ptr();
            return Ok(Self {
                storage: Storage::Small(bytes),
                base,
                length,
                held: HeldChunks::default(),
                is_changed: false.into(),
            });
        }
        let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
        let fitting = spare.iter().enumerate().filter(|(_, (map, _))| map.len() == length + PAGE_BYTES);
        let (mut map, held) = match fitting.max_by_key(|(_, (_, held))| prefers(held)) {
            Some((index, _)) => spare.remove(index),
            None => (MmapOptions::new().len(length + PAGE_BYTES).no_reserve_swap().map_anon()?, HeldChunks::default()),
        };
        let base = map[start..].as_mut_ptr();
        let chunks = if held.start == start && prefers(&held) { held.chunks } else { Vec::new() };
        Ok(Self {
            storage: Storage::Large(map),
            base,
            length,
            held: HeldChunks { start, chunks },
            is_changed: false.into(),
        })
    }

    /// A payload's bytes. Of an upload that repeats an earlier one, only the new chunks are read.
    pub fn of_payload(contents: &mut Contents, payload: &Payload, misalignment: u64) -> Result<Self, file::Error> {
        if !payload.is_kept() {
            return Err(file::Error::NotKept);
        }
        let mut block = Self::with_reuse(payload.size, misalignment, |held| !held.chunks.is_empty())?;
        let before = std::mem::take(&mut block.held.chunks);
        for (index, (number, place)) in payload.chunks().zip(block.bytes_mut().chunks_mut(CHUNK_BYTES)).enumerate() {
            if before.get(index) != Some(&number) {
                contents.read_chunk(number, place)?;
            }
        }
        block.held.chunks = payload.chunks().collect();
        Ok(block)
    }

    pub fn rows(&self) -> HostRows {
        HostRows::linear(cltrace_driver::address(self.base), self.length as u64)
    }

    /// Says that its bytes are changed through its address.
    pub fn forget_chunks(&self) {
        self.is_changed.store(true, Ordering::Relaxed);
    }

    /// Only while no driver is writing to it.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the block owns that many initialised bytes from its base.
        unsafe { std::slice::from_raw_parts(self.base, self.length) }
    }

    /// Also says that the block may no longer hold the chunks that it was filled with.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.held.chunks.clear();
        // SAFETY: as above, and the borrow is unique.
        unsafe { std::slice::from_raw_parts_mut(self.base, self.length) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match std::mem::replace(&mut self.storage, Storage::Small(Vec::new())) {
            Storage::Small(bytes) => drop(bytes),
            Storage::Large(map) => {
                let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
                let held =
                    if *self.is_changed.get_mut() { HeldChunks::default() } else { std::mem::take(&mut self.held) };
                spare.push((map, held));
                while spare.iter().map(|(map, _)| map.len()).sum::<usize>() > MAX_SPARE_BYTES {
                    spare.remove(0);
                }
            }
        }
    }
}
