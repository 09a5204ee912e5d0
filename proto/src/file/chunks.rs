//! Makes frames of chunks. A chunk is filtered on its way in.

use std::io::IoSlice;

use prost::Message;

use super::blocks;
use super::choose::Choice;
use super::filter::Transform;
use super::frame::{FrameKind, LABEL_BYTES, Label, MAX_CHUNKS, TARGET_BYTES, begin_field};
use super::pipeline::Plain;
use crate::schema::Chunk;
use crate::wire::field;

/// An open frame.
pub struct Chunks {
    pub frame: Plain,
    filtered: Vec<u8>,
}

/// What comes before a chunk's bytes in its frame.
fn head_of(length: usize, transform: Transform) -> Vec<u8> {
    let mut fields =
        Chunk { filter: transform.filter.into(), width: transform.width, data: Vec::new() }.encode_to_vec();
    begin_field(&mut fields, field::chunk::DATA, length);
    let mut head = Vec::new();
    begin_field(&mut head, field::trace::CHUNKS, fields.len() + length);
    head.extend(fields);
    head
}

impl Chunks {
    pub fn new(frame: Plain) -> Self {
        Self { frame, filtered: Vec::new() }
    }

    pub fn has_room_for(&self, choice: Choice) -> bool {
        let frame = &self.frame;
        frame.plain_bytes() < TARGET_BYTES && frame.count < MAX_CHUNKS && choice.in_blocks == frame.in_blocks.is_some()
    }

    pub fn add(&mut self, chunk: &[u8], Choice { transform, in_blocks, .. }: Choice) {
        let head = head_of(chunk.len(), transform);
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

/// A frame of whole chunks that are stored as they are. It only points to their bytes, which are never copied.
pub struct NoiseFrame<'a> {
    label: [u8; LABEL_BYTES],
    /// What comes before each chunk: the header of its block, and its head.
    before_chunk: Vec<u8>,
    chunks: &'a [&'a [u8]],
}

impl<'a> NoiseFrame<'a> {
    /// The chunks have one length, and the first has the number `first`.
    pub fn new(first: u64, chunks: &'a [&'a [u8]]) -> Self {
        let head = head_of(chunks[0].len(), Transform::NONE);
        let block_bytes = head.len() + chunks[0].len();
        let mut frame = Self {
            label: [0; LABEL_BYTES],
            before_chunk: [&blocks::raw_header(block_bytes), &head[..]].concat(),
            chunks,
        };
        let mut hasher = twox_hash::XxHash3_64::new();
        let mut stored_bytes = 0;
        for part in frame.body() {
            std::hash::Hasher::write(&mut hasher, part);
            stored_bytes += part.len() as u32;
        }
        let count = chunks.len() as u32;
        let plain_bytes = count * block_bytes as u32;
        let checksum = std::hash::Hasher::finish(&hasher);
        frame.label = Label { kind: FrameKind::Chunks, stored_bytes, plain_bytes, first, count, checksum }.to_bytes();
        frame
    }

    fn body(&self) -> impl Iterator<Item = &[u8]> {
        let blocks = self.chunks.iter().flat_map(|chunk| [&self.before_chunk[..], chunk]);
        [&blocks::FRAME_START[..]].into_iter().chain(blocks).chain([&blocks::FRAME_END[..]])
    }

    pub fn parts(&self) -> Vec<IoSlice<'_>> {
        [&self.label[..]].into_iter().chain(self.body()).map(IoSlice::new).collect()
    }
}
