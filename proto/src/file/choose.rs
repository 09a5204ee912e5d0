//! Picks how a chunk is stored, by trying the ways on a sample of it.

use std::time::Instant;

use zstd::bulk::Compressor;

use super::filter::Transform;
use super::{Effort, blocks};
use crate::payload::CHUNK_BYTES;
use crate::schema::chunk::Filter;

const SAMPLE_BYTES: usize = 4096;
/// A choice holds for this many bytes, unless the payload ends first.
const RESAMPLE_BYTES: usize = 16 * CHUNK_BYTES;
/// At most this much goes through zstd at once, and this much more each second. That
/// keeps it to about a tenth of a core, however fast they come.
const ZSTD_BUDGET_BYTES: f64 = 8e6;
const ZSTD_BYTES_A_SECOND: f64 = 24e6;

#[derive(Clone, Copy)]
pub struct Choice {
    pub transform: Transform,
    /// It is not to go through zstd, but into [`blocks`].
    pub in_blocks: bool,
    /// Nothing makes it smaller, so it need not even be searched for runs.
    pub is_noise: bool,
}

const UNFILTERED: Choice = Choice { transform: Transform::NONE, in_blocks: false, is_noise: false };

pub struct Chooser {
    effort: Effort,
    compressor: Compressor<'static>,
    choice: Choice,
    bytes_until_sample: usize,
    last_length: usize,
    /// How many more bytes may go through zstd, and when that was worked out.
    budget: f64,
    budget_updated: Instant,
}

impl Chooser {
    pub fn new(effort: Effort) -> Self {
        let compressor = Compressor::default();

        Self {
            effort,
            compressor,
            choice: UNFILTERED,
            bytes_until_sample: 0,
            last_length: 0,
            budget: ZSTD_BUDGET_BYTES,
            budget_updated: Instant::now(),
        }
    }

    pub fn choose(&mut self, chunk: &[u8]) -> Choice {
        if chunk.len() < SAMPLE_BYTES || self.effort == Effort::Scratch {
            return UNFILTERED;
        }
        // A change of length is where one payload ends and another begins.
        let is_new_payload = chunk.len() != self.last_length;
        self.last_length = chunk.len();
        if is_new_payload || self.bytes_until_sample == 0 {
            self.bytes_until_sample = if self.effort == Effort::Small { CHUNK_BYTES } else { RESAMPLE_BYTES };
            let is_over_budget = self.effort == Effort::Quick && self.refill_budget() < RESAMPLE_BYTES as f64;
            // From the middle, and aligned for the widest element.
            let start = (chunk.len() - SAMPLE_BYTES) / 2 / 8 * 8;
            let sample = &chunk[start..][..SAMPLE_BYTES];
            // Noise mostly goes on, and the trial without zstd is enough to see that it does.
            let is_more_noise =
                self.choice.is_noise && self.effort == Effort::Quick && self.try_all(sample, true).is_noise;
            if !is_more_noise {
                self.choice = self.try_all(sample, is_over_budget);
            }
        }
        self.bytes_until_sample = self.bytes_until_sample.saturating_sub(chunk.len());
        if !self.choice.in_blocks {
            self.budget = (self.budget - chunk.len() as f64).max(0.0);
        }
        self.choice
    }

    fn refill_budget(&mut self) -> f64 {
        let earned = self.budget_updated.elapsed().as_secs_f64() * ZSTD_BYTES_A_SECOND;
        self.budget = ZSTD_BUDGET_BYTES.min(self.budget + earned);
        self.budget_updated = Instant::now();
        self.budget
    }

    fn try_all(&mut self, sample: &[u8], is_over_budget: bool) -> Choice {
        use Filter::{Delta, Delta2, Shuffle};
        let candidates = [(Shuffle, 4), (Delta, 4), (Delta2, 4), (Shuffle, 8), (Delta, 8), (Delta, 2), (Delta2, 8)];
        let tried = if self.effort == Effort::Small { &candidates[..] } else { &candidates[..6] };
        // A filter costs time, and hides long repeats that a sample does not show: it must win clearly.
        let unfiltered = self.compressed_size(sample);
        let mut best = Transform::NONE;
        let mut best_size = unfiltered - unfiltered / 16;
        let mut filtered = [0; SAMPLE_BYTES];
        for &(filter, width) in tried {
            let transform = Transform { filter, width };
            transform.apply(sample, &mut filtered);
            let planes = filtered.chunks(SAMPLE_BYTES / width as usize);
            let size = planes
                .map(|plane| if is_over_budget { blocks::size(plane) } else { self.compressed_size(plane) })
                .sum();
            if size < best_size {
                best = transform;
                best_size = size;
            }
        }
        let in_blocks = match best {
            Transform::NONE if is_over_budget => unfiltered >= SAMPLE_BYTES / 4 * 3,
            Transform::NONE => unfiltered >= SAMPLE_BYTES,
            _ => is_over_budget,
        };
        Choice { transform: best, in_blocks, is_noise: best == Transform::NONE && unfiltered >= SAMPLE_BYTES }
    }

    fn compressed_size(&mut self, bytes: &[u8]) -> usize {
        let mut out = [0; SAMPLE_BYTES + 128];
        self.compressor.compress_to_buffer(bytes, &mut out[..]).unwrap_or(out.len())
    }
}
