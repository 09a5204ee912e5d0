//! Keeps a part of a run: its end, or what follows a late start.
//!
//! A *window* is an ordinary trace that opens at a *checkpoint*, where no command runs and the process sends what
//! all its memory holds. Its first calls make the objects that were alive there, which `live` has followed.
//!
//! To keep the end of a run, each call goes into two windows. The older one is the user's file, and the younger
//! one has no name yet. At each checkpoint the younger takes the place of the older, and a new one opens. So the
//! user's file is a trace at every moment, whoever is killed.

mod events;
mod live;
mod opening;
mod part;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use atomic_write_file::AtomicWriteFile;
use prost::Message;

use crate::file::{Effort, Writer};
use crate::schema::ending::How;
use crate::schema::{Ending, InFlight, Remark, Summary, Trace};
use crate::{Call, Data, SAVED_REASON, text};
use live::Live;
use part::Window;

/// How the remark begins that says where in the run a window opens.
pub const OPENING_REMARK: &str = "the trace begins after call";

pub struct Plan {
    /// The user's file.
    path: PathBuf,
    effort: Effort,
    keep_last: Option<u64>,
    starts_late: bool,
    /// Marks a file that is to become the user's as in use.
    claim: fn(&File) -> bool,
}

impl Plan {
    /// A plan to keep all of a run, in the file at `path`.
    pub fn new(path: PathBuf, effort: Effort, claim: fn(&File) -> bool) -> Self {
        Self { path, effort, keep_last: None, starts_late: false, claim }
    }

    pub fn keep_last(self, size: Option<u64>) -> Self {
        Self { keep_last: size, ..self }
    }

    /// Nothing is kept before the first checkpoint.
    pub fn start_late(self, starts_late: bool) -> Self {
        Self { starts_late, ..self }
    }
}

/// A checkpoint that is coming in.
struct Checkpoint {
    began: Instant,
    contents: Vec<Data>,
}

pub struct Recorder {
    plan: Plan,
    live: Live,
    /// The header, devices, remarks and stacks so far, which every window gets.
    meta: Trace,
    /// The window in the user's file, and the one that will take its place.
    older: Window,
    younger: Option<(Window, AtomicWriteFile)>,
    checkpoint: Option<Checkpoint>,
    /// How many the process has sent.
    calls: u64,
    chunks: u64,
    /// The first halves of calls that have not returned, by number.
    in_flight: BTreeMap<u64, Call>,
    checkpoint_count: u64,
    checkpoint_time: Duration,
}

/// How many bytes of calls and their data may follow a checkpoint before the next one.
///
/// The user's file holds one checkpoint and two such stretches. A tenth of its size is kept for the call that ends
/// each. Where the checkpoint leaves little room, the size gives way, or checkpoints would follow without a pause.
fn stretch_bytes(keep_last: u64, checkpoint_bytes: u64) -> u64 {
    let room = (keep_last / 10 * 9).saturating_sub(checkpoint_bytes);
    (room / 2).max(checkpoint_bytes / 4)
}

impl Recorder {
    /// `file` is the plan's, open and empty.
    pub fn new(file: File, plan: Plan) -> Self {
        let mut older = Window::new(Writer::headless(file, plan.effort));
        if !plan.starts_late {
            older.open_at_start();
        }
        Self {
            plan,
            live: Live::default(),
            meta: Trace::default(),
            older,
            younger: None,
            checkpoint: None,
            calls: 0,
            chunks: 0,
            in_flight: BTreeMap::new(),
            checkpoint_count: 0,
            checkpoint_time: Duration::ZERO,
        }
    }

    /// Whether the recording has yet to start.
    pub fn is_waiting(&self) -> bool {
        !self.older.is_open() && !self.is_in_checkpoint()
    }

    pub(crate) fn is_in_checkpoint(&self) -> bool {
        self.checkpoint.is_some()
    }

    /// How many checkpoints were taken, and how long their contents took in all.
    pub fn checkpoint_cost(&self) -> (u64, Duration) {
        (self.checkpoint_count, self.checkpoint_time)
    }

    pub(crate) fn writer(&mut self) -> &mut Writer {
        &mut self.older.writer
    }

    fn windows(&mut self) -> impl Iterator<Item = &mut Window> {
        std::iter::once(&mut self.older).chain(self.younger.as_mut().map(|(window, _)| window))
    }

    fn youngest(&mut self) -> &mut Window {
        self.younger.as_mut().map_or(&mut self.older, |(window, _)| window)
    }

    pub(crate) fn meta(&mut self, meta: Trace) -> io::Result<()> {
        for window in self.windows() {
            window.writer.meta(meta.clone())?;
        }
        self.meta.devices.retain(|known| meta.devices.iter().all(|device| device.id != known.id));
        Ok(self.meta.merge(&meta.encode_to_vec()[..])?)
    }

    pub(crate) fn chunk(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.chunks += 1;
        if self.is_in_checkpoint() {
            return self.youngest().chunk(chunk);
        }
        for window in self.windows().filter(|window| window.is_open()) {
            window.chunk(chunk)?;
        }
        Ok(())
    }

    pub(crate) fn call(&mut self, encoded: &[u8]) -> io::Result<()> {
        self.calls += 1;
        let call = Call::decode(encoded)?;
        let (number, chunks) = (self.calls, self.chunks);
        for window in self.windows().filter(|window| window.is_open()) {
            window.call(number, &call, encoded, chunks)?;
        }
        if call.in_flight() {
            self.in_flight.insert(number, call);
        } else {
            self.live.apply(call);
        }
        Ok(())
    }

    pub(crate) fn late_return(&mut self, number: u64, rest: &[u8]) -> io::Result<()> {
        let Some(mut call) = self.in_flight.remove(&number) else { return Ok(()) };
        let half = Call::decode(rest)?;
        let chunks = self.chunks;
        for window in self.windows() {
            window.late_return(number, call.function, half.clone(), chunks)?;
        }
        call.merge(rest)?;
        self.live.apply(call);
        Ok(())
    }

    /// How many more bytes the process may send before its next checkpoint. They will take no more in the file.
    pub(crate) fn room(&mut self) -> io::Result<u64> {
        let Some(keep_last) = self.plan.keep_last.filter(|_| self.older.is_open()) else { return Ok(u64::MAX) };
        let window = self.youngest();
        let stretch = stretch_bytes(keep_last, window.checkpoint_bytes);
        let room = stretch.saturating_sub(window.size()? - window.checkpoint_bytes);
        // To ask again and again for the last few bytes would cost more than they are worth.
        Ok(if room < stretch / 16 { 0 } else { room })
    }

    pub(crate) fn begin_checkpoint(&mut self) -> io::Result<()> {
        self.checkpoint = Some(Checkpoint { began: Instant::now(), contents: Vec::new() });
        if !self.older.is_open() {
            return Ok(());
        }
        if let Some((mut younger, file)) = self.younger.take() {
            younger.size()?;
            file.commit()?;
            self.older = younger;
        }
        let file = AtomicWriteFile::open(&self.plan.path)?;
        (self.plan.claim)(file.as_file());
        let mut writer = Writer::headless(file.as_file().try_clone()?, self.plan.effort);
        writer.meta(self.meta.clone())?;
        self.younger = Some((Window::new(writer), file));
        Ok(())
    }

    pub(crate) fn add_contents(&mut self, data: Data) -> io::Result<()> {
        self.checkpoint.as_mut().ok_or(io::ErrorKind::InvalidData)?.contents.push(data);
        Ok(())
    }

    pub(crate) fn end_checkpoint(&mut self, remarks: Vec<Remark>) -> io::Result<()> {
        let Checkpoint { began, contents } = self.checkpoint.take().ok_or(io::ErrorKind::InvalidData)?;
        let opening = opening::of(&mut self.live, contents);
        let (calls, chunks) = (self.calls, self.chunks);
        self.youngest().open(opening, remarks, calls, chunks)?;
        self.checkpoint_count += 1;
        self.checkpoint_time += began.elapsed();
        Ok(())
    }

    pub(crate) fn save(&mut self, mut copy: File) -> io::Result<()> {
        let size = self.older.size()?;
        io::copy(&mut io::Read::take(File::open(&self.plan.path)?, size), &mut copy)?;
        let ending = Ending { how: How::Stopped.into(), reason: SAVED_REASON.into(), ..Ending::default() };
        self.older.writer.for_copy(copy).finish(ending)?;
        Ok(())
    }

    pub(crate) fn finish(mut self, ending: Ending) -> io::Result<Summary> {
        let remarks = Vec::from_iter(self.last_remark()?);
        self.older.writer.meta(Trace { remarks, ..Trace::default() })?;
        for (&number, call) in &self.in_flight {
            if let Some(own) = self.older.own_number(number) {
                self.older.writer.note_in_flight(InFlight { call: own, function: call.function });
            }
        }
        self.older.writer.finish(ending)
    }

    /// What is amiss with the user's file, if anything is.
    fn last_remark(&mut self) -> io::Result<Option<Remark>> {
        if !self.older.is_open() {
            let text = format!("recording never started; the program made {}", text::count(self.calls, "call"));
            return Ok(Some(Remark { text, incomplete: true }));
        }
        let size = self.older.size()?;
        let Some(keep_last) = self.plan.keep_last.filter(|&keep_last| size > keep_last) else { return Ok(None) };
        let checkpoint_bytes = self.windows().map(|window| window.checkpoint_bytes).max().unwrap_or(0);
        let cause = if checkpoint_bytes > size / 2 {
            format!("the program's live memory takes {}", text::size(checkpoint_bytes))
        } else {
            "it can be cut neither within a large transfer, nor while a command waits for the program".into()
        };
        let text = format!("the trace is larger than the {} that was asked for: {cause}", text::size(keep_last));
        Ok(Some(Remark { text, incomplete: false }))
    }
}
