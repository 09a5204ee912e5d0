//! Turns the entries of one spool into a trace file: joins each call's halves, and writes the calls
//! in the order in which they were entered.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use prost::Message;

use super::Drain;
use super::encode::Times;
use super::entry::{self, HEAD_BYTES, Head, MAX_BODY_BYTES};
use super::output::{Noted, Output};
use crate::file::Writer;
use crate::payload::CHUNK_BYTES;
use crate::schema::{Ending, InFlight, Place, Summary, Trace};
use crate::window::Recorder;
use crate::{Data, MAX_RECORD_BYTES};

/// How long a record may stay in the collector's memory, and so the most that its death can lose.
const FLUSH_INTERVAL: Duration = Duration::from_millis(200);

/// Calls behind one that has not returned wait for it, up to this many bytes.
const MAX_WAITING_BYTES: usize = 4 << 20;

/// Half of a ring, so that the process can fill the other half meanwhile.
const MAX_CHUNKS_AT_ONCE: usize = 32;

/// A call whose first half has come.
#[derive(Default)]
struct Entered {
    number: u64,
    function: u16,
    time: u64,
    bytes: Vec<u8>,
    returned: Option<Returned>,
}

#[derive(Clone, Copy, Default)]
struct Returned {
    duration: u64,
    overlap: u64,
    failed: bool,
}

pub struct Collector {
    output: Output,
    calls: u64,
    waiting: VecDeque<Entered>,
    waiting_bytes: usize,
    /// Calls that were written before they returned.
    overdue: Vec<Entered>,
    spare_buffers: Vec<Vec<u8>>,
    parts: Vec<u8>,
    last_start: u64,
    last_flush: Instant,
    exiting: bool,
    max_size: u64,
    /// How much more may be taken before the file's size must be looked at.
    allowance: u64,
    /// The places of stacks that wait for their names. `None` where they are written as they come.
    held_places: Option<Vec<Place>>,
}

fn is_whole_chunk(head: Head) -> bool {
    head.kind == entry::CHUNK && head.length as usize == CHUNK_BYTES
}

fn damaged() -> io::Error {
    io::Error::other("the spool is damaged, or the process wrote over it")
}

impl Collector {
    pub fn new(writer: Writer) -> Self {
        Self::with_output(Output::Whole(Box::new(writer)))
    }

    /// A collector that keeps only a part of the run. Its process must take checkpoints.
    pub fn of_window(recorder: Recorder) -> Self {
        Self::with_output(Output::Window(Box::new(recorder)))
    }

    fn with_output(output: Output) -> Self {
        Self {
            output,
            held_places: None,
            calls: 0,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            overdue: Vec::new(),
            spare_buffers: Vec::new(),
            parts: Vec::new(),
            last_start: 0,
            last_flush: Instant::now(),
            exiting: false,
            max_size: u64::MAX,
            allowance: u64::MAX,
        }
    }

    /// Makes polling fail with `FileTooLarge` before the file would pass `max_size`. It can still be finished.
    pub fn with_max_size(self, max_size: u64) -> Self {
        Self { max_size, allowance: 0, ..self }
    }

    /// Holds the places of stacks back until [`Self::name_places`].
    pub fn with_named_places(self) -> Self {
        Self { held_places: Some(Vec::new()), ..self }
    }

    /// Writes the places that have come, once `name` has added their lines.
    pub fn name_places(&mut self, mut name: impl FnMut(&mut Place)) -> io::Result<()> {
        let mut places = self.held_places.as_mut().map(std::mem::take).unwrap_or_default();
        if places.is_empty() {
            return Ok(());
        }
        for place in &mut places {
            name(place);
        }
        self.output.meta(Trace { places, ..Trace::default() })
    }

    pub fn recorder(&self) -> Option<&Recorder> {
        if let Output::Window(recorder) = &self.output { Some(recorder) } else { None }
    }

    /// Has a recording that waits for its start begin at the process's next call.
    pub fn start_recording(&self, ring: &Drain) {
        if self.recorder().is_some_and(Recorder::is_waiting) {
            ring.give_room(0);
        }
    }

    /// Writes the window as it is now into another file, as a whole trace.
    pub fn save(&mut self, copy: File) -> io::Result<()> {
        self.flush()?;
        self.recorder_mut()?.save(copy)
    }

    fn recorder_mut(&mut self) -> io::Result<&mut Recorder> {
        if let Output::Window(recorder) = &mut self.output { Ok(recorder) } else { Err(damaged()) }
    }

    /// How much the entries taken so far compress is known only once they are written.
    #[cold]
    fn renew_allowance(&mut self, needed: u64) -> io::Result<()> {
        /// Room for function descriptions and the ending.
        const RESERVE: u64 = 32 << 10;
        self.flush()?;
        let left = self.max_size.saturating_sub(self.output.writer().settle(false)? + RESERVE);
        self.allowance = left - left / 64;
        if self.allowance < needed.max(self.max_size / 100) {
            let reason = format!("the trace reached its size limit of {}", crate::text::size(self.max_size));
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, reason));
        }
        Ok(())
    }

    /// Takes what the ring holds now, and returns how many bytes that was.
    pub fn poll(&mut self, ring: &mut Drain) -> io::Result<u64> {
        let taken = ring.drain(|entries| self.take_next(entries))?;
        if self.last_flush.elapsed() >= FLUSH_INTERVAL {
            self.flush()?;
        }
        if self.recorder().is_some_and(|recorder| !recorder.is_in_checkpoint()) && ring.needs_room() {
            self.write_waiting(true)?;
            ring.give_room(self.recorder_mut()?.room()?);
        }
        Ok(taken)
    }

    /// Takes the entries of a plain spool file, after its magic. A torn last entry is left out.
    pub fn read_file(&mut self, mut file: impl Read) -> io::Result<()> {
        let mut bytes = Vec::new();
        loop {
            bytes.clear();
            file.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut bytes)?;
            let Some(length) = bytes.first_chunk().map(|length| u32::from_le_bytes(*length)) else { return Ok(()) };
            if length as usize > MAX_BODY_BYTES {
                return Err(damaged());
            }
            file.by_ref().take(length.next_multiple_of(8).into()).read_to_end(&mut bytes)?;
            let Some((head, body)) = Head::take(&mut &bytes[..]) else { return Ok(()) };
            self.take(head, body)?;
        }
    }

    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// Whether the process has run its exit handlers.
    pub fn saw_exit(&self) -> bool {
        self.exiting
    }

    /// Most calls return before anything else happens, and go from the ring straight into their frame.
    #[inline]
    fn take_next(&mut self, entries: &mut &[u8]) -> io::Result<()> {
        let (head, body) = Head::take(entries).ok_or_else(damaged)?;
        if is_whole_chunk(head) && self.parts.is_empty() {
            return self.take_chunks(body, entries);
        }
        let is_next_to_write = head.kind == entry::ENTER && self.waiting.is_empty() && self.parts.is_empty();
        if !is_next_to_write {
            return self.take(head, body);
        }
        let mut rest = *entries;
        let Some((leave, half)) = Head::take(&mut rest) else { return self.take(head, body) };
        let is_its_return = leave.kind == entry::LEAVE && leave.subject == self.calls + 1;
        if !is_its_return {
            return self.take(head, body);
        }
        self.spend(head.entry_bytes() + leave.entry_bytes())?;
        *entries = rest;
        self.calls += 1;
        self.output.note_thread(head.subject as u32);
        let returned = Returned { duration: leave.time.saturating_sub(head.time), overlap: 0, failed: leave.failed };
        self.write(head.function, head.time, returned, [body, half])
    }

    /// Takes a chunk of the full size, and those that follow it, while they all still lie in the ring.
    fn take_chunks<'a>(&mut self, first: &'a [u8], entries: &mut &'a [u8]) -> io::Result<()> {
        self.spend(HEAD_BYTES + CHUNK_BYTES)?;
        let mut chunks = vec![first];
        let mut rest = *entries;
        while chunks.len() < MAX_CHUNKS_AT_ONCE
            && self.allowance >= (HEAD_BYTES + CHUNK_BYTES) as u64
            && let Some((head, body)) = Head::take(&mut rest)
            && is_whole_chunk(head)
        {
            self.spend(HEAD_BYTES + CHUNK_BYTES)?;
            chunks.push(body);
            *entries = rest;
        }
        self.output.whole_chunks(&chunks)
    }

    #[inline]
    fn spend(&mut self, bytes: usize) -> io::Result<()> {
        if self.allowance < bytes as u64 {
            self.renew_allowance(bytes as u64)?;
        }
        self.allowance -= bytes as u64;
        Ok(())
    }

    #[inline(always)]
    fn write(&mut self, function: u16, time: u64, returned: Returned, halves: [&[u8]; 2]) -> io::Result<()> {
        let gap = time.wrapping_sub(self.last_start) as i64;
        self.last_start = time;
        let times = Times::new(gap, returned.duration, returned.overlap);
        let noted = Noted { function, failed: returned.failed, time: time.saturating_add(returned.duration) };
        self.output.call(noted, [halves[0], halves[1], times.as_bytes()])
    }

    fn take(&mut self, head: Head, body: &[u8]) -> io::Result<()> {
        if head.kind == entry::SKIP {
            return Ok(());
        }
        if head.kind != entry::PART && self.parts.is_empty() {
            return self.take_whole(head, body);
        }
        if self.parts.len() > MAX_RECORD_BYTES {
            return Err(io::Error::other("a call is larger than the format allows"));
        }
        self.parts.extend_from_slice(body);
        if head.kind == entry::PART {
            return Ok(());
        }
        let whole = std::mem::take(&mut self.parts);
        self.take_whole(head, &whole)
    }

    #[inline]
    fn take_whole(&mut self, head: Head, body: &[u8]) -> io::Result<()> {
        self.spend(HEAD_BYTES + body.len())?;
        match head.kind {
            entry::ENTER => self.enter(head, body),
            entry::LEAVE => self.leave(head, body),
            entry::CHUNK => self.output.chunk(body),
            entry::META => {
                let mut meta = Trace::decode(body)?;
                if let Some(held) = &mut self.held_places {
                    held.append(&mut meta.places);
                }
                self.output.meta(meta)
            }
            entry::CHECKPOINT => {
                self.write_waiting(true)?;
                self.recorder_mut()?.begin_checkpoint()
            }
            entry::CONTENTS => self.recorder_mut()?.add_contents(Data::decode(body)?),
            entry::CHECKPOINT_END => {
                self.write_waiting(true)?;
                self.recorder_mut()?.end_checkpoint(Trace::decode(body)?.remarks)
            }
            entry::SYNC => {
                self.flush()?;
                self.output.writer().settle(true)?;
                Ok(())
            }
            entry::EXIT => {
                self.exiting = true;
                Ok(())
            }
            _ => Err(damaged()),
        }
    }

    #[inline]
    fn enter(&mut self, head: Head, body: &[u8]) -> io::Result<()> {
        self.calls += 1;
        self.output.note_thread(head.subject as u32);
        let mut bytes = self.spare_buffers.pop().unwrap_or_default();
        bytes.extend_from_slice(body);
        self.waiting_bytes += body.len() + size_of::<Entered>();
        let number = self.calls;
        let function = head.function;
        let time = head.time;
        self.waiting.push_back(Entered { number, function, time, bytes, returned: None });
        if self.waiting_bytes > MAX_WAITING_BYTES { self.write_waiting(true) } else { Ok(()) }
    }

    #[inline]
    fn leave(&mut self, head: Head, body: &[u8]) -> io::Result<()> {
        let calls = self.calls;
        let returned = |call: &Entered| Returned {
            duration: head.time.saturating_sub(call.time),
            overlap: calls - call.number,
            failed: head.failed,
        };
        let first = calls + 1 - self.waiting.len() as u64;
        if let Some(call) = head.subject.checked_sub(first).and_then(|index| self.waiting.get_mut(index as usize)) {
            call.returned = Some(returned(call));
            call.bytes.extend_from_slice(body);
            self.waiting_bytes += body.len();
            return self.write_waiting(false);
        }
        let Some(index) = self.overdue.iter().position(|call| call.number == head.subject) else {
            return Err(damaged());
        };
        let call = self.overdue.remove(index);
        let returned = returned(&call);
        let bytes = [body, Times::new(0, returned.duration, returned.overlap).as_bytes()].concat();
        let noted = Noted { function: call.function, failed: returned.failed, time: head.time };
        self.output.late_return(call.number, noted, &bytes)
    }

    /// Writes the calls at the front that have returned, or all.
    #[inline]
    fn write_waiting(&mut self, all: bool) -> io::Result<()> {
        while self.waiting.front().is_some_and(|call| all || call.returned.is_some()) {
            let Some(mut call) = self.waiting.pop_front() else { break };
            self.waiting_bytes -= call.bytes.len() + size_of::<Entered>();
            self.write(call.function, call.time, call.returned.unwrap_or_default(), [&call.bytes, &[]])?;
            let mut bytes = std::mem::take(&mut call.bytes);
            if bytes.capacity() <= 1024 {
                bytes.clear();
                self.spare_buffers.push(bytes);
            }
            if call.returned.is_none() {
                self.overdue.push(call);
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.last_flush = Instant::now();
        self.write_waiting(true)?;
        self.output.writer().flush()
    }

    /// Writes what is left, and the ending.
    pub fn finish(mut self, ending: Ending) -> io::Result<Summary> {
        self.write_waiting(true)?;
        let in_flight = self.overdue.iter().map(|call| InFlight { call: call.number, function: call.function.into() });
        self.output.finish(in_flight.collect(), ending)
    }
}
