//! What a region held when it was last looked at, to find what has changed since.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use cltrace_proto::payload::{hash, push_range};
use cltrace_proto::prefetch;

const PAGE: usize = 4096;
const WORD: usize = 8;

/// A copy finds changes to the word; past these limits, hashes find them to the page.
pub const MAX_COPY_BYTES: usize = 4 << 20;
const MAX_ALL_COPIES_BYTES: usize = 64 << 20;

static COPIED_BYTES: AtomicUsize = AtomicUsize::new(0);

pub enum Shadow {
    /// Everything counts as changed.
    Unknown,
    Copy(Vec<u8>),
    Hashes(Vec<u64>),
}

/// Memory is slower than the hash, so the page is hashed in parts, with a later page prefetched between them.
fn hash_page(page: &[u8]) -> u64 {
    let mut page_hash = 0u64;
    for part in page.chunks(PAGE / 8) {
        prefetch::for_reading(part.as_ptr().wrapping_add(2 * PAGE), part.len());
        page_hash = page_hash.rotate_left(9) ^ hash(part) as u64;
    }
    page_hash
}

impl Drop for Shadow {
    fn drop(&mut self) {
        if let Self::Copy(bytes) = self {
            COPIED_BYTES.fetch_sub(bytes.len(), Ordering::Relaxed);
        }
    }
}

impl Shadow {
    /// One that is to be updated before it is used.
    pub fn wanted() -> Self {
        Self::Hashes(Vec::new())
    }

    pub fn has_hashes(&self) -> bool {
        matches!(self, Self::Hashes(hashes) if !hashes.is_empty())
    }

    /// Where `parts` are given, only those can have changed. That is only for a shadow that has hashes.
    pub fn update(&mut self, now: &[u8], parts: Option<&[Range<usize>]>) {
        match self {
            Self::Hashes(_) if parts.is_some() => drop(self.changes(now, parts, false, true)),
            Self::Copy(bytes) if bytes.len() == now.len() => bytes.copy_from_slice(now),
            _ if now.len() <= MAX_COPY_BYTES && COPIED_BYTES.load(Ordering::Relaxed) < MAX_ALL_COPIES_BYTES => {
                COPIED_BYTES.fetch_add(now.len(), Ordering::Relaxed);
                *self = Self::Copy(now.into());
            }
            _ => *self = Self::Hashes(now.chunks(PAGE).map(hash_page).collect()),
        }
    }

    /// The spans in which `now` differs. Fresh memory is often zero, so a store of zeros into memory
    /// that may be fresh changes nothing and must still be replayed: that is `zeros_are_stores`.
    pub fn changes(
        &mut self,
        now: &[u8],
        parts: Option<&[Range<usize>]>,
        zeros_are_stores: bool,
        update: bool,
    ) -> Vec<u64> {
        let is_zero = |bytes: &[u8]| zeros_are_stores && bytes.iter().all(|&byte| byte == 0);
        let mut spans = Vec::new();
        let mut add = |start: usize, length: usize| push_range(&mut spans, start as u64, length as u64);
        match self {
            Self::Unknown if now.is_empty() => {}
            Self::Unknown => add(0, now.len()),
            Self::Hashes(hashes) => {
                hashes.resize(now.len().div_ceil(PAGE), 0);
                let all = 0..now.len();
                for part in parts.unwrap_or(std::slice::from_ref(&all)) {
                    for index in part.start / PAGE..part.end.div_ceil(PAGE) {
                        let page = &now[index * PAGE..now.len().min((index + 1) * PAGE)];
                        let page_hash = hash_page(page);
                        if std::mem::replace(&mut hashes[index], page_hash) != page_hash || is_zero(page) {
                            add(index * PAGE, page.len());
                        }
                    }
                }
                return spans;
            }
            Self::Copy(bytes) => {
                for (index, (page, before)) in now.chunks(PAGE).zip(bytes.chunks(PAGE)).enumerate() {
                    if !zeros_are_stores && page == before {
                        continue;
                    }
                    let words = page.chunks(WORD).zip(before.chunks(WORD)).enumerate();
                    let changed = words.filter(|(_, (word, before))| word != before || is_zero(word));
                    // Where most has changed, the rest was stored too, and happened to be equal.
                    if changed.clone().count() * WORD > page.len() / 4 * 3 {
                        add(index * PAGE, page.len());
                    } else {
                        for (word_index, (word, _)) in changed {
                            add(index * PAGE + word_index * WORD, word.len());
                        }
                    }
                }
            }
        }
        if update && !spans.is_empty() {
            self.update(now, None);
        }
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_regions_change_by_the_word_and_large_ones_by_the_page() {
        for (size, expected) in [(3 * PAGE, [4104, 8]), (MAX_COPY_BYTES + PAGE, [4096, 4096])] {
            let mut bytes = vec![7; size];
            let mut shadow = Shadow::wanted();
            shadow.update(&bytes, None);
            bytes[PAGE + 9] = 1;
            assert_eq!(shadow.changes(&bytes, None, false, true), expected);
            assert_eq!(shadow.changes(&bytes, None, false, true), [0; 0]);
        }
    }
}
