//! The open frame of chunks. A chunk is filtered on its way in.

use prost::Message;

use super::blocks;
use super::choose::{Choice, Chooser};
use super::filter::Transform;
use super::frame::{FrameKind, LABEL_BYTES, MAX_CHUNKS, TARGET_BYTES, begin_field};
use super::pipeline::{Effort, Plain};
use crate::payload::CHUNK_BYTES;
use crate::schema::Chunk;
use crate::wire::field;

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
        if chunk.len() >= CHUNK_BYTES {
            return choice;
        }
        let in_blocks = self.has_room_for(Choice { in_blocks: true, ..choice });
        Choice { in_blocks, ..choice }
    }

    pub fn has_room_for(&self, choice: Choice) -> bool {
        let frame = &self.frame;
        frame.plain_bytes() < TARGET_BYTES && frame.count < MAX_CHUNKS && choice.in_blocks == frame.in_blocks.is_some()
    }

    pub fn add(&mut self, chunk: &[u8], Choice { transform, in_blocks }: Choice) {
        let mut fields =
            Chunk { filter: transform.filter.into(), width: transform.width, data: Vec::new() }.encode_to_vec();
        begin_field(&mut fields, field::chunk::DATA, chunk.len());
        let mut head = Vec::new();
        begin_field(&mut head, field::trace::CHUNKS, fields.len() + chunk.len());
        head.extend(fields);

        let frame = &mut self.frame;
        let data = if transform == Transform::NONE {
            chunk
        } else {
            self.filtered.resize(chunk.len(), 0);
            transform.apply(chunk, &mut self.filtered);
            &self.filtered
        };
        frame.count += 1;
        if in_blocks {
            if frame.in_blocks.is_none() {
                frame.bytes.resize(LABEL_BYTES, 0);
                frame.bytes.extend(blocks::FRAME_START);
            }
            *frame.in_blocks.get_or_insert(0) += head.len() + data.len();
            blocks::append(&mut frame.bytes, &head);
            blocks::append(&mut frame.bytes, data);
            return;
        }
        frame.bytes.extend(head);
        // Each plane of bytes has statistics of its own, and so deserves its own entropy table.
        if let Some(plane) = data.len().checked_div(transform.width as usize).filter(|&plane| plane >= 4096) {
            frame.block_ends.extend((1..=transform.width as usize).map(|planes| frame.bytes.len() + planes * plane));
        }
        frame.bytes.extend_from_slice(data);
    }
}
