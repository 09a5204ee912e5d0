//! Cuts contents into hashed chunks, and remembers which chunks a trace already has.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::schema::Payload;

pub const CHUNK_BYTES: usize = 1 << 16;

pub fn hash(bytes: &[u8]) -> u128 {
    twox_hash::XxHash3_128::oneshot(bytes)
}

/// The same hash, for a chunk of an array that is too large for the caches.
pub fn hash_ahead(bytes: &[u8]) -> u128 {
    use twox_hash::xxhash3_128::{RawHasher, SecretBuffer};
    if bytes.len() < CHUNK_BYTES {
        return hash(bytes);
    }
    let mut hasher = RawHasher::new(SecretBuffer::default());
    for part in bytes.chunks(1024) {
        crate::prefetch::for_reading(part.as_ptr().wrapping_add(4096), part.len());
        hasher.write(part);
    }
    hasher.finish_128()
}

/// The ranges in a list of start and length pairs.
pub fn ranges(spans: &[u64]) -> impl Iterator<Item = Range<u64>> + '_ {
    spans.chunks_exact(2).map(|pair| pair[0]..pair[0].saturating_add(pair[1]))
}

/// Adds a range to such a list, joining it to the last one where they touch.
pub fn push_range(spans: &mut Vec<u64>, start: u64, length: u64) {
    match spans.as_mut_slice() {
        [.., last, last_length] if *last + *last_length == start => *last_length += length,
        _ => spans.extend([start, length]),
    }
}

impl Payload {
    /// Appends a chunk; number 0 is one whose bytes were not kept.
    pub fn push(&mut self, size: usize, hash: u128, number: u64) {
        self.size += size as u64;
        self.hashes.push(hash as u64);
        match self.runs.as_mut_slice() {
            [.., 0, count] if number == 0 => *count += 1,
            [.., first, count] if *first != 0 && *first + *count == number => *count += 1,
            _ => self.runs.extend([number, 1]),
        }
    }

    /// Appends another payload. This one must end with a whole chunk.
    pub fn append(&mut self, next: &Self) {
        let size = self.size + next.size;
        for (number, &hash) in next.chunks().zip(&next.hashes) {
            self.push(0, hash.into(), number);
        }
        self.size = size;
    }

    /// The number of each chunk, 0 where it was not kept.
    pub fn chunks(&self) -> impl Iterator<Item = u64> + '_ {
        let run = |pair: &[u64]| {
            let first = pair[0];
            (0..pair[1]).map(move |index| if first == 0 { 0 } else { first.saturating_add(index) })
        };
        self.runs.chunks_exact(2).flat_map(run).chain(std::iter::repeat(0)).take(self.hashes.len())
    }

    /// Whether there is a hash for all of it. A trace without contents has none.
    pub fn is_hashed(&self) -> bool {
        self.hashes.len() as u64 == self.size.div_ceil(CHUNK_BYTES as u64)
    }

    /// Whether all its bytes are in the trace.
    pub fn is_kept(&self) -> bool {
        self.is_hashed() && self.chunks().all(|number| number != 0)
    }
}

/// Numbers chunks, and finds repeats among the most recent ones.
#[derive(Default)]
pub struct ChunkNumbers {
    recent: FxHashMap<u128, u64>,
    older: FxHashMap<u128, u64>,
    last: u64,
}

impl ChunkNumbers {
    /// Two generations of this many cover 25 GB of whole chunks in 32 MiB.
    const GENERATION: usize = 200_000;

    /// The chunk's number, and whether it is new and must be stored.
    pub fn number(&mut self, hash: u128) -> (u64, bool) {
        if let Some(&number) = self.recent.get(&hash) {
            return (number, false);
        }
        let known = self.older.get(&hash).copied();
        if known.is_none() {
            self.last += 1;
        }
        let number = known.unwrap_or(self.last);
        if self.recent.len() == Self::GENERATION {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
        }
        self.recent.insert(hash, number);
        (number, known.is_none())
    }

    /// From now on, no chunk repeats an earlier one.
    pub fn forget(&mut self) {
        self.recent.clear();
        self.older.clear();
    }
}

/// Calls `each` with the chunks of `pieces` joined. Whole chunks inside a piece are not copied.
pub fn for_each_chunk<'a>(pieces: impl IntoIterator<Item = &'a [u8]>, mut each: impl FnMut(&[u8])) {
    let mut pieces = pieces.into_iter().peekable();
    let mut partial = Vec::new();
    while let Some(mut piece) = pieces.next() {
        while !piece.is_empty() {
            let (taken, rest) = piece.split_at(piece.len().min(CHUNK_BYTES - partial.len()));
            piece = rest;
            if partial.is_empty() && (taken.len() == CHUNK_BYTES || pieces.peek().is_none()) {
                each(taken);
                continue;
            }
            partial.extend_from_slice(taken);
            if partial.len() == CHUNK_BYTES {
                each(&partial);
                partial.clear();
            }
        }
    }
    if !partial.is_empty() {
        each(&partial);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_ahead_gives_the_same_hash() {
        let bytes: Vec<u8> = (0..CHUNK_BYTES as u32).map(|i| (i.wrapping_mul(2654435761) >> 13) as u8).collect();
        assert_eq!(hash_ahead(&bytes), hash(&bytes));
    }
}
