//! Reads the bytes of payloads, through a small cache of decompressed frames.

use std::ops::Range;

use super::filter::Transform;
use super::frame::{Field, next_field};
use super::reader::Buffers;
use super::{Damage, Error, Trace};
use crate::payload::CHUNK_BYTES;
use crate::schema::Payload;
use crate::wire::field;

/// A frame holds about 1 MiB.
const CACHED_FRAMES: usize = 24;

#[derive(Default)]
struct Decoded {
    frame: usize,
    plain: Vec<u8>,
    chunks: Vec<(Transform, Range<usize>)>,
    /// Whether its last chunk has been read, and whether a chunk has been read out of turn.
    finished: bool,
    revisited: bool,
}

pub struct Contents {
    trace: Trace,
    buffers: Buffers,
    /// The most recently used last.
    cache: Vec<Decoded>,
    /// The highest frame read so far.
    frontier: usize,
}

fn list_chunks(plain: &[u8]) -> Option<Vec<(Transform, Range<usize>)>> {
    let mut chunks = Vec::new();
    let mut rest = plain;
    while !rest.is_empty() {
        let (field::trace::CHUNKS, Field::Bytes(mut message)) = next_field(&mut rest)? else { return None };
        let mut filter = 0;
        let mut width = 0;
        let mut range = 0..0;
        while !message.is_empty() {
            match next_field(&mut message)? {
                (field::chunk::FILTER, Field::Number(number)) => filter = number,
                (field::chunk::WIDTH, Field::Number(number)) => width = number,
                (field::chunk::DATA, Field::Bytes(data)) => {
                    let end = plain.len() - rest.len() - message.len();
                    range = end - data.len()..end;
                }
                _ => {}
            }
        }
        chunks.push((Transform::new(filter, width)?, range));
    }
    Some(chunks)
}

impl Contents {
    pub(super) fn new(trace: Trace) -> Self {
        Self { trace, buffers: Buffers::default(), cache: Vec::new(), frontier: 0 }
    }

    /// The whole payload.
    pub fn read(&mut self, payload: &Payload) -> Result<Vec<u8>, Error> {
        self.read_range(payload, 0..payload.size)
    }

    /// A part of it; a range past its end is cut. Only the chunks of that part need to be in the trace.
    pub fn read_range(&mut self, payload: &Payload, range: Range<u64>) -> Result<Vec<u8>, Error> {
        if !payload.is_hashed() {
            return Err(Error::NotKept);
        }
        let end = range.end.min(payload.size) as usize;
        let start = end.min(range.start as usize);
        let first = start / CHUNK_BYTES;
        let mut bytes = Vec::new();
        for (index, number) in payload.chunks().enumerate().take(end.div_ceil(CHUNK_BYTES)).skip(first) {
            let at = bytes.len();
            let length = CHUNK_BYTES.min(payload.size as usize - index * CHUNK_BYTES);
            bytes.try_reserve(length).map_err(std::io::Error::other)?;
            bytes.resize(at + length, 0);
            self.read_chunk(number, &mut bytes[at..])?;
        }
        bytes.truncate(end - first * CHUNK_BYTES);
        bytes.drain(..bytes.len().min(start % CHUNK_BYTES));
        Ok(bytes)
    }

    /// Fills `out`, which has the chunk's length, with chunk `number` of [`Payload::chunks`].
    pub fn read_chunk(&mut self, number: u64, out: &mut [u8]) -> Result<(), Error> {
        if number == 0 {
            return Err(Error::NotKept);
        }
        let frames = &self.trace.index().chunks;
        let index = frames.partition_point(|frame| frame.label.first + u64::from(frame.label.count) <= number);
        let Some(&frame) = frames.get(index) else {
            let offset = self.trace.size();
            let after_call = self.trace.call_count();
            let damage = Damage { offset, after_call, what: format!("chunk {number} is missing") };
            return Err(self.trace.report(damage).into());
        };
        let position = (number - frame.label.first) as usize;
        let decoded = self.decoded(index)?;
        decoded.revisited |= decoded.finished;
        decoded.finished |= position + 1 == decoded.chunks.len();
        match decoded.chunks.get(position).filter(|(_, range)| range.len() == out.len()) {
            Some((transform, range)) => transform.undo(&decoded.plain[range.clone()], out),
            None => return Err(self.trace.report(frame.damage(format!("chunk {number} has the wrong size"))).into()),
        }
        Ok(())
    }

    /// A frame that was read once, straight through, gives its warm buffer to the next. Otherwise the
    /// least recently used one does, once the cache is full.
    fn free_buffer(&mut self) -> Vec<u8> {
        match self.cache.iter().rposition(|decoded| decoded.finished && !decoded.revisited) {
            Some(position) => self.cache.remove(position).plain,
            None if self.cache.len() == CACHED_FRAMES => self.cache.remove(0).plain,
            None => Vec::new(),
        }
    }

    fn decoded(&mut self, index: usize) -> Result<&mut Decoded, Damage> {
        let decoded = match self.cache.iter().rposition(|decoded| decoded.frame == index) {
            Some(position) => self.cache.remove(position),
            None => {
                let mut plain = self.free_buffer();
                let frame = &self.trace.index().chunks[index];
                self.trace.read_frame(frame, &mut self.buffers, &mut plain)?;
                let chunks =
                    list_chunks(&plain).ok_or_else(|| self.trace.report(frame.damage("a chunk is malformed")))?;
                let revisited = index < self.frontier;
                self.frontier = self.frontier.max(index + 1);
                Decoded { frame: index, plain, chunks, finished: false, revisited }
            }
        };
        self.cache.push(decoded);
        let last = self.cache.len() - 1;
        Ok(&mut self.cache[last])
    }
}
