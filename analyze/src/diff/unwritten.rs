//! Decides which bytes of one result are left out of a comparison because nothing wrote them.
//!
//! A byte is excused only if neither run wrote it. Where that is known of one run alone, it is left out
//! and counted apart. The evidence is either runs with filled memory, or what traces record of such runs.

use std::ops::Range;

use cltrace_proto::file::Trace;
use cltrace_proto::payload::{self, push_range, ranges};
use cltrace_proto::schema::excuse::Reason;
use cltrace_proto::schema::{Excuse, Payload};

use super::fills::{Fills, MAX_SPANS};
use super::payloads::Held;
use super::spans;

/// A chunk with more spans than this has them joined.
const MAX_CHUNK_SPANS: usize = 64;

/// What an [`Excuse`] knows a result by.
pub fn digest(payload: &Payload) -> u64 {
    let hashes: Vec<u8> = payload.hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect();
    payload::hash(&hashes) as u64
}

#[derive(Clone, Default)]
pub struct Unwritten {
    /// The bytes that are left out. Spans may be joined across bytes that are equal in both runs.
    pub spans: Vec<u64>,
    /// How many of them neither run wrote, and how many are known to be unwritten in one run only.
    pub in_both: u64,
    pub unconfirmed: u64,
    /// For each run: how many bytes it left unwritten that the other wrote. These are compared.
    pub only_in: [u64; 2],
}

/// The runs with filled memory that have the result at hand.
pub struct Filled<'a> {
    pub replay: &'a mut Fills,
    pub reference: Option<&'a mut Fills>,
}

impl Unwritten {
    pub fn byte_count(&self) -> u64 {
        self.in_both.saturating_add(self.unconfirmed)
    }

    /// Counts one chunk by the filled runs, and returns the spans to leave out, from the chunk's start.
    pub fn measure_chunk(&mut self, filled: &mut Filled, index: usize) -> Vec<u64> {
        let in_replay = filled.replay.chunk(index);
        let Some(reference) = &mut filled.reference else {
            self.unconfirmed += spans::byte_count(&in_replay.unwritten);
            return in_replay.unwritten.clone();
        };
        let in_reference = reference.chunk(index);
        let in_both = spans::intersection(&in_reference.unwritten, &in_replay.unwritten);
        let count = spans::byte_count(&in_both);
        self.in_both += count;
        self.only_in[0] += spans::byte_count(&in_reference.unwritten) - count;
        self.only_in[1] += spans::byte_count(&in_replay.unwritten) - count;
        in_both
    }

    /// Adds the spans of the chunk that starts at `start`. Every other element of a large array would need
    /// millions, so where there are many they are joined across the gaps for which `is_equal` holds.
    pub fn keep_chunk(&mut self, start: u64, spans: &[u64], is_equal: impl Fn(Range<usize>) -> bool) {
        let are_many = spans.len() > 2 * MAX_CHUNK_SPANS;
        let mut previous_end = None;
        for range in ranges(spans) {
            let from = match previous_end {
                Some(end) if are_many && is_equal(end as usize..range.start as usize) => end,
                _ => range.start,
            };
            if self.spans.len() < 2 * MAX_SPANS {
                push_range(&mut self.spans, start + from, range.end - from);
            }
            previous_end = Some(range.end);
        }
    }

    /// What the two traces record about these results.
    pub fn recorded(traces: [&Trace; 2], held: [&Held; 2]) -> Self {
        let size = held[0].data.payload().size;
        let excuses = [0, 1].map(|side| {
            let all = traces[side].excuses(held[side].holder, held[side].index);
            all.iter().find(|excuse| excuse.reason() != Reason::Rounding)
        });
        for (side, excuse) in excuses.iter().enumerate() {
            if let Some(excuse) = excuse
                && excuse.reference == digest(held[1 - side].data.payload())
            {
                return Self::of_excuse(excuse, size);
            }
        }
        let have_one_reference = matches!(excuses, [Some(a), Some(b)] if a.reference == b.reference);
        let claimed = [0, 1].map(|side| {
            let mut lists: Vec<&[u64]> = traces[side].unwritten(held[side].holder, held[side].index).collect();
            // Joined spans take in written bytes, which are known to equal only those of the reference.
            if let Some(excuse) = excuses[side]
                && (have_one_reference || spans::byte_count(&excuse.spans) == excuse.bytes)
            {
                lists.push(&excuse.spans);
            }
            spans::union(lists, size)
        });
        let in_both = spans::intersection(&claimed[0], &claimed[1]);
        let mut left_out = vec![&in_both[..]];
        for side in 0..2 {
            let other_lists_all = excuses[1 - side].is_some_and(|excuse| excuse.reason() == Reason::UnwrittenInBoth);
            if !(have_one_reference && other_lists_all) {
                left_out.push(&claimed[side]);
            }
        }
        let spans = spans::union(left_out, size);
        let without_joins = excuses.iter().flatten().map(|excuse| excuse.bytes).max().unwrap_or(size);
        let unconfirmed = spans::byte_count(&spans) - spans::byte_count(&in_both);
        Self { in_both: spans::byte_count(&in_both).min(without_joins), unconfirmed, spans, only_in: [0; 2] }
    }

    fn of_excuse(excuse: &Excuse, size: u64) -> Self {
        let spans = spans::union([&excuse.spans[..]], size);
        let bytes = excuse.bytes.min(size);
        match excuse.reason() {
            Reason::UnwrittenInBoth => Self { spans, in_both: bytes, ..Self::default() },
            Reason::UnwrittenHere | Reason::Rounding => Self { spans, unconfirmed: bytes, ..Self::default() },
        }
    }
}
