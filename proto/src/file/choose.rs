//! Picks a chunk's filter by trying the filters on a sample of it.

use zstd::bulk::Compressor;

use super::Effort;
use super::filter::Recipe;
use crate::payload::CHUNK_BYTES;
use crate::schema::chunk::Filter;

const SAMPLE_BYTES: usize = 4096;

/// A choice holds for this many bytes, unless the payload ends first.
const TRUSTED_BYTES: usize = 16 * CHUNK_BYTES;

#[derive(Clone, Copy)]
pub struct Choice {
    pub recipe: Recipe,
    /// No filter helped, and neither did zstd.
    pub is_noise: bool,
}

pub struct Chooser {
    effort: Effort,
    compressor: Compressor<'static>,
    choice: Choice,
    trusted_bytes: usize,
    last_length: usize,
}

impl Chooser {
    pub fn new(effort: Effort) -> Self {
        let choice = Choice { recipe: Recipe::NONE, is_noise: false };
        Self { effort, compressor: Compressor::default(), choice, trusted_bytes: 0, last_length: 0 }
    }

    pub fn choose(&mut self, chunk: &[u8]) -> Choice {
        if chunk.len() < SAMPLE_BYTES || self.effort == Effort::Scratch {
            return Choice { recipe: Recipe::NONE, is_noise: false };
        }
        // A change of length is where one payload ends and another begins.
        if std::mem::replace(&mut self.last_length, chunk.len()) != chunk.len() || self.trusted_bytes == 0 {
            self.trusted_bytes = if self.effort == Effort::Small { CHUNK_BYTES } else { TRUSTED_BYTES };
            self.choice = self.try_all(&chunk[(chunk.len() - SAMPLE_BYTES) / 16 * 8..][..SAMPLE_BYTES]);
        }
        self.trusted_bytes = self.trusted_bytes.saturating_sub(chunk.len());
        self.choice
    }

    fn try_all(&mut self, sample: &[u8]) -> Choice {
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
            let size = filtered.chunks(SAMPLE_BYTES / width as usize).map(|plane| self.compressed_size(plane)).sum();
            if size < best.0 {
                best = (size, recipe);
            }
        }
        Choice { recipe: best.1, is_noise: best.1 == Recipe::NONE && unfiltered >= SAMPLE_BYTES }
    }

    fn compressed_size(&mut self, bytes: &[u8]) -> usize {
        let mut out = [0; SAMPLE_BYTES + 128];
        self.compressor.compress_to_buffer(bytes, &mut out[..]).unwrap_or(out.len())
    }
}
