//! Tells which parts of a large region may have changed, so that a small launch does not pay for all of it.

use std::ops::Range;

use crate::system::WrittenPages;

/// The first store into a protected page costs several times as much as hashing it. So where a region keeps being
/// written for more than this share, the next so many looks take all of it, and its pages stay unprotected.
const DENSE_SHARE: usize = 4;
const PAUSED_LOOKS: u32 = 32;

pub struct Watch {
    pages: WrittenPages,
    memory: Range<u64>,
    /// How many more looks are to take all of it. The one after them protects the pages again.
    paused_looks: u32,
    is_protected: bool,
    /// A bit for each of the latest looks, which is set where that look found the region densely written.
    dense_looks: u8,
}

impl Watch {
    /// The error says why the system cannot watch this memory.
    pub fn start(memory: Range<u64>) -> Result<Self, String> {
        let pages = WrittenPages::watch(memory.clone()).map_err(|error| error.to_string())?;
        Ok(Self { pages, memory, paused_looks: 0, is_protected: false, dense_looks: 0 })
    }

    /// Whether a look has worked since it began, or since its last pause.
    pub fn has_worked(&self) -> bool {
        self.is_protected
    }

    /// The offsets that may have been written since the last look, in order. `None` stands for all.
    pub fn look(&mut self) -> Result<Option<Vec<Range<usize>>>, String> {
        if self.paused_looks > 0 {
            self.paused_looks -= 1;
            return Ok(None);
        }
        let failed =
            |error| format!("the program may have mapped the memory anew, or closed cltrace's descriptor ({error})");
        let addresses = self.pages.take().map_err(failed)?;
        if !std::mem::replace(&mut self.is_protected, true) {
            return Ok(None);
        }
        let offset = |address: u64| (address - self.memory.start) as usize;
        let written: Vec<_> = addresses.iter().map(|range| offset(range.start)..offset(range.end)).collect();
        let is_dense = written.iter().map(Range::len).sum::<usize>() > offset(self.memory.end) / DENSE_SHARE;
        self.dense_looks = self.dense_looks << 1 | u8::from(is_dense);
        if is_dense && self.dense_looks.count_ones() > 2 {
            self.pages.pause();
            self.paused_looks = PAUSED_LOOKS;
            self.is_protected = false;
        }
        Ok(Some(written))
    }
}
