//! The open frame of chunks. A chunk is filtered on its way in.

use prost::Message;

use super::blocks;
use super::choose::{Choice, Chooser};
use super::filter::Recipe;
use super::frame::{FrameKind, LABEL_BYTES, MAX_CHUNKS, TARGET_BYTES, begin_field};
use super::pipeline::{Effort, Plain};
use crate::payload::CHUNK_BYTES;
use crate::schema::Chunk;

pub struct Chunks {
    pub frame: Plain,
    chooser: Chooser,
    filtered: Vec<u8>,
}

impl Chunks {
    pub fn new(effort: Effort) -> Self {
        Self { frame: Plain::new(FrameKind::Chunks, 1, effort), chooser: Chooser::new(effort), filtered: Vec::new() }
    }

    /// A short chunk is not worth a frame of its own, and is stored as the open one's others are.
    pub fn choose(&mut self, chunk: &[u8]) -> Choice {
        let choice = self.chooser.choose(chunk);
        let goes_on_in_blocks = self.has_room_for(Choice { in_blocks: true, ..choice });
        Choice { in_blocks: if chunk.len() < CHUNK_BYTES { goes_on_in_blocks } else { choice.in_blocks }, ..choice }
    }

    pub fn has_room_for(&self, choice: Choice) -> bool {
        let frame = &self.frame;
        frame.plain_bytes() < TARGET_BYTES && frame.count < MAX_CHUNKS && choice.in_blocks == frame.in_blocks.is_some()
    }

    pub fn add(&mut self, chunk: &[u8], Choice { recipe, in_blocks }: Choice) {
        let mut fields = Chunk { filter: recipe.filter.into(), width: recipe.width, data: Vec::new() }.encode_to_vec();
        begin_field(&mut fields, 3, chunk.len());
        let mut head = Vec::new();
        begin_field(&mut head, 6, fields.len() + chunk.len());
        head.extend(fields);

        let frame = &mut self.frame;
        let data = if recipe == Recipe::NONE {
            chunk
        } else {
            self.filtered.resize(chunk.len(), 0);
            recipe.apply(chunk, &mut self.filtered);
            &self.filtered
        };
        frame.count += 1;
        if in_blocks {
            if frame.in_blocks.is_none() {
                frame.bytes.resize(LABEL_BYTES, 0);
                frame.bytes.extend(blocks::FRAME_START);
            }
            *frame.in_blocks.get_or_insert(0) += head.len() + data.len();
            return [&head[..], data].into_iter().for_each(|part| blocks::append(&mut frame.bytes, part));
        }
        frame.bytes.extend(head);
        // Each plane of bytes has statistics of its own, and so deserves its own entropy table.
        if let Some(plane) = data.len().checked_div(recipe.width as usize).filter(|&plane| plane >= 4096) {
            frame.block_ends.extend((1..=recipe.width as usize).map(|planes| frame.bytes.len() + planes * plane));
        }
        frame.bytes.extend_from_slice(data);
    }
}
