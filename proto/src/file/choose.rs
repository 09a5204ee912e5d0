//! Picks how a chunk is stored, by trying the ways on a sample of it.

use std::time::Instant;

use zstd::bulk::Compressor;

use super::filter::Recipe;
use super::{Effort, blocks};
use crate::payload::CHUNK_BYTES;
use crate::schema::chunk::Filter;

const SAMPLE_BYTES: usize = 4096;
/// A choice holds for this many bytes, unless the payload ends first.
const TRUSTED_BYTES: usize = 16 * CHUNK_BYTES;
/// Contents get zstd's full attention up to this much at once, and this much more each second. That
/// keeps it to about a tenth of a core, however fast they come.
const CAREFUL_BYTES: f64 = 8e6;
const CAREFUL_BYTES_A_SECOND: f64 = 24e6;

#[derive(Clone, Copy)]
pub struct Choice {
    pub recipe: Recipe,
    /// It is not to go through zstd, but into [`blocks`].
    pub in_blocks: bool,
}

const UNFILTERED: Choice = Choice { recipe: Recipe::NONE, in_blocks: false };

pub struct Chooser {
    effort: Effort,
    compressor: Compressor<'static>,
    choice: Choice,
    trusted_bytes: usize,
    last_length: usize,
    /// How many more bytes can be treated with care, and when that was worked out.
    care: (f64, Instant),
}

impl Chooser {
    pub fn new(effort: Effort) -> Self {
        let compressor = Compressor::default();
        let care = (CAREFUL_BYTES, Instant::now());
        Self { effort, compressor, choice: UNFILTERED, trusted_bytes: 0, last_length: 0, care }
    }

    pub fn choose(&mut self, chunk: &[u8]) -> Choice {
        if chunk.len() < SAMPLE_BYTES || self.effort == Effort::Scratch {
            return UNFILTERED;
        }
        // A change of length is where one payload ends and another begins.
        if std::mem::replace(&mut self.last_length, chunk.len()) != chunk.len() || self.trusted_bytes == 0 {
            self.trusted_bytes = if self.effort == Effort::Small { CHUNK_BYTES } else { TRUSTED_BYTES };
            let is_hurried = self.effort == Effort::Quick && self.care_left() < TRUSTED_BYTES as f64;
            self.choice = self.try_all(&chunk[(chunk.len() - SAMPLE_BYTES) / 16 * 8..][..SAMPLE_BYTES], is_hurried);
        }
        self.trusted_bytes = self.trusted_bytes.saturating_sub(chunk.len());
        if !self.choice.in_blocks {
            self.care.0 = (self.care.0 - chunk.len() as f64).max(0.0);
        }
        self.choice
    }

    fn care_left(&mut self) -> f64 {
        let (left, since) = self.care;
        self.care = (CAREFUL_BYTES.min(left + since.elapsed().as_secs_f64() * CAREFUL_BYTES_A_SECOND), Instant::now());
        self.care.0
    }

    fn try_all(&mut self, sample: &[u8], is_hurried: bool) -> Choice {
        use Filter::{Delta, Delta2, Shuffle};
        let candidates = [(Shuffle, 4), (Delta, 4), (Delta2, 4), (Shuffle, 8), (Delta, 8), (Delta, 2), (Delta2, 8)];
        let tried = if self.effort == Effort::Small { &candidates[..] } else { &candidates[..6] };
        // A filter costs time, and hides long repeats that a sample does not show: it must win clearly.
        let unfiltered = self.compressed_size(sample);
        let mut best = (unfiltered - unfiltered / 16, Recipe::NONE);
        let mut filtered = [0; SAMPLE_BYTES];
        for &(filter, width) in tried {
            let recipe = Recipe { filter, width };
            recipe.apply(sample, &mut filtered);
            let planes = filtered.chunks(SAMPLE_BYTES / width as usize);
            let size =
                planes.map(|plane| if is_hurried { blocks::size(plane) } else { self.compressed_size(plane) }).sum();
            if size < best.0 {
                best = (size, recipe);
            }
        }
        let in_blocks = match best.1 {
            Recipe::NONE if is_hurried => unfiltered >= SAMPLE_BYTES / 4 * 3,
            Recipe::NONE => unfiltered >= SAMPLE_BYTES,
            _ => is_hurried,
        };
        Choice { recipe: best.1, in_blocks }
    }

    fn compressed_size(&mut self, bytes: &[u8]) -> usize {
        let mut out = [0; SAMPLE_BYTES + 128];
        self.compressor.compress_to_buffer(bytes, &mut out[..]).unwrap_or(out.len())
    }
}
