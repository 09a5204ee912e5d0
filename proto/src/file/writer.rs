//! Gathers calls and chunks into frames.

use std::fs::File;
use std::io;

use prost::Message;

use super::choose::{Choice, Chooser};
use super::chunks::{Chunks, NoiseFrame};
use super::frame::{FrameKind, TARGET_BYTES, begin_field};
use super::pipeline::{Effort, Pipeline, Plain};
use crate::payload::{self, CHUNK_BYTES, ChunkNumbers};
use crate::schema::{self, Ending, Header, InFlight, Payload, Summary, Tally};
use crate::wire::field;
use crate::{Api, Call, MAX_RECORD_BYTES};

/// A frame takes this many whole chunks. Fewer than half as many are not worth a frame of their own.
const CHUNKS_IN_FRAME: usize = TARGET_BYTES / CHUNK_BYTES;
/// More threads than this only wait for the program to fill its ring.
const MAX_FILTER_THREADS: usize = 4;

/// Writes a trace. Chunks always reach the file before the calls that use them.
pub struct Writer {
    pipeline: Pipeline,
    effort: Effort,
    calls: Plain,
    chunks: Chunks,
    chooser: Chooser,
    /// Functions, devices and remarks that go out before the next calls.
    meta: schema::Trace,
    numbers: ChunkNumbers,
    /// Indexed by function id.
    tallies: Vec<Tally>,
    summary: Summary,
    last_start: u64,
}

impl Writer {
    /// A writer whose first [`Self::meta`] will bring the header.
    pub fn headless(file: File, effort: Effort) -> Self {
        Self {
            pipeline: Pipeline::new(file),
            effort,
            calls: Plain::new(FrameKind::Calls, 1, effort),
            chunks: Chunks::new(Plain::new(FrameKind::Chunks, 1, effort)),
            chooser: Chooser::new(effort),
            meta: schema::Trace::default(),
            numbers: ChunkNumbers::default(),
            tallies: Vec::new(),
            summary: Summary::default(),
            last_start: 0,
        }
    }

    pub fn new(file: File, header: Header, effort: Effort) -> Self {
        let mut writer = Self::headless(file, effort);
        writer.meta.header.push(header);
        writer
    }

    /// Appends a frame of unwritten bytes, excuses or remarks to a finished trace.
    pub fn append(file: File, meta: schema::Trace) -> io::Result<()> {
        let mut writer = Self::headless(file, Effort::Quick);
        writer.meta(meta)?;
        writer.flush()?;
        writer.pipeline.close()
    }

    /// Appends how the process ended to a trace whose recording stopped before that.
    pub fn append_later_ending(file: File, ending: Ending) -> io::Result<()> {
        let mut writer = Self::headless(file, Effort::Quick);
        writer.meta.ending.push(ending);
        writer.flush()?;
        writer.pipeline.close()
    }

    /// Adds a header, devices, remarks, stacks, places, unwritten bytes or excuses.
    pub fn meta(&mut self, meta: schema::Trace) -> io::Result<()> {
        self.meta.header.extend(meta.header);
        self.meta.devices.extend(meta.devices);
        self.meta.remarks.extend(meta.remarks);
        self.meta.unwritten.extend(meta.unwritten);
        self.meta.excuses.extend(meta.excuses);
        self.meta.stacks.extend(meta.stacks);
        self.meta.places.extend(meta.places);
        if self.meta.encoded_len() >= TARGET_BYTES { self.flush_meta() } else { Ok(()) }
    }

    /// Adds a call as a reader gave it. Its number is the next one, whatever it says, and is returned.
    pub fn call(&mut self, call: &Call) -> io::Result<u64> {
        let gap = call.start.wrapping_sub(self.last_start) as i64;
        self.last_start = call.start;
        let bytes = Call { number: 0, start: 0, gap, ..call.clone() }.encode_to_vec();
        self.encoded_call(call.api() as u32, call.failed(), [&bytes])?;
        self.note_thread(call.thread);
        self.note_time(call.start.saturating_add(call.duration));
        if call.in_flight() {
            self.note_in_flight(InFlight { call: self.summary.calls, function: call.function });
        }
        Ok(self.summary.calls)
    }

    /// Adds contents, of which only new chunks take room.
    pub fn payload(&mut self, bytes: &[u8]) -> io::Result<Payload> {
        let mut payload = Payload::default();
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let hash = payload::hash(chunk);
            let (number, is_new) = self.numbers.number(hash);
            if is_new {
                self.chunk(chunk)?;
            }
            payload.push(chunk.len(), hash, number);
        }
        Ok(payload)
    }

    #[inline]
    fn tally(&mut self, function: u32) -> &mut Tally {
        if self.tallies.len() <= function as usize {
            self.tallies.resize(function as usize + 1, Tally::default());
        }
        &mut self.tallies[function as usize]
    }

    #[inline(always)]
    pub(crate) fn encoded_call<const N: usize>(
        &mut self,
        function: u32,
        failed: bool,
        parts: [&[u8]; N],
    ) -> io::Result<()> {
        let length = parts.iter().map(|part| part.len()).sum();
        if length > MAX_RECORD_BYTES {
            return Err(io::Error::other("a call is larger than the format allows"));
        }
        let tally = self.tally(function);
        *tally = Tally { function, calls: tally.calls + 1, failed: tally.failed + u64::from(failed) };
        if tally.calls == 1 {
            self.meta.functions.push(Api::from_id(function).describe());
        }
        self.summary.calls += 1;
        self.calls.count += 1;
        begin_field(&mut self.calls.bytes, field::trace::CALLS, length);
        for part in parts {
            self.calls.bytes.extend_from_slice(part);
        }
        if self.calls.bytes.len() >= TARGET_BYTES { self.flush() } else { Ok(()) }
    }

    pub(crate) fn late_return(&mut self, call: u64, function: u32, failed: bool, rest: &[u8]) -> io::Result<()> {
        self.tally(function).failed += u64::from(failed);
        self.flush()?;
        let mut message = schema::LateReturn { call, rest: None }.encode_to_vec();
        begin_field(&mut message, field::late_return::REST, rest.len());
        let mut plain = Plain { count: 1, ..Plain::new(FrameKind::Return, call, self.effort) };
        begin_field(&mut plain.bytes, field::trace::LATE_RETURNS, message.len() + rest.len());
        plain.bytes.extend([&message, rest].concat());
        self.pipeline.submit(plain)
    }

    /// Adds the next chunk.
    pub(crate) fn chunk(&mut self, chunk: &[u8]) -> io::Result<()> {
        if chunk.len() > CHUNK_BYTES {
            return Err(io::Error::other("a chunk is larger than the format allows"));
        }
        let mut choice = self.chooser.choose(chunk);
        if chunk.len() < CHUNK_BYTES {
            // A short chunk is not worth a frame of its own, and is stored as the open one's others are.
            choice.in_blocks = self.chunks.has_room_for(Choice { in_blocks: true, ..choice });
        }
        self.summary.chunk_bytes += chunk.len() as u64;
        self.add_to_open_frame(chunk, choice)
    }

    fn add_to_open_frame(&mut self, chunk: &[u8], choice: Choice) -> io::Result<()> {
        if !self.chunks.has_room_for(choice) {
            self.flush_chunks()?;
        }
        self.chunks.add(chunk, choice);
        Ok(())
    }

    /// Adds chunks of the full size. Noise is written from where it lies, and numbers are filtered on several cores.
    pub(crate) fn whole_chunks(&mut self, chunks: &[&[u8]]) -> io::Result<()> {
        self.summary.chunk_bytes += (chunks.len() * CHUNK_BYTES) as u64;
        let chosen: Vec<_> = chunks.iter().map(|&chunk| (chunk, self.chooser.choose(chunk))).collect();
        for run in chosen.chunk_by(|(_, a), (_, b)| (a.in_blocks, a.is_noise) == (b.in_blocks, b.is_noise)) {
            let Choice { in_blocks, is_noise, .. } = run[0].1;
            let threads = (run.len() / (CHUNKS_IN_FRAME / 2)).min(self.pipeline.spare_cores()).min(MAX_FILTER_THREADS);
            if is_noise && threads > 0 {
                self.write_noise(&run.iter().map(|&(chunk, _)| chunk).collect::<Vec<_>>())?;
            } else if in_blocks && threads > 1 {
                for part in run.chunks(threads * CHUNKS_IN_FRAME) {
                    self.filter_on_threads(part, threads)?;
                }
            } else {
                for &(chunk, choice) in run {
                    self.add_to_open_frame(chunk, choice)?;
                }
            }
        }
        Ok(())
    }

    fn write_noise(&mut self, chunks: &[&[u8]]) -> io::Result<()> {
        self.flush_chunks()?;
        let frames = chunks.len().div_ceil(CHUNKS_IN_FRAME);
        for part in chunks.chunks(chunks.len().div_ceil(frames)) {
            self.pipeline.write_in_place(&mut NoiseFrame::new(self.chunks.frame.first, part).parts())?;
            self.chunks.frame.first += part.len() as u64;
        }
        Ok(())
    }

    /// Each thread makes one frame.
    fn filter_on_threads(&mut self, chosen: &[(&[u8], Choice)], threads: usize) -> io::Result<()> {
        self.flush_chunks()?;
        let mut jobs = Vec::new();
        for part in chosen.chunks(chosen.len().div_ceil(threads)) {
            jobs.push((Chunks::new(self.pipeline.empty_like(&self.chunks.frame, self.chunks.frame.first)), part));
            self.chunks.frame.first += part.len() as u64;
        }
        rayon_core::in_place_scope(|scope| {
            for (open, part) in &mut jobs {
                scope.spawn(move |_| {
                    for &(chunk, choice) in *part {
                        open.add(chunk, choice);
                    }
                });
            }
        });
        for (open, _) in jobs {
            self.pipeline.submit(open.frame)?;
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn note_thread(&mut self, thread: u32) {
        self.summary.threads = self.summary.threads.max(thread.saturating_add(1));
    }

    #[inline]
    pub(crate) fn note_time(&mut self, time: u64) {
        self.summary.duration = self.summary.duration.max(time);
    }

    pub(crate) fn note_in_flight(&mut self, call: InFlight) {
        self.summary.in_flight.push(call);
    }

    fn flush_meta(&mut self) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.meta).encode_to_vec();
        if bytes.is_empty() {
            return Ok(());
        }
        self.pipeline.submit(Plain { bytes, ..Plain::new(FrameKind::Meta, 0, self.effort) })
    }

    fn flush_chunks(&mut self) -> io::Result<()> {
        self.flush_meta()?;
        self.pipeline.submit_and_go_on(&mut self.chunks.frame)
    }

    /// Closes the open frames.
    pub fn flush(&mut self) -> io::Result<()> {
        self.flush_chunks()?;
        self.pipeline.submit_and_go_on(&mut self.calls)
    }

    /// Waits for the closed frames to be in the file, or even on disk. Returns the file's size.
    pub(crate) fn settle(&mut self, on_disk: bool) -> io::Result<u64> {
        self.pipeline.settle(on_disk)?;
        Ok(self.pipeline.written())
    }

    /// A writer that has the same summary so far, for ending a copy of this one's file.
    pub(crate) fn for_copy(&self, copy: File) -> Self {
        Self { tallies: self.tallies.clone(), summary: self.summary.clone(), ..Self::headless(copy, self.effort) }
    }

    /// Writes the ending, with the summary of all calls in it.
    pub fn finish(mut self, ending: Ending) -> io::Result<Summary> {
        self.flush()?;
        self.summary.functions = self.tallies.iter().filter(|tally| tally.calls > 0).copied().collect();
        self.meta.ending.push(Ending { summary: Some(self.summary.clone()), ..ending });
        self.flush_meta()?;
        self.pipeline.close()?;
        Ok(self.summary)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file::Trace;

    fn noise() -> Vec<u8> {
        (0..40 * CHUNK_BYTES as u32 / 16).flat_map(|index| payload::hash(&index.to_le_bytes()).to_le_bytes()).collect()
    }

    /// Writes a short chunk, lets `write` add the chunks of `bytes`, and reads those back.
    fn read_back(bytes: &[u8], write: impl FnOnce(&mut Writer, &[&[u8]])) -> Vec<u8> {
        let file = tempfile::tempfile().unwrap();
        let mut writer = Writer::new(file.try_clone().unwrap(), Header::new(b"app"), Effort::Quick);
        writer.chunk(&[1, 2, 3]).unwrap();
        let chunks: Vec<_> = bytes.chunks(CHUNK_BYTES).collect();
        write(&mut writer, &chunks);
        writer.chunk(&[4]).unwrap();
        writer.finish(Ending::default()).unwrap();
        let trace = Trace::from_file(file).unwrap();
        assert_eq!(trace.shortfall(), None);
        let count = chunks.len();
        let payload = Payload { size: bytes.len() as u64, runs: vec![2, count as u64], hashes: vec![0; count] };
        trace.contents().read(&payload).unwrap()
    }

    #[test]
    fn noise_that_is_written_in_place_keeps_its_order_among_other_chunks() {
        let bytes = [noise(), vec![7; 20 * CHUNK_BYTES], noise()].concat();
        assert!(read_back(&bytes, |writer, chunks| writer.whole_chunks(chunks).unwrap()) == bytes);
    }

    #[test]
    fn frames_that_several_threads_make_keep_their_order() {
        let bytes: Vec<u8> = (0..41 * CHUNK_BYTES as u32 / 4).flat_map(u32::to_le_bytes).collect();
        let transform = super::super::filter::Transform { filter: schema::chunk::Filter::Delta, width: 4 };
        let write = |writer: &mut Writer, chunks: &[&[u8]]| {
            let choice = Choice { transform, in_blocks: true, is_noise: false };
            let chosen: Vec<_> = chunks.iter().map(|&chunk| (chunk, choice)).collect();
            writer.filter_on_threads(&chosen, 3).unwrap();
        };
        assert!(read_back(&bytes, write) == bytes);
    }
}
